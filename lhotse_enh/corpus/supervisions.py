"""Each supervision once and whole, however lhotse's trimming, windows, padding or Shar spread it over cuts."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from lhotse import SupervisionSegment, get_audio_duration_mismatch_tolerance
from lhotse.cut import Cut, MixedCut
from lhotse.cut.data import DataCut

_ROUNDING = 0.002  # seconds by which lhotse's edits may move a supervision

logger = logging.getLogger(__name__)


class Placed(NamedTuple):
    """A supervision, and the ``duration`` seconds from ``offset`` in ``cut`` that hold it."""

    cut: Cut
    supervision: SupervisionSegment
    offset: float
    duration: float


class Sighting(NamedTuple):
    """What tells two supervisions that share an id from one that is seen twice."""

    labels: int
    duration: float
    start: float | None  # in the recording, unless the cut has a clock of its own
    audio: int

    @classmethod
    def of(cls, supervision: SupervisionSegment, cut: Cut) -> Sighting:
        labels = hash(repr((supervision.recording_id, supervision.speaker, supervision.text)))
        if not has_clock(cut):
            return cls(labels, supervision.duration, None, 0)
        audio = hash(repr(cut.recording.sources))
        return cls(labels, supervision.duration, cut.start + supervision.start, audio)

    def matches(self, other: Sighting) -> bool:
        one_clock = self.start is not None and other.start is not None and self.audio == other.audio
        moved = one_clock and abs(self.start - other.start) > _ROUNDING  # type: ignore[operator]
        return self.labels == other.labels and abs(self.duration - other.duration) <= _ROUNDING and not moved


def has_clock(cut: Cut) -> bool:
    """Whether the cut's times are its recording's. Shar cuts keep their recording's id but not its clock."""
    return isinstance(cut, DataCut) and cut.has_recording and not cut.recording.is_in_memory


class Supervisions:
    """Is shown the cuts in turn. A supervision is known by its id.

    Another supervision under the same id is given too, for the runner to report.
    """

    def __init__(self) -> None:
        self._given: dict[str, Sighting] = {}
        self._partial: dict[str, Placed | None] = {}

    def new_in(self, cut: Cut) -> Iterator[Placed]:
        """Those whose audio is all there, in the cut or around it in its recording."""
        if not cut.supervisions:
            logger.warning("%s: skipped, since it has no supervisions", cut.id)
        for supervision, low, high in _with_bounds(cut):
            name, sighting = supervision.id, Sighting.of(supervision, cut)
            if name in self._given and self._given[name].matches(sighting):
                continue
            start, end = max(supervision.start, low), min(supervision.end, high)
            placed = Placed(cut, supervision, start, round(end - start, 8))
            before, after = start - supervision.start, supervision.end - end
            if max(before, after) <= _ROUNDING:
                self._given[name] = sighting
                self._partial.pop(name, None)
                yield placed
            elif name not in self._given:
                overruns = has_clock(cut) and before <= _ROUNDING and after <= get_audio_duration_mismatch_tolerance()
                self._partial[name] = placed if overruns and start < end and name not in self._partial else None
            else:
                logger.warning("%s: skipped in %s, since an earlier supervision has this id too", name, cut.id)

    def remaining(self) -> Iterator[Placed]:
        """After the last cut: those that only run a little past the end of their file. The others are named."""
        for name, placed in self._partial.items():
            if placed is None:
                logger.warning("%s: skipped, since no cut holds all of its audio; give whole recordings", name)
            else:
                excess = placed.supervision.duration - placed.duration
                logger.warning("%s: it runs %.3f s past the end of its audio, and is cut there", name, excess)
                yield placed


def _with_bounds(cut: Cut, in_mixture: bool = False) -> Iterator[tuple[SupervisionSegment, float, float]]:
    """Each supervision, between the times from which to which its own audio can be read."""
    if isinstance(cut, MixedCut):
        shown = {supervision.id for supervision in cut.supervisions}
        for track in cut.tracks:
            for supervision, low, high in _with_bounds(track.cut, True):
                if supervision.id in shown:
                    yield supervision.with_offset(track.offset), low + track.offset, high + track.offset
    else:
        reaches_out = isinstance(cut, DataCut) and cut.has_recording and not in_mixture
        low, high = (-cut.start, cut.recording.duration - cut.start) if reaches_out else (0.0, cut.duration)
        yield from ((supervision, low, high) for supervision in cut.supervisions)
