"""Keyword accuracy of a front end, with a recogniser trained on clean speech and one trained on its own output."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from lhotse.cut import Cut
from lhotse.utils import fastcopy
from scipy.ndimage import uniform_filter1d

from lhotse_enh import ArrayExtractor, InputError, PlainFbank, write_kaldi_data_dir
from recipes.common.judges import RATE
from recipes.common.scenes import Scene, Utterance, samples_of, save
from recipes.common.stages import digest, stage, version_of
from recipes.keywords.recogniser import STATES, Recogniser, Schedule, key_of, prepare_features

FLOOR = (25.0, 50.0)  # dB by which white noise lies below clean speech
FLAT_START, CLEAN, MULTI_CONDITION = Schedule(0, 16, 1), Schedule(1000, 16, 4), Schedule(1500, 16, 4)
_ACTIVE = 0.03  # of the mean power: the flat start keeps the speech that is louder, and a margin
_MARGIN = RATE // 12
_MFCC = Path(__file__).with_name("mfcc.conf")

Signal = Callable[[Utterance], np.ndarray]  # gives (samples,)


def observed(utterance: Utterance) -> np.ndarray:
    """The paper's observation: delay-and-sum for a talker in front."""
    return samples_of(utterance.cut).mean(axis=0)


def target(utterance: Utterance) -> np.ndarray:
    return samples_of(utterance.clean).mean(axis=0)


def clean(utterance: Utterance) -> np.ndarray:
    """The target over a floor whose depth varies: a model that has heard one kind of silence fails on any other."""
    speech, rng = target(utterance), np.random.default_rng(int(digest(utterance.cut.id), 16))
    return speech + rng.normal(0, speech.std() * 10 ** (-rng.uniform(*FLOOR) / 20), len(speech))


def trimmed(utterance: Utterance) -> np.ndarray:
    power = uniform_filter1d((speech := clean(utterance)) ** 2, RATE // 40)
    active = np.flatnonzero(power >= _ACTIVE * power.mean())
    return speech[max(0, active[0] - _MARGIN) : active[-1] + _MARGIN]


@dataclass(frozen=True)
class Experiment:
    """``keywords`` are the places in a sentence that are scored, counted from 1."""

    work: Path
    train: Scene
    test: Scene
    keywords: Sequence[int]

    def __post_init__(self) -> None:
        length = len(self.train.texts[0].split())
        for scene in (self.train, self.test):
            for each in scene.utterances:
                if not len(each.text.split()) == length >= max(self.keywords):
                    raise InputError(
                        f"{scene.name}: {each.cut.id} has {len(each.text.split())} words; "
                        "give sentences of one length, and --keyword places within it"
                    )

    @cached_property
    def recogniser(self) -> Recogniser:
        return Recogniser([text.split() for text in self.train.texts])

    def clean_trained(self, name: str, front_end: ArrayExtractor | Signal) -> np.ndarray:
        """The share of each test utterance's keywords that were heard."""
        return self._hits(f"{name} clean-trained", self._clean_model, self._data(name, self.test, front_end))

    def multi_condition(self, name: str, front_end: ArrayExtractor | Signal) -> np.ndarray:
        """The same. Training starts from the clean model's alignment of the clean speech in the same mixtures."""
        data = self._data(name, self.train, front_end)
        model = self._model(name, data, self._clean_model, MULTI_CONDITION)
        return self._hits(f"{name} multi-condition", model, self._data(name, self.test, front_end))

    @cached_property
    def _lang(self) -> Path:
        data = self._data("trimmed", self.train, trimmed)
        return self._stage("lang", lambda to: self.recogniser.prepare(to, data), data, self.train.texts, STATES)[0]

    @cached_property
    def _clean_model(self) -> Path:
        first = self._model("flat start", self._data("trimmed", self.train, trimmed), self._lang, FLAT_START)
        data = self._data("clean", self.train, clean)
        aligned, _ = self._stage("aligned", lambda to: self.recogniser.align(to, self._lang, first, data), first, data)
        return self._model("clean", data, aligned, CLEAN)

    def _model(self, name: str, data: Path, aligned: Path, schedule: Schedule) -> Path:
        def run(folder: Path) -> None:
            self.recogniser.train(folder, self._lang, data, aligned / "ali", schedule)

        return self._stage(f"{name} model", run, data, aligned, schedule)[0]

    def _hits(self, name: str, model: Path, data: Path) -> np.ndarray:
        _, heard = self._stage(name, lambda to: self.recogniser.decode(to, self._lang, model, data), model, data)
        pairs = ((text.split(), heard.get(key_of(index), [])) for index, text in enumerate(self.test.texts))
        return np.array(
            [np.mean([said[at - 1 : at] == got[at - 1 : at] for at in self.keywords]) for said, got in pairs]
        )

    def _data(self, name: str, scene: Scene, front_end: ArrayExtractor | Signal) -> Path:
        """A data directory from the package's writer. A signal goes through the extractor that enhances nothing."""

        def write(folder: Path, cuts: Iterable[Cut], extractor: ArrayExtractor) -> None:
            keyed = (fastcopy(cut, id=key_of(index), supervisions=[]) for index, cut in enumerate(cuts))
            prepare_features(write_kaldi_data_dir(keyed, folder, extractor, conf=_MFCC, mfcc=True))

        def run(folder: Path) -> None:
            if isinstance(front_end, ArrayExtractor):
                return write(folder, (each.cut for each in scene.utterances), front_end)
            signals = enumerate(map(front_end, scene.utterances))
            return write(folder, (save(folder / "audio" / f"{n}.wav", wave[None]) for n, wave in signals), PlainFbank())

        version = version_of(front_end) if isinstance(front_end, ArrayExtractor) else (front_end.__name__, FLOOR)
        return self._stage(f"{name} {scene.name}", run, scene.key, version, digest(_MFCC))[0]

    def _stage(self, name: str, run: Callable[[Path], object], *inputs: object) -> tuple[Path, dict]:
        key = digest(*(each.name if isinstance(each, Path) else each for each in inputs))
        return stage(self.work / "keywords", name, key, run)
