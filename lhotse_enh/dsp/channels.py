"""Fixed sums and rotations of a steered STFT's channels."""

import numpy as np

from lhotse_enh.dsp import floors
from lhotse_enh.dsp.arrays import clear, empty, zeros
from lhotse_enh.dsp.compiled import add_scaled, f32, inline, kernel


@inline
def sum_and_difference(channels: np.ndarray, out: np.ndarray) -> None:
    """One bin's (channels, 2, frames) to ``out[0]``, their mean, and ``out[1]``, the last half's less the first's."""
    count = len(channels)
    clear(out)
    for channel in range(count):
        share, side = f32(1 / count), f32((int(2 * channel >= count) - int(2 * channel < count - 1)) / count)
        for part in range(2):
            values, total, difference = channels[channel, part], out[0, part], out[1, part]
            for t in range(len(values)):
                total[t] += share * values[t]
                difference[t] += side * values[t]


@kernel
def delay_and_sum(stft: np.ndarray) -> np.ndarray:
    """The (bins, 2, frames) mean of steered stft."""
    beam = zeros(len(stft), 2, stft.shape[3])
    for index in range(len(stft)):
        for channel in range(stft.shape[1]):
            for part in range(2):
                add_scaled(beam[index, part], 1 / stft.shape[1], stft[index, channel, part])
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
    sums = empty(5, frames)  # our beam, theirs, and the power
    for index in range(len(stft)):
        clear(sums)
        for channel in range(count):
            a, b = alignment[channel, index].real, alignment[channel, index].imag
            real, imag = stft[index, channel, 0], stft[index, channel, 1]
            add_scaled(sums[0], 1, real)
            add_scaled(sums[1], 1, imag)
            for t in range(frames):
                sums[2, t] += a * real[t] - b * imag[t]
                sums[3, t] += a * imag[t] + b * real[t]
                sums[4, t] += real[t] * real[t] + imag[t] * imag[t]
        for t in range(frames):
            ours, theirs = sums[0, t] ** 2 + sums[1, t] ** 2, sums[2, t] ** 2 + sums[3, t] ** 2
            odds[index, t] += f32(weight / count) * (ours - theirs) / (sums[4, t] + f32(floors.POWER))
