"""Dereverberation by weighted prediction error (WPE), on the frames that the method uses anyway.

In each bin, what earlier frames of all channels predict of the present one is taken away. That is the late
reverberation of every source, and any steady tone.
"""

import numpy as np

from lhotse_enh.dsp import floors, hermitian
from lhotse_enh.dsp.compiled import add_scaled, f32, inline, kernel
from lhotse_enh.dsp.stft import Framing

DELAY = 2  # frames; nearer ones share too much of the direct sound with the present one
QUIET = 0.01  # of a bin's mean power: frames that are quieter still weigh no more
_MOST_COEFFICIENTS = 12  # of one prediction; time grows with their square
_FRAMES_A_COEFFICIENT = 16  # with fewer, the prediction starts to fit the speech itself
_THOROUGH = 2  # so many times more of both for a speaker in a meeting, where echoes cause most of the errors
_ROUND = 32  # working rows are padded to a multiple of this, which spares every loop its scalar end


def num_taps(framing: Framing, channels: int, frames: int, thorough: bool = False) -> np.ndarray:
    """How many earlier frames predict each bin. Reverberation dies sooner at high frequencies."""
    most = int(min(_MOST_COEFFICIENTS, frames / _FRAMES_A_COEFFICIENT) * (_THOROUGH if thorough else 1)) // channels
    return np.select([framing.frequencies < 2000, framing.frequencies < 4000], [4, 2], 1).clip(max=most)


def dereverberate(stft: np.ndarray, framing: Framing, thorough: bool = False) -> None:
    """In place, since a second copy of the STFT would cost as much time as the arithmetic."""
    subtract_predictions(stft, num_taps(framing, stft.shape[1], stft.shape[3], thorough))


@inline
def _weights(rows: np.ndarray, lead: int, frames: int, out: np.ndarray) -> None:
    """One over each frame's amplitude, so that the fit heeds the pauses, where reverberation is heard alone."""
    out[:] = 0
    for row in range(len(rows)):
        values = rows[row, lead:]
        for t in range(len(out)):
            out[t] += values[t] * values[t]
    total = f32(0)
    for t in range(len(out)):
        total += out[t]
    floor = f32(QUIET / frames) * total + f32(floors.POWER)
    for t in range(len(out)):
        out[t] = f32(t < frames) / np.sqrt(out[t] + floor)


@inline
def _solve(system: np.ndarray, size: int, count: int) -> None:
    """Replace P by R⁻¹ P, given [R P] with the upper triangle of a Hermitian R, which is loaded first.

    With few columns in P, this is several times less work than ``hermitian.invert`` and a product.
    """
    loading = floors.BEAM_LOADING * (hermitian.mean_diagonal(system[:size]) + floors.WEIGHT)
    for k in range(size):
        scale = 1 / max(system[k, k].real + loading, loading)
        for i in range(k + 1, size):
            factor = system[k, i].conjugate() * scale
            for j in range(i, size + count):
                system[i, j] -= factor * system[k, j]
        for j in range(k + 1, size + count):
            system[k, j] *= scale
    for k in range(size - 1, 0, -1):
        for i in range(k):
            for j in range(size, size + count):
                system[i, j] -= system[i, k] * system[k, j]


@kernel
def subtract_predictions(stft: np.ndarray, taps: np.ndarray) -> None:
    count, frames = stft.shape[1], stft.shape[3]
    lead, length = DELAY + taps.max(), -(-frames // _ROUND) * _ROUND
    rows, work = np.zeros((2 * count, lead + length), f32), np.empty((3, length), f32)
    real, imag, weights = work[0], work[1], work[2]
    system = np.empty((count * lead, count * lead), np.complex128)
    channels, lags = np.arange(count * lead) % count, DELAY + np.arange(count * lead) // count

    def signal(i: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Signals 0 to ``size`` are the delayed channels, and the present ones follow."""
        start = lead - (lags[i] if i < size else 0)
        return rows[2 * channels[i], start:], rows[2 * channels[i] + 1, start:]

    for index in np.flatnonzero(taps):
        size = count * taps[index]
        for row in range(2 * count):
            source, target = stft[index, row // 2, row % 2], rows[row, lead:]
            for t in range(frames):
                target[t] = source[t]
        _weights(rows, lead, frames, weights)
        for i in range(size):
            a, b = signal(i, size)
            for t in range(length):
                real[t], imag[t] = a[t] * weights[t], b[t] * weights[t]
            for j in range(i, size + count):
                (c, d), real_sum, imag_sum = signal(j, size), f32(0), f32(0)
                for t in range(length):
                    real_sum += real[t] * c[t] + imag[t] * d[t]
                    imag_sum += imag[t] * c[t] - real[t] * d[t]
                system[i, j] = complex(real_sum, imag_sum)
        _solve(system, size, count)
        for channel in range(count):
            real[:], imag[:] = 0, 0
            for i in range(size):
                (c, d), weight = signal(i, size), np.complex64(system[i, size + channel])
                for t in range(length):
                    real[t] += weight.real * c[t] + weight.imag * d[t]
                    imag[t] += weight.real * d[t] - weight.imag * c[t]
            for part in range(2):
                add_scaled(stft[index, channel, part], -1, work[part])
