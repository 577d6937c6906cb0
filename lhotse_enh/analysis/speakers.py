"""Directions from supervisions: each speaker's is learnt where that speaker talks alone."""

from dataclasses import replace

import numpy as np

from lhotse_enh.analysis.delays import LAGS, locate
from lhotse_enh.analysis.localisation import ACTIVE, WINDOW, Talkers
from lhotse_enh.analysis.main_talker import rank
from lhotse_enh.analysis.others import beside
from lhotse_enh.analysis.plan import SECOND_VOICE, Span, distance, same_place
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.analysis.timeline import Timeline
from lhotse_enh.audio.block import Block
from lhotse_enh.audio.reading import Reader
from lhotse_enh.audio.repair import at_unit_level
from lhotse_enh.audio.stretches import Stretch, inside
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.methods.base import Needs

_ENOUGH = 4 * SAMPLING_RATE  # of a speaker talking alone, to tell the direction
_CLEAR_FRAMES, _LEAST_FRAMES = 30, 6  # of clear speech alone: plenty, and the least; a turn often ends in silence
_REACH = 120 * SAMPLING_RATE  # how far off to look for it
_GUIDED = SAMPLING_RATE  # the shortest turn whose direction the engine can find by a spatial class
_PAUSE = SAMPLING_RATE  # turns from one place with less between them share a span
_MAX_OTHERS = 4  # overlapping speakers whose directions are ruled out
_MAX_TURNS = 8  # of a speaker who is never alone, that are heard together
_CLEARLY = 2.0  # how much better one voice must fit a turn's times than the next
_NEVER_ALONE = "its speaker is hardly heard alone"
_NO_TELLING = "nothing tells its speaker from another, so both voices are kept"


