"""Dereverberation by weighted prediction error (WPE), on the frames that the method uses anyway.

In each bin, what earlier frames of all channels predict of the present one is taken away. That is the late
reverberation of every source, and any steady tone.
"""

import functools

import numpy as np

from lhotse_enh.dsp import compiled, floors, hermitian
from lhotse_enh.dsp.arrays import as_complex_lanes, clear, complex_lanes, integers, real_lanes, tile_memory
from lhotse_enh.dsp.compiled import allocating, inline, kernel, subroutine
from lhotse_enh.dsp.lanes import LANES
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.dsp.transpose import load, store

DELAY = 2  # frames; nearer ones share too much of the direct sound with the present one
QUIET = 0.01  # of a bin's mean power: frames that are quieter still weigh no more
_MOST_COEFFICIENTS = 12  # of one prediction; time grows with their square
_FRAMES_A_COEFFICIENT = 16  # with fewer, the prediction starts to fit the speech itself
_THOROUGH = 2  # so many times more of both on three or more microphones, where echoes cause most of the errors
CAUTION = 0.5  # frames for each channel that a stream's filter takes to have heard without any echo
MEMORY = 1000  # frames after which what a stream taught counts 1 / e; a room changes slowly
_TOGETHER = 16  # neighbouring bins that have the same number of taps: a multiple of the lanes of any machine
_CACHED = 192  # complex lanes that stay in the fastest cache


def num_taps(framing: Framing, channels: int, frames: int, thorough: bool = False) -> np.ndarray:
    """How many earlier frames predict each bin. Reverberation dies sooner at high frequencies."""
    most = int(min(_MOST_COEFFICIENTS, frames / _FRAMES_A_COEFFICIENT) * (_THOROUGH if thorough else 1)) // channels
    return np.minimum(_most_taps(framing), most)


