"""Fixed sums and rotations of a steered STFT's channels."""

import numpy as np

from lhotse_enh.dsp import floors
from lhotse_enh.dsp.arrays import as_floats, clear, empty, zeros
from lhotse_enh.dsp.compiled import add_scaled, f32, inline, kernel


@inline
def sum_and_difference(channels: np.ndarray, total: np.ndarray, difference: np.ndarray) -> None:
    """One bin's (channels, 2, frames) to two (2, frames): their mean, and the last half's less the first's.

    The first of the two or more channels starts the sums: on a stream's short rows, clearing costs as much as adding.
    """
    count, share = len(channels), f32(1 / len(channels))
    values, sums, differences = as_floats(channels[0]), as_floats(total), as_floats(difference)
    for t in range(len(values)):
        sums[t], differences[t] = share * values[t], -share * values[t]
    for channel in range(1, count):
        side = share * f32(int(2 * channel >= count) - int(2 * channel < count - 1))
        values = as_floats(channels[channel])
        for t in range(len(values)):
            sums[t] += share * values[t]
            differences[t] += side * values[t]


@inline
def mean_power(channels: np.ndarray, out: np.ndarray) -> None:
    """One bin's (channels, 2, frames) to (frames,)."""
    share = f32(1 / len(channels))
    for channel in range(len(channels)):
        real, imag = channels[channel, 0], channels[channel, 1]
        for t in range(len(out)):
            out[t] = share * (real[t] * real[t] + imag[t] * imag[t]) + (out[t] if channel else f32(0))


@kernel
def delay_and_sum(stft: np.ndarray) -> np.ndarray:
    """The (bins, 2, frames) mean of a steered STFT."""
    beam = zeros(len(stft), 2, stft.shape[3])
    for index in range(len(stft)):
        for channel in range(stft.shape[1]):
            add_scaled(as_floats(beam[index]), 1 / stft.shape[1], as_floats(stft[index, channel]))
    return beam


@kernel
def rotate(stft: np.ndarray, factors: np.ndarray) -> None:
    """Multiply an STFT by complex (bins, channels) ``factors``, in place."""
    for index in range(len(stft)):
        for channel in range(stft.shape[1]):
            a, b = factors[index, channel].real, factors[index, channel].imag
            for t in range(stft.shape[3]):
                x, y = stft[index, channel, 0, t], stft[index, channel, 1, t]
                stft[index, channel, 0, t], stft[index, channel, 1, t] = a * x - b * y, a * y + b * x


@kernel
def add_contrast(stft: np.ndarray, alignment: np.ndarray, weight: float, odds: np.ndarray) -> None:
    """Add the share of each bin's power in a beam at the target, less that in the beam that ``alignment`` steers."""
    count, frames = stft.shape[1], stft.shape[3]
    sums, power = empty(4, frames), empty(frames)  # our beam and theirs
    share = f32(weight / (count * count))
    for index in range(len(stft)):
        clear(sums)
        for channel in range(count):
            a, b = alignment[channel, index].real, alignment[channel, index].imag
            real, imag = stft[index, channel, 0], stft[index, channel, 1]
            for t in range(frames):
                x, y = real[t], imag[t]
                sums[0, t], sums[1, t] = sums[0, t] + x, sums[1, t] + y
                sums[2, t], sums[3, t] = sums[2, t] + a * x - b * y, sums[3, t] + a * y + b * x
        mean_power(stft[index], power)
        for t in range(frames):
            a, b, c, d = sums[0, t], sums[1, t], sums[2, t], sums[3, t]
            odds[index, t] += share * (a * a + b * b - c * c - d * d) / (power[t] + f32(floors.POWER))
