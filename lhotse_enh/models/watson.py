"""DOLPHIN's location models: in every bin, a mixture of complex Watson densities (Eq. 4, 5).

The steered array is first folded into two channels, the sums over its halves, so that a model serves any number
of microphones. A unit vector D of two complex numbers is, up to its phase, a point on a sphere, and
1 - |ξᴴ D|² is a quarter of the squared distance between the points of ξ and D. Everything here works on points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lhotse_enh.dsp import compiled, floors
from lhotse_enh.dsp.arrays import clear, empty, real_lanes
from lhotse_enh.dsp.channels import sum_and_difference
from lhotse_enh.dsp.compiled import f32, inline, kernel, subroutine
from lhotse_enh.dsp.lanes import LANES
from lhotse_enh.dsp.transpose import load, store

_MAX_CONCENTRATION = 3000.0
_PROBES = slice(12, None, 24)  # the bins that choose among location models
_FRAMES = 100  # the most that do


class Watson(NamedTuple):
    weights: np.ndarray  # (bins, components)
    centres: np.ndarray  # (bins, components, 3), on the unit sphere; (1, 0, 0) is the steered direction
    concentrations: np.ndarray  # (bins, components), the paper's 1 / η

    def planes(self) -> np.ndarray:
        """(bins, components, 4): a component's weighted log2 density at a point p is their product with (1, p)."""
        kappas, centres = self.concentrations.astype(float), self.centres.astype(float)
        heights = np.log(self.weights * kappas / -np.expm1(-kappas) + 1e-30) - kappas / 4 * (1 + (centres**2).sum(2))
        return (np.dstack([heights, kappas[..., None] / 2 * centres]) / np.log(2)).astype(f32)


@dataclass(frozen=True, eq=False)
class Location:
    """One array in one kind of room. It is ``measured`` if it was fitted to the very array and room."""

    speech: Watson
    noise: Watson
    measured: bool

    @cached_property
    def _planes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.speech.planes(), self.noise.planes()

    def odds(self, stft: np.ndarray, weight: float = 1.0, bias: float = 0.0) -> np.ndarray:
        """``weight`` times the (bins, frames) log odds Q that speech dominates, plus ``bias``."""
        return _log_densities(stft, *self._planes, False, weight, bias)


