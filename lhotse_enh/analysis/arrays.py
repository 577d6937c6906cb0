"""From all the channels of a block to the arrays that are used in each part of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lhotse_enh.analysis.presence import SPEECH_BANDS
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.audio import changes, clocks, microphones
from lhotse_enh.audio.block import FRAME, Block
from lhotse_enh.audio.reading import Reader
from lhotse_enh.audio.repair import Repair
from lhotse_enh.dsp import floors
from lhotse_enh.dsp.mel import SAMPLING_RATE

_CONTEXT = SAMPLING_RATE // 2  # that a period takes from its neighbours; changes lie further inside those
_IN_STEP = SAMPLING_RATE // 100  # a lag of less than a feature frame may be the way across a table
_SYLLABLE, _QUIET = 4, 1e-3  # frames, and the power under which changes in level do not count
_SAME_SOUND = 0.25  # the likeness of two channels that hear one talker; different talkers show under 0.1
_SAME_ROOM = 0.5  # the likeness of two that hear all the same talkers
_SIMILAR = 0.5  # of the clearest array's speech: any that hears so much may lead
_AS_CLEAR = 0.85  # the same among lone microphones, since a noise on one of them may drown a part of the speech
_LOUDER = 16.0  # in power: speech so far above all that another array hears is not that array's
_OWN_SPEECH = 4  # frames of such speech that earn a channel its place


@dataclass(frozen=True)
class Part:
    """Positions ``start`` to ``stop``. The first scene leads, and any others hold speech that it lacks."""

    start: int
    stop: int
    scenes: list[Scene]
    left_out: dict[int, str]


def divide(reader: Reader, whole: Block, start: int, stop: int, named: Sequence[int], joined: bool) -> Iterator[Part]:
    """Parts that cover ``start`` to ``stop`` of a block of all channels.

    Supervisions name the rows ``named``. If ``joined``, the leading scene gets the other devices too.
    """
    count, periods = len(whole.audio), changes.periods(whole)
    chosen = np.isin(np.arange(count), named) if len(named) > 1 else np.ones(count, bool)
    if len(periods) > 1:  # a microphone that is faulty anyway may jump as it likes
        faults = microphones.inspect(whole, slice(0, periods[-1].stop), np.flatnonzero(chosen)).faults
        if all(set(np.flatnonzero(period.unsteady)) <= set(faults) for period in periods):
            periods = [changes.Period(0, periods[-1].stop, np.zeros(count, bool))]
    for period in periods:
        low = whole.origin + FRAME * period.start
        high = whole.end if period is periods[-1] else whole.origin + FRAME * period.stop
        if low >= stop or high <= start:
            continue
        frames, steady = slice(period.start, period.stop), chosen & ~period.unsteady
        verdicts = [
            microphones.inspect(whole, frames, np.flatnonzero(each))
            for each in (steady, ~chosen & ~period.unsteady)
            if each.any()
        ]
        repairs = [each for verdict in verdicts for each in verdict.arrays]
        repairs += [Repair.of(count, row) for row in np.argwhere(period.unsteady)]
        left_out = {row: reason for verdict in verdicts for row, reason in verdict.faults.items()}
        if len(periods) == 1 and repairs[0].changes_nothing:
            scenes = [Scene(whole)]
        else:
            bounds = max(low - _CONTEXT, whole.origin), min(high + _CONTEXT, whole.end)
            audio = reader.read(*bounds)
            scenes = _choose(reader, audio, bounds[0], repairs, named)
            if joined and len(scenes) == 1 and len(named) < 2:
                others = [
                    each
                    for each in repairs
                    if not period.unsteady[each.rows[0]] and each.rows != scenes[0].block.repair.rows
                ]
                scenes[0].devices = _joined(reader, audio, scenes[0].block, others)
        used = {row for scene in scenes for row in (scene.devices or scene.block).repair.rows}
        for row in set(np.flatnonzero(chosen).tolist()) - used - set(left_out):
            left_out[row] = (
                "its level jumps" if period.unsteady[row] else "it is no part of the array, and adds no speech"
            )
        yield Part(max(low, start), min(high, stop), scenes, left_out)


def _choose(reader: Reader, audio: np.ndarray, origin: int, repairs: list[Repair], named: Sequence[int]) -> list[Scene]:
    """The largest array among those that hear speech well, then any that hears somebody else. All are in step."""
    scenes = [Scene(Block.of(audio, origin, repair)) for repair in repairs]
    if len(scenes) == 1:
        return scenes
    speech = np.array([scene.presence.speaking.sum() for scene in scenes])
    clear = speech >= _SIMILAR * speech.max()
    order = sorted(
        range(len(scenes)),
        key=lambda index: (
            not (speech[index] >= _OWN_SPEECH and set(named) & set(repairs[index].rows)),
            not (clear[index] and scenes[index].block.level),
            -len(repairs[index].rows),
            len(repairs[index].rows) == 1 and speech[index] < _AS_CLEAR * speech.max(),
            repairs[index].rows,
        ),
    )
    working = [scene for scene, heard in zip(scenes, speech, strict=True) if heard or not speech.any()]
    clock = min(working, key=lambda scene: scene.block.repair.rows)
    chosen: list[Scene] = []
    for index in order:
        if chosen and not _hears_more(scenes[index], chosen):
            continue
        scene = _in_step(reader, audio, scenes[index], clock)
        if not chosen or (_hears_more(scene, chosen) and not _is_another_device(scene, chosen[0])):
            chosen.append(scene)
    return chosen


def _in_step(reader: Reader, audio: np.ndarray, scene: Scene, clock: Scene) -> Scene:
    """The scene on another's clock, if the two hear the same sound at different times. ``audio`` is all channels."""
    block = scene.block
    lag = 0 if scene is clock else clocks.lag(clock.block.audio[0], block.audio[0])
    if abs(lag) <= _IN_STEP:
        return scene
    repair = replace(block.repair, lag=lag)
    own = reader.read_beside(audio, block.origin, repair.channels, block.origin + lag, block.end + lag)
    own, level = repair.apply_to_own(own)
    moved = Scene(Block(own, repair, level, block.origin))
    return moved if _likeness(moved.block, clock.block) > _SAME_SOUND else scene


