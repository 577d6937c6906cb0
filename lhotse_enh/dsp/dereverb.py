"""Dereverberation by weighted prediction error (WPE), on the frames that the method uses anyway.

In each bin, what earlier frames of all channels predict of the present one is taken away. That is the late
reverberation of every source, and any steady tone.
"""

import numpy as np

from lhotse_enh.dsp import floors, spatial
from lhotse_enh.dsp.compiled import f32, inline, kernel
from lhotse_enh.dsp.stft import Framing

DELAY = 2  # frames; nearer ones share too much of the direct sound with the present one
QUIET = 0.01  # of a bin's mean power: frames that are quieter still weigh no more
_MOST_COEFFICIENTS = 12  # of one prediction; time grows with their square
_FRAMES_A_COEFFICIENT = 16  # with fewer, the prediction starts to fit the speech itself


def num_taps(framing: Framing, channels: int, frames: int) -> np.ndarray:
    """How many earlier frames predict each bin. Reverberation dies sooner at high frequencies."""
    most = min(_MOST_COEFFICIENTS, frames // _FRAMES_A_COEFFICIENT) // channels
    return np.select([framing.frequencies < 2000, framing.frequencies < 4000], [4, 2], 1).clip(max=most)


def dereverberate(planes: np.ndarray, framing: Framing) -> np.ndarray:
    """New (bins, channels, 2, frames) planes."""
    return _subtract_predictions(planes, num_taps(framing, planes.shape[1], planes.shape[3]))


@inline
def _weights(channels: np.ndarray, out: np.ndarray) -> None:
    """One over each frame's amplitude, so that the fit heeds the pauses, where reverberation is heard alone."""
    out[:] = 0
    for row in channels.reshape(-1, len(out)):
        for t in range(len(out)):
            out[t] += row[t] * row[t]
    total = f32(0)
    for t in range(len(out)):
        total += out[t]
    floor = f32(QUIET / len(out)) * total + f32(floors.POWER)
    for t in range(len(out)):
        out[t] = f32(1) / np.sqrt(out[t] + floor)


@inline
def _correlation(x: np.ndarray, y: np.ndarray) -> complex:
    """Σ x y*, of two (2, frames) signals."""
    real, imag = f32(0), f32(0)
    for t in range(x.shape[1]):
        real += x[0, t] * y[0, t] + x[1, t] * y[1, t]
        imag += x[1, t] * y[0, t] - x[0, t] * y[1, t]
    return complex(real, imag)


@kernel
def _subtract_predictions(planes: np.ndarray, taps: np.ndarray) -> np.ndarray:
    count, frames = planes.shape[1], planes.shape[3]
    out, most = np.empty_like(planes), count * taps.max()
    past, weighted, weights = np.zeros((most, 2, frames), f32), np.empty((2, frames), f32), np.empty(frames, f32)
    work, cross = np.empty((2, most * most), np.complex128), np.empty((count, most), np.complex128)
    solution = np.empty(most, np.complex128)
    for index in range(len(planes)):
        now, size = planes[index], count * taps[index]
        matrix, inverse = work[0, : size * size].reshape(size, size), work[1, : size * size].reshape(size, size)
        _weights(now, weights)
        for i in range(size):
            for part in range(2):
                source, delayed = now[i % count, part], past[i, part, DELAY + i // count :]
                for t in range(len(delayed)):
                    delayed[t] = source[t]
                for t in range(frames):
                    weighted[part, t] = past[i, part, t] * weights[t]
            for j in range(i + 1):
                matrix[i, j] = _correlation(weighted, past[j])
                matrix[j, i] = matrix[i, j].conjugate()
            for channel in range(count):
                cross[channel, i] = _correlation(weighted, now[channel])
        spatial.invert(matrix, floors.BEAM_LOADING, inverse)
        scale = 1 / (spatial.mean_diagonal(matrix) + floors.WEIGHT)
        for channel in range(count):
            for i in range(size):
                solution[i] = 0
                for j in range(size):
                    solution[i] += scale * inverse[i, j] * cross[channel, j]
            spatial.apply_weights(past[:size], solution, out[index, channel])
            for part in range(2):
                for t in range(frames):
                    out[index, channel, part, t] = now[channel, part, t] - out[index, channel, part, t]
    return out
