"""Running a front end on a scene, at a measured cost, and judging what comes out."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lhotse_enh import ArrayExtractor, DolphinNetFbank, OnlineDolphinFbank, OnlineDolphinNetFbank
from lhotse_enh.threads import one_thread
from recipes.common.judges import JUDGES, RATE, WHISPER_SMALL, packed, word_errors, words
from recipes.common.scenes import Scene, Utterance, samples_of
from recipes.common.stages import digest, stage, version_of

FrontEnd = Callable[[np.ndarray], np.ndarray]  # (channels, samples) to (outputs, samples), the target among them

METHODS = ("dolphin", "factorial", "dolphin-net")
LIVE_METHODS, LIVE_CHUNK = ("dolphin", "dolphin-net"), RATE // 10
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True, repr=False)
class Ours:
    """An extractor as a front end. Like the others, it is told apart in the cache by its ``repr``."""

    extractor: ArrayExtractor

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        return self.extractor.enhance(samples, RATE)[None]

    def __repr__(self) -> str:
        return version_of(self.extractor)


class Live(Ours):
    """The live extractor for that one's config, fed 100 ms at a time."""

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        kind = OnlineDolphinNetFbank if isinstance(self.extractor, DolphinNetFbank) else OnlineDolphinFbank
        online = kind(self.extractor.config, keep_audio=True)
        for start in range(0, samples.shape[1], LIVE_CHUNK):
            online.accept_waveform(RATE, samples[:, start : start + LIVE_CHUNK])
        online.input_finished()
        return online.take_audio()[None]


@dataclass(frozen=True)
class Output:
    """For each utterance a file of (outputs, samples), and what making them cost on one thread."""

    files: list[Path]
    seconds: float  # of CPU time, after a warm-up call
    megabytes: float  # by which the peak resident memory grew

    def load(self) -> list[np.ndarray]:
        return [np.load(file) for file in self.files]


@dataclass(frozen=True)
class Score:
    """Of each utterance."""

    errors: np.ndarray
    lengths: np.ndarray

    @property
    def wer(self) -> float:
        return 100 * self.errors.sum() / self.lengths.sum()

    def interval(self, draws: int = 2000) -> np.ndarray:
        """The middle 95% of the WER over utterances drawn with replacement."""
        drawn = np.random.default_rng(0).integers(len(self.errors), size=(draws, len(self.errors)))
        return np.percentile(100 * self.errors[drawn].sum(axis=1) / self.lengths[drawn].sum(axis=1), [2.5, 97.5])

    def __str__(self) -> str:
        return "{:.1f} ({:.1f} to {:.1f})".format(self.wer, *self.interval())


def enhance(work: Path, scene: Scene, name: str, front_end: FrontEnd, after: Output | None = None) -> Output:
    """Runs in a process of its own, so that no front end inherits another's memory. It may follow an earlier one."""

    def files(folder: Path) -> list[Path]:
        return [folder / f"{index}.npy" for index in range(len(scene.utterances))]

    def run(folder: Path) -> tuple[float, float]:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        with ProcessPoolExecutor(1, context) as child:
            return child.submit(_measure, front_end, scene.utterances, after, files(folder)).result()

    key = digest(scene.key, front_end, after and after.files[0].parent.name)
    folder, (seconds, megabytes) = stage(work / "enhanced", f"{scene.name} {name}", key, run)
    if after:
        seconds, megabytes = seconds + after.seconds, max(megabytes, after.megabytes)
    return Output(files(folder), seconds, megabytes)


def _measure(
    front_end: FrontEnd, utterances: list[Utterance], after: Output | None, files: list[Path]
) -> tuple[float, float]:
    seconds, idle = 0.0, _peak_megabytes()
    with one_thread():
        for index, (each, file) in enumerate(zip(utterances, files, strict=True)):
            samples = np.load(after.files[index]) if after else samples_of(each.cut)
            if index == 0:
                front_end(samples)
            start = time.process_time()
            outputs = _by_output(front_end, samples) if after else front_end(samples)
            seconds += time.process_time() - start
            np.save(file, _nearest(outputs, samples_of(each.clean)[0]) if each.clean else outputs)
    return seconds, _peak_megabytes() - idle


def _by_output(front_end: FrontEnd, outputs: np.ndarray) -> np.ndarray:
    return np.concatenate([front_end(output[None]) for output in outputs])


def _nearest(outputs: np.ndarray, clean: np.ndarray) -> np.ndarray:
    length = min(len(clean), outputs.shape[1])
    likeness = np.abs(outputs[:, :length] @ clean[:length]) / (np.linalg.norm(outputs, axis=1) + 1e-12)
    return outputs[[likeness.argmax()]]


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT / 1e6


def score(work: Path, judge: str, texts: Sequence[str], outputs: Sequence[np.ndarray]) -> Score:
    """The large judge hears utterances in packs, unless one has several outputs."""
    if judge == WHISPER_SMALL and all(len(own) == 1 for own in outputs):
        texts, joined = packed(texts, [own[0] for own in outputs])
        outputs = [wave[None] for wave in joined]
    return score_as_given(work, judge, texts, outputs)


def score_as_given(work: Path, judge: str, texts: Sequence[str], outputs: Sequence[np.ndarray]) -> Score:
    """Of an utterance's (outputs, samples), the one with fewest errors counts. Equal audio is transcribed once."""
    waves = [wave for own in outputs for wave in own]
    _, transcripts = stage(work / "transcripts", judge, digest(*waves), lambda _: JUDGES[judge](waves))
    heard = iter(transcripts)
    errors = [min(word_errors(text, next(heard)) for _ in own) for text, own in zip(texts, outputs, strict=True)]
    return Score(np.array(errors), np.array([len(words(text)) for text in texts]))
