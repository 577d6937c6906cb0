"""The factorial model: a front end that aims at one talker, then compensation of only the unreliable mel bands.

The equations are a reconstruction from the paper's prose; docs/methods.md states them.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lhotse_enh.dsp import beamformer, floors, maps, mel, spatial, vts
from lhotse_enh.dsp.channels import add_contrast, delay_and_sum
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.methods.base import NOISE_FLOOR, RULED_OUT, Estimate, Needs, Steered
from lhotse_enh.models.model import Model

_NOISE_SHARE = 0.2  # of the frames: those that the target dominates least
_LOADING = 1e-2
_SMOOTHING = 2  # frames either way, for the Zelinski filter's spectra
_FILTER_FLOOR = 0.1
_CONTRAST = 9.0  # log odds of a bin that comes from the target and that a beam at the other talker would cancel
_CAUTION = 0.2  # taken off every band's log odds
_EVIDENCE_WEIGHT = 1.3  # see spatial.locate


@dataclass(frozen=True)
class Factorial:
    model: Model
    front_end: Literal["mvdr", "zelinski", "mixture"]
    compensation: Literal["none", "vts", "aliasing", "aliasing+density"]
    num_noise_gaussians: int
    temperature: float
    mute_other_talker: bool

    @property
    def framing(self) -> Framing:
        return self.model.framing.sparse if self.front_end == "mixture" else self.model.framing

    @property
    def needs(self) -> Needs:
        return Needs(interferer=True, silences=self.mute_other_talker)

    def __call__(self, steered: Steered) -> Estimate:
        front = self._mixture if self.front_end == "mixture" else self._paper
        beam, gains, density, level = front(steered)
        if self.compensation == "none":
            return Estimate(beam, gains, np.ones_like(density), level)
        bands = Estimate(beam, gains).band_powers(self.model.num_bands) + f32(floors.POWER)
        usable = maps.bands_in_use(bands)
        clear = 1 - aliasing(steered.interferer, self.framing, len(bands))[:usable, None]
        shifts = np.zeros_like(bands)
        shifts[:usable] = self._shifts(np.log(bands[:usable]), density[:usable], clear, steered.silent)
        estimate = Estimate(beam, gains, np.exp(-0.5 * shifts), level)
        return estimate.with_floor(NOISE_FLOOR if self.front_end == "mixture" else None)

    def _paper(self, steered: Steered) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, float]:
        """MVDR against the frames that the target dominates least, and the Zelinski post-filter."""
        stft = steered.stft
        transfer = zelinski(stft)
        density = maps.pool(transfer, self.model.bands).clip(0)
        noisy = _least(density.mean(0) - steered.silent, _NOISE_SHARE)
        prior = np.repeat(np.where(noisy, f32(-20), f32(20))[None], len(stft), 0)
        located, count = spatial.locate(stft, prior, 0, 0.0, 1.0), stft.shape[1]
        covariances, level = located.covariances, beamformer.level_gain(located.covariances)
        speech, noise = covariances[:, beamformer.TARGET], covariances[:, beamformer.REST]
        speech[:] = np.tri(count).ravel()  # all ones, packed: a point source in the steered direction
        noise /= noise[:, :: count + 1].mean(1, keepdims=True) + floors.POWER
        noise[:, :: count + 1] += _LOADING
        beam = beamformer.beamform(stft, covariances, 1.0)
        return beam, transfer.clip(_FILTER_FLOOR, 1) if self.front_end == "zelinski" else None, density, level

    def _mixture(self, steered: Steered) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, float]:
        """Location models fitted to the recording, starting from the direction, with bands voting together."""
        stft, bands = steered.stft, self.model.bands
        location = self.model.locations[self.model.likeliest_location(stft)]
        evidence = location.odds(stft, 0.5 if steered.interferer is None else 0.25)
        evidence -= 0.5 * evidence.mean(1, keepdims=True)
        if steered.interferer is not None:
            add_contrast(stft, self.framing.alignment(steered.interferer), _CONTRAST, evidence)
        evidence = spatial.evidence(stft, self._vote(evidence, steered.silent), _EVIDENCE_WEIGHT)
        prior = self._vote(evidence, steered.silent)
        evidence, beam, _ = located = spatial.locate(stft, prior, 1, _EVIDENCE_WEIGHT, beamformer.TRADEOFF)
        evidence *= 1.8
        logits = np.add(prior, evidence, out=prior)
        kept, rest = maps.pool_split(maps.power(beam), logits, bands)
        density = kept / (kept + rest)
        # The surest bands must come out at their own level.
        surest = (kept + rest) * np.square(np.square(density * density)) + f32(floors.POWER)
        level = beamformer.level_gain(located.covariances) / max(np.vdot(density, surest) / surest.sum(), 0.4) ** 0.5
        return beam, maps.mask_gains(logits, floors.GAIN, 0.5), density, float(level)

    def _vote(self, evidence: np.ndarray, silent: np.ndarray) -> np.ndarray:
        """Each bin's prior log odds, from the evidence of its band and of its whole frame."""
        votes = maps.pool(evidence, self.model.bands)
        votes = 2 * (votes + votes.mean(0)) - _CAUTION
        votes[:, silent] = RULED_OUT
        return maps.spread(votes, self.model.bands)

    def _shifts(self, levels: np.ndarray, density: np.ndarray, clear: np.ndarray, silent: np.ndarray) -> np.ndarray:
        """g for (bands, frames) log powers, with the channel bias and the residual noise taken from them."""
        gmm = self.model.speech.bands
        means, variances = gmm.means[:, : len(levels)], gmm.variances[:, : len(levels)]
        dominance = density.mean(0) + 0.05 * levels.mean(0) - silent  # the level decides where the location cannot
        loud = _least(-means.mean(1), 0.5) * (gmm.weights + 1e-30)  # the target dominates where it is loud
        bias = levels[:, _least(-dominance, 0.5)].mean(1) - loud @ means / loud.sum()
        noise = levels[:, _least(dominance, _NOISE_SHARE)]
        groups = np.array_split(
            noise[:, np.argsort(noise.mean(0))], min(self.num_noise_gaussians, noise.shape[1]), axis=1
        )
        mixture = (
            np.full(len(groups), 1 / len(groups)),
            np.stack([group.mean(1) for group in groups]),
            np.stack([group.var(1) for group in groups]) + floors.VARIANCE,
        )
        pull = np.zeros_like(levels)
        if self.compensation != "vts":
            reliability = clear if self.compensation == "aliasing" else np.sqrt(density * clear)
            confidence = 1 / (1 + np.exp(-5 * (reliability - 0.5)))
            pull += 1 / (1 / (confidence + 1e-6) - 0.5)
        return vts.compensation(levels, (gmm.weights, means + bias, variances), mixture, pull, self.temperature)


