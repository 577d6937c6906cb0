"""DOLPHIN: location and spectral models decide together which source dominates each bin.

Steps and equation numbers are the paper's; see docs/methods.md.
"""

import functools
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from lhotse_enh.dsp import beamformer, compiled, floors, logmax, maps, spatial, vts
from lhotse_enh.dsp.arrays import zeros
from lhotse_enh.dsp.channels import add_contrast, delay_and_sum
from lhotse_enh.dsp.compiled import f32, kernel
from lhotse_enh.dsp.running import RunningMean
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.methods.base import MEMORY, RULED_OUT, Estimate, Needs, Steered, Stream
from lhotse_enh.methods.dolphin_sources import moments_under, prepare, regridding
from lhotse_enh.methods.dolphin_tuning import AGAINST_A_SPEAKER, PAPER, TUNINGS, Tuning
from lhotse_enh.models.model import Model
from lhotse_enh.models.watson import Location

_PROBED = 2  # a stream tries the location models on one step in so many
_QUIETEST = 0.2  # the share of frames from which VTS takes its noise


@dataclass
class _Past:
    """Running sums of what DOLPHIN otherwise learns from a recording as a whole."""

    statistics: spatial.Statistics
    likelihoods: RunningMean = field(default_factory=lambda: RunningMean(MEMORY))  # of each location model
    levels: RunningMean = field(default_factory=lambda: RunningMean(MEMORY))  # see _offsets
    power: RunningMean = field(default_factory=lambda: RunningMean(MEMORY))
    steps: int = 0


