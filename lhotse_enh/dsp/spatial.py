"""Location models fitted to the recording itself, and the beam that they give.

Per bin, the target and the rest are each one complex angular central Gaussian.
"""

from typing import Any, NamedTuple

import numpy as np

from lhotse_enh.dsp import compiled, floors, hermitian
from lhotse_enh.dsp.arrays import clear, complex_lanes, real_lanes
from lhotse_enh.dsp.beamformer import REST, TARGET, beam_of
from lhotse_enh.dsp.compiled import f32, kernel, subroutine
from lhotse_enh.dsp.lanes import LANES
from lhotse_enh.dsp.transpose import load, store

MAX_EVIDENCE = 8.0  # log odds
MEMORY = 250.0, 120.0  # frames after which each class's statistics in a stream count 1 / e; noise changes sooner
_HEED = 0.4  # the evidence's weight in the masks of a stream's covariances
_NO_KNOWLEDGE = 0.5  # a stream's shapes start as so many frames from no direction


class Statistics(NamedTuple):
    """What a stream has learnt. Both parts are (bins, classes, channels²), packed as in ``hermitian``."""

    shapes: np.ndarray  # of the angular Gaussians
    covariances: np.ndarray


class Located(NamedTuple):
    evidence: np.ndarray  # (bins, frames) the location's own log odds that the target dominates, times their weight
    beam: np.ndarray  # (bins, 2, frames)
    covariances: np.ndarray  # (bins, classes, channels²), packed, under the final posterior


def locate(stft: np.ndarray, prior: np.ndarray, rounds: int, evidence_weight: float, tradeoff: float) -> Located:
    """Fit both sources' location models to a steered STFT, given ``prior`` log odds that the target dominates.

    Each round weighs frames by M² and (1 - M)², for M the posterior so far.
    """
    located = _blank(stft, np.empty((len(stft), 2, stft.shape[1] ** 2), f32))
    _fit(stft, prior, rounds, evidence_weight, tradeoff, *located)
    return located


def evidence(stft: np.ndarray, prior: np.ndarray, evidence_weight: float) -> np.ndarray:
    """That of one round of ``locate``, without the work for a beam."""
    found, nothing = np.empty_like(prior), np.empty((0, 0, 0), f32)
    _fit(stft, prior, 1, evidence_weight, 1.0, found, nothing, nothing)
    return found


def follow(
    stft: np.ndarray, prior: np.ndarray, evidence_weight: float, tradeoff: float, statistics: Statistics, step: int
) -> Located:
    """``locate`` for a stream, which moves its ``statistics`` on.

    Each ``step`` frames are judged by the shapes so far. They then join the statistics, which give their beam.
    The shapes learn from the prior alone: on their own evidence, a class that began on the wrong source would keep it.
    """
    located = _blank(stft, statistics.covariances)
    _follow(stft, prior, step, evidence_weight, tradeoff, statistics.shapes, *located)
    return located


def _blank(stft: np.ndarray, covariances: np.ndarray) -> Located:
    bins, frames = stft.shape[::3]
    return Located(np.empty((bins, frames), f32), np.empty((bins, 2, frames), f32), covariances)


def new_statistics(num_bins: int, count: int) -> Statistics:
    statistics = Statistics(*np.zeros((2, num_bins, 2, count * count), f32))
    statistics.shapes[..., :: count + 1] = _NO_KNOWLEDGE / count
    return statistics


@subroutine
def _invert(shapes: np.ndarray, system: np.ndarray, precisions: np.ndarray) -> Any:
    """Returns the log of the rest's determinant over the target's."""
    target = hermitian.precision(shapes[TARGET], floors.SHAPE_LOADING, system, precisions[TARGET])
    return hermitian.precision(shapes[REST], floors.SHAPE_LOADING, system, precisions[REST]) - target


@subroutine
def _judge(
    rows: np.ndarray, count: int, precisions: np.ndarray, offset: Any, weight: float, forms: np.ndarray, out: np.ndarray
) -> None:
    """The two classes' quadratic forms, and the log odds that they give."""
    clear(forms)
    hermitian.add_product(precisions, rows.T, forms)
    scale = weight / compiled.sqrt(count - 1)
    for t in range(len(out)):
        target, rest = max(forms[TARGET, t], 0) + floors.POWER, max(forms[REST, t], 0) + floors.POWER
        odds = scale * (offset + count * compiled.log(rest / target))
        forms[TARGET, t], forms[REST, t], out[t] = target, rest, min(max(odds, -MAX_EVIDENCE), MAX_EVIDENCE)


