"""Clean mono cuts in, noisy array cuts out."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lhotse import CutSet, MonoCut, Recording
from lhotse.cut import Cut
from lhotse.features.io import FeaturesWriter, NumpyFilesWriter
from lhotse.utils import fastcopy, is_module_available

from lhotse_enh.corpus.custom import as_stored, own_fields
from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.output import MANIFEST, Output, file_name, read_manifest
from lhotse_enh.corpus.runner import Runner
from lhotse_enh.corpus.segment_runner import check_extractor
from lhotse_enh.corpus.segments import Segment
from lhotse_enh.corpus.sources import in_memory
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor
from lhotse_enh.simulation.mixing import Mixture
from lhotse_enh.transforms.features import FeatureJob
from lhotse_enh.transforms.mono import on_new_recording
from lhotse_enh.transforms.scene import MAX_MICS, Scene

_NOISE_POSITIONS = 8  # of a measured room, that diffuse noise is played from
_TALKER_DRAWS = 20


@dataclass
class SimulateArray(Runner):
    """Plays each cut in a room, with noise, to a microphone array. Takes the keyword options of ``Runner`` too.

    A mixture depends only on the seed, the cut's id and the copy's number. Its ``custom["condition"]`` says what
    was drawn, and ``load_clean()`` gives the target alone at every microphone.

    :param noise_cuts: mono noise, played from points in the room; noise that the array recorded is added as it is.
    :param snr: in dB: a number, a tuple ``(low, high)`` to draw from, or a list to choose from.
    :param mics: a number of microphones, for a new random array each time, or their (x, y, z) in metres.
    :param rt60: seconds, given like ``snr``; by default 0.15 to 0.9.
    :param front: put the target broadside to the array; in a measured room, at the first of ``rirs``.
    :param rirs: measured responses of one array in one room, a multi-channel cut or recording for each position.
    :param talkers: speech for a competing talker, who is in a share ``talker_prob`` of the mixtures.
    :param num_noises: how many noise sources play at once.
    :param diffuse: the share of the noise power that comes from all round, given like ``snr``.
    :param preserve_id: keep the ids of cuts and supervisions; otherwise they end in ``_sim`` and the copy's number.
    :param storage_path: a folder for ``ID.wav`` and ``cuts.jsonl.gz``; without it the audio stays in memory.
    """

    noise_cuts: Iterable[Cut | Recording]
    snr: float | Sequence[float] = (-6.0, 9.0)
    seed: int = 0
    _: KW_ONLY
    copies: int = 1
    mics: int | Sequence[Sequence[float]] | np.ndarray = 2
    rt60: float | Sequence[float] | None = None
    front: bool = False
    rirs: Iterable[Cut | Recording] | None = None
    talkers: Iterable[Cut | Recording] | None = None
    talker_prob: float = 1 / 3
    num_noises: int = 2
    diffuse: float | Sequence[float] = (0.0, 0.5)
    preserve_id: bool = False
    storage_path: str | Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._noises, self._rirs, self._talkers = (
            _pool(name, getattr(self, name)) for name in ("noise_cuts", "rirs", "talkers")
        )
        for name, low, high in (
            ("snr", -100, 200),
            ("rt60", 0.05, 5),
            ("diffuse", 0, 1),
            ("talker_prob", 0, 1),
            ("copies", 1, 1 if self.preserve_id else math.inf),
            ("num_noises", 1, 32),
            ("seed", 0, math.inf),
        ):
            _check_range(name, getattr(self, name), low, high)
        shape = np.shape(self.mics)
        if not 2 <= (shape[0] if shape else self.mics) <= MAX_MICS or shape[1:] != (3,) * bool(shape):  # type: ignore[operator]
            raise InputError(f"mics is {self.mics}; give a number from 2 to {MAX_MICS}, or an (x, y, z) for each")
        if not self._rirs and not is_module_available("pyroomacoustics"):
            raise InputError("simulated rooms need pyroomacoustics; install lhotse-enh[rooms], or give measured rirs")
        if self._rirs and (len(self._rirs) < 2 or len({rir.num_channels for rir in self._rirs}) > 1):
            raise InputError("rirs must hold two or more positions, all with the same microphones; add or remove some")

    def __call__(self, cuts: Iterable[Cut]) -> CutSet:
        if self.storage_path is None:
            return self.in_memory(_in_memory, cuts)
        return read_manifest(self.run(_SimulationJob(), cuts, self.storage_path), cuts)

    def features(
        self,
        cuts: Iterable[Cut],
        extractor: ArrayExtractor,
        storage_path: str | Path,
        storage_type: Callable[[Path], FeaturesWriter] = NumpyFilesWriter,
    ) -> CutSet:
        """From clean cuts to stored features of their enhanced mixtures. No audio is stored."""
        check_extractor(extractor)
        return read_manifest(self.run(_MultiConditionJob(extractor, storage_type), cuts, storage_path), cuts)

    def mixture(self, cut: Cut, copy: int = 0) -> Mixture:
        """The target's image and the noise's, at every microphone."""
        return self._scene(cut, copy).render()[0]

    def tasks(self, cuts: Iterable[Cut | Failure]) -> Iterator[Scene | Failure]:
        for cut in cuts:
            if isinstance(cut, Failure):
                yield cut
            else:
                yield from (self._scene(as_stored(cut), copy) for copy in range(self.copies))

    def num_tasks(self, num_cuts: int) -> int:
        return num_cuts * self.copies

    def _scene(self, cut: Cut, copy: int) -> Scene:
        """Everything that needs the pools is drawn here, so that a worker is sent only the cuts it plays."""
        rng = np.random.default_rng([self.seed, copy, *hashlib.sha256(ascii(cut.id).encode()).digest()[:8]])
        noises = [self._noises[index] for index in rng.integers(len(self._noises), size=self.num_noises)]
        talker = self._other_talker(rng, cut) if self._talkers and rng.random() < self.talker_prob else None
        rirs = []
        if self._rirs:
            target = 0 if self.front else rng.integers(len(self._rirs))
            others = rng.permutation(np.delete(np.arange(len(self._rirs)), target))
            rirs = [self._rirs[index] for index in (target, *others[: max(_NOISE_POSITIONS, self.num_noises + 1)])]
        return Scene(
            suffix="" if self.preserve_id else f"_sim{copy}",
            speech=cut,
            noises=noises,
            talker=talker,
            rirs=rirs,
            mics=np.asarray(self.mics).tolist(),
            rt60=None if self.rt60 is None else _draw(rng, self.rt60),
            front=self.front,
            snr=_draw(rng, self.snr),
            diffuse=_draw(rng, self.diffuse),
            seed=int(rng.integers(2**63)),
        )

    def _other_talker(self, rng: np.random.Generator, cut: Cut) -> Cut | None:
        speakers = {supervision.speaker for supervision in cut.supervisions} - {None}
        for index in rng.integers(len(self._talkers), size=_TALKER_DRAWS):
            talker = self._talkers[index]
            if talker.id != cut.id and not any(each.speaker in speakers for each in talker.supervisions):
                return talker
        return None


class _SimulationJob:
    products = (MANIFEST, "*.wav")

    def settings(self) -> dict[str, Any]:
        return {"command": "simulate"}  # the rest is in each scene's digest

    def store(self, scene: Scene, output: Output) -> dict:
        mixture, cut = _render(scene)
        name, rate = f"{file_name(scene.id)}.wav", scene.speech.sampling_rate
        recording = output.write_audio(name, scene.id, [mixture.samples], rate)
        cut = cut.with_custom("clean", output.write_audio(f"clean/{name}", f"{scene.id}-clean", [mixture.target], rate))
        return on_new_recording(cut, recording).to_dict()

    def finish(self, entries: Iterator[dict], output: Output) -> None:
        output.write_manifest(entries)


class _MultiConditionJob(FeatureJob):
    def store(self, scene: Scene, output: Output) -> dict:  # type: ignore[override]
        return super().store(Segment.whole(_in_memory(scene).drop_custom("clean")), output)


class _CleanAudio(bytes):
    """lhotse writes a field that Shar was not told of as JSON, whose error gives only the name of this type."""


_CleanAudio.__name__ = """bytes (the clean audio: add "clean": "flac" to Shar's fields, or drop_custom("clean"))"""


def _in_memory(scene: Scene) -> Cut:
    mixture, cut = _render(scene)
    rate = scene.speech.sampling_rate
    clean = in_memory(f"{scene.id}-clean", mixture.target, rate)
    clean.sources[0].source = _CleanAudio(clean.sources[0].source)
    return on_new_recording(cut.with_custom("clean", clean), in_memory(scene.id, mixture.samples, rate))


def _render(scene: Scene) -> tuple[Mixture, MonoCut]:
    """The mixture, and a cut without audio that holds its labels."""
    mixture, condition = scene.render()
    speech = scene.speech
    supervisions = [fastcopy(each, id=each.id + scene.suffix) for each in speech.supervisions]
    custom = {key: value for key, value in own_fields(speech).items() if not hasattr(value, "is_in_memory")}
    return mixture, MonoCut(
        scene.id, speech.start, speech.duration, 0, supervisions, custom=custom | {"condition": condition}
    )


def _pool(name: str, items: Iterable[Cut | Recording] | None) -> list[Cut]:
    given = () if items is None else items
    cuts = [item.to_cut() if isinstance(item, Recording) else as_stored(item) for item in given]
    if not cuts and (items is not None or name == "noise_cuts"):
        raise InputError(f"{name} is empty; give some audio")
    return cuts


def _check_range(name: str, value: float | Sequence[float] | None, low: float, high: float) -> None:
    values = np.ravel(low if value is None else value)
    ordered = not isinstance(value, tuple) or (len(value) == 2 and value[0] <= value[1])
    if not (ordered and values.size and np.all((low <= values) & (values <= high))):
        raise InputError(f"{name} is {value}; give values from {low} to {high}, and a range as (low, high)")


def _draw(rng: np.random.Generator, value: float | Sequence[float]) -> float:
    return float(rng.uniform(*value) if isinstance(value, tuple) else rng.choice(np.ravel(value)))
