"""Compiled steps between a beam, bin maps and band maps."""

import functools
from typing import NamedTuple

import numpy as np

from lhotse_enh.dsp import compiled, floors, mel
from lhotse_enh.dsp.arrays import as_floats, empty, integers, zeros
from lhotse_enh.dsp.compiled import add_scaled, f32, inline, kernel


class Bands(NamedTuple):
    """``mel.pooling`` and ``mel.spreading`` in sparse form: each bin lies between two neighbouring bands."""

    lower: np.ndarray  # (bins,) the lower band
    spreading: np.ndarray  # (bins, 2)
    pooling: np.ndarray  # (bins, 2)
    size: int
    widths: np.ndarray  # (bands,) each one's share of the bins


@functools.cache
def mel_bands(num_bins: int, num_bands: int) -> Bands:
    spreading, pooling = mel.spreading(num_bins, num_bands), mel.pooling(num_bins, num_bands).T
    lower = np.minimum((spreading > 0).argmax(1), num_bands - 2)
    pairs = np.arange(num_bins)[:, None], lower[:, None] + [0, 1]
    return Bands(
        lower,
        np.ascontiguousarray(spreading[pairs]),
        np.ascontiguousarray(pooling[pairs]),
        num_bands,
        spreading.mean(0),
    )


@functools.cache
def single_bins(num_bins: int) -> Bands:
    """Bands of one bin each."""
    lower = np.minimum(np.arange(num_bins), num_bins - 2)
    weights = np.eye(2, dtype=f32)[np.arange(num_bins) - lower]
    return Bands(lower, weights, weights, num_bins, np.full(num_bins, 1 / num_bins, f32))


