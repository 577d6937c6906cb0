"""Running an extractor on whole meetings, as ``lhotse-enh enhance`` does, for the audio of each turn."""

import time
from pathlib import Path

import numpy as np
from lhotse import CutSet, SupervisionSegment

from lhotse_enh import ArrayExtractor, Enhance, read_cuts
from lhotse_enh.threads import one_thread
from recipes.common.judges import RATE
from recipes.common.scenes import samples_of
from recipes.common.stages import digest, stage, version_of


def extent(turn: SupervisionSegment) -> slice:
    """Among its cut's samples."""
    return slice(round(turn.start * RATE), round(turn.end * RATE))


def timed_enhance(
    folder: Path, meetings: CutSet, extractor: ArrayExtractor, supervised: bool, diarize: bool = False
) -> float:
    """Writes ``folder/audio``. Gives the CPU time on one thread after a warm-up, reading and writing included."""
    given = meetings if supervised else meetings.drop_supervisions()
    with one_thread():
        Enhance(extractor, folder / "warm-up", per_supervision=supervised, diarize=diarize)(given.subset(first=1))
        start = time.process_time()
        Enhance(extractor, folder / "audio", per_supervision=supervised, diarize=diarize)(given)
        return time.process_time() - start


def enhanced_turns(
    parent: Path, name: str, key: str, meetings: CutSet, extractor: ArrayExtractor, supervised: bool
) -> tuple[list[np.ndarray], float]:
    """Every turn's enhanced (1, samples), and the CPU time. Unless ``supervised``, the extractor learns of no turns.

    ``key`` changes with the meetings.
    """
    key = digest(key, supervised, version_of(extractor))
    folder, seconds = stage(parent, name, key, lambda to: timed_enhance(to, meetings, extractor, supervised))
    audio = {cut.id: samples_of(cut) for cut in read_cuts(folder / "audio")}
    turns = [(cut, turn) for cut in meetings for turn in cut.supervisions]
    return [audio[turn.id] if supervised else audio[cut.id][:, extent(turn)] for cut, turn in turns], seconds
