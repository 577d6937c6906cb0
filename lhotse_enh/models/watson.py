"""DOLPHIN's location models: in every bin, a mixture of complex Watson densities (Eq. 4, 5).

The steered array is first folded into two channels, the sums over its halves, so that a model serves any number
of microphones. A unit vector D of two complex numbers is, up to its phase, a point on a sphere, and
1 - |ξᴴ D|² is a quarter of the squared distance between the points of ξ and D. Everything here works on points.
"""

from typing import NamedTuple

import numpy as np

from lhotse_enh.dsp import compiled, floors
from lhotse_enh.dsp.arrays import empty
from lhotse_enh.dsp.channels import sum_and_difference
from lhotse_enh.dsp.compiled import f32, inline, kernel

_MAX_CONCENTRATION = 3000.0
_PROBE_STRIDE = 24  # choosing among location models looks at one bin in so many


class Watson(NamedTuple):
    weights: np.ndarray  # (bins, components)
    centres: np.ndarray  # (bins, components, 3), on the unit sphere; (1, 0, 0) is the steered direction
    concentrations: np.ndarray  # (bins, components), the paper's 1 / η


class Location(NamedTuple):
    """One array in one kind of room. It is ``measured`` if it was fitted to the very array and room."""

    speech: Watson
    noise: Watson
    measured: bool

    def odds(self, stft: np.ndarray, weight: float = 1.0, bias: float = 0.0) -> np.ndarray:
        """``weight`` times the (bins, frames) log odds Q that speech dominates, plus ``bias``."""
        return _odds(stft, self.speech, self.noise, weight, bias)

    def log_likelihood(self, stft: np.ndarray) -> float:
        """Of a bin, on average, with the two sources equally likely."""
        return _log_likelihood(stft, self.speech, self.noise)


@inline
def _points(channels: np.ndarray, pair: np.ndarray, out: np.ndarray) -> None:
    """One bin's (channels, 2, frames) to (3, frames)."""
    sum_and_difference(channels, pair)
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
def _add_density(points: np.ndarray, model: Watson, index: int, component: int, out: np.ndarray) -> None:
    kappa, (x, y, z) = model.concentrations[index, component], model.centres[index, component]
    height, slope = model.weights[index, component] * kappa / (f32(1) - compiled.exp(-kappa)), f32(-0.25) * kappa
    for t in range(len(out)):
        dx, dy, dz = points[0, t] - x, points[1, t] - y, points[2, t] - z
        out[t] += height * compiled.exp(slope * (dx * dx + dy * dy + dz * dz))


@kernel
def points(stft: np.ndarray) -> np.ndarray:
    """(bins, 3, frames)."""
    out, pair = empty(len(stft), 3, stft.shape[3]), empty(2, 2, stft.shape[3])
    for index in range(len(stft)):
        _points(stft[index], pair, out[index])
    return out


@inline
def _densities(here: np.ndarray, speech: Watson, noise: Watson, index: int, out: np.ndarray) -> None:
    for t in range(out.shape[1]):
        out[0, t] = out[1, t] = floors.DENSITY
    for component in range(speech.weights.shape[1]):
        _add_density(here, speech, index, component, out[0])
    for component in range(noise.weights.shape[1]):
        _add_density(here, noise, index, component, out[1])


@kernel
def _odds(stft: np.ndarray, speech: Watson, noise: Watson, weight: float, bias: float) -> np.ndarray:
    frames = stft.shape[3]
    out = empty(len(stft), frames)
    pair, here, densities = empty(2, 2, frames), empty(3, frames), empty(2, frames)
    for index in range(len(stft)):
        _points(stft[index], pair, here)
        _densities(here, speech, noise, index, densities)
        for t in range(frames):
            out[index, t] = f32(weight) * compiled.log(densities[0, t] / densities[1, t]) + f32(bias)
    return out


@kernel
def _log_likelihood(stft: np.ndarray, speech: Watson, noise: Watson) -> float:
    frames, total, probes = stft.shape[3], 0.0, range(_PROBE_STRIDE // 2, len(stft), _PROBE_STRIDE)
    pair, here, densities = empty(2, 2, frames), empty(3, frames), empty(2, frames)
    for index in probes:
        _points(stft[index], pair, here)
        _densities(here, speech, noise, index, densities)
        row = f32(0)
        for t in range(frames):
            row += compiled.log(f32(0.5) * (densities[0, t] + densities[1, t]))
        total += float(row)
    return total / (len(probes) * frames)


@kernel
def _statistics(data: np.ndarray, weights: np.ndarray, model: Watson) -> np.ndarray:
    """(bins, components, 4): each component's count, and the sum of its points."""
    components, frames = model.weights.shape[1], data.shape[2]
    sums, shares, scale = (
        np.empty((len(data), components, 4)),
        empty(components, frames),
        empty(frames),
    )
    for index in range(len(data)):
        shares[:] = 0
        scale[:] = 1e-20
        for component in range(components):
            _add_density(data[index], model, index, component, shares[component])
            compiled.add_scaled(scale, 1, shares[component])
        for component in range(components):
            count = f32(0)
            for t in range(frames):
                shares[component, t] *= weights[index, t] / scale[t]
                count += shares[component, t]
            sums[index, component, 0] = count
            for axis in range(3):
                sums[index, component, 1 + axis] = compiled.dot(shares[component], data[index, axis])
    return sums


def fit_watson(data: np.ndarray, weights: np.ndarray, start: Watson, iterations: int) -> Watson:
    """EM on (bins, 3, frames) points with (bins, frames) weights. ``start`` also counts as a few frames' evidence."""
    grid = np.geomspace(_MAX_CONCENTRATION, 0.05, 400)
    spreads = 1 / grid - 1 / np.expm1(grid.clip(max=50))  # the mean of 1 - |ξᴴ D|² at each concentration
    lengths = 1 - 2 * np.interp(-start.concentrations, -grid, spreads)
    anchor = 4 * start.weights[..., None] * np.dstack([np.ones_like(lengths), start.centres * lengths[..., None]])
    model = start
    for _ in range(iterations):
        sums = _statistics(data, weights, model) + anchor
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
