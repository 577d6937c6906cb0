"""Whom to keep: from a ``target`` setting and any supervisions to plans, a block at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lhotse_enh.analysis import arrays, targets
from lhotse_enh.analysis.following import follow
from lhotse_enh.analysis.main_talker import rank
from lhotse_enh.analysis.plan import MARGIN, ONE_TALKER, SAME_PLACE, SECOND_VOICE, Plan, Span, distance
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.analysis.speakers import Speakers
from lhotse_enh.analysis.timeline import Timeline
from lhotse_enh.audio.block import Block
from lhotse_enh.audio.reading import Reader, check_array
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.methods.base import Needs

Target = str | Sequence[float]
Planned = list[tuple[Plan, Scene]]  # of one stretch: a plan for each array in use, with the scene that it was made from

BLOCK = 16 * SAMPLING_RATE  # the longest stretch over which a room and its noise count as unchanged
_SUPERVISED_MARGIN = 2 * SAMPLING_RATE  # for two microphones, which must hear the neighbouring speakers alone
_LEAST = 3 * SAMPLING_RATE  # a short stretch gets more context, up to this much audio in all


def with_context(start: int, stop: int, margin: int, first: int, last: int) -> tuple[int, int]:
    margin = max(margin, (_LEAST - stop + start) // 2)
    return max(start - margin, first), min(stop + margin, last)


@dataclass
class Planner:
    """Plans one excerpt."""

    reader: Reader
    target: Target
    needs: Needs = field(default_factory=Needs)
    repair: bool = True  # off for training data, where noise alone can make a good microphone look faulty, or mono
    _sides: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict)  # the side's talker, for each array
    _places: dict[tuple[int, ...], dict[str, np.ndarray]] = field(default_factory=dict)  # of unnamed talkers, likewise

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.reader)

    def __iter__(self) -> Iterator[Planned]:
        """Consecutive stretches."""
        return (self._plans(part) for part in self._parts())

    def _plans(self, part: arrays.Part) -> Planned:
        theirs = self.timeline.rows_of_others(part.start, part.stop)
        scenes = [scene for scene in part.scenes if not set(scene.block.repair.rows) <= theirs] or part.scenes
        plans = [self._plan(scene, part.start, part.stop) for scene in scenes]
        plans[0] = replace(plans[0], left_out=tuple(sorted(part.left_out.items())))
        return list(zip(plans, scenes, strict=True))

    def _parts(self) -> Iterator[arrays.Part]:
        """Blocks of about equal length, divided where the microphones change."""
        reader, num_blocks = self.reader, -(-self.reader.length // BLOCK)
        margin = MARGIN
        if self.timeline.tells_speakers_apart and reader.excerpt.num_channels <= 2:
            margin = _SUPERVISED_MARGIN
        joined = self.timeline.tells_speakers_apart and self.target == "auto"
        for index in range(num_blocks):
            start, stop = index * reader.length // num_blocks, (index + 1) * reader.length // num_blocks
            first, last = with_context(start, stop, margin, reader.first, reader.last)
            whole = Block.of(reader.read(first, last), first)
            if self.repair:
                check_array(len(whole.audio))
                yield from arrays.divide(reader, whole, start, stop, self.timeline.rows(start, stop), joined)
            else:
                yield arrays.Part(start, stop, [Scene(whole)], {})

    def _plan(self, scene: Scene, start: int, stop: int) -> Plan:
        timeline, repair = self.timeline, scene.block.repair
        speaker, given = timeline.main_speaker(start, stop), self.target != "auto"
        turns, unwanted = timeline.wanted(start, stop), timeline.unwanted(start, stop)
        speakers = timeline.by_speaker(scene.block.origin, scene.block.end)
        if len(repair.rows) == 1 and scene.devices is None:
            if self.repair:
                targets.given_delays(self.target, repair)  # a wrong number of them is an error all the same
            spans, given = [Span(start, stop, np.zeros(len(repair.channels)), speaker=speaker)], False
        elif given:
            span = targets.aim(self.target, scene, self.needs, self._sides)
            spans = [replace(span, start=start, stop=stop, speaker=speaker)]
            unwanted, turns = unwanted + span.silent, () if span.silent else turns
        elif speaker is not None and timeline.tells_speakers_apart:
            spans = Speakers(timeline, self.reader, scene, self.needs).spans(start, stop)
            if scene.devices is not None:  # one far device takes reflections for voices, but the others put that right
                spans = [replace(span, guess=None) if span.guess == SECOND_VOICE else span for span in spans]
                spans = [replace(span, guided=True) for span in spans]
            if len(repair.rows) == 2:
                spans = [replace(each, margin=_SUPERVISED_MARGIN) if each.silent else each for each in spans]
        else:
            talkers = rank(scene, self.needs.listener)
            guess = SECOND_VOICE if speaker is not None and talkers.contested else None
            spans = [replace(span, speaker=speaker, guess=guess) for span in follow(scene.block, talkers, start, stop)]
        named = tuple(replace(span, talker=span.speaker or self.name_of(repair.rows, span.delays)) for span in spans)
        return Plan(start, stop, repair, named, turns=turns, unwanted=unwanted, speakers=speakers, given=given)

    def name_of(self, rows: tuple[int, ...], delays: np.ndarray) -> str:
        """That of the talker who last spoke from near by, or a new one."""
        places = self._places.setdefault(rows, {})
        name = min(places, key=lambda name: float(distance(places[name], delays)), default=None)
        if name is None or distance(places[name], delays) > ONE_TALKER * SAME_PLACE / 2:
            name = f"talker{sum(map(len, self._places.values())) + 1}"
        places[name] = delays
        return name


def plan_together(planners: list[Planner]) -> list[list[Planned]]:
    """All the plans of several short excerpts, made a step at a time."""
    parts = [list(planner._parts()) for planner in planners]
    for finding in ("presence", "talkers"):
        for scene in (part.scenes[0] for own in parts for part in own):
            getattr(scene, finding)
    return [[planner._plans(part) for part in own] for planner, own in zip(planners, parts, strict=True)]
