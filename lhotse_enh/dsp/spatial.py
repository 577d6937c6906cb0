"""Location models fitted to the recording itself, and the beamformer that masks steer.

Per bin, the target and the rest are each one complex angular central Gaussian.
"""

from typing import NamedTuple

import numpy as np

from lhotse_enh.dsp import compiled, floors
from lhotse_enh.dsp.compiled import f32, inline, kernel
from lhotse_enh.dsp.hermitian import apply_weights, covariance, invert, mean_diagonal, outer_products, quadratic_form

MAX_EVIDENCE = 8.0  # log odds
TRADEOFF = 2.0  # see beam_weights
TARGET, REST = 0, 1  # the two classes
MEMORY = 250.0, 120.0  # frames after which each class's statistics in a stream count 1 / e; noise changes sooner
_NO_KNOWLEDGE = 0.5  # a stream's shapes start as so many frames from no direction


class Statistics(NamedTuple):
    """What ``fit`` learns of a recording. Both parts are (bins, classes, channels, channels), complex."""

    shapes: np.ndarray  # of the angular Gaussians
    covariances: np.ndarray  # under the final posterior


@inline
def _class_weights(prior: np.ndarray, evidence: np.ndarray, forms: np.ndarray, weights: np.ndarray) -> None:
    for frame in range(len(prior)):
        mask = compiled.sigmoid(prior[frame] + evidence[frame])
        weights[0, frame] = mask * mask / forms[0, frame]
        weights[1, frame] = (f32(1) - mask) * (f32(1) - mask) / forms[1, frame]


@inline
def _evidence(
    rows: np.ndarray,
    shapes: np.ndarray,
    evidence_weight: float,
    inverse: np.ndarray,
    forms: np.ndarray,
    out: np.ndarray,
) -> None:
    """The two classes' quadratic forms, and the log odds that they give."""
    count, ratio = len(rows), 1.0
    for source in range(2):
        ratio = invert(shapes[source], floors.SHAPE_LOADING, inverse) / ratio
        quadratic_form(rows, inverse, forms[source])
    scale = evidence_weight / np.sqrt(count - 1)
    slope, offset = f32(scale * count), f32(scale * np.log(ratio))
    for frame in range(len(out)):
        out[frame] = compiled.clip(
            offset + slope * compiled.log(forms[1, frame] / forms[0, frame]), -MAX_EVIDENCE, MAX_EVIDENCE
        )


@inline
def _accumulate(rows: np.ndarray, weights: np.ndarray, matrices: np.ndarray) -> None:
    """Add frames to both classes' running sums."""
    for source in range(2):
        kept = 1 - rows.shape[2] / MEMORY[source]
        for i in range(len(rows)):
            for j in range(len(rows)):
                matrices[source, i, j] *= kept
        covariance(rows, weights[source], matrices[source])


@inline
def beam_weights(covariances: np.ndarray, tradeoff: float, work: np.ndarray, weights: np.ndarray) -> None:
    """(speech + tradeoff * noise)⁻¹ speech u, for u the delay-and-sum, scaled to leave the speech as u hears it.

    This is the MVDR beamformer for a point source, and falls back to delay-and-sum where there is no noise.
    """
    count = len(weights)
    speech, total, inverse = work[0], work[1], work[2]
    scale = 1 / (mean_diagonal(covariances[0]) + mean_diagonal(covariances[1]) + floors.POWER)
    for i in range(count):
        for j in range(count):
            speech[i, j] = scale * covariances[0, i, j] + (floors.BEAM_LOADING if i == j else 0.0)
            total[i, j] = speech[i, j] + tradeoff * scale * covariances[1, i, j]
    invert(total, floors.BEAM_LOADING, inverse)
    wanted = total[0]
    for i in range(count):
        wanted[i] = speech[i].sum() / count
    for i in range(count):
        weights[i] = 0
        for j in range(count):
            weights[i] += inverse[i, j] * wanted[j]
    matched, passed = 0.0, 1e-30
    for i in range(count):
        matched += (weights[i].conjugate() * wanted[i]).real
        for j in range(count):
            passed += (weights[i].conjugate() * speech[i, j] * weights[j]).real
    for i in range(count):
        weights[i] *= matched / passed


@kernel
def fit(
    stft: np.ndarray,
    prior: np.ndarray,
    rounds: int,
    evidence_weight: float,
    evidence: np.ndarray,
    statistics: Statistics,
) -> None:
    """Fit both sources' location models to a steered STFT, given ``prior`` log odds that the target dominates.

    Each round weighs frames by M² and (1 - M)², for M the posterior so far, and leaves in ``evidence`` the
    location's own log odds, times ``evidence_weight``.
    """
    count, frames = stft.shape[1], stft.shape[3]
    rows, inverse = np.empty((count, count, frames), f32), np.empty((count, count), np.complex128)
    forms, weights, ones = np.empty((2, frames), f32), np.empty((2, frames), f32), np.ones((2, frames), f32)
    for index in range(len(stft)):
        outer_products(stft[index], rows, forms[0])
        for frame in range(frames):
            forms[1, frame] = forms[0, frame]
        shapes = statistics.shapes[index]
        for _ in range(rounds):
            _class_weights(prior[index], evidence[index], forms, weights)
            shapes[:] = 0
            covariance(rows, weights[0], shapes[0])
            covariance(rows, weights[1], shapes[1])
            _evidence(rows, shapes, evidence_weight, inverse, forms, evidence[index])
        _class_weights(prior[index], evidence[index], ones, weights)
        statistics.covariances[index] = 0
        covariance(rows, weights[0], statistics.covariances[index, TARGET])
        covariance(rows, weights[1], statistics.covariances[index, REST])


