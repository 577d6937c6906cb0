"""DOLPHIN's two spectral models as its kernels take them, and their moments under a search's posteriors."""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lhotse_enh.dsp import floors, logmax, maps, mel
from lhotse_enh.dsp.compiled import f32, kernel
from lhotse_enh.models.model import Spectral

_DETAIL = 128  # mel bands on which a soft posterior's full-resolution moments are kept; the low ones are single bins
_LARGE = 256  # Gaussians


class Source(NamedTuple):
    """A spectral model, laid out for the kernels."""

    search: logmax.Tables
    bands: np.ndarray  # (gaussians, means then mean squares)
    detail: np.ndarray  # the same at full resolution
    grid: maps.Bands  # of ``detail``


@functools.lru_cache(maxsize=16)
def prepare(source: Spectral, in_bins: bool, exact: bool, thinning: int) -> Source:
    if thinning > 1 and len(source.bands.weights) >= _LARGE and not exact:
        kept = np.argsort(-source.bands.weights)[::thinning]
        source = replace(source, bands=source.bands.subset(kept), bins=source.bins.subset(kept))
    searched, num_bins = source.bins if in_bins else source.bands, source.bins.means.shape[1]
    coarse, fine = (np.stack([gmm.means, gmm.variances + gmm.means**2], axis=1) for gmm in (source.bands, source.bins))
    grid = maps.single_bins(num_bins)
    if not exact and num_bins > 4 * _DETAIL:
        grid, fine = maps.mel_bands(num_bins, _DETAIL), fine @ mel.pooling(num_bins, _DETAIL).T
    bands, detail = (np.ascontiguousarray(part.reshape(len(part), -1), f32) for part in (coarse, fine))
    return Source(logmax.tables(searched.weights, searched.means, searched.variances), bands, detail, grid)


@functools.lru_cache(maxsize=16)
def regridding(num_bins: int, num_bands: int, size: int) -> np.ndarray:
    """(bands, ``size``): takes band values to the bins, and on to a grid of mel bands if that has fewer rows."""
    spreading = mel.spreading(num_bins, num_bands).T
    return np.ascontiguousarray(spreading if size == num_bins else spreading @ mel.pooling(num_bins, size).T)


def moments_under(
    posteriors: list[np.ndarray], tables: tuple[np.ndarray, np.ndarray], offsets: np.ndarray, searches: np.ndarray
) -> np.ndarray:
    """(4, rows, frames): the speech's mean and variance under each frame's search, then the noise's."""
    out = np.empty((4, offsets.shape[1], len(searches)), f32)
    for source in range(2):
        _centre(posteriors[source] @ tables[source], offsets[source], searches, out[2 * source :])
    return out


@kernel
def _centre(raw: np.ndarray, offsets: np.ndarray, searches: np.ndarray, out: np.ndarray) -> None:
    """From (searches, means then mean squares)."""
    for row in range(len(offsets)):
        for t in range(len(searches)):
            mean, square = raw[searches[t], row], raw[searches[t], len(offsets) + row]
            out[0, row, t], out[1, row, t] = mean + offsets[row], max(square - mean * mean, f32(floors.VARIANCE))
