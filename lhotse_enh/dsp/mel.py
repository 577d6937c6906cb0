"""Triangular mel bands over an STFT, and the way back from bands to bins."""

import functools

import numpy as np

SAMPLING_RATE = 16000  # every method works at this rate


def mel(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(np.asarray(hertz) / 700)


def hertz(mels: np.ndarray) -> np.ndarray:
    return 700 * np.expm1(mels / 1127)


def band_centres(num_bands: int, low: float = 20.0, high: float = SAMPLING_RATE / 2) -> np.ndarray:
    """The centres of Kaldi's mel filters between two frequencies, in mel."""
    return np.linspace(mel(low), mel(high), num_bands + 2)[1:-1]


def bin_mels(num_bins: int) -> np.ndarray:
    return mel(np.linspace(0, SAMPLING_RATE / 2, num_bins))


def interpolation(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The (wanted, known) matrix of linear interpolation, constant past both ends."""
    return np.stack([np.interp(wanted, known, row) for row in np.eye(len(known))], axis=1).astype(np.float32)


@functools.lru_cache(maxsize=16)
def between_bands(num_known: int, num_wanted: int, low: float = 20.0, high: float = SAMPLING_RATE / 2) -> np.ndarray:
    """(wanted, known): takes values on a method's mel bands to other bands, which run from ``low`` to ``high``."""
    return interpolation(band_centres(num_known), band_centres(num_wanted, low, high))


@functools.cache
def spreading(num_bins: int, num_bands: int) -> np.ndarray:
    """(bins, bands): takes band values to bins."""
    return interpolation(band_centres(num_bands), bin_mels(num_bins))


@functools.cache
def pooling(num_bins: int, num_bands: int) -> np.ndarray:
    """(bands, bins): the mel-weighted mean of each band. Every bin counts towards some band."""
    weights = spreading(num_bins, num_bands).T
    return np.ascontiguousarray(weights / weights.sum(1, keepdims=True))
