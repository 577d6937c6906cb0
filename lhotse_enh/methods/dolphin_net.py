"""DOLPHIN with a network as its spectral prior.

Late reverberation goes first. The network's first stage then guesses the target's mask, which is enough to fit
location models to the recording and steer a beamformer. The second stage sees the result and sets the gains.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from lhotse_enh.dsp import beamformer, compiled, dereverb, floors, maps, mpdr, spatial
from lhotse_enh.dsp.arrays import as_floats, clear, empty, zeros
from lhotse_enh.dsp.channels import sum_and_difference
from lhotse_enh.dsp.compiled import f32, inline, kernel
from lhotse_enh.dsp.maps import Bands, pool_row, spread_row
from lhotse_enh.dsp.running import RunningMean
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.methods.base import MEMORY, RULED_OUT, Estimate, Needs, Steered, Stream
from lhotse_enh.nn.networks import MaskNetwork
from lhotse_enh.nn.stage import Past

Maps = TypeVar("Maps", np.ndarray, Tensor)

STEP = 4  # frames of a stream that are taken together; one more pair would put the output over 250 ms behind
_ROUNDS = 2  # of the location fit, as in training
_HEED = 0.0, 0.4  # see spatial.follow; in a stream the network is the surer guide
_THOROUGH_TRADEOFF = 8.0  # many microphones can take more noise away without distortion
_THOROUGH_EXPONENT = 0.5  # a second beam leaves so little that a gentler mask does better
_NEAR = 8  # frames either way: a quarter of a second
_TALKING = 0.03, 0.1  # the target's share of the amplitude near by, from surely silent to talking
_EVENLY = f32(0.5)  # the weights of the first stage's log odds and of a guide's
_AGREES = 0.3, 0.7  # the share of a guide's target that the network keeps, from overruled to believed
_FLOOR = f32(floors.POWER)


class Located(NamedTuple):
    beam: np.ndarray  # (bins, 2, frames)
    evidence: np.ndarray  # (bins, frames) the location's log odds
    maps: np.ndarray  # (4, bands, frames) the second stage's input
    levels: np.ndarray  # (bands, frames) the beam's log power
    gain: float  # brings the beam to the target's level at a microphone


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
        return self._estimate(steered, (None, None), None).with_floor(self.noise_floor)

    def stream(self, num_channels: int) -> Stream:
        pasts, statistics = (Past(), Past()), spatial.new_statistics(self.framing.num_bins, num_channels)
        power = RunningMean(MEMORY)
        return lambda steered: self._estimate(steered, pasts, statistics).with_floor(self.noise_floor, power)

    def _estimate(
        self, steered: Steered, pasts: Sequence[Past | None], statistics: spatial.Statistics | None
    ) -> Estimate:
        (first,), state = self.network.prior(self.steered_maps(steered.stft), pasts[0])
        first[:, steered.silent] = RULED_OUT
        located = self.locate(steered, first, statistics)
        second = self.network.refine(located.maps, pasts[1], state)[0]
        beam, logits = located.beam, located.evidence
        _final_logits(np.stack(final_terms(first, second, located.levels)), beam, self._bands, logits)
        if steered.guide is not None:
            logits = _heeding(steered.guide, logits, beam)
        least = self._floors(first + second[0], located.levels)
        if steered.thorough:
            beam = mpdr.beamform(steered.stft, beam, maps.mask_gains(logits, floors.GAIN, 1.0))
            gains = np.maximum(maps.mask_gains(logits, self.gain_floor, _THOROUGH_EXPONENT), least)
        else:
            gains = maps.mask_gains(logits, 0.0, 1.0)
            gains *= 1 - least
            gains += least
        return Estimate(beam, gains, level=located.gain)

    def _floors(self, logits: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Each frame's least gain, from band log odds and log powers.

        Beside the target's speech, a hole costs a recogniser more than some noise. Where the network is sure that the
        target is silent there is nothing to spare, and another talker would be transcribed.
        """
        amplitudes = np.exp(f32(0.5) * levels)
        kept, total = maps.smooth(
            np.stack([(amplitudes * maps.mask_gains(logits, 0.0, 1.0)).sum(0), amplitudes.sum(0)]), _NEAR
        )
        return np.interp(kept / total, _TALKING, (self.gain_floor, max(self.speech_floor, self.gain_floor))).astype(f32)

    @property
    def _bands(self) -> Bands:
        return maps.mel_bands(self.framing.num_bins, self.network.settings.num_bands)

    def steered_maps(self, stft: np.ndarray) -> np.ndarray:
        return _steered_maps(stft, self._bands)

    def locate(self, steered: Steered, first: np.ndarray, statistics: spatial.Statistics | None = None) -> Located:
        """From the first stage's band log odds to the second's input. A stream gives its running ``statistics``."""
        stft, prior, weight = steered.stft, maps.spread(first, self._bands), self.network.trust
        tradeoff = _THOROUGH_TRADEOFF if steered.thorough else self.network.tradeoff
        if statistics is None:
            start = prior if steered.guide is None else _EVENLY * (prior + steered.guide)
            located = spatial.locate(stft, start, 1 if steered.thorough else _ROUNDS, weight, tradeoff)
        else:
            located = spatial.follow(stft, prior, weight, tradeoff, statistics, STEP, _HEED)
        seen, levels = _beam_maps(stft, located.beam, prior, located.evidence, self._bands)
        return Located(located.beam, located.evidence, seen, levels, beamformer.level_gain(located.covariances))

    def speech_levels(self, stfts: np.ndarray) -> np.ndarray:
        """From the first stage alone. The mask's high power leaves out the bands of which it is unsure."""
        seen = np.stack([self.steered_maps(stft) for stft in stfts])
        masks = np.stack([maps.mask_gains(self.network.prior(each)[0][0], 0.0, 1.0) for each in seen])
        amplitudes = np.exp((seen[:, 0] - 1) / 0.6)  # undoes the scale of the level map
        return np.linalg.norm(amplitudes * masks**2, axis=(1, 2))


