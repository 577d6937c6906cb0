"""What is done to a stream's frames before they are steered."""

import math

import numpy as np

from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.dereverb import RecursiveWpe
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.running import RunningMean
from lhotse_enh.dsp.stft import Framing

LEVEL_MEMORY = 4 * SAMPLING_RATE  # samples: a turn's length, so that a pause is not turned up


class Conditioner:
    """Brings frames to unit level, as methods expect, and takes their late reverberation away."""

    def __init__(self, framing: Framing, channels: int, dereverberate: bool) -> None:
        self._power = RunningMean(LEVEL_MEMORY / framing.shift)
        self._wpe = RecursiveWpe(framing, channels) if dereverberate else None

    def __call__(self, stft: np.ndarray) -> float:
        """In place, on the next frames. Returns the level that the stream has."""
        power = 2 * float(np.vdot(stft, stft)) / stft.size
        level = max(math.sqrt(self._power.add(power, stft.shape[3]) if power else self._power.value), 1e-15)
        if self._wpe is not None:
            self._wpe(stft, level)
        stft *= f32(1 / level)
        return level