@functools.cache
def _most_taps(framing: Framing) -> np.ndarray:
    hertz = framing.frequencies[np.arange(framing.num_bins) // _TOGETHER * _TOGETHER]
    return np.select([hertz < 2000, hertz < 4000], [4, 2], 1)


def dereverberate(stft: np.ndarray, framing: Framing, thorough: bool = False) -> None:
    """In place, since a second copy of the STFT would cost as much time as the arithmetic."""
    subtract_predictions(stft, num_taps(framing, stft.shape[1], stft.shape[3], thorough))


class RecursiveWpe:
    """The same for a stream: R and P are running sums, which each step's frames join before they are filtered.

    A young filter that has not met the frames adds almost as much error as it takes away.
    """

    def __init__(self, framing: Framing, channels: int) -> None:
        self._taps_after = functools.partial(num_taps, framing, channels, thorough=channels > 2)
        self._most = self._taps_after(MEMORY)
        most = int(self._most.max())
        self._sums = tile_memory(framing.num_bins, 2 * channels * most * channels * (most + 1))  # [R P]
        self._held = tile_memory(framing.num_bins, 2 * channels * (DELAY + most))
        self._seen = 0

    def __call__(self, stft: np.ndarray, level: float) -> None:
        """In place, on the next frames. ``level`` is the stream's."""
        self._seen = min(self._seen + stft.shape[3], MEMORY)
        taps, loading = np.maximum(self._taps_after(self._seen), 1), CAUTION * stft.shape[1] / self._seen
        _follow(stft, 1 / level, self._most, taps, loading, self._held, self._sums)


# The helpers take one bin's frames as (frames, channels) complex ``x``, whose first ``lead`` are only the others' past.


@inline
def _interleave(channels: np.ndarray, x: np.ndarray) -> None:
    for t in range(channels.shape[2]):
        for i in range(len(channels)):
            x[t, i] = complex(channels[i, 0, t], channels[i, 1, t])


@subroutine
def _weigh(x: np.ndarray, scale: float, weights: np.ndarray) -> None:
    """One over each frame's amplitude, so that the fit heeds the pauses, where reverberation is heard alone."""
    clear(weights)
    total = 0.0
    for t in range(len(x)):
        for i in range(x.shape[1]):
            value = scale * x[t, i]
            weights[t] += value.real * value.real + value.imag * value.imag
        total += weights[t]
    floor = QUIET / len(x) * total + floors.POWER
    for t in range(len(x)):
        weights[t] = scale * scale / compiled.sqrt(weights[t] + floor)


@subroutine
def _correlate(x: np.ndarray, lead: int, weights: np.ndarray, places: np.ndarray, system: np.ndarray) -> None:
    """Add the frames to [R P], four columns at a time so that their sums do not wait for each other."""
    count, flat, last = x.shape[1], as_complex_lanes(x), len(places) - 1
    for start in range(0, len(weights), _CACHED // count):
        chunk, origin = weights[start : start + _CACHED // count], (lead + start) * count
        for i in range(len(places) - count):
            past, row = flat[origin + places[i] :], system[i]
            for j in range(i, last + 1, 4):
                k, m, n = min(j + 1, last), min(j + 2, last), min(j + 3, last)
                first, second = flat[origin + places[j] :], flat[origin + places[k] :]
                third, fourth = flat[origin + places[m] :], flat[origin + places[n] :]
                a, b, c, d = row[j], row[k], row[m], row[n]
                for t in range(len(chunk)):
                    at = np.uint64(t * count)
                    weighted = past[at] * chunk[t]
                    a += weighted * first[at].conjugate()
                    b += weighted * second[at].conjugate()
                    c += weighted * third[at].conjugate()
                    d += weighted * fourth[at].conjugate()
                row[j], row[k], row[m], row[n] = a, b, c, d


@inline
def _solve(system: np.ndarray, size: int, count: int, loading: float) -> None:
    """``loading`` is a share of R's mean diagonal."""
    trace = 0.0
    for i in range(size):
        trace += system[i, i].real
    hermitian.solve(system, size, count, loading * (trace / size + floors.WEIGHT))


@subroutine
def _subtract(x: np.ndarray, lead: int, places: np.ndarray, filters: np.ndarray, out: np.ndarray) -> None:
    """x less Gᴴ times its past, as (channels, 2, frames). Four frames at a time, as above."""
    count, flat, last = x.shape[1], as_complex_lanes(x), out.shape[2] - 1
    for t in range(0, last + 1, 4):
        u, v, w = min(t + 1, last), min(t + 2, last), min(t + 3, last)
        for i in range(count):
            a, b, c, d = x[lead + t, i], x[lead + u, i], x[lead + v, i], x[lead + w, i]
            for j in range(len(places) - count):
                weight, origin = filters[j, i].conjugate(), lead * count + places[j]
                a -= weight * flat[np.uint64(origin + t * count)]
                b -= weight * flat[np.uint64(origin + u * count)]
                c -= weight * flat[np.uint64(origin + v * count)]
                d -= weight * flat[np.uint64(origin + w * count)]
            out[i, 0, t], out[i, 0, u], out[i, 0, v], out[i, 0, w] = a.real, b.real, c.real, d.real
            out[i, 1, t], out[i, 1, u], out[i, 1, v], out[i, 1, w] = a.imag, b.imag, c.imag, d.imag


@allocating
def _places(count: int, taps: int) -> np.ndarray:
    """Of the values that predict a frame, and then of the frame's own, counted from its first in the flat ``x``."""
    places = integers(count * (taps + 1))
    for tap in range(taps + 1):
        for i in range(count):
            places[tap * count + i] = i - (DELAY + tap) * count * (tap < taps)
    return places


@kernel
def subtract_predictions(stft: np.ndarray, taps: np.ndarray) -> None:
    """In place. ``taps`` never rises from bin to bin, and changes only at multiples of 16."""
    count, frames, lead = stft.shape[1], stft.shape[3], DELAY + taps[0]
    channels, x, weights = real_lanes(count, 2, frames), complex_lanes(lead + frames, count), real_lanes(frames)
    system = complex_lanes(count * taps[0], count * (taps[0] + 1))
    for first in range(0, len(stft) if taps[0] else 0, LANES):
        size, places = count * taps[first], _places(count, taps[first])
        load(stft, first, channels)
        _interleave(channels, x[lead:])
        _weigh(x[lead:], 1.0, weights)
        clear(system)
        _correlate(x, lead, weights, places, system)
        _solve(system, size, count, floors.BEAM_LOADING)
        _subtract(x, lead, places, system[:, size:], channels)
        store(channels, stft, first)


@kernel
def _follow(
    stft: np.ndarray,
    scale: float,
    most: np.ndarray,
    taps: np.ndarray,
    loading: float,
    held: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the frames to the sums for the ``most`` taps, filter them by ``taps``, and hold the newest."""
    count, frames, lead = stft.shape[1], stft.shape[3], DELAY + most[0]
    channels, x, weights = real_lanes(count, 2, frames), complex_lanes(lead + frames, count), real_lanes(frames)
    system = complex_lanes(count * most[0], count * (most[0] + 1))
    summed = used = _places(count, 0)
    for tile in range(len(held)):
        first = tile * LANES
        full, size = count * most[first], count * taps[first]
        if len(summed) != full + count:
            summed, used = _places(count, most[first]), _places(count, taps[first])
        load(stft, first, channels)
        _interleave(channels, x[lead:])
        _exchange(x, as_complex_lanes(held[tile], lead, count))
        totals = as_complex_lanes(sums[tile], full, full + count)
        _weigh(x[lead:], scale, weights)
        _correlate(x, lead, weights, summed, totals)
        _take_sums(totals, size, 1 - frames / MEMORY, system)
        _solve(system, size, count, loading)
        _subtract(x, lead, used, system[:, size:], channels)
        store(channels, stft, first)


@subroutine
def _exchange(x: np.ndarray, held: np.ndarray) -> None:
    """The ``held`` frames become the first of ``x``, whose last are then held."""
    for i in range(x.shape[1]):
        for t in range(len(held)):
            x[t, i] = held[t, i]
        for t in range(len(held)):
            held[t, i] = x[len(x) - len(held) + t, i]


@subroutine
def _take_sums(totals: np.ndarray, size: int, fading: float, system: np.ndarray) -> None:
    """Copy [R P] for the first ``size`` coefficients, and let the sums fade."""
    full, columns = totals.shape
    for i in range(size):
        for j in range(i, size):
            system[i, j] = totals[i, j]
        for j in range(full, columns):
            system[i, size + j - full] = totals[i, j]
    for i in range(full):
        for j in range(i, columns):
            totals[i, j] *= fading
