"""A first guess at a block's places: short windows, clustered by where their direct sound comes from."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.linalg import eigh
from scipy.ndimage import convolve1d

from lhotse_enh.diarization.covariances import traceless
from lhotse_enh.diarization.observations import Observations
from lhotse_enh.dsp import floors, hermitian
from lhotse_enh.dsp.compiled import dot, f32, kernel

WINDOW = 8  # frames
_POOLED = 2  # neighbouring bins taken as one, since a window fills few of them
_MOST = 14  # seeds: more than there are places in a block, so that the mixture has only to merge and drop them
_WINDOWS_A_SEED = 4  # at least, on average
_DIMENSIONS = 16  # of the windows' embedding; the rest is noise
_QUIET = 0.1  # of a loud window's direct speech: a window with less joins no seed


def seeds(seen: Observations) -> np.ndarray:
    """(seeds, frames) flags. There is none if the block holds no speech."""
    sums = _window_sums(seen.stft, seen.direct, WINDOW, _POOLED)
    weights = np.einsum("bwii->bw", sums)[..., None]
    loudness = weights.sum((0, 2))
    heard = loudness > max(_QUIET * np.quantile(loudness, 0.8), floors.WEIGHT)
    labels, count = heard.astype(int), min(_MOST, heard.sum() // _WINDOWS_A_SEED)
    if count > 1:
        signatures = traceless(sums.reshape(*sums.shape[:2], -1))
        signatures -= weights * (signatures.sum(1, keepdims=True) / (weights.sum(1, keepdims=True) + floors.WEIGHT))
        signatures /= np.sqrt(weights + weights.mean())  # lest one loud harmonic speak for the window
        points = _embed(signatures.swapaxes(0, 1).reshape(len(heard), -1))
        labels[heard] = fcluster(linkage(points[heard], "ward"), count, "maxclust")
    return (labels == np.arange(1, labels.max() + 1)[:, None]).repeat(WINDOW, 1)[:, : seen.num_frames]


def _embed(signatures: np.ndarray) -> np.ndarray:
    """Unit vectors that keep what (windows, values) have in common with other windows, and not their own noise."""
    products = signatures @ signatures.T
    norms = np.sqrt(products.diagonal())
    norms = norms + 0.3 * np.quantile(norms, 0.9) + floors.WEIGHT  # a faint window stays faint
    cosines = products / norms / norms[:, None] * (1 - np.eye(len(norms), dtype=f32))
    values, vectors = eigh(cosines, subset_by_index=(max(len(norms) - _DIMENSIONS, 0), len(norms) - 1))
    points = convolve1d(vectors * np.sqrt(values.clip(0)), [1, 2, 1], axis=0)
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + floors.WEIGHT)


@kernel
def _window_sums(stft: np.ndarray, weights: np.ndarray, window: int, pooled: int) -> np.ndarray:
    """(bins / pooled, windows, microphones, microphones): weighted outer products of unit vectors, packed."""
    bins, count, _, frames = stft.shape
    rows, power = np.empty((count * count, frames), f32), np.empty(frames, f32)
    sums = np.zeros((bins // pooled, -(-frames // window), count, count), f32)
    for index in range(bins):
        hermitian.outer_products(stft[index], rows, power)
        scales = weights[index] / power
        for i in range(count):
            for j in range(count):
                for start in range(0, frames, window):
                    total = dot(scales[start : start + window], rows[i * count + j, start:])
                    sums[index // pooled, start // window, i, j] += total
    return sums
