"""Conversations at the simulated desk, with their true turns."""

import functools

import numpy as np

from lhotse_enh.audio.excerpt import Turn
from tests.scenes import RATE, desk, hiss, voice

# (voice, seat, start, seconds); the last two turns overlap
TWO = ((0, 0, 0.5, 4), (1, 1, 5.5, 4), (0, 0, 10.5, 4), (1, 1, 13, 4))


@functools.cache
def conversation(script=TWO, microphones: int = 4) -> tuple[np.ndarray, list[Turn]]:
    """(microphones, samples), not to be changed, and turns named after the voices."""
    length = max(start + seconds for _, _, start, seconds in script) + 0.5
    audio = hiss((microphones, round(length * RATE)), 1e-3)
    for index, seat, start, seconds in script:
        audio += desk(microphones).place(voice(index, seconds), seat, start, length)
    audio.flags.writeable = False
    return audio, [Turn(f"voice{index}", start, start + seconds) for index, _, start, seconds in script]


def repeated(script, times: int, period: float):
    return tuple(
        (index, seat, start + n * period, seconds) for n in range(times) for index, seat, start, seconds in script
    )
