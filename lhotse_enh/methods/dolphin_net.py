"""DOLPHIN with a network as its spectral prior.

Late reverberation goes first. The network's first stage then guesses the target's mask, which is enough to fit
location models to the recording and steer a beamformer. The second stage sees the result and sets the gains.
Those are then calibrated for recognisers, or go into a second beam if there are enough microphones.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lhotse_enh.dsp import beamformer, dereverb, floors, maps, mpdr, spatial
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.running import RunningMean
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.methods import network_calibration, network_maps
from lhotse_enh.methods.base import MEMORY, RULED_OUT, Estimate, Needs, Steered, Stream
from lhotse_enh.nn import calibration
from lhotse_enh.nn.networks import MaskNetwork
from lhotse_enh.nn.stage import Past

STEP = 4  # frames of a stream that are taken together; one more pair would put the output over 250 ms behind
_ROUNDS = 2  # of the location fit, as in training
_TRADEOFF = 8.0  # of a whole recording's beam. A stream knows its noise less well, and keeps the network's own
_THOROUGH_EXPONENT = 0.5  # a second beam leaves so little that a gentler mask does better
_NEAR = 8  # frames either way: a quarter of a second
_TALKING = 0.03, 0.1  # the target's share of the amplitude near by, from surely silent to talking
_EVENLY = f32(0.5)  # the weights of the first stage's log odds and of a guide's
_AGREES = 0.3, 0.7  # the share of a guide's target that the network keeps, from overruled to believed


class Beamformed(NamedTuple):
    """What lies between the two stages."""

    beam: np.ndarray  # (bins, 2, frames)
    evidence: np.ndarray  # (bins, frames) the location's log odds
    maps: np.ndarray  # (4, bands, frames) the second stage's input
    levels: np.ndarray  # (bands, frames) the beam's log power
    gain: float  # brings the beam to the target's level at a microphone


class Draft(NamedTuple):
    """The gains as the two stages would set them."""

    located: Beamformed
    first: np.ndarray  # (bands, frames) the first stage's log odds
    second: np.ndarray  # (3, bands, frames); see network_maps.final_terms
    floors: np.ndarray  # (frames,) the least gain, as a share of the way from ``gain_floor`` to 1
    features: np.ndarray  # the calibration's input, if it was asked for


@dataclass(frozen=True)
class Memory:
    """What a stream has heard. A whole recording has a blank one."""

    prior: Past | None = None
    refine: Past | None = None
    statistics: spatial.Statistics | None = None
    means: RunningMean = field(default_factory=lambda: RunningMean(MEMORY))  # see kept_amplitudes


@dataclass(frozen=True)
class DolphinNet:
    network: MaskNetwork
    gain_floor: float
    noise_floor: float | None
    dereverberate: bool
    speech_floor: float
    step = STEP

    @property
    def framing(self) -> Framing:
        return self.network.framing

    @property
    def needs(self) -> Needs:
        return Needs(exact_direction=True, dereverberation=self.dereverberate, listener=self)

    def __call__(self, steered: Steered) -> Estimate:
        if self.dereverberate and steered.guide is None:
            dereverb.dereverberate(steered.stft, self.framing, steered.thorough)
        return self._estimate(steered, Memory()).with_floor(self.noise_floor)

    def stream(self, num_channels: int) -> Stream:
        memory, power = self.memory(num_channels), RunningMean(MEMORY)
        return lambda steered: self._estimate(steered, memory).with_floor(self.noise_floor, power)

    def memory(self, num_channels: int) -> Memory:
        """A new stream's."""
        return Memory(Past(), Past(), spatial.new_statistics(self.framing.num_bins, num_channels))

    def _estimate(self, steered: Steered, memory: Memory) -> Estimate:
        draft = self.draft(steered, memory, calibrated := bool(self.network.calibration) and not steered.thorough)
        beam, logits, _, levels, gain = draft.located
        if calibrated:
            corrections = calibration.corrections(draft.features, *self.network.calibration)
        else:
            corrections = np.zeros((calibration.NUM_CORRECTIONS, *levels.shape), f32)
        terms, least = network_calibration.final_maps(
            draft.first, draft.second, levels, draft.floors, corrections, float(self.gain_floor)
        )
        network_maps.final_logits(terms, beam, self._bands, logits)
        if not steered.thorough:
            return Estimate(beam, maps.raise_gains(maps.mask_gains(logits, 0.0, 1.0), least, self._bands), level=gain)
        if steered.guide is not None:
            logits = _heeding(steered.guide, logits, beam)
        beam = mpdr.beamform(steered.stft, beam, maps.mask_gains(logits, floors.GAIN, 1.0))
        gains = np.maximum(maps.mask_gains(logits, self.gain_floor, _THOROUGH_EXPONENT), least[0])
        return Estimate(beam, gains, level=gain)

    def draft(self, steered: Steered, memory: Memory, with_features: bool) -> Draft:
        """Run both stages."""
        seen, summed = self.steered_maps(steered.stft)
        (first,), state = self.network.prior(seen, memory.prior)
        first[:, steered.silent] = RULED_OUT
        located = self.beamform(steered, summed, first, memory.statistics)
        second = self.network.refine(located.maps, memory.refine, state)[0]
        logits, levels, features = first + second[0], located.levels, np.empty(0, f32)
        mask = maps.mask_gains(logits, 0.0, 1.0)
        shares, means = network_maps.kept_amplitudes(mask, levels, _NEAR)
        if with_features:
            means = memory.means.add(means, shares.shape[1])
            features = network_calibration.features(
                logits, mask, second, located.maps, levels, shares, means, self._bands.widths
            )
        return Draft(located, first, second, self._floors(shares[1]), features)

    def _floors(self, shares: np.ndarray) -> np.ndarray:
        """From the target's share of the amplitude near each frame.

        Beside the target's speech, a hole costs a recogniser more than some noise. Where the network is sure that the
        target is silent there is nothing to spare, and another talker would be transcribed.
        """
        talking = max(self.speech_floor - self.gain_floor, 0) / max(1 - self.gain_floor, floors.WEIGHT)
        return np.interp(shares, _TALKING, (0, talking)).astype(f32)

    @cached_property
    def _bands(self) -> maps.Bands:
        return maps.mel_bands(self.framing.num_bins, self.network.settings.num_bands)

    def steered_maps(self, stft: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first stage's input, and the delay-and-sum."""
        return network_maps.steered_maps(stft, self._bands)

    def beamform(
        self, steered: Steered, summed: np.ndarray, first: np.ndarray, statistics: spatial.Statistics | None = None
    ) -> Beamformed:
        """From the first stage's band log odds to the second's input. A stream gives its running ``statistics``."""
        stft, prior, weight = steered.stft, maps.spread(first, self._bands), self.network.trust
        if statistics is None:
            start = prior if steered.guide is None else _EVENLY * (prior + steered.guide)
            located = spatial.locate(stft, start, 1 if steered.thorough else _ROUNDS, weight, _TRADEOFF)
        else:
            located = spatial.follow(stft, prior, weight, self.network.tradeoff, statistics, STEP)
        seen = network_maps.beam_maps(summed, located.beam, prior, located.evidence, self._bands)
        return Beamformed(located.beam, located.evidence, seen[:4], seen[4], beamformer.level_gain(located.covariances))

    def speech_levels(self, stfts: np.ndarray) -> np.ndarray:
        """From the first stage alone. The mask's high power leaves out the bands of which it is unsure."""
        seen = np.stack([self.steered_maps(stft)[0] for stft in stfts])
        masks = np.stack([maps.mask_gains(self.network.prior(each)[0][0], 0.0, 1.0) for each in seen])
        amplitudes = np.exp((seen[:, 0] - 1) / 0.6)  # undoes the scale of the level map
        return np.linalg.norm(amplitudes * masks**2, axis=(1, 2))


def _heeding(guide: np.ndarray, logits: np.ndarray, beam: np.ndarray) -> np.ndarray:
    """The network learnt compact arrays, and can take a talker on scattered devices for noise. Then the guide leads."""
    weights = np.sqrt(maps.power(beam)) * maps.mask_gains(guide, 0.0, 1.0)
    kept = (weights * maps.mask_gains(logits, 0.0, 1.0)).sum() / (weights.sum() + floors.WEIGHT)
    believed = f32(np.interp(kept, _AGREES, (0, 1)))
    return believed * logits + (1 - believed) * guide
