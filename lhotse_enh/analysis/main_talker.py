"""Which of several directions holds the main talker, by listening to each.

The tracker's shares favour whoever is nearest or talks most steadily, and some noise passes for speech there.
A method that can tell how much speech comes from one direction is the better judge.
"""

from dataclasses import replace

import numpy as np

from lhotse_enh.analysis.localisation import BRIEF, WINDOW, Talkers, front_bonus
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.audio.repair import at_unit_level
from lhotse_enh.methods.base import Listener

_CONTENDER = 0.25  # the least share that earns a hearing
_HEARD, _FEWEST = 0.35, 5  # the share of the windows that is listened to, loudest speech first, and their least number


def rank(scene: Scene, listener: Listener | None) -> Talkers:
    """The scene's talkers, with those in contention ordered by how loud their speech is."""
    talkers, audio = scene.talkers, scene.block.audio
    if listener is None or len(talkers.loudness) <= BRIEF:
        return talkers
    contenders = np.flatnonzero(talkers.shares * front_bonus(talkers.delays) > _CONTENDER)
    if len(contenders) < 2:
        return talkers
    sounding = np.flatnonzero(talkers.loudness)
    loudness = np.convolve(talkers.loudness, np.ones(3))[1:-1][sounding]  # neighbours come along, for context
    windows = np.sort(sounding[np.argsort(-loudness)[: max(_FEWEST, round(_HEARD * len(sounding)))]])
    sample = np.hstack([audio[:, start : start + WINDOW] for start in WINDOW * windows])
    sample, delays = at_unit_level(sample)[0], talkers.delays[contenders]
    levels = listener.speech_levels(listener.framing.steer_each(sample, delays))
    order = np.arange(len(talkers.shares))
    order[contenders] = contenders[np.argsort(-front_bonus(delays) * levels, kind="stable")]
    return replace(
        talkers, delays=talkers.delays[order], activity=talkers.activity[order], shares=talkers.shares[order]
    )
