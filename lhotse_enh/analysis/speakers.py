"""Directions from supervisions: each speaker's is learnt where that speaker talks alone."""

from dataclasses import replace

import numpy as np

from lhotse_enh.analysis.localisation import WINDOW, Talkers, find_talkers
from lhotse_enh.analysis.spans import Block, Span, Stretch, runs, same_place
from lhotse_enh.audio.microphones import at_unit_level
from lhotse_enh.audio.reading import Reader
from lhotse_enh.dsp.mel import SAMPLING_RATE

_ENOUGH = 4 * SAMPLING_RATE  # of a speaker talking alone, to tell the direction
_LEAST = SAMPLING_RATE // 4
_REACH = 120 * SAMPLING_RATE  # how far off to look for it
_PAUSE = SAMPLING_RATE  # turns from one place with less between them share a span


class Timeline:
    """An excerpt's turns, as positions. Methods name a turn by its index."""

    def __init__(self, reader: Reader) -> None:
        turns = reader.excerpt.turns
        bounds = np.array([(reader.position(turn.start), reader.position(turn.end)) for turn in turns], int)
        self.bounds = bounds.reshape(-1, 2).clip(reader.first, reader.last)
        self.speakers = np.array([turn.speaker for turn in turns], object)
        self._keep = np.array([turn.keep for turn in turns], bool)

    def shared(self, start: int, stop: int) -> np.ndarray:
        """How much of each turn lies between two positions."""
        return (np.minimum(self.bounds[:, 1], stop) - np.maximum(self.bounds[:, 0], start)).clip(0)

    def kept(self, start: int, stop: int) -> np.ndarray:
        """The wanted turns between two positions, earliest first."""
        turns = np.flatnonzero(self._keep & (self.shared(start, stop) > 0))
        return turns[np.argsort(self.bounds[turns, 0], kind="stable")]

    def main_speaker(self, start: int, stop: int) -> str | None:
        shared = self.shared(start, stop) * self._keep
        names = self.speakers[self.kept(start, stop)]
        return max(names, key=lambda name: shared[self.speakers == name].sum(), default=None)

    def overlapping(self, turn: int) -> np.ndarray:
        """Other speakers' turns that overlap this one, the longest overlap first."""
        shared = self.shared(*self.bounds[turn])
        others = np.flatnonzero((shared > 0) & (self.speakers != self.speakers[turn]))
        return others[np.argsort(-shared[others], kind="stable")]

    def only(self, chosen: np.ndarray, start: int, stop: int) -> list[Stretch]:
        """The stretches between two positions in which chosen turns run and no others do."""
        near = self.shared(start, stop) > 0
        bounds, chosen = self.bounds[near].clip(start, stop), chosen[near]
        edges = np.unique(bounds)
        running = (bounds[:, :1] <= edges[:-1]) & (bounds[:, 1:] >= edges[1:])
        return [(int(edges[a]), int(edges[b])) for a, b in runs(running[chosen].any(0) & ~running[~chosen].any(0))]


class Speakers:
    """Plans one block from the timeline."""

    def __init__(self, timeline: Timeline, reader: Reader, block: Block, talkers: Talkers) -> None:
        self._timeline, self._reader, self._block, self._talkers = timeline, reader, block, talkers
        self._heard: dict[int, np.ndarray | None] = {}

    def spans(self) -> list[Span]:
        """Spans that cover the block. Those of different speakers overlap where the speakers do."""
        timeline, block = self._timeline, self._block
        spans: list[Span] = []
        for turn in timeline.kept(block.start, block.stop):
            speaker, delays = timeline.speakers[turn], self._direction(turn)
            start, stop = timeline.bounds[turn].tolist()
            for index, span in enumerate(spans):
                if start <= span.stop + _PAUSE and same_place(span.delays, delays, 0.5):  # one beam serves both
                    spans[index] = replace(
                        span, stop=max(stop, span.stop), speaker=speaker if span.speaker == speaker else None
                    )
                    break
                if span.speaker == speaker:  # a speaker's own overlapping turns count once
                    start = max(start, span.stop)
            else:
                if start < stop:
                    others = timeline.overlapping(turn)
                    interferer = self._direction(others[0]) if len(others) else None
                    spans.append(Span(start, stop, delays, interferer, speaker))
        for index, span in enumerate(spans):
            if span.speaker is not None:
                silent = timeline.only(timeline.speakers != span.speaker, block.origin, block.end)
                alone = np.zeros(self._talkers.presence.shape[1], bool)
                for start, stop in timeline.only(timeline.speakers == span.speaker, block.origin, block.end):
                    alone[-((block.origin - start) // WINDOW) : (stop - block.origin) // WINDOW] = True
                track = self._talkers.track(self._talkers.near(span.delays), alone)
                spans[index] = replace(span, silent=tuple(silent), track=track)
        return _cover(spans, block.start, block.stop)

    def _direction(self, turn: int) -> np.ndarray:
        """For a speaker who is never alone, what the turn holds besides the directions of those who are."""
        timeline = self._timeline
        if (delays := self._alone(turn)) is not None:
            return delays
        start, stop = self._nearby(turn)
        found = list(find_talkers(self._read(start, min(stop, start + 4 * _ENOUGH))).delays)
        known = {timeline.speakers[other]: self._alone(other) for other in timeline.overlapping(turn)[:4]}
        free = [
            each
            for each in found
            if not any(other is not None and same_place(each, other, 2) for other in known.values())
        ]
        # Nothing tells such speakers apart, so they take the directions in the order of their names, and all are kept.
        rank = sum(other is None and name < timeline.speakers[turn] for name, other in known.items())
        return free[min(rank, len(free) - 1)] if free else found[0]

    def _alone(self, turn: int) -> np.ndarray | None:
        """From where the speaker talks alone: in the turn itself if that is enough, since people move."""
        if turn not in self._heard:
            timeline, (start, stop) = self._timeline, self._nearby(turn)
            whole_turn = not len(timeline.overlapping(turn))
            if whole_turn and (start, stop) == (self._block.origin, self._block.end):
                return self._talkers.delays[0]  # the usual cut of one utterance
            alone = timeline.only(timeline.speakers == timeline.speakers[turn], start - _REACH, stop + _REACH)
            pieces, total = [], 0
            for first, last in sorted(alone, key=lambda piece: max(piece[0] - stop, start - piece[1])):
                inside = first < stop and last > start
                if total >= (_ENOUGH if inside else _ENOUGH // 3):
                    break
                length = min(last - first, max(min(last, stop) - max(first, start), _ENOUGH // 2), 4 * _ENOUGH)
                first = min(max((start + stop - length) // 2, first), last - length)
                pieces.append(self._read(first, first + length))
                total += length
            self._heard[turn] = find_talkers(np.hstack(pieces)).delays[0] if total >= _LEAST or whole_turn else None
        return self._heard[turn]

    def _nearby(self, turn: int) -> Stretch:
        """The turn's part in the block, or all of a turn outside it."""
        start, stop = self._timeline.bounds[turn].tolist()
        inside = max(start, self._block.origin), min(stop, self._block.end)
        return inside if inside[0] < inside[1] else (start, stop)

    def _read(self, start: int, stop: int) -> np.ndarray:
        if self._block.origin <= start and stop <= self._block.end:
            return at_unit_level(self._block.part(start, stop))[0]
        return self._block.repair.apply(self._reader.read(start, stop))[0]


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
