"""A target that the user gave: the front, a side, or delays."""

from collections.abc import Sequence

import numpy as np

from lhotse_enh.analysis.localisation import WINDOW, Talkers
from lhotse_enh.analysis.plan import ONE_TALKER, SAME_PLACE, Span, same_place
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.audio.repair import Repair
from lhotse_enh.audio.stretches import Stretch, runs
from lhotse_enh.errors import InputError
from lhotse_enh.methods.base import Needs

SIDES = {"first": 1, "last": -1}  # the sign of the last microphone's delay
_SPEAKS, _LEAST_SHARE = 0.5, 0.03  # the activity and the share of the speech that make a direction a talker's
_LARGE_SHARE = 0.2  # makes up for an activity that is only audible, as a softer talker's is
_TRACE, _AUDIBLE = 0.15, 0.3  # activity that may be the target's, and that is surely somebody's
_GUARD = 2  # windows either side of the target's speech that are not marked silent


def given_delays(target: str | Sequence[float], repair: Repair) -> np.ndarray:
    """The delays that a target states for the working microphones, or zeros."""
    if isinstance(target, str):
        return np.zeros(len(repair.channels))
    if len(target) != repair.num_channels:
        raise InputError(
            f"The target has {len(target)} delays and the audio {repair.num_channels} microphones. "
            "Give one delay for each microphone."
        )
    return np.array(target)[repair.channels]


def aim(
    target: str | Sequence[float],
    scene: Scene,
    needs: Needs,
    sides: dict[tuple[int, ...], np.ndarray],
) -> Span:
    """The span of a whole block. ``sides`` remembers each array's talker on the side, who may be silent for now."""
    block, track, stated = scene.block, None, None
    delays = given_delays(target, block.repair)
    if isinstance(target, str) and target in SIDES:
        talkers = scene.talkers
        if len(ours := _on_side(target, talkers)):
            sides[block.repair.rows] = talkers.delays[ours[0]]
        delays = sides.get(block.repair.rows, _towards_side(target, talkers))
        places = talkers.near(delays)
        track = talkers.track(places[places[:, -1] * delays[-1] >= delays[-1] ** 2 / 2], wary=True)
    elif needs.exact_direction:
        if _is_a_little_off(delays, scene.talkers):
            stated, delays = delays, scene.talkers.delays[0]
        track = scene.talkers.track(delays[None], wary=True)
    interferer = scene.talkers.interferer_of(delays) if needs.interferer or target in ("first", "last") else None
    silent = _only_others(scene.talkers, delays, block.origin) if needs.silences else ()
    return Span(block.origin, block.end, delays, interferer, silent=silent, track=track, stated=stated)


def is_heard(target: str | Sequence[float], scene: Scene) -> bool:
    talkers = scene.talkers
    if isinstance(target, str) and target in SIDES:
        return len(_on_side(target, talkers)) > 0
    delays = given_delays(target, scene.block.repair)
    return any(same_place(each, delays, ONE_TALKER / 2) for each in talkers.delays[_speaking(talkers)])


def _speaking(talkers: Talkers) -> np.ndarray:
    peaks, shares = talkers.activity.max(1), talkers.shares
    return (peaks > _SPEAKS) & (shares > _LEAST_SHARE) | (peaks > _AUDIBLE) & (shares > _LARGE_SHARE)


def _lean(side: str, talkers: Talkers) -> tuple[np.ndarray, float]:
    """How far each direction lies to the side, and how far off the middle ends. A small array has small delays."""
    lean = talkers.delays[:, -1] * SIDES[side]
    return lean, min(SAME_PLACE, np.ptp(lean) / 4) if len(lean) > 1 else SAME_PLACE / 2


def _on_side(side: str, talkers: Talkers) -> np.ndarray:
    lean, middle = _lean(side, talkers)
    return np.flatnonzero((lean > middle) & _speaking(talkers))


def _towards_side(side: str, talkers: Talkers) -> np.ndarray:
    """For a side on which nobody has spoken yet."""
    lean, middle = _lean(side, talkers)
    rest = np.flatnonzero(lean >= -middle)
    return talkers.delays[rest[0]] if len(rest) else -talkers.delays[0]


def _is_a_little_off(given: np.ndarray, talkers: Talkers) -> bool:
    """Whether the main talker's direction is near ``given`` but not the same, and nobody else's is as near."""
    main, *others = (same_place(each, given, ONE_TALKER) for each in talkers.delays)
    return main and not any(others) and not same_place(talkers.delays[0], given, 0.8)


def _only_others(talkers: Talkers, delays: np.ndarray, origin: int) -> tuple[Stretch, ...]:
    """Stretches with speech from elsewhere and none from ``delays``."""
    ours = np.array([same_place(other, delays, ONE_TALKER) for other in talkers.delays])
    near = np.convolve(talkers.activity[ours].sum(0) > _TRACE, np.ones(2 * _GUARD + 1))[_GUARD:-_GUARD] > 0
    others = talkers.activity[~ours].sum(0) > _AUDIBLE
    return tuple((origin + a * WINDOW, origin + b * WINDOW) for a, b in runs(~near) if others[a:b].any())