def zelinski(stft: np.ndarray) -> np.ndarray:
    """H: the mean real cross-spectrum of all pairs over the mean power, which the sum's power gives at once."""
    count = stft.shape[1]
    total, own = (
        maps.smooth(maps.power(delay_and_sum(stft)), _SMOOTHING),
        maps.smooth(np.einsum("fcpt,fcpt->ft", stft, stft) / f32(count), _SMOOTHING),
    )
    return (count * total - own) / ((count - 1) * own + f32(floors.POWER))


def aliasing(interferer: np.ndarray | None, framing: Framing, num_bands: int) -> np.ndarray:
    """e: how far each band confuses the other talker with the target, over all pairs; 0 if there is none."""
    if interferer is None:
        return np.zeros(num_bands, f32)
    count = len(interferer)
    likeness = (np.abs(framing.alignment(interferer).sum(0)) ** 2 - count) / (count * (count - 1))
    return (mel.pooling(framing.num_bins, num_bands) @ likeness.clip(0)).clip(max=1)


def _least(values: np.ndarray, share: float) -> np.ndarray:
    """Flags the lowest ``share`` of the values, and at least one."""
    flags = np.zeros(len(values), bool)
    flags[np.argsort(values, kind="stable")[: max(1, round(share * len(values)))]] = True
    return flags
