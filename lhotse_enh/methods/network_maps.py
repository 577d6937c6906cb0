"""Between bins and the band maps that dolphin-net's two stages take and give."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from lhotse_enh.dsp import compiled, floors
from lhotse_enh.dsp.arrays import as_floats, empty, zeros
from lhotse_enh.dsp.channels import mean_power, sum_and_difference
from lhotse_enh.dsp.compiled import f32, inline, kernel
from lhotse_enh.dsp.maps import Bands, pad_row, pool_row, smooth, spread_row

_FLOOR = f32(floors.POWER)


@inline
def _log(power: float) -> float:
    return compiled.log(power + _FLOOR)


@kernel
def steered_maps(stft: np.ndarray, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
    """The first stage's input (level, sum against difference, agreement, level and phase differences), and the sum."""
    frames = stft.shape[3]
    pooled, rows, out = zeros(bands.size, 5 * frames), empty(5, frames), empty(5, bands.size, frames)
    summed, difference = empty(len(stft), 2, frames), empty(2, frames)
    for index in range(len(stft)):
        total = summed[index]
        sum_and_difference(stft[index], total, difference)
        mean_power(stft[index], rows[1])
        for t in range(frames):
            a, b, c, d, power = total[0, t], total[1, t], difference[0, t], difference[1, t], rows[1, t]
            on = a * a + b * b
            rows[0, t], rows[1, t], rows[2, t] = on, max(power - on, f32(0)), on / (power + _FLOOR)
            rows[3, t], rows[4, t] = a * c + b * d, b * c - a * d
        pool_row(as_floats(rows), bands, index, pooled)
    for band in range(bands.size):
        means = as_floats(pooled[band], 5, frames)
        for t in range(frames):
            on, off = means[0, t], means[1, t] + f32(1e-3) * means[0, t]
            scale, level = f32(2) / compiled.sqrt((on + _FLOOR) * (off + _FLOOR)), _log(on)
            out[0, band, t] = f32(0.3) * level + f32(1)
            out[1, band, t] = f32(0.6) * (level - _log(off)) - f32(1)
            out[2, band, t] = f32(4) * means[2, t] - f32(3)
            out[3, band, t], out[4, band, t] = scale * means[3, t], scale * means[4, t]
    return out, summed


@kernel
def beam_maps(
    summed: np.ndarray, beam: np.ndarray, prior: np.ndarray, evidence: np.ndarray, bands: Bands
) -> np.ndarray:
    """The second stage's input (level, the target's share, what the beamformer took, evidence), then the log power."""
    frames = beam.shape[2]
    pooled, rows, out = zeros(bands.size, 4 * frames), empty(4, frames), empty(5, bands.size, frames)
    for index in range(len(beam)):
        for t in range(frames):
            a, b, odds = beam[index, 0, t], beam[index, 1, t], evidence[index, t]
            c, d, power = a - summed[index, 0, t], b - summed[index, 1, t], a * a + b * b
            rows[0, t], rows[1, t] = power, power * compiled.sigmoid(prior[index, t] + odds)
            rows[2, t], rows[3, t] = c * c + d * d, odds
        pool_row(as_floats(rows), bands, index, pooled)
    for band in range(bands.size):
        means = as_floats(pooled[band], 4, frames)
        for t in range(frames):
            power = means[0, t]
            share, level = (means[1, t] + _FLOOR) / (power + f32(2) * _FLOOR), _log(power)
            out[0, band, t] = f32(0.3) * level + f32(1)
            out[1, band, t] = f32(0.4) * compiled.log((share + f32(0.01)) / (f32(1.01) - share))
            out[2, band, t] = f32(0.5) * (level - _log(means[2, t] + f32(1e-3) * power)) - f32(1)
            out[3, band, t], out[4, band, t] = f32(0.7) * means[3, t], level
    return out


def final_terms[Maps: (np.ndarray, Tensor)](
    first: Maps, second: Iterable[Maps], levels: Maps
) -> tuple[Maps, Maps, Maps]:
    """The two stages' outputs as three band maps: a bin's offset, and the weights of its evidence and its log power."""
    offset, trust, peaks = second
    return first + offset - 0.25 * peaks * levels, 0.5 + 0.25 * trust, 0.25 * peaks


@kernel
def final_logits(terms: np.ndarray, beam: np.ndarray, bands: Bands, evidence: np.ndarray) -> None:
    """Turn ``evidence`` into log odds, by four band maps side by side.

    They are an offset, and the weights of the evidence, the log power, and the evidence less that of the frames beside.
    """
    frames = beam.shape[2]
    rows, padded = empty(4, frames), empty(frames + 2)
    for index in range(len(beam)):
        spread_row(terms, bands, index, as_floats(rows))
        pad_row(evidence[index], padded)
        for t in range(frames):
            power = beam[index, 0, t] * beam[index, 0, t] + beam[index, 1, t] * beam[index, 1, t]
            own = padded[t + 1]
            contrast = own - f32(0.5) * (padded[t] + padded[t + 2])
            evidence[index, t] = rows[0, t] + rows[1, t] * own + rows[2, t] * _log(power) + rows[3, t] * contrast


@kernel
def kept_amplitudes(mask: np.ndarray, levels: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The amplitudes of bands with log powers ``levels``, under a mask and without it.

    Returns the (2, frames) share that is kept, in each frame and within ``reach`` of it, and their (3, bands) means
    with that of the kept power.
    """
    bands, frames = mask.shape
    sums, means = zeros(2, frames), empty(3, bands)
    for band in range(bands):
        kept = total = power = f32(0)
        for t in range(frames):
            amplitude = compiled.exp(f32(0.5) * levels[band, t])
            masked = amplitude * mask[band, t]
            sums[0, t] += masked
            sums[1, t] += amplitude
            kept, total, power = kept + masked, total + amplitude, power + masked * masked
        means[0, band], means[1, band], means[2, band] = kept / frames, total / frames, power / frames
    near = smooth(sums, reach)
    for t in range(frames):
        sums[0, t], sums[1, t] = sums[0, t] / sums[1, t], near[0, t] / near[1, t]
    return sums, means