class LocationChoice:
    """Among location models, by a few of the bins and frames."""

    def __init__(self, locations: Sequence[Location]) -> None:
        self._count = len(locations)
        self._planes = [np.concatenate([each._planes[source][_PROBES] for each in locations]) for source in range(2)]

    def log_likelihoods(self, stft: np.ndarray) -> np.ndarray:
        """Each model's, of a bin on average, with the two sources equally likely."""
        probes = np.ascontiguousarray(stft[_PROBES, :, :, :: stft.shape[3] // _FRAMES + 1])
        densities = _log_densities(np.concatenate([probes] * self._count), *self._planes, True, 1.0, np.log(0.5))
        return densities.reshape(self._count, -1).mean(1)


@inline
def _points(channels: np.ndarray, pair: np.ndarray, out: np.ndarray) -> None:
    """One bin's (channels, 2, frames) to (3, frames)."""
    sum_and_difference(channels, pair[0], pair[1])
    for t in range(out.shape[1]):
        a, b, c, d = pair[0, 0, t], pair[0, 1, t], pair[1, 0, t], pair[1, 1, t]
        on, off = a * a + b * b + f32(1e-3 * floors.POWER), c * c + d * d
        scale = f32(1) / (on + off)
        out[0, t], out[1, t], out[2, t] = (
            (on - off) * scale,
            f32(2) * (a * c + b * d) * scale,
            f32(2) * (b * c - a * d) * scale,
        )


@inline
def _add_density(plane: np.ndarray, here: np.ndarray, out: np.ndarray) -> None:
    """One component's, at (3, frames) points."""
    height, x, y, z = plane[0], plane[1], plane[2], plane[3]
    for t in range(len(out)):
        out[t] += compiled.rough_exp2(height + x * here[0, t] + y * here[1, t] + z * here[2, t])


@subroutine
def _mixture(planes: np.ndarray, here: np.ndarray, out: np.ndarray) -> None:
    for t in range(len(out)):
        out[t] = floors.DENSITY
    for component in range(len(planes)):
        _add_density(planes[component], here, out)


@kernel
def points(stft: np.ndarray) -> np.ndarray:
    """(bins, 3, frames)."""
    out, pair = empty(len(stft), 3, stft.shape[3]), empty(2, 2, stft.shape[3])
    for index in range(len(stft)):
        _points(stft[index], pair, out[index])
    return out


@kernel
def _log_densities(
    stft: np.ndarray, all_speech: np.ndarray, all_noise: np.ndarray, summed: bool, weight: float, bias: float
) -> np.ndarray:
    """``bias`` plus ``weight`` times the log of the two densities' ratio or, if ``summed``, of their sum."""
    frames = stft.shape[3]
    channels, pair, here = real_lanes(stft.shape[1], 2, frames), real_lanes(2, 2, frames), real_lanes(3, frames)
    speech, noise = real_lanes(all_speech.shape[1], 4), real_lanes(all_noise.shape[1], 4)
    ours, theirs, out = real_lanes(frames), real_lanes(frames), empty(len(stft), frames)
    for first in range(0, len(stft), LANES):
        load(stft, first, channels)
        load(all_speech, first, speech)
        load(all_noise, first, noise)
        _points(channels, pair, here)
        _mixture(speech, here, ours)
        _mixture(noise, here, theirs)
        for t in range(frames):
            ours[t] = weight * compiled.log(ours[t] + theirs[t] if summed else ours[t] / theirs[t]) + bias
        store(ours, out, first)
    return out


@kernel
def _statistics(data: np.ndarray, weights: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """(bins, components, 4): each component's count, and the sum of its points."""
    components, frames = planes.shape[1], data.shape[2]
    sums, shares, totals = empty(len(data), components, 4), empty(components, frames), empty(frames)
    for index in range(len(data)):
        here, own = data[index], planes[index]
        clear(totals)
        clear(shares)
        for component in range(components):
            _add_density(own[component], here, shares[component])
            compiled.add_scaled(totals, 1, shares[component])
        for component in range(components):
            count = f32(0)
            for t in range(frames):
                shares[component, t] *= weights[index, t] / totals[t]
                count += shares[component, t]
            sums[index, component, 0] = count
            for axis in range(3):
                sums[index, component, 1 + axis] = compiled.dot(shares[component], here[axis])
    return sums


def fit_watson(data: np.ndarray, weights: np.ndarray, start: Watson, iterations: int) -> Watson:
    """EM on (bins, 3, frames) points with (bins, frames) weights. ``start`` also counts as a few frames' evidence."""
    grid = np.geomspace(_MAX_CONCENTRATION, 0.05, 400)
    spreads = 1 / grid - 1 / np.expm1(grid.clip(max=50))  # the mean of 1 - |ξᴴ D|² at each concentration
    lengths = 1 - 2 * np.interp(-start.concentrations, -grid, spreads)
    anchor = 4 * start.weights[..., None] * np.dstack([np.ones_like(lengths), start.centres * lengths[..., None]])
    model = start
    for _ in range(iterations):
        sums = _statistics(data, weights, model.planes()) + anchor
        counts, lengths = sums[..., 0] + 1e-9, np.linalg.norm(sums[..., 1:], axis=-1) + 1e-12
        concentrations = np.interp((1 - lengths / counts) / 2, spreads, grid)
        parts = counts / counts.sum(1, keepdims=True), sums[..., 1:] / lengths[..., None], concentrations
        model = Watson(*(np.ascontiguousarray(part, f32) for part in parts))
    return model


def initial_watson(num_bins: int, num_components: int) -> Watson:
    """One sharp component at the steered direction, and broad ones in a ring round it."""
    angles = 2 * np.pi * np.arange(num_components) / max(num_components - 1, 1)
    centres = np.c_[np.full(num_components, 0.6), 0.8 * np.sin(angles), 0.8 * np.cos(angles)]
    centres[0], concentrations = (1, 0, 0), np.r_[20.0, np.full(num_components - 1, 3.0)]
    parts = np.full(num_components, 1 / num_components), centres, concentrations
    return Watson(*(np.repeat(part[None], num_bins, 0).astype(f32) for part in parts))
