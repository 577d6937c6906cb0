"""DOLPHIN with a network as its spectral prior.

Late reverberation goes first. The network's first stage then guesses the target's mask, which is enough to fit
location models to the recording and steer a beamformer. The second stage sees the result and sets the gains.
"""

import math
from dataclasses import dataclass

import numpy as np

from lhotse_enh.dsp import compiled, dereverb, floors, maps, mpdr, spatial
from lhotse_enh.dsp.compiled import f32, inline, kernel
from lhotse_enh.dsp.maps import Bands, pool_row, spread_row
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.methods.base import RULED_OUT, Estimate, Needs, Steered
from lhotse_enh.nn.networks import MaskNetwork

_ROUNDS = 2  # of the location fit, as in training
_THOROUGH_TRADEOFF = 8.0  # many microphones can take more noise away without distortion
_EVENLY = f32(0.5)  # the weights of the first stage's log odds and of a guide's
_AGREES = 0.3, 0.7  # the share of a guide's target that the network keeps, from overruled to believed
_FLOOR = f32(floors.POWER)


@dataclass(frozen=True)
class DolphinNet:
    network: MaskNetwork
    gain_floor: float
    noise_floor: float | None
    dereverberate: bool

    @property
    def framing(self) -> Framing:
        return self.network.framing

    @property
    def needs(self) -> Needs:
        return Needs(exact_direction=True, dereverberation=self.dereverberate, listener=self)

    def __call__(self, steered: Steered) -> Estimate:
        network, stft = self.network, steered.stft
        if self.dereverberate and steered.guide is None:
            dereverb.dereverberate(stft, self.framing, steered.thorough)
        bands = maps.mel_bands(len(stft), network.settings.num_bands)
        (first,), state = network.prior.infer(_steered_maps(stft, bands))
        first[:, steered.silent] = RULED_OUT
        prior = maps.spread(first, bands)
        start = prior if steered.guide is None else _EVENLY * (prior + steered.guide)
        evidence, statistics = spatial.locate(
            stft, start, 1 if steered.thorough else _ROUNDS, math.exp(network.log_trust.item())
        )
        tradeoff = _THOROUGH_TRADEOFF if steered.thorough else math.exp(network.log_tradeoff.item())
        beam = spatial.beamform(stft, statistics, tradeoff)
        seen, level = _beam_maps(stft, beam, prior, evidence, bands)
        second = network.refine.infer(seen, state)[0]
        peaks = 0.25 * second[2]
        terms = np.stack([first + second[0] - peaks * level, 0.5 + 0.25 * second[1], peaks])
        _final_logits(terms, beam, bands, evidence)
        if steered.guide is not None:
            evidence = _heeding(steered.guide, evidence, beam)
        if steered.thorough:  # a second beam leaves so little that a gentler mask does better
            beam = mpdr.beamform(stft, beam, maps.mask_gains(evidence, floors.GAIN, False))
        gains = maps.mask_gains(evidence, self.gain_floor, steered.thorough)
        return Estimate(beam, gains, level=spatial.level_gain(statistics)).with_floor(self.noise_floor)

    def speech_levels(self, stfts: np.ndarray) -> np.ndarray:
        """From the first stage alone. The mask's high power leaves out the bands of which it is unsure."""
        bands = maps.mel_bands(stfts.shape[1], self.network.settings.num_bands)
        seen = np.stack([_steered_maps(stft, bands) for stft in stfts])
        masks = maps.mask_gains(self.network.prior.infer(seen)[0], 0.0, False)[:, 0]
        amplitudes = np.exp((seen[:, 0] - 1) / 0.6)  # undoes the scale of the level map
        return np.linalg.norm(amplitudes * masks**2, axis=(1, 2))


def _heeding(guide: np.ndarray, logits: np.ndarray, beam: np.ndarray) -> np.ndarray:
    """The network learnt compact arrays, and can take a talker on scattered devices for noise. Then the guide leads."""
    weights = np.sqrt(maps.power(beam)) * maps.mask_gains(guide, 0.0, False)
    kept = (weights * maps.mask_gains(logits, 0.0, False)).sum() / (weights.sum() + floors.WEIGHT)
    believed = f32(np.interp(kept, _AGREES, (0, 1)))
    return believed * logits + (1 - believed) * guide


@inline
def _log(power: float) -> float:
    return compiled.log(power + _FLOOR)


@kernel
def _steered_maps(stft: np.ndarray, bands: Bands) -> np.ndarray:
    """The first stage's input: level, sum against difference, agreement, and level and phase differences."""
    count, frames = stft.shape[1], stft.shape[3]
    out, rows, pair = np.zeros((5, bands.size, frames), f32), np.empty((5, frames), f32), np.empty((2, 2, frames), f32)
    for index in range(len(stft)):
        maps.sum_and_difference(stft[index], pair)
        rows[1] = 0
        for channel in range(count):
            for part in range(2):
                for t in range(frames):
                    gap = stft[index, channel, part, t] - pair[0, part, t]
                    rows[1, t] += gap * gap * f32(1 / count)
        for t in range(frames):
            rows[0, t] = pair[0, 0, t] * pair[0, 0, t] + pair[0, 1, t] * pair[0, 1, t]
            rows[2, t] = rows[0, t] / (rows[0, t] + rows[1, t] + _FLOOR)
        for t in range(frames):
            rows[3, t] = pair[0, 0, t] * pair[1, 0, t] + pair[0, 1, t] * pair[1, 1, t]
            rows[4, t] = pair[0, 1, t] * pair[1, 0, t] - pair[0, 0, t] * pair[1, 1, t]
        for row in range(5):
            pool_row(rows[row], bands, index, out[row])
    flat = out.reshape(5, -1)
    for t in range(flat.shape[1]):
        on, off = flat[0, t], flat[1, t] + f32(1e-3) * flat[0, t]
        scale = f32(2) / np.sqrt((on + _FLOOR) * (off + _FLOOR))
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
    out, rows, gap = np.zeros((4, bands.size, frames), f32), np.empty((3, frames), f32), np.empty((2, frames), f32)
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
    flat, level = out.reshape(4, -1), np.empty(bands.size * frames, f32)
    for t in range(len(level)):
        total = flat[0, t]
        share = (flat[1, t] + _FLOOR) / (total + f32(2) * _FLOOR)
        level[t] = _log(total)
        flat[0, t] = f32(0.3) * level[t] + f32(1)
        flat[1, t] = f32(0.4) * compiled.log((share + f32(0.01)) / (f32(1.01) - share))
        flat[2, t] = f32(0.5) * (level[t] - _log(flat[2, t] + f32(1e-3) * total)) - f32(1)
        flat[3, t] *= f32(0.7)
    return out, level.reshape(bands.size, frames)


@kernel
def _final_logits(terms: np.ndarray, beam: np.ndarray, bands: Bands, evidence: np.ndarray) -> None:
    """Turn ``evidence`` into offset + weight * evidence + weight * log power, the three being band maps."""
    rows = np.empty((3, beam.shape[2]), f32)
    for index in range(len(beam)):
        for row in range(3):
            spread_row(terms[row], bands, index, rows[row])
        for t in range(beam.shape[2]):
            power = beam[index, 0, t] * beam[index, 0, t] + beam[index, 1, t] * beam[index, 1, t]
            evidence[index, t] = rows[0, t] + rows[1, t] * evidence[index, t] + rows[2, t] * _log(power)
