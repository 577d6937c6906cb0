"""Dereverberation by weighted prediction error (WPE), on the frames that the method uses anyway.

In each bin, what earlier frames of all channels predict of the present one is taken away. That is the late
reverberation of every source, and any steady tone.
"""

import functools

import numpy as np

from lhotse_enh.dsp import floors, hermitian
from lhotse_enh.dsp.compiled import add_scaled, f32, inline, kernel
from lhotse_enh.dsp.stft import Framing

DELAY = 2  # frames; nearer ones share too much of the direct sound with the present one
QUIET = 0.01  # of a bin's mean power: frames that are quieter still weigh no more
_MOST_COEFFICIENTS = 12  # of one prediction; time grows with their square
_FRAMES_A_COEFFICIENT = 16  # with fewer, the prediction starts to fit the speech itself
_THOROUGH = 2  # so many times more of both for a speaker in a meeting, where echoes cause most of the errors
LESSON = 16  # frames of a stream between two solutions for its filters
MEMORY = 1000  # frames after which what a stream taught counts 1 / e; a room changes slowly
_ROUND = 32  # working rows are padded to a multiple of this, which spares every loop its scalar end


def num_taps(framing: Framing, channels: int, frames: int, thorough: bool = False) -> np.ndarray:
    """How many earlier frames predict each bin. Reverberation dies sooner at high frequencies."""
    most = int(min(_MOST_COEFFICIENTS, frames / _FRAMES_A_COEFFICIENT) * (_THOROUGH if thorough else 1)) // channels
    return np.select([framing.frequencies < 2000, framing.frequencies < 4000], [4, 2], 1).clip(max=most)


def dereverberate(stft: np.ndarray, framing: Framing, thorough: bool = False) -> None:
    """In place, since a second copy of the STFT would cost as much time as the arithmetic."""
    subtract_predictions(stft, num_taps(framing, stft.shape[1], stft.shape[3], thorough))


class RecursiveWpe:
    """The same for a stream: R and P are running sums, and frames are filtered by what earlier ones taught."""

    def __init__(self, framing: Framing, channels: int) -> None:
        self._taps_after = functools.partial(num_taps, framing, channels, thorough=channels > 2)
        self._most, self._taps = self._taps_after(MEMORY), self._taps_after(0)
        size, self._lead = channels * self._most.max(), DELAY + self._most.max()
        self._sums = np.zeros((framing.num_bins, size, size + channels), np.complex64)  # [R P]
        self._filters = np.zeros((framing.num_bins, size, channels), np.complex64)  # G
        self._held = np.zeros((framing.num_bins, channels, 2, self._lead + LESSON), f32)
        self._seen = 0

    def __call__(self, stft: np.ndarray, level: float) -> None:
        """In place, on the next frames, whose number divides 16. ``level`` is the stream's."""
        _subtract_known(stft, self._held, self._lead + self._seen % LESSON, self._taps, self._filters)
        self._seen += stft.shape[3]
        if self._seen % LESSON == 0:
            self._taps = self._taps_after(self._seen)
            _learn(self._held, 1 / level, self._most, self._taps, self._sums, self._filters)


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


@inline
def _correlate(rows: np.ndarray, lead: int, frames: int, taps: int, work: np.ndarray, system: np.ndarray) -> None:
    """[R P] of one bin's real and imaginary ``rows``, whose first ``lead`` frames are only the past of the others."""
    count, real, imag, weights = len(rows) // 2, work[0], work[1], work[2]
    _weights(rows, lead, frames, weights)
    for i in range(count * taps):
        tap, channel = i // count, i % count
        a, b = rows[2 * channel, lead - DELAY - tap :], rows[2 * channel + 1, lead - DELAY - tap :]
        for t in range(len(real)):
            real[t], imag[t] = a[t] * weights[t], b[t] * weights[t]
        for j in range(i, count * (taps + 1)):
            start = lead - DELAY - tap if tap < taps else lead  # the present frame follows the delayed ones
            c, d, real_sum, imag_sum = rows[2 * channel, start:], rows[2 * channel + 1, start:], f32(0), f32(0)
            for t in range(len(real)):
                real_sum += real[t] * c[t] + imag[t] * d[t]
                imag_sum += imag[t] * c[t] - real[t] * d[t]
            system[i, j] = complex(real_sum, imag_sum)
            tap, channel = (tap, channel + 1) if channel + 1 < count else (tap + 1, 0)


