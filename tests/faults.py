"""What can befall a microphone."""

import numpy as np
from scipy.signal import lfilter

from tests.scenes import RATE, desk, hiss, voice

FAULTS = {  # a microphone's samples in, what is left of them out
    "dead": lambda row: 0 * row,
    "stuck": lambda row: 0 * row + 0.1,
    "20 dB down": lambda row: 0.1 * row,
    "10 dB down": lambda row: 0.3 * row,
    "20 dB up": lambda row: 10 * row,
    "inverted": lambda row: -row,
    "hiss": lambda row: hiss(len(row), 0.05, 3),
    "rumble": lambda row: row + lfilter([1], [1, -0.97], hiss(len(row), 0.1, 3)),
    "crackle": lambda row: row * np.repeat(hiss(len(row) // 500 + 1, 1, 3) > -0.5, 500)[: len(row)],
    "2 ms late": lambda row: np.roll(row, 32),
    "10 ms late": lambda row: np.roll(row, 160),
}


def alone(count=2, seconds=6, seat=0):
    clean = desk(count).place(voice(0, seconds), seat)
    return clean + hiss(clean.shape), clean[0]


def broken(audio, channel, fault, start, stop):
    audio, part = audio.copy(), slice(round(start * RATE), round(stop * RATE))
    audio[channel, part] = FAULTS[fault](audio[channel])[part]
    return audio


def mishap(seed):
    """A lone talker on microphones of which all but one may fail at any time, and the talker alone.

    Not drawn by hypothesis, whose examples change with the constants of whichever modules have been imported.
    """
    rng = np.random.default_rng(seed)
    count, spared = int(rng.choice([2, 3, 4, 8])), rng.integers(8)
    audio, talker = alone(count)
    for _ in range(rng.integers(1, 4)):
        start, channel = rng.uniform(0, 5), (spared + 1 + rng.integers(7) % (count - 1)) % count
        audio = broken(audio, channel, rng.choice(list(FAULTS)), start, start + rng.uniform(0.05, 6))
    return audio, talker