def final_terms(first: Maps, second: Maps, levels: Maps) -> tuple[Maps, Maps, Maps]:
    """The two stages' outputs as three band maps: a bin's offset, and the weights of its evidence and its log power."""
    offset, trust, peaks = second
    return first + offset - 0.25 * peaks * levels, 0.5 + 0.25 * trust, 0.25 * peaks


def _heeding(guide: np.ndarray, logits: np.ndarray, beam: np.ndarray) -> np.ndarray:
    """The network learnt compact arrays, and can take a talker on scattered devices for noise. Then the guide leads."""
    weights = np.sqrt(maps.power(beam)) * maps.mask_gains(guide, 0.0, 1.0)
    kept = (weights * maps.mask_gains(logits, 0.0, 1.0)).sum() / (weights.sum() + floors.WEIGHT)
    believed = f32(np.interp(kept, _AGREES, (0, 1)))
    return believed * logits + (1 - believed) * guide


@inline
def _log(power: float) -> float:
    return compiled.log(power + _FLOOR)


@kernel
def _steered_maps(stft: np.ndarray, bands: Bands) -> np.ndarray:
    """The first stage's input: level, sum against difference, agreement, and level and phase differences."""
    count, frames = stft.shape[1], stft.shape[3]
    out, rows, pair = zeros(5, bands.size, frames), empty(5, frames), empty(2, 2, frames)
    for index in range(len(stft)):
        sum_and_difference(stft[index], pair)
        clear(rows[1])
        for channel in range(count):
            real, imag = stft[index, channel, 0], stft[index, channel, 1]
            for t in range(frames):
                rows[1, t] += (real[t] * real[t] + imag[t] * imag[t]) * f32(1 / count)
        for t in range(frames):
            total, on = rows[1, t], pair[0, 0, t] * pair[0, 0, t] + pair[0, 1, t] * pair[0, 1, t]
            rows[0, t], rows[1, t], rows[2, t] = on, max(total - on, f32(0)), on / (total + _FLOOR)
        for t in range(frames):
            rows[3, t] = pair[0, 0, t] * pair[1, 0, t] + pair[0, 1, t] * pair[1, 1, t]
            rows[4, t] = pair[0, 1, t] * pair[1, 0, t] - pair[0, 0, t] * pair[1, 1, t]
        for row in range(5):
            pool_row(rows[row], bands, index, out[row])
    flat = as_floats(out, 5, bands.size * frames)
    for t in range(flat.shape[1]):
        on, off = flat[0, t], flat[1, t] + f32(1e-3) * flat[0, t]
        scale = f32(2) / compiled.sqrt((on + _FLOOR) * (off + _FLOOR))
        flat[0, t] = f32(0.3) * _log(on) + f32(1)
        flat[1, t] = f32(0.6) * (_log(on) - _log(off)) - f32(1)
        flat[2, t] = f32(4) * flat[2, t] - f32(3)
        flat[3, t] *= scale
        flat[4, t] *= scale
    return out