def _is_another_device(scene: Scene, lead: Scene) -> bool:
    """An array in the same room hears the lead's talkers, if some of them louder. A lone channel may be a headset."""
    return len(scene.block.repair.rows) > 1 and _likeness(scene.block, lead.block) > _SAME_ROOM


def _joined(reader: Reader, audio: np.ndarray, lead: Block, others: list[Repair]) -> Block | None:
    """The lead with those of the other arrays that hear its sound, each brought to its clock and its level."""
    blocks = clocks.on_clock_of(lead, reader, audio, others if lead.level else [])
    parts = [block for block in blocks if _likeness(block, lead) > _SAME_SOUND]
    if not parts:
        return None
    rows = np.concatenate([block.repair.rows for block in (lead, *parts)])
    audio = np.vstack([block.audio[: len(block.repair.rows)] for block in (lead, *parts)])
    return Block(audio, Repair.of(lead.repair.num_channels, rows), lead.level, lead.origin)


def _likeness(a: Block, b: Block) -> float:
    """The correlation of two blocks' changes in level, over a syllable's time."""
    levels = (np.log(each.first_powers[SPEECH_BANDS] + _QUIET) for each in (a, b))
    x, y = ((each[:, _SYLLABLE:] - each[:, :-_SYLLABLE]).ravel() for each in levels)
    return float(x @ y / (np.linalg.norm(x) * np.linalg.norm(y) + floors.WEIGHT))


def _hears_more(scene: Scene, others: list[Scene]) -> bool:
    """Whether some of a scene's speech stands far above all that the others hear, allowing for a fainter channel."""
    presence, scale = scene.presence, max(scene.block.level, 1e-15)
    if presence.speaking.sum() < _OWN_SPEECH:
        return False
    known = np.sum([other.presence.powers * (other.block.level / scale) ** 2 for other in others], 0) + floors.POWER
    known, speech, total = (
        each[SPEECH_BANDS][:, presence.speaking] for each in (known, presence.direct, presence.powers)
    )
    new, amplitudes = speech > _LOUDER * min(1.0, float(np.median(total / known))) * known, np.sqrt(speech)
    return int((2 * (amplitudes * new).sum(0) > amplitudes.sum(0)).sum()) >= _OWN_SPEECH
