"""Whom to keep: from a ``target`` setting and any supervisions to stretches of audio with a direction each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.errors import InputError
from lhotse_enh.pipeline.audio import Reader
from lhotse_enh.pipeline.microphones import Repair
from lhotse_enh.pipeline.tracking import WINDOW, Talkers, best_path, find_talkers

Target = str | Sequence[float]

_SAME_PLACE = 0.6 / SAMPLING_RATE  # delays this close are one direction
_ENROLMENT = 4 * SAMPLING_RATE  # how much of a speaker's talking alone is enough to tell the direction
_REACH = 120 * SAMPLING_RATE  # how far off to look for it
_FRONT_BONUS = 1.3  # of two who talk at once, the one that the array faces is more likely to be meant
_SWITCH = 0.5  # the cost of turning to another talker, in windows of clear speech


@dataclass(frozen=True)
class Span:
    """Positions ``start`` to ``stop`` come from one direction."""

    start: int
    stop: int
    delays: np.ndarray  # (working microphones,) seconds
    rival: np.ndarray | None = None  # the same for the strongest other talker
    speaker: str | None = None
    silent: tuple[tuple[int, int], ...] = ()  # where only others talk


@dataclass(frozen=True)
class Block:
    """Mended audio that starts at position ``origin``, of which ``start`` to ``stop`` is wanted."""

    audio: np.ndarray
    repair: Repair
    num_microphones: int
    origin: int
    start: int
    stop: int


@dataclass
class Planner:
    """Plans one excerpt's blocks, in order. With ``mark_silence``, tracking also says where only others talk."""

    reader: Reader
    target: Target
    needs_rival: bool = False
    mark_silence: bool = False
    _held: dict[bytes, np.ndarray] = field(default_factory=dict)  # the side's talker, for each set of microphones

    def __post_init__(self) -> None:
        turns = self.reader.excerpt.turns
        self._bounds = np.array(
            [[self.reader.position(time) for time in (turn.start, turn.end)] for turn in turns], int
        )
        self._bounds = self._bounds.reshape(-1, 2).clip(self.reader.first, self.reader.last)
        self._speakers = np.array([turn.speaker for turn in turns], object)
        self._kept = np.array([turn.keep for turn in turns], bool) & (self._bounds[:, 1] > self._bounds[:, 0])

    def spans(self, block: Block) -> list[Span]:
        """Spans that cover the block. Those of different speakers overlap where the speakers do."""
        kept = np.flatnonzero(self._kept & (self._bounds[:, 0] < block.stop) & (self._bounds[:, 1] > block.start))
        if self.target == "auto":
            return self._supervised(block, kept) if len(kept) else follow(block, find_talkers(block.audio))
        talk: Counter[str] = Counter()
        for turn in kept:
            talk[self._speakers[turn]] += min(self._bounds[turn, 1], block.stop) - max(
                self._bounds[turn, 0], block.start
            )
        span = Span(
            block.start, block.stop, np.zeros(len(block.audio)), speaker=max(talk, key=talk.__getitem__, default=None)
        )
        if not isinstance(self.target, str):
            if len(self.target) != block.num_microphones:
                raise InputError(
                    f"The target has {len(self.target)} delays and the audio {block.num_microphones} microphones. "
                    "Give one delay for each microphone."
                )
            span = replace(span, delays=np.array(self.target)[block.repair.channels])
        sided = self.target in ("first", "last")
        if not (sided or self.needs_rival or self.mark_silence):
            return [span]
        talkers = find_talkers(block.audio)
        if sided:
            span = replace(span, delays=self._on_side(block, talkers))
        silent = _only_others(talkers, span.delays, block.origin) if self.mark_silence else ()
        return [replace(span, rival=_rival(talkers, span.delays), silent=silent)]

    def _on_side(self, block: Block, talkers: Talkers) -> np.ndarray:
        """The side's direction, which changes only when speech shows there."""
        lean = talkers.delays[:, -1] * (1 if self.target == "first" else -1)
        key = block.repair.channels.tobytes()
        heard = talkers.presence.max(1) > 0.5
        ours = np.flatnonzero((lean > _SAME_PLACE) & heard & (talkers.shares > 0.08))
        if not len(ours) and key not in self._held:
            ours = np.flatnonzero(lean >= -_SAME_PLACE)  # nobody has sat there yet: the middle will do
            return talkers.delays[ours[0]] if len(ours) else -talkers.delays[0]
        if len(ours):
            self._held[key] = talkers.delays[ours[0]]
        return self._held[key]

    def _supervised(self, block: Block, kept: np.ndarray) -> list[Span]:
        spans: list[Span] = []
        last: dict[str, int] = {}
        for turn in kept[np.argsort(self._bounds[kept, 0], kind="stable")]:
            speaker, (start, stop) = self._speakers[turn], self._bounds[turn].tolist()
            delays, others = self._direction(block, turn), self._overlapping(turn)
            twin = next((index for index in last.values() if _same(spans[index].delays, delays)), None)
            if twin is not None and start <= spans[twin].stop + SAMPLING_RATE:  # one beam serves both turns
                alike = spans[twin].speaker == speaker
                spans[twin] = replace(spans[twin], stop=max(stop, spans[twin].stop), speaker=speaker if alike else None)
                continue
            if speaker in last and spans[last[speaker]].stop > start:  # overlapping turns of one speaker count once
                start = spans[last[speaker]].stop
            if start < stop:
                last[speaker] = len(spans)
                rival = self._direction(block, others[0]) if self.needs_rival and len(others) else None
                spans.append(Span(start, stop, delays, rival, speaker))
        spans = [replace(span, silent=self._others_alone(block, span.speaker)) for span in spans]
        return _cover(spans, block.start, block.stop)

    def _overlapping(self, turn: int) -> np.ndarray:
        """Other speakers' turns that overlap this one, the longest overlap first."""
        shared = np.minimum(self._bounds[:, 1], self._bounds[turn, 1]) - np.maximum(
            self._bounds[:, 0], self._bounds[turn, 0]
        )
        others = np.flatnonzero((shared > 0) & (self._speakers != self._speakers[turn]))
        return others[np.argsort(-shared[others], kind="stable")]

    def _direction(self, block: Block, turn: int, ask_others: bool = True) -> np.ndarray:
        """From where the turn's speaker talks alone, nearest first; failing that, from the turn less the others."""
        start, stop = (
            max(self._bounds[turn, 0], block.origin),
            min(self._bounds[turn, 1], block.origin + block.audio.shape[1]),
        )
        start, stop = (start, stop) if start < stop else self._bounds[turn]
        theirs = self._speakers == self._speakers[turn]
        alone = self._only(theirs, start - _REACH, stop + _REACH)
        pieces, total = [], 0
        for first, last in sorted(alone, key=lambda piece: max(piece[0] - stop, start - piece[1])):
            inside = first < stop and last > start
            if total >= (_ENROLMENT if inside else _ENROLMENT // 3):
                break
            length = min(last - first, 2 * _ENROLMENT if inside else _ENROLMENT)
            first = min(max((start + stop - length) // 2, first), last - length)
            pieces.append(self._read(block, first, first + length))
            total += length
        if total >= SAMPLING_RATE // 4:
            return _main(find_talkers(np.concatenate(pieces, axis=1)))
        talkers = find_talkers(self._read(block, start, min(stop, start + 4 * _ENROLMENT)))
        taken = [
            self._direction(block, other, False)
            for other in self._overlapping(turn)[:3]
            if ask_others and self._is_heard_alone(other)
        ]
        free = [delays for delays in talkers.delays if not any(_same(delays, other, 2) for other in taken)]
        if not taken and ask_others:  # nobody is ever alone: share the directions out by name, so that each is kept
            names = sorted({*self._speakers[self._overlapping(turn)], self._speakers[turn]})
            return talkers.delays[min(names.index(self._speakers[turn]), len(free) - 1)]
        return (free or talkers.delays)[0]

    def _is_heard_alone(self, turn: int) -> bool:
        alone = self._only(
            self._speakers == self._speakers[turn], self._bounds[turn, 0] - _REACH, self._bounds[turn, 1] + _REACH
        )
        return sum(last - first for first, last in alone) >= SAMPLING_RATE // 4

    def _others_alone(self, block: Block, speaker: str | None) -> tuple[tuple[int, int], ...]:
        if speaker is None:
            return ()
        return tuple(self._only(self._speakers != speaker, block.origin, block.origin + block.audio.shape[1]))

    def _only(self, chosen: np.ndarray, start: int, stop: int) -> list[tuple[int, int]]:
        """The stretches between two positions in which chosen turns run and no others do."""
        near = (self._bounds[:, 0] < stop) & (self._bounds[:, 1] > start)
        bounds, chosen = self._bounds[near].clip(start, stop), chosen[near]
        edges = np.unique(bounds)
        running = (bounds[:, :1] <= edges[:-1]) & (bounds[:, 1:] >= edges[1:])
        return [(int(edges[a]), int(edges[b])) for a, b in runs(running[chosen].any(0) & ~running[~chosen].any(0))]

    def _read(self, block: Block, start: int, stop: int) -> np.ndarray:
        if block.origin <= start and stop <= block.origin + block.audio.shape[1]:
            audio = block.audio[:, start - block.origin : stop - block.origin]
            return audio / (audio.std() + np.float32(1e-20))
        return block.repair.apply(self.reader.read(start, stop))[0]


def follow(block: Block, talkers: Talkers) -> list[Span]:
    """The talker of the moment. Whoever talks mostly while a stronger talker does is background, and hard to turn to."""
    order = np.argsort(-_priority(talkers), kind="stable")
    delays, presence = talkers.delays[order], talkers.presence[order]
    presence = (presence / np.maximum(presence.max(1, keepdims=True) * 0.7, 0.3)).clip(max=1)
    stronger = np.maximum.accumulate(np.pad(presence, ((1, 0), (0, 0))), axis=0)[:-1]
    padded = np.pad(stronger, ((0, 0), (2, 2)))
    busy = np.minimum(np.maximum(padded[:, :-4], padded[:, 1:-3]), np.maximum(padded[:, 3:-1], padded[:, 4:]))
    busy = np.maximum(busy, stronger) > 0.35
    clear = presence > 0.35
    background = (clear & busy).sum(1) > 0.5 * clear.sum(1)
    scores = presence - np.where(background, 0.45, 0.0)[:, None] - 0.5 * stronger
    path = best_path(scores, _SWITCH, np.where(background, 1.5, 0.0))
    changes = np.flatnonzero(np.diff(path)) + 1
    edges = np.r_[block.start, block.origin + changes * WINDOW, block.stop].clip(block.start, block.stop).tolist()
    return [
        Span(start, stop, delays[talker], _rival(talkers, delays[talker]))
        for start, stop, talker in zip(edges, edges[1:], path[np.r_[0, changes]], strict=False)
        if start < stop
    ]


def runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The (start, stop) of each run of true values."""
    edges = np.flatnonzero(np.diff(np.r_[False, flags, False])).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _same(a: np.ndarray, b: np.ndarray, slack: float = 1) -> bool:
    return bool(np.abs(a - a[0] - b + b[0]).max() <= slack * _SAME_PLACE)


def _priority(talkers: Talkers) -> np.ndarray:
    return talkers.shares * np.where(np.abs(talkers.delays).max(1) <= _SAME_PLACE, _FRONT_BONUS, 1)


def _main(talkers: Talkers) -> np.ndarray:
    return talkers.delays[_priority(talkers).argmax()]


def _rival(talkers: Talkers, delays: np.ndarray) -> np.ndarray | None:
    others = (other for other, share in zip(talkers.delays, talkers.shares, strict=True) if share > 0.1)
    return next((other for other in others if not _same(other, delays, 2)), None)


def _only_others(talkers: Talkers, delays: np.ndarray, origin: int) -> tuple[tuple[int, int], ...]:
    """Stretches with speech from elsewhere and none from ``delays`` for 0.4 s either way."""
    ours = np.array([_same(other, delays, 2) for other in talkers.delays])
    near = np.convolve(talkers.presence[ours].sum(0) > 0.15, np.ones(5))[2:-2] > 0
    others = talkers.presence[~ours].sum(0) > 0.3
    return tuple((origin + a * WINDOW, origin + b * WINDOW) for a, b in runs(~near) if others[a:b].any())


def _cover(spans: list[Span], start: int, stop: int) -> list[Span]:
    """Stretch the spans over the gaps between them, and cut them to ``start`` and ``stop``."""
    spans = sorted(spans, key=lambda span: span.start)
    spans[0], furthest = replace(spans[0], start=start), 0
    for index in range(1, len(spans)):
        if spans[index].start > spans[furthest].stop:
            middle = (spans[index].start + spans[furthest].stop) // 2
            spans[furthest], spans[index] = replace(spans[furthest], stop=middle), replace(spans[index], start=middle)
        if spans[index].stop >= spans[furthest].stop:
            furthest = index
    spans[furthest] = replace(spans[furthest], stop=stop)
    spans = [replace(span, start=max(span.start, start), stop=min(span.stop, stop)) for span in spans]
    return [span for span in spans if span.start < span.stop]