@subroutine
def _accumulate(
    rows: np.ndarray,
    prior: np.ndarray,
    evidence: np.ndarray,
    heed: float,
    forms: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add frames to both classes' sums, each over its form. ``heed`` is the evidence's weight in their masks."""
    for t in range(len(prior)):
        mask = compiled.sigmoid(prior[t] + heed * evidence[t])
        weights[TARGET, t], weights[REST, t] = mask * mask / forms[TARGET, t], (1 - mask) * (1 - mask) / forms[REST, t]
    hermitian.add_product(weights, rows, sums)


@kernel
def _fit(
    stft: np.ndarray,
    priors: np.ndarray,
    rounds: int,
    weight: float,
    tradeoff: float,
    evidences: np.ndarray,
    beams: np.ndarray,
    covariances: np.ndarray,
) -> None:
    """Each pass through the frames judges them by the last pass's shapes, and sums them for the next."""
    count, frames = stft.shape[1], stft.shape[3]
    size, chunk = count * count, hermitian.chunk_length(count)
    channels, beam = real_lanes(count, 2, frames), real_lanes(2, frames)
    prior, evidence = real_lanes(frames), real_lanes(frames)
    rows, forms, weights = real_lanes(size, chunk), real_lanes(2, chunk), real_lanes(2, chunk)
    sums, precisions, work = real_lanes(2, size), real_lanes(2, size), complex_lanes(2, count, 2 * count)
    for first in range(0, len(stft), LANES):
        load(stft, first, channels)
        load(priors, first, prior)
        clear(evidence)
        for done in range(rounds + 1):
            offset = _invert(sums, work[0], precisions) if done else 0.0
            clear(sums)
            for start in range(0, frames, chunk):
                now = slice(start, min(start + chunk, frames))
                products = rows[:, : now.stop - start]
                hermitian.outer_products(channels[:, :, now], products, forms[TARGET])
                if done:
                    _judge(products, count, precisions, offset, weight, forms, evidence[now])
                if done == rounds:  # the last sums are plain covariances
                    for t in range(chunk):
                        forms[TARGET, t] = forms[REST, t] = 1
                elif not done:  # with no shapes yet, both forms are the frame's power
                    for t in range(chunk):
                        forms[REST, t] = forms[TARGET, t]
                if done < rounds or len(beams):
                    _accumulate(products, prior[now], evidence[now], 1.0, forms, weights, sums)
        store(evidence, evidences, first)
        if len(beams):
            beam_of(channels, sums, tradeoff, work, beam)
            store(beam, beams, first)
            store(sums, covariances, first)


@kernel
def _follow(
    stft: np.ndarray,
    priors: np.ndarray,
    step: int,
    weight: float,
    tradeoff: float,
    all_shapes: np.ndarray,
    evidences: np.ndarray,
    beams: np.ndarray,
    all_covariances: np.ndarray,
) -> None:
    count, frames, size = stft.shape[1], stft.shape[3], all_shapes.shape[2]
    channels, beam = real_lanes(count, 2, frames), real_lanes(2, frames)
    prior, evidence = real_lanes(frames), real_lanes(frames)
    rows, forms, weights = real_lanes(size, step), real_lanes(2, step), real_lanes(2, step)
    shapes, covariances = real_lanes(2, size), real_lanes(2, size)
    precisions, work = real_lanes(2, size), complex_lanes(2, count, 2 * count)
    for first in range(0, len(stft), LANES):
        load(stft, first, channels)
        load(priors, first, prior)
        load(all_shapes, first, shapes)
        load(all_covariances, first, covariances)
        for start in range(0, frames, step):
            now, products = slice(start, start + step), rows[:, :step]
            hermitian.outer_products(channels[:, :, now], products, forms[TARGET])
            _judge(products, count, precisions, _invert(shapes, work[0], precisions), weight, forms, evidence[now])
            for source in range(2):
                for k in range(size):
                    shapes[source, k] *= 1 - step / MEMORY[source]
                    covariances[source, k] *= 1 - step / MEMORY[source]
            _accumulate(products, prior[now], evidence[now], 0.0, forms, weights, shapes)
            for t in range(step):
                forms[TARGET, t] = forms[REST, t] = 1
            _accumulate(products, prior[now], evidence[now], _HEED, forms, weights, covariances)
            beam_of(channels[:, :, now], covariances, tradeoff, work, beam[:, now])
        store(evidence, evidences, first)
        store(beam, beams, first)
        store(shapes, all_shapes, first)
        store(covariances, all_covariances, first)
