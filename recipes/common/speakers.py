"""Errors in who spoke when, and in who said what."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
from lhotse import CutSet, SupervisionSegment
from scipy.optimize import linear_sum_assignment

from lhotse_enh import read_cuts
from lhotse_enh.audio.excerpt import Turn
from recipes.common.judges import JUDGES, edit_distance, words
from recipes.common.scenes import samples_of
from recipes.common.stages import digest, stage

COLLAR = 0.25  # seconds either side of a true turn's edge that are not scored
_TICK = 0.01  # seconds

Turns = Sequence[Turn | SupervisionSegment]


@dataclass(frozen=True)
class DiarizationErrors:
    """Seconds of speaker time, overlap included, and counts of meetings."""

    missed: float = 0.0
    false: float = 0.0
    confused: float = 0.0
    total: float = 0.0
    meetings: int = 0
    counted_right: int = 0

    def __add__(self, other: DiarizationErrors) -> DiarizationErrors:
        return DiarizationErrors(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    HEADERS = ("DER", "Missed", "False", "Confused", "Speakers counted right")

    def cells(self) -> list[float | str]:
        parts = [100 * each / max(self.total, _TICK) for each in (self.missed, self.false, self.confused)]
        return [sum(parts), *parts, f"{self.counted_right} of {self.meetings}"]


def diarization_errors(true: Turns, found: Turns) -> DiarizationErrors:
    """Of one meeting, under the best pairing of found and true speakers."""
    time = np.arange(_TICK / 2, max((turn.end for turn in (*true, *found)), default=0), _TICK)
    edges = [edge for turn in true for edge in (turn.start, turn.end)]
    time = time[~_within(time, [(edge - COLLAR, edge + COLLAR) for edge in edges])]
    theirs, ours = (
        np.array([_within(time, [(t.start, t.end) for t in own]) for own in groups], float).reshape(
            len(groups), len(time)
        )
        for groups in (_by_speaker(true), _by_speaker(found))
    )
    shared, lack = theirs @ ours.T, theirs.sum(0) - ours.sum(0)
    missed, right = lack.clip(0).sum(), shared[linear_sum_assignment(-shared)].sum()
    ticks = missed, (-lack).clip(0).sum(), theirs.sum() - missed - right, theirs.sum()
    return DiarizationErrors(*(float(_TICK * each) for each in ticks), 1, int(len(ours) == len(theirs)))


def speaker_word_errors(true: Sequence[SupervisionSegment], found: Sequence[SupervisionSegment]) -> int:
    """As in cpWER: each speaker's words in time order, under the best pairing of found and true speakers."""
    said, heard = (
        [" ".join(word for turn in own for word in words(turn.text or "")) for own in _by_speaker(turns)]
        for turns in (true, found)
    )
    costs = np.array(
        [[edit_distance(a, b) for b in heard + [""] * len(said)] for a in said + [""] * len(heard)], ndmin=2
    )
    return int(costs[linear_sum_assignment(costs)].sum())


def score_turns(work: Path, judge: str, meetings: CutSet, folder: Path) -> tuple[DiarizationErrors, float]:
    """The errors in time, and cpWER in percent, of what ``enhance --diarize`` wrote for transcribed ``meetings``."""
    turns = list(read_cuts(folder)) if (folder / "turns.rttm").stat().st_size else []
    waves = [samples_of(cut)[0] for cut in turns]
    _, texts = stage(work / "transcripts", judge, digest(*waves), lambda _: JUDGES[judge](waves))
    found: dict[str, list[SupervisionSegment]] = {}
    for cut, text in zip(turns, texts, strict=True):
        origin, speaker = cut.custom["enhancement"], cut.supervisions[0].speaker
        turn = SupervisionSegment(
            cut.id, origin["recording_id"], origin["start"], cut.duration, 0, text, speaker=speaker
        )
        found.setdefault(turn.recording_id, []).append(turn)
    timing, errors, total = DiarizationErrors(), 0, 0
    for cut in meetings:
        true = [each.with_offset(cut.start) for each in cut.supervisions]
        own = [each for each in found.get(cut.recording_id, []) if cut.start <= each.start < cut.end]
        timing, errors = timing + diarization_errors(true, own), errors + speaker_word_errors(true, own)
        total += sum(len(words(each.text or "")) for each in true)
    return timing, 100 * errors / max(total, 1)


def _by_speaker(turns: Turns) -> list[list]:
    ordered = sorted(turns, key=lambda turn: turn.start)
    return [[turn for turn in ordered if turn.speaker == name] for name in dict.fromkeys(t.speaker for t in ordered)]


def _within(time: np.ndarray, stretches: list[tuple[float, float]]) -> np.ndarray:
    starts, ends = np.sort(np.reshape(stretches, (-1, 2)), 0).T
    return np.searchsorted(starts, time, "right") > np.searchsorted(ends, time, "right")
