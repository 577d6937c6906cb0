"""The frames of Kaldi's fbank in one pass, where lhotse's layer takes six."""

import numpy as np

from lhotse_enh.dsp.arrays import clear, empty
from lhotse_enh.dsp.compiled import f32, inline, kernel


@inline
def _prepare(samples: np.ndarray, window: np.ndarray, remove_offset: bool, emphasis: float, out: np.ndarray) -> None:
    total = f32(0)
    for index in range(len(window)):
        total += samples[index]
    offset = total / f32(len(window)) * f32(remove_offset)
    out[0] = (samples[0] - offset) * f32(1 - emphasis) * window[0]
    for index in range(len(window) - 1):
        out[index + 1] = ((samples[index + 1] - offset) - f32(emphasis) * (samples[index] - offset)) * window[index + 1]
    clear(out[len(window) :])


@kernel
def windowed_frames(
    samples: np.ndarray, window: np.ndarray, hop: int, count: int, size: int, remove_offset: bool, emphasis: float
) -> np.ndarray:
    """(count, size): each frame less its mean, pre-emphasised, windowed, and padded with zeros."""
    frames = empty(count, size)
    for frame in range(count):
        _prepare(samples[frame * hop :], window, remove_offset, emphasis, frames[frame])
    return frames
