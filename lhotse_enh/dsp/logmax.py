"""DOLPHIN's kernels: under the log-max model, the louder of two sources explains each band or bin.

With h = log(pdf(X) / cdf(X)) for a source's Gaussian, the paper's matching function is
Σ [log cdf + M h] + log weight, and the log odds of Eq. 6 are those of Q, plus the speech's h, less the noise's.
"""

from typing import NamedTuple

import numpy as np

from lhotse_enh.dsp import compiled, floors
from lhotse_enh.dsp.arrays import as_floats, clear, empty
from lhotse_enh.dsp.compiled import f32, inline, kernel, log_cdf_and_hazard, rough_log_cdf_and_hazard
from lhotse_enh.dsp.maps import Bands, spread_row

_ROW = 512


class Tables(NamedTuple):
    """A GMM with its Gaussians along the last axis."""

    log_weights: np.ndarray  # (gaussians,)
    means: np.ndarray  # (bands, gaussians)
    scales: np.ndarray  # (bands, gaussians), 1 / standard deviation
    log_scales: np.ndarray


def tables(weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Tables:
    parts = np.log(weights + 1e-30), means.T, variances.T**-0.5, -0.5 * np.log(variances.T)
    return Tables(*(np.ascontiguousarray(part, f32) for part in parts))


@inline
def _tabulate(levels: np.ndarray, offsets: np.ndarray, gmm: Tables, hazards: np.ndarray, base: np.ndarray) -> None:
    clear(base)
    for band in range(len(levels)):
        x = levels[band] - offsets[band]
        for k in range(len(base)):
            log_cdf, hazard = rough_log_cdf_and_hazard((x - gmm.means[band, k]) * gmm.scales[band, k])
            base[k] += log_cdf
            hazards[band, k] = hazard + gmm.log_scales[band, k]


@inline
def _choose(
    hazards: np.ndarray, base: np.ndarray, mask: np.ndarray, gmm: Tables, temperature: float, out: np.ndarray
) -> None:
    """Step 2(a): the posterior over one source's Gaussians."""
    for k in range(len(out)):
        out[k] = base[k]
    whole = len(mask) // 4 * 4
    for band in range(0, whole, 4):
        a, b, c, d = mask[band], mask[band + 1], mask[band + 2], mask[band + 3]
        for k in range(len(out)):
            out[k] += (
                a * hazards[band, k] + b * hazards[band + 1, k] + c * hazards[band + 2, k] + d * hazards[band + 3, k]
            )
    for band in range(whole, len(mask)):
        compiled.add_scaled(out, mask[band], hazards[band])
    scale = f32(1 / temperature) if temperature else f32(1)
    for k in range(len(out)):
        out[k] = out[k] * scale + gmm.log_weights[k]
    if temperature:
        compiled.softmax(out)
    else:
        best = compiled.argmax(out)
        clear(out)
        out[best] = 1


@kernel
def search(
    levels: np.ndarray,
    odds: np.ndarray,
    offsets: np.ndarray,
    speech: Tables,
    noise: Tables,
    iterations: int,
    temperature: float,
    stride: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Step 2, on (bands, frames) log powers and location log odds. Bands past the last row stay out of the likelihood.

    ``offsets`` (2, bands) lifts each source's means. A ``temperature`` divides the log likelihoods; 0 takes the best
    Gaussian. Each ``stride`` frames are searched once, on their mean. Returns each source's (searches, gaussians)
    posteriors, and the (bands, frames) log odds of M.
    """
    bands, frames = levels.shape
    sizes = len(speech.log_weights), len(noise.log_weights)
    searches = -(-frames // stride)
    speech_posteriors, noise_posteriors = empty(searches, sizes[0]), empty(searches, sizes[1])
    speech_hazards, noise_hazards = empty(bands, sizes[0]), empty(bands, sizes[1])
    speech_base, noise_base = empty(sizes[0]), empty(sizes[1])
    x, location, spectral = empty(bands), empty(bands), empty(bands)
    mask, rest, logits = empty(bands), empty(bands), empty(bands, frames)
    for t in range(0, frames, stride):
        count = min(stride, frames - t)
        ours, theirs = speech_posteriors[t // stride], noise_posteriors[t // stride]
        for band in range(bands):
            x[band], location[band], spectral[band] = 0, 0, 0
        for shared in range(t, t + count):
            compiled.add_scaled(x, 1 / count, levels[:, shared])
            compiled.add_scaled(location, 1 / count, odds[:, shared])
        _tabulate(x, offsets[0], speech, speech_hazards, speech_base)
        _tabulate(x, offsets[1], noise, noise_hazards, noise_base)
        for _ in range(iterations):
            for band in range(bands):
                mask[band] = compiled.sigmoid(location[band] + spectral[band])
                rest[band] = f32(1) - mask[band]
            _choose(speech_hazards, speech_base, mask, speech, temperature, ours)
            _choose(noise_hazards, noise_base, rest, noise, temperature, theirs)
            for band in range(bands):
                spectral[band] = compiled.dot(speech_hazards[band], ours) - compiled.dot(noise_hazards[band], theirs)
        for shared in range(t, t + count):
            for band in range(bands):
                logits[band, shared] = odds[band, shared] + spectral[band]
    return speech_posteriors, noise_posteriors, logits


@kernel
def estimate(
    powers: np.ndarray, odds: np.ndarray, moments: np.ndarray, grid: Bands, weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 6 and step 3 in every row of ``powers``: the log odds of M, and the MMSE estimate as an amplitude gain.

    ``moments`` holds the speech's mean and variance, then the noise's, as band maps on ``grid``.
    ``weight`` scales the spectral models' part in the odds.
    """
    frames = powers.shape[1]
    together = _ROW // frames + 1  # rows that are laid end to end, so that the loops are long even in a stream
    logits, gains, rows = empty(len(powers), frames), empty(len(powers), frames), empty(4, together * frames)
    for first in range(0, len(powers), together):
        last = min(first + together, len(powers))
        for index in range(first, last):
            for row in range(4):
                spread_row(moments[row], grid, index, rows[row, (index - first) * frames :][:frames])
        heard, location = as_floats(powers[first:last]), as_floats(odds[first:last])
        posterior, gain = as_floats(logits[first:]), as_floats(gains[first:])
        for t in range(len(heard)):
            x = compiled.log(heard[t] + f32(floors.POWER))
            speech_sd, noise_sd = compiled.sqrt(rows[1, t]), compiled.sqrt(rows[3, t])
            z = (x - rows[0, t]) / speech_sd
            hazard = log_cdf_and_hazard(z)[1]
            theirs = log_cdf_and_hazard((x - rows[2, t]) / noise_sd)[1]
            rows[2, t] = hazard - theirs + compiled.log(noise_sd / speech_sd)
            rows[0, t] = speech_sd * max(z + compiled.exp(hazard), f32(0))  # X - E[S | S < X]
        for t in range(len(heard)):
            posterior[t] = location[t] + f32(weight) * rows[2, t]
        for t in range(len(heard)):
            gain[t] = compiled.exp(f32(-0.5) * compiled.sigmoid(-posterior[t]) * rows[0, t])
    return logits, gains
