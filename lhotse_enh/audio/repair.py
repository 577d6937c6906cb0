"""Channel repair: which microphones to use, at what gain and polarity."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from lhotse_enh.dsp.arrays import empty
from lhotse_enh.dsp.compiled import f32, kernel


@dataclass(frozen=True)
class Repair:
    """A lone microphone stands twice, as methods need a pair."""

    num_channels: int  # of the audio
    channels: np.ndarray  # its rows that are used
    gains: np.ndarray
    lag: int = 0  # samples by which these channels run behind the first

    @classmethod
    def of(cls, num_channels: int, channels: np.ndarray, gains: np.ndarray | None = None) -> Repair:
        copies, gains = 2 if len(channels) == 1 else 1, np.ones(len(channels)) if gains is None else gains
        return cls(num_channels, channels.repeat(copies), gains.repeat(copies))

    @functools.cached_property
    def rows(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self.channels.tolist()))

    @functools.cached_property
    def changes_nothing(self) -> bool:
        return len(self.rows) == self.num_channels and bool((self.gains == 1).all()) and not self.lag

    def on_all_channels(self, delays: np.ndarray) -> np.ndarray:
        """(..., working microphones) delays as (..., channels), from the first of them and with 0 for the rest."""
        spread = np.zeros((*delays.shape[:-1], self.num_channels))
        spread[..., self.channels] = delays - delays[..., :1]
        return spread

    def apply(self, audio: np.ndarray) -> tuple[np.ndarray, float]:
        """The repaired audio with no offset, at unit level, and the level that it had. ``lag`` is the reader's job."""
        return _repair(audio, self.channels, self.gains)

    def apply_to_own(self, audio: np.ndarray) -> tuple[np.ndarray, float]:
        """The same, for audio of its ``channels`` alone."""
        return _repair(audio, np.arange(len(audio)), self.gains)


@functools.cache
def untouched(num_channels: int) -> Repair:
    return Repair(num_channels, np.arange(num_channels), np.ones(num_channels))


def at_unit_level(audio: np.ndarray) -> tuple[np.ndarray, float]:
    """A part of repaired audio at unit level again, and the level that it had."""
    return untouched(len(audio)).apply(audio)


@kernel
def _repair(audio: np.ndarray, channels: np.ndarray, gains: np.ndarray) -> tuple[np.ndarray, float]:
    length = audio.shape[1]
    out, means, energy = empty(len(channels), length), empty(len(channels)), 0.0
    for row in range(len(channels)):
        samples, total, squares = audio[channels[row]], 0.0, 0.0
        first = np.float64(samples[0])  # sums from here leave nothing of a mere offset
        for index in range(length):
            gap = samples[index] - first
            total, squares = total + gap, squares + gap * gap
        means[row] = first + total / length
        energy += max(squares - total * total / length, 0.0) * gains[row] * gains[row]
    level = math.sqrt(energy / out.size)
    for row in range(len(channels)):
        samples, offset, scale = audio[channels[row]], means[row], f32(gains[row] / max(level, 1e-30))
        for index in range(length):
            out[row, index] = (samples[index] - offset) * scale
    return out, level
