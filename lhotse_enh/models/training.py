"""Fitting a ``Model`` to steered speech and noise, out of core."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lhotse_enh.dsp import floors, maps
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.errors import InputError
from lhotse_enh.models import gmm, watson
from lhotse_enh.models.model import Spectral
from lhotse_enh.models.sampling import Sample, Spool

_LOCATION_FRAMES = 6000  # a location model has a few parameters a bin
_HELD_OUT_EVERY = 20  # one stretch of frames in so many
_STRETCH = 16
_SPEECH_PERCENTILE = 40  # speech counts as present in a bin above this percentile of its power
_SPEAKER_RELEVANCE = 8.0  # frames' worth of the shared model in each Gaussian of a speaker's


@dataclass(frozen=True)
class TrainingSettings:
    """The front end, in samples at 16 kHz, and the sizes. The defaults are the DOLPHIN paper's."""

    frame_length: int = 1600
    frame_shift: int = 400
    num_bands: int = 40
    num_gaussians: int = 256
    num_location_components: int = 4
    iterations: int = 20
    seed: int = 0

    @property
    def framing(self) -> Framing:
        return Framing(self.frame_length, self.frame_shift)


class Spectra:
    """One source's log powers at unit level, on disk, with some frames held out."""

    def __init__(self, num_bins: int, num_bands: int, shared: "Spectra | None" = None) -> None:
        self._grid = maps.mel_bands(num_bins, num_bands)
        self.bands = Spool(num_bands, shared and shared.bands)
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

    def add(self, points: np.ndarray, weights: np.ndarray) -> None:
        self.sample.add(np.concatenate([points, weights[:, None]], axis=1, dtype=f32).transpose(2, 0, 1))

    def fit(self, start: watson.Watson, iterations: int) -> watson.Watson:
        rows = self.sample.rows.transpose(1, 2, 0)
        return watson.fit_watson(np.ascontiguousarray(rows[:, :3]), np.ascontiguousarray(rows[:, 3]), start, iterations)


def presence(powers: np.ndarray, is_speech: bool) -> np.ndarray:
    """Where a source on its own is loud enough for its location to mean something."""
    return (
        powers > (np.percentile(powers, _SPEECH_PERCENTILE, axis=1, keepdims=True) if is_speech else 0) + floors.POWER
    )


def fit_spectral(spectra: Spectra, settings: TrainingSettings, name: str, step: Callable[[str], None]) -> Spectral:
    """``step`` gets a line of progress after each iteration."""

    def report(model: gmm.Gmm) -> None:
        step(f"{name}: held-out log likelihood {spectra.held_out_likelihood(model):.2f} a frame")

    try:
        bands = gmm.fit_gmm(spectra.bands.stretches, settings.num_gaussians, settings.iterations, settings.seed, report)
    except InputError as error:
        raise InputError(f"Too little {name}: {error}") from error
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
        parts.append(gmm.from_moments(sums + _SPEAKER_RELEVANCE * expected, 0, floor))
    return Spectral(*parts)
