"""From cuts to the stretches of audio that become outputs, with who speaks when."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice, pairwise

from lhotse import SupervisionSegment
from lhotse.cut import Cut
from lhotse.cut.data import DataCut
from lhotse.utils import fastcopy

from lhotse_enh.audio.excerpt import Excerpt, Turn
from lhotse_enh.corpus.audio import channels_of, open_audio
from lhotse_enh.corpus.failures import Failure

MAX_NEIGHBOURS = 2000  # consecutive cuts of one recording that learn of each other's supervisions
DEFAULT_CONTEXT = 10.0  # seconds
SHORT = 3.0  # seconds: a cut with less holds too little to learn a room and its noise from

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Segment:
    """``duration`` seconds from ``offset`` in ``cut``, which become one output.

    ``supervisions`` are those of the output, and ``turns`` everybody's. Both count from the segment's start.
    """

    id: str
    cut: Cut
    offset: float
    duration: float
    supervisions: list[SupervisionSegment]
    turns: tuple[Turn, ...] = field(default=(), repr=False)
    channels: Sequence[int] | None = None
    context: float = 0.0

    @classmethod
    def whole(cls, cut: Cut, channels: Sequence[int] | None = None, context: float = 0.0) -> "Segment":
        supervisions = list(cut.supervisions)
        turns = tuple(_wanted(supervision, channels_of(cut, channels)) for supervision in supervisions)
        bare = fastcopy(cut, supervisions=[], features=None) if isinstance(cut, DataCut) else cut
        return cls(cut.id, bare, 0.0, cut.duration, supervisions, turns, channels, context)

    @property
    def inputs(self) -> list[Cut]:
        return [self.cut]

    @property
    def start(self) -> float:
        """Seconds from the start of the recording, or of the mixture."""
        return round(self.cut.start + self.offset, 8)

    def excerpt(self) -> Excerpt:
        excerpt = open_audio(self.cut, self.channels, self.offset, self.duration, self.context)
        lead, length = excerpt.start / excerpt.sampling_rate, excerpt.num_samples / excerpt.sampling_rate
        turns = (
            replace(turn, start=max(turn.start + lead, 0), end=min(turn.end + lead, length)) for turn in self.turns
        )
        return replace(excerpt, turns=tuple(turn for turn in turns if turn.start < turn.end))


def excerpt_of(cut: Cut, channels: Sequence[int] | None = None, context: float = 0.0) -> Excerpt:
    """A cut as the extractors take it: its audio, ``context`` seconds around it, and its supervisions as turns."""
    return Segment.whole(cut, channels, context).excerpt()


def segments(
    cuts: Iterable[Cut | Failure], per_supervision: bool, channels: Sequence[int] | None, context: float | None
) -> Iterator[Segment | Failure]:
    """One segment a cut or a supervision. Consecutive cuts of a recording give each other their turns.

    With no ``context``, supervisions and short cuts get the default one.
    """
    for _, run in groupby(enumerate(cuts), key=_timeline):
        while group := [cut for _, cut in islice(run, MAX_NEIGHBOURS)]:
            if isinstance(group[0], Failure):
                yield group[0]
            else:
                yield from _segments_of_recording(group, per_supervision, channels, context)


def _timeline(numbered: tuple[int, Cut | Failure]) -> object:
    """What cuts with a common clock have in common. Shar cuts keep their recording's id but not its clock."""
    number, cut = numbered
    on_disk = isinstance(cut, DataCut) and cut.has_recording and not cut.recording.is_in_memory
    return cut.recording if on_disk else number  # type: ignore[union-attr]


def _segments_of_recording(
    cuts: list[Cut], per_supervision: bool, channels: Sequence[int] | None, context: float | None
) -> Iterator[Segment]:
    everybody = dict.fromkeys(_turn(supervision, cut.start) for cut in cuts for supervision in cut.supervisions)
    seen: set[tuple[str, Turn]] = set()
    for cut in cuts:
        default = DEFAULT_CONTEXT if per_supervision or cut.duration < SHORT else 0.0
        whole = Segment.whole(cut, channels, default if context is None else context)
        if per_supervision and not whole.supervisions:
            logger.warning("%s: skipped, since it has no supervisions", cut.id)
        for segment in _split(whole, seen) if per_supervision else [whole]:
            own = {_turn(supervision, segment.start) for supervision in segment.supervisions}
            low, high = segment.start - whole.context, segment.start + segment.duration + whole.context
            others = [
                Turn(turn.speaker, turn.start - segment.start, turn.end - segment.start, keep=False)
                for turn in everybody
                if turn.end > low and turn.start < high and turn not in own
            ]
            turns = (*segment.turns, *others)
            nameless = not per_supervision and not any(each.speaker for each in segment.supervisions)
            yield replace(segment, turns=() if nameless and _tell_nothing(turns) else turns)


def _tell_nothing(turns: Sequence[Turn]) -> bool:
    """Turns with no speakers' names help only where they overlap, or name microphones."""
    ordered = sorted(turns, key=lambda turn: turn.start)
    return not any(a.end > b.start for a, b in pairwise(ordered)) and not any(len(turn.rows) > 1 for turn in turns)


def _split(whole: Segment, seen: set[tuple[str, Turn]]) -> Iterator[Segment]:
    """Each supervision in full, once, even if it reaches into other cuts."""
    cut = whole.cut
    length = cut.recording.duration if isinstance(cut, DataCut) and cut.has_recording else cut.start + cut.duration
    for supervision in whole.supervisions:
        key = supervision.id, _turn(supervision, cut.start)
        if key not in seen:
            seen.add(key)
            offset = max(supervision.start, -cut.start)
            duration = round(min(supervision.end, length - cut.start) - offset, 8)
            own = fastcopy(supervision, start=0.0, duration=duration)
            turn = _wanted(own, channels_of(cut, whole.channels))
            yield replace(whole, id=own.id, offset=offset, duration=duration, supervisions=[own], turns=(turn,))


def _wanted(supervision: SupervisionSegment, channels: list[int]) -> Turn:
    named = supervision.channel if isinstance(supervision.channel, list) else [supervision.channel]
    rows = tuple(row for row, channel in enumerate(channels) if channel in named)
    return replace(_turn(supervision), rows=rows if len(rows) < len(channels) else ())


def _turn(supervision: SupervisionSegment, origin: float = 0.0) -> Turn:
    """Times are rounded, so that the turn is equal whichever cut it comes from."""
    start, end = round(origin + supervision.start, 6), round(origin + supervision.end, 6)
    return Turn(str(supervision.speaker or supervision.id), start, end)
