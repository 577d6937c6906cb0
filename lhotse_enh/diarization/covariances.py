"""Spatial covariances of unit vectors.

They are summed in ``dsp.hermitian``'s packed form, microphones² real numbers a matrix, where a sum over frames is one
real matrix product.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from lhotse_enh.dsp import floors, hermitian
from lhotse_enh.dsp.compiled import f32, kernel

NUM_BANDS = 14  # of 500 Hz, over which a room's reflections average out and the direct sound does not
_LOADING = 1e-3  # of the mean eigenvalue: whitening lifts no direction by more than 30 dB


@kernel
def scatter(stft: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sums of the outer products of a (bins, microphones, 2, frames) STFT's unit vectors.

    Each row of the (bins, sums, frames) ``weights`` gives one. Returns (bins, sums, microphones²).
    """
    bins, count, _, frames = stft.shape
    rows, power = np.empty((count * count, frames), f32), np.empty(frames, f32)
    sums = np.empty((bins, weights.shape[1], count * count), f32)
    for index in range(bins):
        hermitian.outer_products(stft[index], rows, power)
        sums[index] = np.dot(weights[index] / power, rows.T)
    return sums


def unpack(packed: np.ndarray) -> np.ndarray:
    """(..., microphones²) real to (..., microphones, microphones) complex."""
    count = round(packed.shape[-1] ** 0.5)
    square = packed.reshape(*packed.shape[:-1], count, count)
    lower = np.tril(square, -1) + 1j * np.tril(square.swapaxes(-1, -2), -1)
    return lower + lower.conj().swapaxes(-1, -2) + square * np.eye(count, dtype=f32)


def identity_like(packed: np.ndarray) -> np.ndarray:
    """The packed identity. Its product with a packed matrix is the trace."""
    return np.eye(round(packed.shape[-1] ** 0.5), dtype=f32).ravel()


def traceless(packed: np.ndarray) -> np.ndarray:
    """What tells packed matrices from white noise, as vectors whose dot product is the matrices' inner product."""
    identity = identity_like(packed)
    return (packed - (packed @ identity / identity.sum())[..., None] * identity) * np.sqrt(2 - identity)


def smooth(values: np.ndarray) -> np.ndarray:
    """The moving mean of (bins, ...) over one band's width."""
    return uniform_filter1d(values, len(values) // NUM_BANDS + 1, axis=0)


def in_bands(values: np.ndarray) -> np.ndarray:
    """(bins, ...) summed to (bands, ...)."""
    return values.reshape(NUM_BANDS, -1, *values.shape[1:]).sum(1)


def whitening(covariances: np.ndarray) -> np.ndarray:
    """The inverse square roots of (bins, microphones, microphones), smoothed over bins and up to a factor each."""
    values, vectors = np.linalg.eigh(smooth(covariances))
    values = values.clip(0) / (values.mean(-1, keepdims=True) + floors.WEIGHT) + _LOADING
    return (vectors * values[..., None, :] ** -0.5) @ vectors.conj().swapaxes(-1, -2)
