"""One span through one method, where delays will not do: on several devices, or for a speaker never alone."""

from dataclasses import replace

import numpy as np

from lhotse_enh.analysis.plan import Plan, Span
from lhotse_enh.analysis.presence import SPEECH_BANDS
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.audio.block import Block
from lhotse_enh.audio.stretches import inside
from lhotse_enh.dsp import dereverb, floors, guided
from lhotse_enh.dsp.stft import MAX_CHANNELS
from lhotse_enh.engine.steering import Aimed, aim
from lhotse_enh.methods.base import Method

_ECHO = 1024  # samples either side of a turn in which its speaker's class may take frames
_SUREST = 0.003  # the mask goes no nearer to 0 or 1


def aim_guided(plan: Plan, scene: Scene, span: Span, method: Method) -> tuple[Aimed, tuple[int, ...]]:
    """Steer the scene's microphones by what is measured of the span's speaker. Also returns the rows that were used."""
    devices, framing = scene.devices or scene.block, method.framing
    speakers = dict(plan.speakers)
    ours = speakers.pop(span.speaker, plan.turns) if span.speaker is not None else plan.turns
    rows = _best(devices, inside(devices.centres, ours) & inside(devices.centres, [(span.start, span.stop)]))
    aimed = aim(devices, replace(span, interferer=None, track=None), framing, rows)
    stft, centres = aimed.steered.stft, aimed.centres[aimed.sounding]
    if method.needs.dereverberation:
        dereverb.dereverberate(stft, framing, thorough=True)
    others = [inside(centres, turns, _ECHO) for turns in speakers.values() if not set(turns) <= set(ours)]
    active = [inside(centres, ours, _ECHO), *filter(np.any, others), np.ones(len(centres), bool)]  # the last is noise
    mask = guided.posteriors(stft, np.array(active))[0]
    delays = guided.align(stft, mask, framing)
    if scene.devices is None and len(rows) == len(span.delays):
        span = replace(span, delays=delays, track=None)
    mask = mask.clip(_SUREST, 1 - _SUREST)
    steered = replace(aimed.steered, guide=np.log(mask / (1 - mask)), thorough=True)
    return replace(aimed, span=span, block=scene.block, steered=steered), tuple(devices.repair.channels[rows].tolist())


def _best(devices: Block, frames: np.ndarray) -> list[int]:
    """The first microphone, whose clock the output keeps, and those on which the frames' speech is least blurred.

    Noise and echoes fill the dips of speech, so the best microphones have the most envelope variance.
    """
    if len(devices.audio) <= MAX_CHANNELS or not frames.any():
        return list(range(min(len(devices.audio), MAX_CHANNELS)))
    levels = np.log(devices.band_powers[:, SPEECH_BANDS][..., frames] + floors.POWER)
    variances = np.exp((levels - levels.mean(2, keepdims=True)) / 3).var(2)
    scores = (variances / (variances.max(0) + floors.WEIGHT)).mean(1)
    return [0, *sorted((1 + np.argsort(-scores[1:], kind="stable")[: MAX_CHANNELS - 1]).tolist())]
