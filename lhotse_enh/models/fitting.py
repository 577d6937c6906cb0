"""Fitting a ``Model``'s parts to steered speech and noise, out of core."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lhotse_enh.dsp import floors, maps
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.models import gmm, watson
from lhotse_enh.models.model import Spectral
from lhotse_enh.models.sampling import Sample, Spool

_LOCATION_FRAMES = 4000  # a location model has a few parameters a bin
_HELD_OUT_EVERY = 20  # one stretch of frames in so many
_STRETCH = 16
_SPEECH_PERCENTILE = 40  # speech counts as present in a bin above this percentile of its power
_RELEVANCE = 8.0  # frames' worth of the shared model in each Gaussian of a specialised one
_MAX_RECOLOURING = 3.0  # log power


class Spectra:
    """One source's log powers at unit level, on disk, with some frames held out."""

    def __init__(self, num_bins: int, num_bands: int, shared: Spectra | None = None) -> None:
        self._grid = maps.mel_bands(num_bins, num_bands)
        self.bands: Spool = Spool(num_bands, shared.bands if shared else None)
        self.bins, self.held_out = Spool(num_bins, self.bands), Spool(num_bands, self.bands)
        self._seen = 0

    def add(self, powers: np.ndarray) -> None:
        """(bins, frames) of one stretch of audio. Digital silence is left out."""
        powers = np.ascontiguousarray(powers[:, powers.max(0) > 1e-8 * powers.mean()])
        if not powers.size:
            return
        powers = powers / powers.mean() + f32(floors.POWER)
        bands, bins = np.log(maps.pool(powers, self._grid)).T, np.log(powers).T
        held = (self._seen + np.arange(len(bins))) // _STRETCH % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1
        self._seen += len(bins)
        self.bands.add(bands[~held])
        self.bins.add(bins[~held])
        self.held_out.add(bands[held])

    def held_out_likelihood(self, model: gmm.Gmm) -> float:
        """Per frame, or NaN when there is too little audio to hold any out."""
        total = sum(float(model.log_likelihood(frames).sum()) for frames in self.held_out.stretches())
        return total / self.held_out.count if self.held_out.count else float("nan")

    def moments(self, model: gmm.Gmm) -> tuple[np.ndarray, np.ndarray]:
        """Each Gaussian's sums of ``gmm.moments`` in bands and in bins, under the band posteriors."""
        sums = [np.zeros((len(model.weights), 1 + 2 * spool.width)) for spool in (self.bands, self.bins)]
        for bands, bins in zip(self.bands.stretches(), self.bins.stretches(), strict=True):
            if len(bands):
                posteriors = np.concatenate([block for _, block, _ in model.posteriors(bands)]).T
                sums[0] += posteriors @ gmm.moments(bands, 0)
                sums[1] += posteriors @ gmm.moments(bins, 0)
        return sums[0], sums[1]


class Places:
    """A bounded sample of one source's location points with their weights."""

    def __init__(self, seed: int) -> None:
        self.sample = Sample(_LOCATION_FRAMES, np.random.default_rng(seed))

    def add(self, stft: np.ndarray, weights: np.ndarray) -> None:
        self.sample.add(np.concatenate([watson.points(stft), weights[:, None]], axis=1, dtype=f32).transpose(2, 0, 1))

    def fit(self, start: watson.Watson, iterations: int) -> watson.Watson:
        rows = self.sample.rows.transpose(1, 2, 0)
        return watson.fit_watson(np.ascontiguousarray(rows[:, :3]), np.ascontiguousarray(rows[:, 3]), start, iterations)


def presence(powers: np.ndarray, is_speech: bool) -> np.ndarray:
    """Where a source on its own is loud enough for its location to mean something."""
    return (
        powers > (np.percentile(powers, _SPEECH_PERCENTILE, axis=1, keepdims=True) if is_speech else 0) + floors.POWER
    )


def fit_spectral(
    spectra: Spectra, num_gaussians: int, iterations: int, seed: int, step: Callable[[float], None]
) -> Spectral:
    """``step`` gets the held-out log likelihood after each iteration."""
    bands = gmm.fit_gmm(
        spectra.bands.stretches, num_gaussians, iterations, seed, lambda model: step(spectra.held_out_likelihood(model))
    )
    bins = gmm.from_moments(spectra.moments(bands)[1], 0, floors.BIN_VARIANCE)
    return Spectral(bands, gmm.Gmm(bands.weights, bins.means, bins.variances))


def specialise(shared: Spectral, spectra: Spectra) -> Spectral:
    """A MAP estimate from ``shared``, which needs no least amount of audio."""
    parts = []
    for prior, sums, floor in zip(
        (shared.bands, shared.bins), spectra.moments(shared.bands), (floors.VARIANCE, floors.BIN_VARIANCE), strict=True
    ):
        expected = gmm.moments(prior.means, 0)
        expected[:, 1 + prior.means.shape[1] :] += prior.variances
        parts.append(gmm.from_moments(sums + _RELEVANCE * expected, 0, floor))
    return Spectral(*parts)


def recolour(source: Spectral, powers: np.ndarray, bands: maps.Bands) -> Spectral:
    """Shift the means by a channel bias, so that the mean band powers become ``powers``."""
    expected = source.bands.weights @ np.exp(source.bands.means + source.bands.variances / 2)
    bias = np.log(powers / expected * (expected @ bands.widths) / (powers @ bands.widths) + floors.POWER)
    bias = bias.clip(-_MAX_RECOLOURING, _MAX_RECOLOURING).astype(f32)
    shifts = bias, maps.spread(bias[:, None].copy(), bands)[:, 0]
    return Spectral(
        *(
            replace(part, means=part.means + shift)
            for part, shift in zip((source.bands, source.bins), shifts, strict=True)
        )
    )