@dataclass(frozen=True)
class Dolphin:
    model: Model
    variant: Literal["fb", "hs", "lmm", "vts"]
    iterations: int
    temperature: float
    additions: bool
    direct: bool
    needs = Needs()
    step = 4  # frames, which keeps a stream under 200 ms behind

    @property
    def framing(self) -> Framing:
        return self.model.framing.sparse if self.direct and self.additions else self.model.framing

    @functools.cached_property
    def _noise_centre(self) -> np.ndarray:
        return self.model.noise.bands.centre

    def __call__(self, steered: Steered) -> Estimate:
        if self.variant == "vts":
            beam = delay_and_sum(steered.stft)
            return Estimate(beam, band_gains=self._vts(maps.power(beam)))
        return self._run(steered, self.model.locations[self.model.likeliest_location(steered.stft)], None)

    def stream(self, num_channels: int) -> Stream:
        past, locations = _Past(spatial.new_statistics(self.framing.num_bins, num_channels)), self.model.locations

        def run(steered: Steered) -> Estimate:
            if past.steps % _PROBED == 0:
                past.likelihoods.add(self.model.choice.log_likelihoods(steered.stft), _PROBED * self.step)
            past.steps += 1
            return self._run(steered, locations[past.likelihoods.value.argmax()], past)

        return run

    def _run(self, steered: Steered, location: Location, past: _Past | None) -> Estimate:
        stft, bands = steered.stft, self.model.bands
        tuning = self._tuning(location, steered)
        tuning = tuning.in_a_stream if past and self.additions else tuning
        odds = location.odds(stft, 1.0, tuning.bias)  # step 1
        if steered.interferer is not None and tuning.contrast:
            add_contrast(stft, self.framing.alignment(steered.interferer), tuning.contrast, odds)
        odds[:, steered.silent] = RULED_OUT
        beam = delay_and_sum(stft)
        powers = maps.power(beam)
        split = maps.pool_split(powers, odds, bands)
        offsets = self._offsets(split, tuning, past)
        if self.variant == "lmm":
            logits, gains = odds, maps.mask_gains(odds, 0.0, 1.0)
        else:
            logits, gains = self._integrate(powers, odds, split, offsets, tuning, steered.speaker)
        if not self.additions:
            return self._estimate(beam, powers, gains, 1.0)
        prior, weight = logits * f32(tuning.prior), tuning.evidence_weight
        if past is None:
            located = spatial.locate(stft, prior, 1, weight, beamformer.TRADEOFF)
        else:
            located = spatial.follow(stft, prior, weight, beamformer.TRADEOFF, past.statistics, self.step)
        evidence, beam, _ = located
        logits = np.add(logits, evidence, out=evidence)
        if len(gains) < len(beam):
            kept, rest = maps.pool_split(maps.power(beam), logits, bands)
            logits = np.log(kept / rest)
        gains = maps.blend_gains(gains, tuning.mmse, logits, tuning.mask)
        estimate = self._estimate(beam, powers, gains, beamformer.level_gain(located.covariances))
        return estimate.with_floor(tuning.noise_floor, None if past is None else past.power)

    def _tuning(self, location: Location, steered: Steered) -> Tuning:
        if not self.additions:
            return PAPER
        if steered.speaker is not None and steered.interferer is not None and not location.measured:
            return AGAINST_A_SPEAKER
        return TUNINGS[location.measured, self.direct and self.variant == "fb"]

    def _offsets(self, split: np.ndarray, tuning: Tuning, past: _Past | None) -> np.ndarray:
        """The GMMs hold levels, so each is moved to that of the power which the location gives its source."""
        means = _band_means(split)
        means = means if past is None else past.levels.add(means, split.shape[2])
        usable = maps.bands_in_use((means[0] + means[1])[:, None])
        speech, noise = np.log(means[:2] @ self.model.bands.widths).tolist()
        colour = means[2] / np.maximum(means[3], 1e-30) - self._noise_centre
        offsets = np.full((2, usable), speech + tuning.speech_lift, f32)
        offsets[1] = (1 - tuning.noise_colour) * noise + tuning.noise_colour * colour[:usable]
        return offsets

    def _integrate(
        self,
        powers: np.ndarray,
        odds: np.ndarray,
        split: np.ndarray,
        offsets: np.ndarray,
        tuning: Tuning,
        speaker: str | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Steps 2 and 3: the log odds of M by bin, and the MMSE estimate as gains by bin or, if direct, by band."""
        model, in_bins, usable = self.model, self.variant == "hs", offsets.shape[1]
        sources = model.speakers.get(speaker or "", model.speech), model.noise
        exact = in_bins or not self.temperature
        speech, noise = (prepare(source, in_bins, exact, tuning.thinning) for source in sources)
        offsets = offsets.take(np.arange(model.num_bands), 1, mode="clip")
        band_powers, band_odds = (
            split[0] + split[1],
            f32(tuning.band_location) * np.log(split[0] / split[1]),
        )  # Eq. 7, 8
        if in_bins:
            rows = np.count_nonzero(model.bands.lower < usable)
            seen = (
                np.log(powers[:rows] + f32(floors.POWER)),
                odds[:rows],
                offsets @ regridding(len(powers), model.num_bands, len(powers)),
            )
            temperature = self.temperature * len(powers) / model.num_bands
        else:
            seen, temperature = (np.log(band_powers[:usable]), band_odds[:usable], offsets), self.temperature
        *posteriors, found = logmax.search(
            *seen, speech.search, noise.search, self.iterations, temperature * tuning.softening, tuning.stride
        )
        if tuning.band_vote and not in_bins:
            maps.add_spread(odds, np.concatenate([found, band_odds[usable:]]) * f32(tuning.band_vote), model.bands)
        searches = np.arange(powers.shape[1]) // tuning.stride
        if self.direct and not in_bins:
            moments = moments_under(posteriors, (speech.bands, noise.bands), offsets, searches)
            return odds, logmax.estimate(band_powers, band_odds, moments, maps.single_bins(model.num_bands), 1.0)[1]
        offsets = offsets @ regridding(len(powers), model.num_bands, speech.grid.size)
        moments = moments_under(posteriors, (speech.detail, noise.detail), offsets, searches)
        return logmax.estimate(powers, odds, moments, speech.grid, tuning.bin_spectral)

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


@kernel
def _band_means(split: np.ndarray) -> np.ndarray:
    """(4, bands): of each source's power, of the log power weighted by the noise's share, and of those weights."""
    _, bands, frames = split.shape
    means = zeros(4, bands)
    for band in range(bands):
        speech = noise = level = weights = f32(0)
        for t in range(frames):
            total = split[0, band, t] + split[1, band, t]
            share = split[1, band, t] / total
            speech, noise = speech + split[0, band, t], noise + split[1, band, t]
            level, weights = level + share * share * compiled.log(total), weights + share * share
        for row, value in enumerate((speech, noise, level, weights)):
            means[row, band] = value / frames
    return means
