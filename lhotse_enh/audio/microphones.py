"""Which microphones work, and which of them form an array, in a stretch during which none of them changes."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import fft

from lhotse_enh.audio.block import BAND_HERTZ, FRAMING, Block
from lhotse_enh.audio.repair import Repair
from lhotse_enh.dsp import coherence
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.mel import SAMPLING_RATE

DEAD = "it is dead"
MAX_DELAY = 0.003  # seconds between the microphones of one array: about a metre
_SHORT = np.abs(fft.fftfreq(FRAMING.length)) * FRAMING.length <= MAX_DELAY * SAMPLING_RATE + 1e-6  # flags such lags
_PROBES, _FEWEST_PROBES = 64, 10  # frames spread over the audio; with fewer, coherence is mostly chance
_LOW = 125, 750  # hertz, where any array's microphones hear much the same
_HIGH = 2000, 7000
_POLARITY = 90, 260  # so low that no delay within an array turns the phase far
_NO_SIGNAL = 1e-10  # of the loudest microphone's power
_LINK = 125, 2000  # where it shows whether two microphones hear a sound in step
_UNRELATED, _RELATED = 0.1, 0.2  # phase agreement at one delay: under the first is chance, over the second an array
_WEAK_LINK = 0.6  # between the two, a link needs so much of its microphones' best
_MIN_AGREEMENT = 0.25  # coherence with the likest other microphone, against the others' own
_MAX_HISS = 6.0  # high against low frequencies' power, against the other microphones'
_CLIPPED, _MORE_CLIPPED = 0.02, 4.0  # the share of samples at the peak, and how many times the others' it may be
_MAX_GAIN_GAP = 4.0  # in power; a head's shadow is less than this at low frequencies
_FAINT = 30.0  # in power; turning a microphone up further mostly turns up its own noise
_INVERTED = -0.2  # the mean cosine of the phase difference


@dataclass(frozen=True)
class Verdict:
    arrays: list[Repair]  # each of microphones that hear the same sound in step, or of a lone one; at least one
    faults: dict[int, str]  # the other microphones, each with the reason


def inspect(block: Block, frames: slice, candidates: np.ndarray) -> Verdict:
    """Judge the ``candidates`` among a block's microphones by some of its frames."""
    probes = np.flatnonzero(block.sounding[frames]) + frames.start
    audio = block.audio[:, frames.start * FRAMING.shift : (frames.stop + 1) * FRAMING.shift]
    if len(probes) < _FEWEST_PROBES:  # only a flat line is surely dead
        alive = np.ptp(audio[candidates], axis=1) > 0
        alive |= ~alive.any()
        return Verdict([Repair.of(len(audio), candidates[alive])], dict.fromkeys(candidates[~alive].tolist(), DEAD))
    probes = probes[np.arange(count := min(_PROBES, len(probes))) * len(probes) // count]
    powers = np.log(block.band_powers.take(probes, 2).sum(2) / count + 1e-30)
    levels, highs = np.exp(_band_means() @ powers.T)
    cross = _phase_agreement(block.spectra, probes)
    alive = candidates[levels[candidates] >= _NO_SIGNAL * levels[candidates].max()]
    faults = {channel: DEAD for channel in candidates.tolist() if channel not in alive}
    arrays = []
    for members in _groups(cross, alive):
        if len(members) > 2:
            found = _faults(members, levels, highs, cross, audio)
            if len(members) - len(found) > 1:
                members, faults = np.setdiff1d(members, list(found)), faults | found
        arrays.append(Repair.of(len(audio), members, _gains(levels[members], cross[members[:, None], members])))
    return Verdict(arrays, faults)


@functools.cache
def _band_means() -> np.ndarray:
    """(2, bands): averages the low bands, and the high."""
    within = np.array([(low <= BAND_HERTZ) & (high > BAND_HERTZ) for low, high in (_LOW, _HIGH)], f32)
    return within / within.sum(1, keepdims=True)


@functools.cache
def _bins(hertz: tuple[float, float]) -> slice:
    return slice(*np.searchsorted(FRAMING.frequencies, hertz))


@functools.cache
def _pairs(count: int) -> np.ndarray:
    return np.array([(i, j) for j in range(count) for i in range(j)], int).reshape(-1, 2)


def _phase_agreement(spectra: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """(microphones, microphones, bins): each pair's mean unit cross-spectrum, with zeros on the diagonal."""
    count, bins = len(spectra), spectra.shape[2]
    pairs, weights = _pairs(count), np.full((len(probes), bins), 1 / len(probes), f32)
    sums = coherence.phase_agreement(spectra.take(probes, 1), weights, pairs, np.zeros(len(probes), int), 1)[:, 0]
    cross = np.zeros((count, count, bins), np.complex64)
    cross[pairs[:, 1], pairs[:, 0]] = sums
    return cross + cross.transpose(1, 0, 2).conj()


def _coherence(cross: np.ndarray, band: tuple[float, float]) -> np.ndarray:
    parts = cross[..., _bins(band)]
    return np.vecdot(parts, parts).real / parts.shape[-1]


@functools.cache
def _link_weights() -> np.ndarray:
    """(2, 1, bins): for a link's strength, such that full agreement gives 1, and for its delay."""
    weights = np.zeros(FRAMING.num_bins, f32)
    for band in (_bins(_LOW), _bins(_LINK)):
        weights[band] += FRAMING.length / 4 / (band.stop - band.start)
    return np.stack([weights, np.ones_like(weights)])[:, None]


def _groups(cross: np.ndarray, alive: np.ndarray) -> list[np.ndarray]:
    """Two microphones are linked if their phases agree at a short delay. A group is all that links connect."""
    (first, second), strengths = _pairs(len(alive)).T, np.zeros((len(alive), len(alive)), f32)
    weighted, plain = np.abs(fft.irfft(cross[alive[first], alive[second]] * _link_weights()))
    strengths[first, second] = strengths[second, first] = weighted[:, _SHORT].max(1) * _SHORT[plain.argmax(1)]
    if np.count_nonzero(strengths > _RELATED) == 2 * len(first):  # as in most arrays
        return [alive]
    needed = (_WEAK_LINK * np.minimum.outer(strengths.max(1), strengths.max(1))).clip(_UNRELATED, _RELATED)
    linked = (strengths > needed) | np.eye(len(alive), dtype=bool)
    for _ in range(len(alive).bit_length() - 1):
        linked = linked @ linked
    leaders = linked.argmax(1)
    return [alive[leaders == leader] for leader in sorted(set(leaders.tolist()))]


def _faults(
    members: np.ndarray, levels: np.ndarray, highs: np.ndarray, cross: np.ndarray, audio: np.ndarray
) -> dict[int, str]:
    """Those of three or more microphones that are far worse than most."""
    levels, hiss = levels[members], highs[members] / levels[members]
    agreement = _coherence(cross[members][:, members], (_LOW[0], _HIGH[1])).max(1)
    magnitudes = np.abs(audio[members, :: max(1, audio.shape[1] // 8000)])
    clipped = (magnitudes >= 0.999 * magnitudes.max(1, keepdims=True)).mean(1)
    tests = {
        "it is much fainter than the others": _FAINT * levels < np.median(levels),
        "it hisses": hiss > _MAX_HISS * np.median(hiss),
        "it clips": clipped > _CLIPPED + _MORE_CLIPPED * np.median(clipped),
        "it is much noisier than the others": agreement < _MIN_AGREEMENT * np.median(agreement),
    }
    return {channel: reason for reason, failed in reversed(tests.items()) for channel in members[failed].tolist()}


def _gains(levels: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """Brings microphones that are far off to the usual level, and turns inverted ones round."""
    gaps = np.sort(levels)[len(levels) // 2] / levels
    gains = np.where((gaps > _MAX_GAIN_GAP) | (gaps < 1 / _MAX_GAIN_GAP), np.sqrt(gaps), 1.0)
    against_reference = cross[:, _coherence(cross, _LOW).sum(1).argmax()]
    inverted = against_reference[:, _bins(_POLARITY)].real.mean(1) < _INVERTED
    if not inverted.any():
        return gains
    correlation = fft.irfft(against_reference, 4 * FRAMING.length)
    inverted &= -correlation.min(1) > correlation.max(1)
    if 2 * inverted.sum() + inverted[0] > len(levels):
        inverted = ~inverted
    return np.where(inverted, -gains, gains)