class Speakers:
    """Plans one block from the timeline."""

    def __init__(self, timeline: Timeline, reader: Reader, scene: Scene, needs: Needs) -> None:
        self._timeline, self._reader, self._scene, self._listener = timeline, reader, scene, needs.listener
        self._block = scene.block
        self._heard: dict[int, Talkers | None] = {}

    def spans(self, begin: int, end: int) -> list[Span]:
        """Spans that cover two positions. Those of different speakers overlap where the speakers do."""
        timeline, block, talkers = self._timeline, self._block, self._scene.talkers
        spans: list[Span] = []
        for turn in timeline.kept(begin, end):
            directions, guess = self._directions(turn)
            others, (start, stop) = timeline.overlapping(turn), timeline.bounds[turn].tolist()
            known = len(others) and len(directions) == 1 and self._listener is None  # a listener has no use for it
            interferer = self._directions(others[0])[0][0] if known else None
            guided = guess == _NEVER_ALONE and self._can_be_guided(turn)
            for delays in directions:
                _add(spans, Span(start, stop, delays, interferer, timeline.speakers[turn], guided=guided, guess=guess))
        for index, span in enumerate(spans):
            if span.speaker is not None:
                silent = timeline.only(timeline.speakers != span.speaker, block.origin, block.end)
                alone = np.zeros(talkers.activity.shape[1], bool)
                for start, stop in timeline.only(timeline.speakers == span.speaker, block.origin, block.end):
                    alone[-((block.origin - start) // WINDOW) : (stop - block.origin) // WINDOW] = True
                track = talkers.track(talkers.near(span.delays), alone)
                spans[index] = replace(span, silent=tuple(silent), track=track)
        return _cover(spans, begin, end)

    def _directions(self, turn: int) -> tuple[list[np.ndarray], str | None]:
        """The turn's direction, or all that may be its; and why that is a guess, if it is one.

        A speaker who is never alone gets what the turn holds besides the directions of those who are.
        """
        timeline = self._timeline
        if (delays := self._in_block(turn)) is not None:
            return [delays], None
        if (alone := self._alone(turn)) is not None:
            return [alone.delays[0]], SECOND_VOICE if alone.contested else None
        start, stop = self._nearby(turn)
        scene = Scene(Block.of(self._read(start, min(stop, start + 4 * _ENOUGH))))
        found = scene.talkers.delays
        others = {timeline.speakers[other]: self._alone(other) for other in timeline.overlapping(turn)[:_MAX_OTHERS]}
        known = [each.delays[0] for each in others.values() if each is not None]
        free = [each for each in found if not any(same_place(each, other, 2) for other in known)]
        free = free[: 1 + len(others) - len(known)]
        if not free:  # too soft to stand out in one turn, so all the speaker's turns near by are heard together
            own = np.flatnonzero(
                (timeline.speakers == timeline.speakers[turn]) & (timeline.shared(start - _REACH, stop + _REACH) > 0)
            )
            nearest = timeline.bounds[own[np.argsort(np.abs(timeline.bounds[own, 0] - start))[:_MAX_TURNS]]]
            audio = np.hstack([self._read(first, min(last, first + _ENOUGH)) for first, last in nearest.tolist()])
            free = [beside(Scene(Block.of(audio)), known or found[:1])]
        if len(free) == 1 or self._can_be_guided(turn):
            return free[:1], _NEVER_ALONE
        fits = np.array([self._fit(each, timeline.speakers[turn]) for each in free])
        likely = [
            each for each, fit in zip(free, fits, strict=True) if fits.max() < ACTIVE / 2 or _CLEARLY * fit > fits.max()
        ]
        return likely, _NO_TELLING if len(likely) > 1 else _NEVER_ALONE

    def _can_be_guided(self, turn: int) -> bool:
        """Whether a spatial class can be fitted to a turn: it is long enough, and no other has the same times."""
        timeline = self._timeline
        bounds, others = timeline.bounds[turn], timeline.bounds[timeline.overlapping(turn)]
        distinct = (np.abs(others - bounds).sum(1) > _PAUSE // 2).all()
        return bool(len(self._block.audio) > 2 and bounds[1] - bounds[0] >= _GUIDED and distinct)

    def _in_block(self, turn: int) -> np.ndarray | None:
        """The direction from the block's own frames, where a meeting's speaker says enough alone within the turn."""
        timeline, block, presence = self._timeline, self._block, self._scene.presence
        if len(block.audio) == 2 or len(set(timeline.speakers)) == 1:  # an unlabelled voice is told apart by listening
            return None
        alone = inside(block.centres, timeline.only(timeline.speakers == timeline.speakers[turn], *self._nearby(turn)))
        if (alone & presence.speaking).sum() < _CLEAR_FRAMES:
            return None
        return LAGS[locate(block.spectra, presence.weights, alone - 1, 1)[0][0]]

    def _fit(self, delays: np.ndarray, speaker: str) -> float:
        """How much more active a direction is during a speaker's turns than outside them."""
        talkers, timeline = self._scene.talkers, self._timeline
        activity = talkers.activity[distance(talkers.delays, delays).argmin()]
        centres = self._block.origin + WINDOW * (np.arange(len(activity)) + 0.5)
        during = inside(centres, timeline.bounds[timeline.speakers == speaker].tolist())
        return float(activity[during].mean() - activity[~during].mean()) if 0 < during.sum() < len(during) else 0.0

    def _alone(self, turn: int) -> Talkers | None:
        """From where the speaker talks alone: in the turn itself if that is enough, since people move."""
        if turn not in self._heard:
            timeline, (start, stop) = self._timeline, self._nearby(turn)
            whole_turn = not len(timeline.overlapping(turn))
            if whole_turn and (start, stop) == (self._block.origin, self._block.end):
                return rank(self._scene, self._listener)  # the usual cut of one utterance
            alone = timeline.only(timeline.speakers == timeline.speakers[turn], start - _REACH, stop + _REACH)
            pieces, total = [], 0
            for first, last in sorted(alone, key=lambda piece: max(piece[0] - stop, start - piece[1])):
                within = first < stop and last > start
                if total >= (_ENOUGH if within else _ENOUGH // 3):
                    break
                length = min(last - first, max(min(last, stop) - max(first, start), _ENOUGH // 2), 4 * _ENOUGH)
                first = min(max((start + stop - length) // 2, first), last - length)
                pieces.append(self._read(first, first + length))
                total += length
            least = _CLEAR_FRAMES if self._can_be_guided(turn) else _LEAST_FRAMES
            scene = Scene(Block.of(np.hstack(pieces))) if pieces else None
            enough = scene is not None and (whole_turn or scene.presence.speaking.sum() >= least)
            self._heard[turn] = rank(scene, self._listener) if scene is not None and enough else None
        return self._heard[turn]

    def _nearby(self, turn: int) -> Stretch:
        """The turn's part in the block, or all of a turn outside it."""
        start, stop = self._timeline.bounds[turn].tolist()
        within = max(start, self._block.origin), min(stop, self._block.end)
        return within if within[0] < within[1] else (start, stop)

    def _read(self, start: int, stop: int) -> np.ndarray:
        if self._block.origin <= start and stop <= self._block.end:
            return at_unit_level(self._block.part(start, stop))[0]
        repair = self._block.repair
        return repair.apply(self._reader.read_padded(start + repair.lag, stop + repair.lag))[0]


def _add(spans: list[Span], new: Span) -> None:
    for index, span in enumerate(spans):
        sure = not (span.guided or new.guided)
        if (
            sure and new.start <= span.stop + _PAUSE and same_place(span.delays, new.delays, 0.5)
        ):  # one beam serves both
            speaker = span.speaker if span.speaker == new.speaker else None
            spans[index] = replace(span, stop=max(new.stop, span.stop), speaker=speaker, guess=span.guess or new.guess)
            return
        if span.speaker == new.speaker and new.guess != _NO_TELLING:  # a speaker's own overlapping turns count once
            new = replace(new, start=max(new.start, span.stop))
    if new.start < new.stop:
        spans.append(new)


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