def bands_in_use(powers: np.ndarray) -> int:
    """How many of a power map's rows the audio reaches. Audio from a lower sampling rate leaves the top ones empty."""
    means = powers.sum(1)
    heard = (means > floors.EMPTY_BAND * sorted(means[: len(means) // 2].tolist())[len(means) // 4]).nonzero()[0]
    return len(means) if not len(heard) or heard[-1] == len(means) - 1 else max(int(heard[-1]), 2)  # less the edge's


@inline
def pool_row(row: np.ndarray, bands: Bands, index: int, out: np.ndarray) -> None:
    """Add bin ``index``'s row to its two bands of ``out``. A row may hold several maps' frames, end to end."""
    lower, upper = out[bands.lower[index]], out[bands.lower[index] + 1]
    lower_share, upper_share = bands.pooling[index, 0], bands.pooling[index, 1]
    for frame in range(len(row)):
        value = row[frame]
        lower[frame] += lower_share * value
        upper[frame] += upper_share * value


@inline
def spread_row(values: np.ndarray, bands: Bands, index: int, row: np.ndarray) -> None:
    """Interpolate a band map at bin ``index`` into ``row``."""
    lower, upper = values[bands.lower[index]], values[bands.lower[index] + 1]
    lower_share, upper_share = bands.spreading[index, 0], bands.spreading[index, 1]
    for frame in range(len(row)):
        row[frame] = lower_share * lower[frame] + upper_share * upper[frame]


@inline
def pad_row(row: np.ndarray, padded: np.ndarray) -> None:
    """Copy a row between its first and last frames, so that every frame has one on either side."""
    padded[0], padded[len(row) + 1] = row[0], row[len(row) - 1]
    for frame in range(len(row)):
        padded[frame + 1] = row[frame]


@kernel
def pool(values: np.ndarray, bands: Bands) -> np.ndarray:
    out = zeros(bands.size, values.shape[1])
    for index in range(len(values)):
        pool_row(values[index], bands, index, out)
    return out


@kernel
def spread(values: np.ndarray, bands: Bands) -> np.ndarray:
    out = empty(len(bands.lower), values.shape[1])
    for index in range(len(out)):
        spread_row(values, bands, index, out[index])
    return out


@kernel
def add_spread(values: np.ndarray, extra: np.ndarray, bands: Bands) -> np.ndarray:
    """Add a band map to a bin map, in place."""
    row = empty(values.shape[1])
    for index in range(len(values)):
        spread_row(extra, bands, index, row)
        add_scaled(values[index], 1, row)
    return values


def pool_split(powers: np.ndarray, logits: np.ndarray, bands: Bands) -> np.ndarray:
    """(2, bands, frames): the band power that a mask, given as log odds, keeps, and the power it does not."""
    return np.ascontiguousarray(_pool_split(powers, logits, bands).swapaxes(0, 1))


@kernel
def _pool_split(powers: np.ndarray, logits: np.ndarray, bands: Bands) -> np.ndarray:
    frames = powers.shape[1]
    out, rows = zeros(bands.size, 2 * frames), empty(2, frames)
    for index in range(len(powers)):
        for t in range(frames):
            odds = compiled.exp(logits[index, t])
            rest = (powers[index, t] + f32(floors.POWER)) / (f32(1) + odds)
            rows[0, t], rows[1, t] = rest * odds, rest
        pool_row(as_floats(rows), bands, index, out)
    return as_floats(out, bands.size, 2, frames)


@kernel
def power(beam: np.ndarray) -> np.ndarray:
    """The (bins, frames) power of a (bins, 2, frames) beam."""
    out = empty(len(beam), beam.shape[2])
    for index in range(len(beam)):
        for frame in range(beam.shape[2]):
            out[index, frame] = (
                beam[index, 0, frame] * beam[index, 0, frame] + beam[index, 1, frame] * beam[index, 1, frame]
            )
    return out


@kernel
def pool_power(beam: np.ndarray, gains: np.ndarray, bands: Bands) -> np.ndarray:
    """The (bands, frames) power of a (bins, 2, frames) beam after (bins, frames) amplitude gains."""
    out, row = zeros(bands.size, beam.shape[2]), empty(beam.shape[2])
    for index in range(len(beam)):
        for frame in range(len(row)):
            real, imag = beam[index, 0, frame], beam[index, 1, frame]
            row[frame] = (real * real + imag * imag) * gains[index, frame] * gains[index, frame]
        pool_row(row, bands, index, out)
    return out


@kernel
def at_frames(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A map's columns at fractional ``places``: linear between its frames, and constant past both ends."""
    out, last = empty(len(values), len(places)), values.shape[1] - 1
    before, shares = integers(len(places)), empty(len(places))
    for column in range(len(places)):
        place = min(max(places[column], 0), last)
        before[column], shares[column] = int(place), place - int(place)
    for row in range(len(values)):
        for column in range(len(places)):
            low, high = values[row, np.uint64(before[column])], values[row, np.uint64(min(before[column] + 1, last))]
            out[row, column] = low + (high - low) * shares[column]
    return out


@kernel
def smooth(values: np.ndarray, reach: int) -> np.ndarray:
    """The sum of each of a map's frames and those up to ``reach`` either side."""
    frames = values.shape[1]
    out, padded = zeros(len(values), frames), zeros(frames + 2 * reach)
    for row in range(len(values)):
        for t in range(frames):
            padded[reach:][t] = values[row, t]
        for start in range(2 * reach + 1):
            add_scaled(out[row], 1, padded[start:])
    return out


@kernel
def log(powers: np.ndarray, scale: float, offset: float) -> np.ndarray:
    """``scale`` times the log of a map's floored powers, plus ``offset``."""
    out = empty(len(powers), powers.shape[1])
    flat, source = as_floats(out), as_floats(powers)
    for index in range(len(flat)):
        flat[index] = f32(scale) * compiled.log(source[index] + f32(floors.POWER)) + f32(offset)
    return out


@kernel
def mask_gains(logits: np.ndarray, floor: float, exponent: float) -> np.ndarray:
    """Amplitude gains ``floor + (1 - floor) * mask ** exponent``, for a mask given as log odds."""
    out = empty(len(logits), logits.shape[1])
    flat, source = as_floats(out), as_floats(logits)
    for index in range(len(flat)):
        flat[index] = compiled.sigmoid(source[index])
    if exponent != 1:
        for index in range(len(flat)):
            flat[index] = compiled.exp(f32(exponent) * compiled.log(flat[index]))
    if floor:
        for index in range(len(flat)):
            flat[index] = f32(floor) + f32(1 - floor) * flat[index]
    return out


@kernel
def raise_gains(gains: np.ndarray, least: np.ndarray, bands: Bands) -> np.ndarray:
    """``least + (1 - least) * gains`` in place, for a bin map of gains and a band map of the ``least``."""
    row = empty(gains.shape[1])
    for index in range(len(gains)):
        spread_row(least, bands, index, row)
        for t in range(len(row)):
            gains[index, t] += row[t] * (f32(1) - gains[index, t])
    return gains


@kernel
def blend_gains(gains: np.ndarray, exponent: float, logits: np.ndarray, mask_exponent: float) -> np.ndarray:
    """``gains ** exponent * sigmoid(logits) ** mask_exponent``, floored, in place of ``gains``."""
    flat, source = as_floats(gains), as_floats(logits)
    for index in range(len(flat)):
        mask = compiled.log(f32(1) + compiled.exp(-source[index]))
        flat[index] = max(
            compiled.exp(f32(exponent) * compiled.log(flat[index]) - f32(mask_exponent) * mask), f32(floors.GAIN)
        )
    return gains


@kernel
def kept_power(gains: np.ndarray, powers: np.ndarray, bands: Bands) -> float:
    """The mean power that amplitude gains leave of a map."""
    mean = 0.0
    for row in range(len(gains)):
        total = f32(0)
        for t in range(gains.shape[1]):
            total += gains[row, t] * gains[row, t] * powers[row, t]
        mean += total * bands.widths[row] / gains.shape[1]
    return mean


@kernel
def lift_gains(gains: np.ndarray, powers: np.ndarray, least: float) -> None:
    """Raise amplitude gains in place, so that they take no power far below the ``least``."""
    floor, flat, source = f32(least + floors.POWER), as_floats(gains), as_floats(powers)
    for index in range(len(flat)):
        kept = flat[index] * flat[index]
        flat[index] = compiled.sqrt(kept + (f32(1) - kept) * floor / (source[index] + floor))
