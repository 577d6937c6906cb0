"""From cuts to the stretches of audio that become outputs, with who speaks when."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice, pairwise

import numpy as np
from lhotse import SupervisionSegment
from lhotse.cut import Cut
from lhotse.cut.data import DataCut
from lhotse.utils import fastcopy

from lhotse_enh.audio.excerpt import Excerpt, Turn
from lhotse_enh.audio.offsets import synchronised
from lhotse_enh.corpus.audio import channels_of, open_audio
from lhotse_enh.corpus.custom import as_stored
from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.supervisions import Placed, Supervisions, has_clock

MAX_NEIGHBOURS = 2000  # consecutive cuts of one recording that learn of each other's supervisions
DEFAULT_CONTEXT = 10.0  # seconds
SHORT = 3.0  # seconds: a cut with less holds too little to learn a room and its noise from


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
    def whole(cls, cut: Cut, channels: Sequence[int] | None = None, context: float = 0.0) -> Segment:
        supervisions = list(cut.supervisions)
        turns = tuple(_turn(supervision, channels_of(cut, channels)) for supervision in supervisions)
        return cls(cut.id, _bare(cut), 0.0, cut.duration, supervisions, turns, channels, context)

    @property
    def inputs(self) -> list[Cut]:
        return [self.cut]

    @property
    def start(self) -> float:
        """Seconds from the start of the recording, or of the mixture."""
        return round(self.cut.start + self.offset, 8)

    def excerpt(self) -> Excerpt:
        in_files = isinstance(self.cut, DataCut) and self.cut.has_recording and not self.cut.recording.transforms
        excerpt = open_audio(
            self.cut, self.channels, self.offset, self.duration, math.inf if in_files else self.context
        )
        excerpt = synchronised(excerpt, self.cut.recording if in_files else None, channels_of(self.cut, self.channels))
        excerpt = excerpt.within(round(min(self.context * excerpt.sampling_rate, excerpt.num_samples)))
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
    supervisions = Supervisions()
    cuts = (cut if isinstance(cut, Failure) else as_stored(cut) for cut in cuts)
    for _, run in groupby(enumerate(cuts), key=_timeline):
        while group := [cut for _, cut in islice(run, MAX_NEIGHBOURS)]:
            if isinstance(group[0], Failure):
                yield group[0]
                continue
            everybody = _turns_of(group, channels)
            for cut in group:
                if per_supervision:
                    for placed in supervisions.new_in(cut):
                        yield _with_others(_of_supervision(placed, channels, context), everybody)
                else:
                    yield _of_cut(cut, channels, context, everybody)
    for placed in supervisions.remaining():
        yield _with_others(_of_supervision(placed, channels, context), _turns_of([placed.cut], channels))


def unlabelled(cuts: Iterable[Cut | Failure], channels: Sequence[int] | None) -> Iterator[Segment | Failure]:
    """One segment a cut, without its supervisions."""
    channels = None if channels is None else [int(channel) for channel in channels]
    for cut in cuts:
        yield cut if isinstance(cut, Failure) else Segment(cut.id, as_stored(cut), 0.0, cut.duration, [], (), channels)


def of_turns(whole: Segment, supervisions: list[SupervisionSegment], context: float | None) -> Iterator[Segment]:
    """One segment for each of the supervisions that were found in an ``unlabelled`` one."""
    everybody = [(each.id, _turn(each, [], whole.cut.start)) for each in supervisions]
    starts, ends = np.array([(each.start, each.end) for each in supervisions]).reshape(-1, 2).T
    for each in supervisions:
        segment = _of_supervision(Placed(whole.cut, each, each.start, each.duration), whole.channels, context)
        near = (ends > each.start - segment.context) & (starts < each.end + segment.context)
        yield _with_others(segment, [everybody[index] for index in np.flatnonzero(near)])


def _timeline(numbered: tuple[int, Cut | Failure]) -> object:
    """What cuts with a common clock have in common."""
    number, cut = numbered
    return cut.recording if has_clock(cut) else number  # type: ignore[union-attr]


def _turns_of(cuts: list[Cut], channels: Sequence[int] | None) -> list[tuple[str, Turn]]:
    """Each supervision's id and turn, on the recording's clock, once however many of the cuts show it."""
    turns: dict[str, list[Turn]] = defaultdict(list)
    for cut in cuts:
        for supervision in cut.supervisions:
            turn, known = _turn(supervision, channels_of(cut, channels), cut.start), turns[supervision.id]
            if not any(_same(turn, other) for other in known):
                known.append(turn)
    return [(name, turn) for name, known in turns.items() for turn in known]


def _same(a: Turn, b: Turn) -> bool:
    """For turns under one id. An edit can move a turn by a sample, and the end of the audio can cut it."""
    return a.speaker == b.speaker and a.start < b.end and b.start < a.end


def _of_cut(
    cut: Cut, channels: Sequence[int] | None, context: float | None, everybody: list[tuple[str, Turn]]
) -> Segment:
    default = DEFAULT_CONTEXT if cut.duration < SHORT else 0.0
    segment = _with_others(Segment.whole(cut, channels, default if context is None else context), everybody)
    nameless = not any(each.speaker for each in segment.supervisions)
    return replace(segment, turns=()) if nameless and _tell_nothing(segment.turns) else segment


def _of_supervision(placed: Placed, channels: Sequence[int] | None, context: float | None) -> Segment:
    cut, supervision, offset, duration = placed
    own = fastcopy(supervision, start=0.0, duration=duration)
    turns = (_turn(own, channels_of(cut, channels)),)
    context = DEFAULT_CONTEXT if context is None else context
    return Segment(own.id, _bare(cut), offset, duration, [own], turns, channels, context)


def _with_others(segment: Segment, everybody: list[tuple[str, Turn]]) -> Segment:
    origin, own = segment.start, defaultdict(list)
    for supervision in segment.supervisions:
        own[supervision.id].append(_turn(supervision, [], origin))
    low, high = origin - segment.context, origin + segment.duration + segment.context
    others = [
        replace(turn, start=turn.start - origin, end=turn.end - origin, keep=False)
        for name, turn in everybody
        if turn.end > low and turn.start < high and not any(_same(turn, each) for each in own[name])
    ]
    return replace(segment, turns=(*segment.turns, *others))


def _bare(cut: Cut) -> Cut:
    return fastcopy(cut, supervisions=[], features=None) if isinstance(cut, DataCut) else cut


def _tell_nothing(turns: Sequence[Turn]) -> bool:
    """Turns with no speakers' names help only where they overlap, or name microphones."""
    ordered = sorted(turns, key=lambda turn: turn.start)
    return not any(a.end > b.start for a, b in pairwise(ordered)) and not any(len(turn.rows) > 1 for turn in turns)


def _turn(supervision: SupervisionSegment, channels: list[int], origin: float = 0.0) -> Turn:
    """``channels`` are those of the audio's rows."""
    start, end = round(origin + supervision.start, 6), round(origin + supervision.end, 6)
    named = supervision.channel if isinstance(supervision.channel, list) else [supervision.channel]
    rows = tuple(row for row, channel in enumerate(channels) if channel in named)
    return Turn(str(supervision.speaker or supervision.id), start, end, rows=rows if len(rows) < len(channels) else ())
