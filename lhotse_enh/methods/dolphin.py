"""DOLPHIN: location and spectral models decide together which source dominates each bin.

Nakatani et al., "Reduction of highly nonstationary ambient noise by integrating spectral and locational
characteristics of speech and noise for robust ASR", Interspeech 2011. Equation numbers are the paper's.
"""

import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from lhotse_enh.dsp import floors, logmax, maps, matmul, mel, spatial, vts
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.methods.base import RULED_OUT, Estimate, Steered
from lhotse_enh.models.model import Model, Spectral

_DETAIL = 128  # mel bands on which a soft posterior's full-resolution moments are kept; the low ones are single bins
_QUIETEST = 0.2  # the share of frames from which VTS takes its noise


@dataclass(frozen=True)
class Tuning:
    """How far each piece of evidence is believed. The defaults are the paper's: all of it, once."""

    location: float = 1.0  # weight of the location model's log odds
    bias: float = 0.0  # added to them
    band_location: float = 1.0  # a further weight, once they are pooled into bands
    softening: float = 1.0  # multiplies the temperature
    speech_lift: float = 0.0  # added to the speech's estimated log level
    noise_colour: float = 0.0  # how far the noise GMM moves to the recording's mean noise spectrum
    bin_spectral: float = 1.0  # weight of the full-resolution Gaussians in a bin's log odds
    band_vote: float = 0.0  # weight of its band's log odds
    rounds: int = 0  # of fitting location models to the recording
    prior: float = 1.0  # weight of the log odds that start that fit and steer the beamformer
    trust: float = 1.0  # weight of the fitted models' evidence
    tradeoff: float = 2.0  # see spatial.beam_weights
    mmse: float = 1.0  # exponent of the MMSE gain
    mask: float = 0.0  # exponent of the final mask, as a second gain
    band_mask: float = 0.0
    band_mmse: float = 1.0


PAPER = Tuning()
KNOWN_ROOM = ANY_ROOM = Tuning(1.0, -0.5, 2.0, 1.75, 2.0, 0.75, 0.5, 0.1, 1, 1.3, 1.3, 2.0, 0.5, 0.1, 0.2, 0.3)


class _Source(NamedTuple):
    """A spectral model, laid out for the kernels."""

    search: logmax.Tables
    bands: np.ndarray  # packed (gaussians, means then mean squares)
    detail: np.ndarray  # the same at full resolution
    grid: maps.Bands  # of ``detail``


@functools.lru_cache(maxsize=16)
def _prepare(source: Spectral, in_bins: bool, exact: bool) -> _Source:
    searched, num_bins = source.bins if in_bins else source.bands, source.bins.means.shape[1]
    coarse, fine = (np.stack([gmm.means, gmm.variances + gmm.means**2], axis=1) for gmm in (source.bands, source.bins))
    grid = maps.single_bins(num_bins)
    if not exact and num_bins > 4 * _DETAIL:
        grid, fine = maps.mel_bands(num_bins, _DETAIL), fine @ mel.pooling(num_bins, _DETAIL).T
    bands, detail = (matmul.pack(part.reshape(len(part), -1)) for part in (coarse, fine))
    return _Source(logmax.tables(searched.weights, searched.means, searched.variances), bands, detail, grid)


class Masks(NamedTuple):
    logits: np.ndarray  # (bins, frames) log odds of M
    gains: np.ndarray  # the MMSE estimate as amplitude gains, by bin or, if direct, by band