@inline
def _subtract(rows: np.ndarray, lead: int, taps: int, filters: np.ndarray, work: np.ndarray, out: np.ndarray) -> None:
    """Take Gᴴ times the past in ``rows`` from one bin's (channels, 2, frames)."""
    count, real, imag = len(out), work[0], work[1]
    for channel in range(count):
        real[:], imag[:] = 0, 0
        for tap in range(taps):
            for source in range(count):
                c, d = rows[2 * source, lead - DELAY - tap :], rows[2 * source + 1, lead - DELAY - tap :]
                weight = filters[tap * count + source, channel]
                a, b = f32(weight.real), f32(weight.imag)
                for t in range(len(real)):
                    real[t] += a * c[t] + b * d[t]
                    imag[t] += a * d[t] - b * c[t]
        for part in range(2):
            add_scaled(out[channel, part], -1, work[part])


@inline
def _copy(channels: np.ndarray, scale: float, rows: np.ndarray, start: int) -> None:
    for row in range(len(rows)):
        source, target = channels[row // 2, row % 2], rows[row, start:]
        for t in range(len(source)):
            target[t] = f32(scale) * source[t]


@kernel
def subtract_predictions(stft: np.ndarray, taps: np.ndarray) -> None:
    count, frames = stft.shape[1], stft.shape[3]
    lead, length = DELAY + taps.max(), -(-frames // _ROUND) * _ROUND
    rows, work = np.zeros((2 * count, lead + length), f32), np.empty((3, length), f32)
    system = np.empty((count * lead, count * lead), np.complex128)
    for index in range(len(stft)):
        size = count * taps[index]
        if size:
            _copy(stft[index], 1, rows, lead)
            _correlate(rows, lead, frames, taps[index], work, system)
            _solve(system, size, count)
            _subtract(rows, lead, taps[index], system[:, size:], work, stft[index])


@kernel
def _subtract_known(stft: np.ndarray, held: np.ndarray, start: int, taps: np.ndarray, filters: np.ndarray) -> None:
    """The frames join those ``held``, at ``start``."""
    rows, work = held.reshape(len(held), -1, held.shape[3]), np.empty((2, stft.shape[3]), f32)
    for index in range(len(stft)):
        _copy(stft[index], 1, rows[index], start)
        _subtract(rows[index], start, taps[index], filters[index], work, stft[index])


@kernel
def _learn(
    held: np.ndarray, scale: float, most: np.ndarray, taps: np.ndarray, sums: np.ndarray, filters: np.ndarray
) -> None:
    """Add the held frames to the sums for the ``most`` taps, solve for ``taps``, and keep the newest frames."""
    count, lead, kept = held.shape[1], held.shape[3] - LESSON, f32(1 - LESSON / MEMORY)
    rows, work = np.empty((2 * count, held.shape[3]), f32), np.empty((3, LESSON), f32)
    system, past = np.empty(sums.shape[1:], np.complex128), held.reshape(-1, held.shape[3])
    for index in range(len(held)):
        full, size = count * most[index], count * taps[index]
        _copy(held[index], scale, rows, 0)
        _correlate(rows, lead, LESSON, most[index], work, system)
        for i in range(full):
            for j in range(i, full + count):
                sums[index, i, j] = kept * sums[index, i, j] + system[i, j]
        for i in range(size):
            for j in range(i, size + count):
                system[i, j] = sums[index, i, j if j < size else j - size + full]
        if size:
            _solve(system, size, count)
        for i in range(size):
            for channel in range(count):
                filters[index, i, channel] = system[i, size + channel]
    for row in range(len(past)):
        for t in range(lead):
            past[row, t] = past[row, LESSON + t]
