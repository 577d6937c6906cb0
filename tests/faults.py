"""What can befall a microphone."""

import numpy as np
from hypothesis import strategies as st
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


@st.composite
def mishaps(draw):
    """A lone talker on microphones of which all but one may fail at any time, and the talker alone."""
    count, spared = draw(st.sampled_from([2, 3, 4, 8])), draw(st.integers(0, 7))
    one = st.tuples(st.integers(0, 6), st.sampled_from(list(FAULTS)), st.floats(0, 5), st.floats(0.05, 6))
    audio, talker = alone(count)
    for channel, fault, start, length in draw(st.lists(one, min_size=1, max_size=3)):
        audio = broken(audio, (spared + 1 + channel % (count - 1)) % count, fault, start, start + length)
    return audio, talker