@dataclass(frozen=True)
class Dolphin:
    model: Model
    variant: Literal["fb", "hs", "lmm", "vts"] = "fb"
    iterations: int = 3
    temperature: float = 8.0
    additions: bool = True
    direct: bool = False

    @property
    def framing(self) -> Framing:
        return self.model.framing

    def __call__(self, steered: Steered) -> Estimate:
        planes = steered.planes
        beam = maps.delay_and_sum(planes)
        powers = maps.power(beam)
        if self.variant == "vts":
            return Estimate(beam, band_gains=self._vts(powers))
        location = self.model.likeliest_location(planes)
        tuning = self.tuning(location)
        odds = self.location_odds(planes, location, tuning)
        odds[:, steered.silent] = RULED_OUT
        if self.variant == "lmm":
            return self._estimate(beam, powers, maps.mask_gains(odds, 1.0, 0.0), 1.0)
        split = maps.pool_split(powers, odds, self.model.bands)
        masks = self.masks(powers, odds, split, self.offsets(self.level_sums(split), tuning), tuning, steered.speaker)
        if not self.additions:
            return self._estimate(beam, powers, masks.gains, 1.0)
        evidence, statistics = spatial.locate(planes, masks.logits * f32(tuning.prior), tuning.rounds, tuning.trust)
        beam = spatial.beamform(planes, statistics, tuning.tradeoff)
        return self._estimate(
            beam, powers, self.final_gains(beam, masks, evidence, tuning), spatial.level_gain(statistics)
        )

    def tuning(self, location: int) -> Tuning:
        if not self.additions:
            return PAPER
        return KNOWN_ROOM if self.model.locations[location].measured else ANY_ROOM

    def location_odds(self, planes: np.ndarray, location: int, tuning: Tuning) -> np.ndarray:
        """Step 1, as log odds."""
        return self.model.locations[location].odds(planes, tuning.location, tuning.bias)

    def level_sums(self, split: np.ndarray) -> np.ndarray:
        """(5, bands) sums over frames, from ``maps.pool_split``, that tell both sources' levels."""
        total = split[0] + split[1]
        weights = (split[1] / total) ** 2
        return np.stack([np.ones_like(total), split[0], split[1], weights, weights * np.log(total)]).sum(2)

    def offsets(self, sums: np.ndarray, tuning: Tuning) -> np.ndarray:
        """(2, bands in use): how much louder than their models the speech and the noise are here, in log power."""
        usable = maps.bands_in_use((sums[1] + sums[2])[:, None])
        widths = self.model.bands.widths
        offsets = np.repeat(np.log(sums[1:3] / sums[0] @ widths)[:, None], usable, 1)
        measured = (sums[4] / (sums[3] + floors.WEIGHT) - self.model.noise.bands.centre)[:usable]
        offsets[0] += tuning.speech_lift
        offsets[1] += tuning.noise_colour * (measured - offsets[1])
        return offsets.astype(f32)

    def masks(
        self,
        powers: np.ndarray,
        odds: np.ndarray,
        split: np.ndarray,
        offsets: np.ndarray,
        tuning: Tuning,
        speaker: str | None,
    ) -> Masks:
        """Steps 2 and 3, which treat each frame on its own."""
        model, in_bins, usable = self.model, self.variant == "hs", offsets.shape[1]
        exact = in_bins or not self.temperature
        speech, noise = (
            _prepare(source, in_bins, exact)
            for source in (model.speakers.get(speaker or "", model.speech), model.noise)
        )
        offsets = np.pad(offsets, ((0, 0), (0, model.num_bands - usable)), mode="edge")
        bin_offsets = maps.spread(np.ascontiguousarray(offsets.T), model.bands)
        band_powers, band_odds = (
            split[0] + split[1],
            f32(tuning.band_location) * np.log(split[0] / split[1]),
        )  # Eq. 7, 8
        temperature = self.temperature * tuning.softening
        if in_bins:
            rows = np.count_nonzero(model.bands.lower < usable)
            seen = np.log(powers[:rows] + f32(floors.POWER)), odds[:rows], np.ascontiguousarray(bin_offsets.T)
        else:
            seen = np.log(band_powers[:usable]), band_odds[:usable], offsets
        *posteriors, found = logmax.search(*seen, speech.search, noise.search, self.iterations, temperature)
        if self.direct and not in_bins:
            moments = _moments(posteriors, (speech.bands, noise.bands), offsets)
            votes, gains = logmax.estimate(band_powers, band_odds, moments, maps.single_bins(model.num_bands), 1.0)
            return Masks(maps.add_spread(odds, votes * f32(tuning.band_vote), model.bands), gains)
        if tuning.band_vote and not in_bins:
            odds = maps.add_spread(odds, np.vstack([found, band_odds[usable:]]) * f32(tuning.band_vote), model.bands)
        moments = _moments(posteriors, (speech.detail, noise.detail), maps.pool(bin_offsets, speech.grid).T)
        return Masks(*logmax.estimate(powers, odds, moments, speech.grid, tuning.bin_spectral))

    def final_gains(self, beam: np.ndarray, masks: Masks, evidence: np.ndarray, tuning: Tuning) -> np.ndarray:
        """The MMSE gains together with the mask that the recording's own location models have sharpened."""
        logits = np.add(masks.logits, evidence, out=evidence)
        if len(masks.gains) == len(beam):
            return maps.blend_gains(masks.gains, tuning.mmse, logits, tuning.mask)
        kept, rest = maps.pool_split(maps.power(beam), logits, self.model.bands)
        return maps.blend_gains(masks.gains, tuning.band_mmse, np.log(kept / rest), tuning.band_mask)

    def _estimate(self, beam: np.ndarray, powers: np.ndarray, gains: np.ndarray, level: float) -> Estimate:
        if len(gains) < len(beam):
            return Estimate(beam, band_gains=gains, level=level)
        if self.direct:
            kept, total = (
                maps.pool(part + f32(floors.POWER), self.model.bands) for part in (powers * gains**2, powers)
            )
            return Estimate(beam, band_gains=np.sqrt(kept / total), level=level)
        return Estimate(beam, bin_gains=gains, level=level)

    def _vts(self, powers: np.ndarray) -> np.ndarray:
        """The paper's one-channel baseline: steady noise, taken from the quietest frames."""
        bands = maps.pool(powers, self.model.bands) + f32(floors.POWER)
        usable, speech = maps.bands_in_use(bands), self.model.speech.bands
        levels = np.log(bands[:usable])
        quiet = levels[:, np.argsort(levels.mean(0))[: max(1, round(_QUIETEST * levels.shape[1]))]]
        noise = np.ones(1), quiet.mean(1)[None], quiet.var(1)[None] + floors.VARIANCE
        clean = (
            speech.weights,
            speech.means[:, :usable] + np.log(powers.mean() + floors.POWER),
            speech.variances[:, :usable],
        )
        gains = np.ones_like(bands)
        gains[:usable] = np.exp(-0.5 * vts.compensation(levels, clean, noise, np.zeros_like(levels)))
        return gains


def _moments(posteriors: list[np.ndarray], tables: tuple[np.ndarray, np.ndarray], offsets: np.ndarray) -> np.ndarray:
    """(4, rows, frames): the speech's mean and variance under its posteriors, then the noise's."""
    size = offsets.shape[1]
    out = np.empty((2, 2, size, len(posteriors[0])), f32)
    for moments, shares, table, offset in zip(out, posteriors, tables, offsets, strict=True):
        moments[:] = matmul.product(shares, table, 2 * size).T.reshape(2, size, -1)
        moments[1] -= moments[0] ** 2
        moments[0] += offset[:, None]
    np.maximum(out[:, 1], f32(floors.VARIANCE), out=out[:, 1])
    return out.reshape(4, size, -1)