@kernel
def _beam_maps(
    stft: np.ndarray, beam: np.ndarray, prior: np.ndarray, evidence: np.ndarray, bands: Bands
) -> tuple[np.ndarray, np.ndarray]:
    """The second stage's input (level, the target's share, what the beamformer took, evidence) and the log power."""
    count, frames = stft.shape[1], stft.shape[3]
    out, rows, gap = zeros(4, bands.size, frames), empty(3, frames), empty(2, frames)
    for index in range(len(stft)):
        for part in range(2):
            for t in range(frames):
                gap[part, t] = beam[index, part, t]
            for channel in range(count):
                compiled.add_scaled(gap[part], -1 / count, stft[index, channel, part])
        for t in range(frames):
            rows[0, t] = beam[index, 0, t] * beam[index, 0, t] + beam[index, 1, t] * beam[index, 1, t]
            rows[1, t] = rows[0, t] * compiled.sigmoid(prior[index, t] + evidence[index, t])
        for t in range(frames):
            rows[2, t] = gap[0, t] * gap[0, t] + gap[1, t] * gap[1, t]
        for row in range(3):
            pool_row(rows[row], bands, index, out[row])
        pool_row(evidence[index], bands, index, out[3])
    levels = empty(bands.size, frames)
    flat, level = as_floats(out, 4, bands.size * frames), as_floats(levels)
    for t in range(len(level)):
        total = flat[0, t]
        share = (flat[1, t] + _FLOOR) / (total + f32(2) * _FLOOR)
        level[t] = _log(total)
        flat[0, t] = f32(0.3) * level[t] + f32(1)
        flat[1, t] = f32(0.4) * compiled.log((share + f32(0.01)) / (f32(1.01) - share))
        flat[2, t] = f32(0.5) * (level[t] - _log(flat[2, t] + f32(1e-3) * total)) - f32(1)
        flat[3, t] *= f32(0.7)
    return out, levels


@kernel
def _final_logits(terms: np.ndarray, beam: np.ndarray, bands: Bands, evidence: np.ndarray) -> None:
    """Turn ``evidence`` into offset + weight * evidence + weight * log power, the three being band maps."""
    rows = empty(3, beam.shape[2])
    for index in range(len(beam)):
        for row in range(3):
            spread_row(terms[row], bands, index, rows[row])
        for t in range(beam.shape[2]):
            power = beam[index, 0, t] * beam[index, 0, t] + beam[index, 1, t] * beam[index, 1, t]
            evidence[index, t] = rows[0, t] + rows[1, t] * evidence[index, t] + rows[2, t] * _log(power)
