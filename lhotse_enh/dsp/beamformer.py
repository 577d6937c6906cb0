"""The beamformer that two classes' covariances steer. Those are (bins, classes, channels²), packed."""

import math

import numpy as np

from lhotse_enh.dsp import floors, hermitian
from lhotse_enh.dsp.arrays import complex_lanes, empty, real_lanes
from lhotse_enh.dsp.compiled import kernel, subroutine
from lhotse_enh.dsp.lanes import LANES
from lhotse_enh.dsp.transpose import load, store

TARGET, REST = 0, 1  # the two classes
TRADEOFF = 2.0  # of noise against distortion; see beam_of


@subroutine
def beam_of(channels: np.ndarray, covariances: np.ndarray, tradeoff: float, work: np.ndarray, beam: np.ndarray) -> None:
    """By (speech + tradeoff * noise)⁻¹ speech u, for u the delay-and-sum, scaled to leave the speech as u hears it.

    This is the MVDR beamformer for a point source, and falls back to delay-and-sum where there is no noise.
    """
    count, speech, system = len(channels), work[0], work[1]
    powers = hermitian.mean_diagonal(covariances[TARGET], count), hermitian.mean_diagonal(covariances[REST], count)
    scale = 1 / (powers[TARGET] + powers[REST] + floors.POWER)
    hermitian.unpack(covariances[TARGET], count, scale, speech)
    hermitian.unpack(covariances[REST], count, tradeoff * scale, system)
    wanted, weights = speech[:, count], system[:, count]
    for i in range(count):
        speech[i, i] += floors.BEAM_LOADING
        wanted[i] = 0
        for j in range(count):
            system[i, j] += speech[i, j]
            wanted[i] += speech[i, j] * (1 / count)
        weights[i] = wanted[i]
    diagonal = scale * (powers[TARGET] + tradeoff * powers[REST]) + floors.BEAM_LOADING
    hermitian.solve(system, count, 1, floors.BEAM_LOADING * diagonal)
    matched = passed = 0.0
    for i in range(count):
        matched += (weights[i].conjugate() * wanted[i]).real
        for j in range(count):
            passed += (weights[i].conjugate() * speech[i, j] * weights[j]).real
    for i in range(count):
        weights[i] *= matched / max(passed, 1e-30)
    hermitian.apply_weights(channels, weights, beam)


@kernel
def beamform(stft: np.ndarray, covariances: np.ndarray, tradeoff: float) -> np.ndarray:
    """The (bins, 2, frames) output of the beamformer."""
    count, frames = stft.shape[1], stft.shape[3]
    channels, beam, sums = real_lanes(count, 2, frames), real_lanes(2, frames), real_lanes(2, count * count)
    beams, work = empty(len(stft), 2, frames), complex_lanes(2, count, 2 * count)
    for first in range(0, len(stft), LANES):
        load(stft, first, channels)
        load(covariances, first, sums)
        beam_of(channels, sums, tradeoff, work, beam)
        store(beam, beams, first)
    return beams


@kernel
def level_gain(covariances: np.ndarray) -> float:
    """The target's level at a microphone over that in the delay-and-sum, which loses reverberation."""
    count, own, shared = int(math.sqrt(covariances.shape[2])), 0.0, 0.0
    for i in range(count):
        for j in range(i + 1):
            total = 0.0
            for index in range(len(covariances)):
                total += covariances[index, TARGET, i * count + j]
            own += total * (i == j) / count
            shared += total * (1 + (i != j)) / (count * count)
    return math.sqrt(min(max((own + floors.POWER) / (shared + floors.POWER), 1.0), 4.0))