@kernel
def follow(
    stft: np.ndarray, prior: np.ndarray, evidence_weight: float, tradeoff: float, statistics: Statistics, step: int
) -> tuple[np.ndarray, np.ndarray]:
    """``fit`` and ``beamform`` for a stream. Returns the evidence and the beam, and leaves running ``statistics``.

    Each ``step`` frames are judged by the shapes so far. They then join the statistics, which give their beam.
    """
    count, frames = stft.shape[1], stft.shape[3]
    evidence, beam = np.empty((len(stft), frames), f32), np.empty((len(stft), 2, frames), f32)
    rows, inverse = np.empty((count, count, step), f32), np.empty((count, count), np.complex128)
    forms, weights, ones = np.empty((2, step), f32), np.empty((2, step), f32), np.ones((2, step), f32)
    work, filters = np.empty((3, count, count), np.complex128), np.empty(count, np.complex128)
    for index in range(len(stft)):
        shapes, covariances = statistics.shapes[index], statistics.covariances[index]
        for first in range(0, frames, step):
            channels, now = stft[index, :, :, first : first + step], slice(first, first + step)
            outer_products(channels, rows, forms[0])
            _evidence(rows, shapes, evidence_weight, inverse, forms, evidence[index, now])
            _class_weights(prior[index, now], evidence[index, now], forms, weights)
            _accumulate(rows, weights, shapes)
            _class_weights(prior[index, now], evidence[index, now], ones, weights)
            _accumulate(rows, weights, covariances)
            beam_weights(covariances, tradeoff, work, filters)
            apply_weights(channels, filters, beam[index, :, now])
    return evidence, beam


@kernel
def beamform(stft: np.ndarray, statistics: Statistics, tradeoff: float) -> np.ndarray:
    """The (bins, 2, frames) output of the beamformer for fitted covariances."""
    count = stft.shape[1]
    beam = np.empty((len(stft), 2, stft.shape[3]), f32)
    work, weights = np.empty((3, count, count), np.complex128), np.empty(count, np.complex128)
    for index in range(len(stft)):
        beam_weights(statistics.covariances[index], tradeoff, work, weights)
        apply_weights(stft[index], weights, beam[index])
    return beam


@kernel
def add_contrast(stft: np.ndarray, alignment: np.ndarray, weight: float, odds: np.ndarray) -> None:
    """Add the share of each bin's power in a beam at the target, less that in the beam that ``alignment`` steers."""
    count, frames = stft.shape[1], stft.shape[3]
    ours, theirs, total = np.empty((2, frames), f32), np.empty((2, frames), f32), np.empty(frames, f32)
    for index in range(len(stft)):
        apply_weights(stft[index], np.ones(count, np.complex64), ours)
        apply_weights(stft[index], alignment[:, index].conj(), theirs)
        total[:] = floors.POWER
        for channel in range(count):
            for part in range(2):
                for t in range(frames):
                    total[t] += stft[index, channel, part, t] * stft[index, channel, part, t]
        for t in range(frames):
            gap = (
                ours[0, t] * ours[0, t]
                + ours[1, t] * ours[1, t]
                - theirs[0, t] * theirs[0, t]
                - theirs[1, t] * theirs[1, t]
            )
            odds[index, t] += f32(weight / count) * gap / total[t]


def new_statistics(num_bins: int, count: int) -> Statistics:
    statistics = Statistics(*np.zeros((2, num_bins, 2, count, count), np.complex128))
    statistics.shapes[..., range(count), range(count)] = _NO_KNOWLEDGE / count
    return statistics


def locate(stft: np.ndarray, prior: np.ndarray, rounds: int, evidence_weight: float) -> tuple[np.ndarray, Statistics]:
    """``fit`` from scratch. Returns the evidence and the statistics."""
    evidence, statistics = np.zeros_like(prior), new_statistics(*stft.shape[:2])
    fit(stft, prior, rounds, evidence_weight, evidence, statistics)
    return evidence, statistics


def level_gain(statistics: Statistics) -> float:
    """The target's level at a microphone over that in the delay-and-sum, which loses reverberation."""
    speech = statistics.covariances[:, TARGET].sum(0).real
    return float(np.clip((speech.trace() / len(speech) + floors.POWER) / (speech.mean() + floors.POWER), 1, 4) ** 0.5)
