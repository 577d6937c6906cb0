"""Finding and mending microphones that are dead, hissing, clipping, inverted, or at another gain."""

from dataclasses import dataclass

import numpy as np

from lhotse_enh.dsp.compiled import f32, kernel
from lhotse_enh.dsp.stft import Framing

_FRAME = 512
_FRAMING = Framing(_FRAME, _FRAME)
_PROBES = 64  # frames spread over the audio
_LOW = slice(4, 24)  # bins from 125 to 750 Hz, where any array's microphones hear much the same
_HIGH = slice(64, 224)  # 2 to 7 kHz
_MAX_HISS = 6.0  # power there, against the other microphones'
_MIN_AGREEMENT = 0.25  # coherence with the likest other microphone, against the others' own
_MAX_GAIN_GAP = 4.0  # in power; a head's shadow is less than this at low frequencies


@dataclass(frozen=True)
class Repair:
    """The microphones to use and a gain for each. A lone working one stands twice, as methods need a pair."""

    channels: np.ndarray
    gains: np.ndarray

    def apply(self, audio: np.ndarray) -> tuple[np.ndarray, float]:
        """The mended audio with no offset, at unit level, and the level that it had."""
        return _mend(audio, self.channels, self.gains)


def untouched(num_channels: int) -> Repair:
    return Repair(np.arange(num_channels), np.ones(num_channels))


def at_unit_level(audio: np.ndarray) -> tuple[np.ndarray, float]:
    """A part of mended audio at unit level again, and the level that it had."""
    return untouched(len(audio)).apply(audio)


def inspect(audio: np.ndarray) -> Repair:
    count = len(audio)
    probes = audio[:, : audio.shape[1] // _FRAME * _FRAME].reshape(count, -1, _FRAME)
    if probes.shape[1] > _PROBES:
        probes = probes[:, np.linspace(0, probes.shape[1] - 1, _PROBES).astype(int)]
    probes = probes[:, (probes[..., :-1:37] != probes[..., 1::37]).any((0, 2))]  # digital silence tells nothing
    frames = probes.shape[1]
    if frames < 12:  # too short for statistics: only a flat line is surely dead
        alive = np.ptp(audio, axis=1) > 0
        return _repair(alive, np.ones(count))
    spectra = _FRAMING.spectra(probes.reshape(count, -1) / np.abs(probes).max(), 0, frames, _FRAME // 2)
    powers, cross = _compare(spectra)
    levels = np.exp(np.log(powers[:, _LOW] + 1e-30).mean(1))
    coherence = (np.abs(cross[..., _LOW]) ** 2).mean(-1) * (1 - np.eye(count))
    alive = levels > 1e-10 * levels.max()
    related = alive & ((coherence * alive).max(1) > 2 / frames)  # chance gives 1 / frames
    if related.sum() < 2:  # what is not speech is hiss, hum or nothing, and all of those are steady
        spread = np.log((np.abs(spectra[..., 4:128]) ** 2).mean(-1) + 1e-30).std(1) * alive
        related = alive & ((spread >= 0.35 * spread.max()) | (spread.max() < 0.6))
    if related.sum() > 2:
        related = _without_the_worst(related, probes, powers, cross)
    reference = int(np.argmax(related * (1e-6 + (coherence * related).sum(1)) * (1 + 1e-3 * levels / levels.max())))
    usual = np.sort(levels[related])[related.sum() // 2]
    gaps = usual / levels
    gains = np.where((gaps > _MAX_GAIN_GAP) | (gaps < 1 / _MAX_GAIN_GAP), np.sqrt(gaps), 1.0)
    correlation = np.fft.irfft(cross[:, reference], 4 * _FRAME)
    inverted = (cross[:, reference, 3:9].real.mean(1) < -0.2) & (-correlation.min(1) > correlation.max(1))
    if 2 * inverted[related].sum() + inverted[related][0] > related.sum():
        inverted = ~inverted
    return _repair(related, np.where(inverted, -gains, gains))


def _without_the_worst(working: np.ndarray, probes: np.ndarray, powers: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """Where two or more are left, drop those that hiss or clip far more than most do."""
    hiss = np.exp(np.log(powers[:, _HIGH] + 1e-30).mean(1) - np.log(powers[:, _LOW] + 1e-30).mean(1))
    agreement = ((np.abs(cross[..., _LOW.start : _HIGH.stop]) ** 2).mean(-1) * (working - np.eye(len(cross)))).max(1)
    magnitudes = np.abs(probes[..., ::4]).reshape(len(probes), -1)
    clipped = (magnitudes >= 0.999 * magnitudes.max(1, keepdims=True)).mean(1)
    sound = working & (hiss < _MAX_HISS * np.median(hiss[working])) & (clipped < 0.02 + 4 * np.median(clipped[working]))
    sound &= agreement > _MIN_AGREEMENT * np.median(agreement[working])
    return sound if sound.sum() > 1 else working


def _repair(working: np.ndarray, gains: np.ndarray) -> Repair:
    channels = np.flatnonzero(working | ~working.any())
    channels = np.repeat(channels, 2 if len(channels) == 1 else 1)
    return Repair(channels, gains[channels])


@kernel
def _compare(spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's power spectrum, and each pair's mean phase agreement as (channels, channels, bins)."""
    count, frames, bins = spectra.shape
    powers, cross = np.zeros((count, bins), f32), np.zeros((count, count, bins), np.complex64)
    units, parts = np.empty((count, 2, bins), f32), spectra.view(f32)
    sums = np.zeros((count, count, 2, bins), f32)
    for frame in range(frames):
        for i in range(count):
            for k in range(bins):
                real, imag = parts[i, frame, 2 * k], parts[i, frame, 2 * k + 1]
                power = real * real + imag * imag
                scale = f32(1) / np.sqrt(power + f32(1e-30))
                powers[i, k] += power
                units[i, 0, k], units[i, 1, k] = real * scale, imag * scale
            for j in range(i):
                for k in range(bins):
                    sums[i, j, 0, k] += units[i, 0, k] * units[j, 0, k] + units[i, 1, k] * units[j, 1, k]
                    sums[i, j, 1, k] += units[i, 1, k] * units[j, 0, k] - units[i, 0, k] * units[j, 1, k]
    for i in range(count):
        cross[i, i] = 1
        for j in range(i):
            for k in range(bins):
                cross[i, j, k] = complex(sums[i, j, 0, k], sums[i, j, 1, k]) / frames
                cross[j, i, k] = cross[i, j, k].conjugate()
    return powers, cross


@kernel
def _mend(audio: np.ndarray, channels: np.ndarray, gains: np.ndarray) -> tuple[np.ndarray, float]:
    length = audio.shape[1]
    out, means, energy = np.empty((len(channels), length), f32), np.zeros(len(channels)), 0.0
    for row in range(len(channels)):
        samples, total, spread = audio[channels[row]], 0.0, 0.0
        for index in range(length):
            total += samples[index]
        means[row] = mean = total / length
        for index in range(length):
            spread += (samples[index] - mean) * (samples[index] - mean)
        energy += spread * gains[row] ** 2
    level = np.sqrt(energy / out.size)
    for row in range(len(channels)):
        samples, offset, scale = audio[channels[row]], f32(means[row]), f32(gains[row] / max(level, 1e-30))
        for index in range(length):
            out[row, index] = (samples[index] - offset) * scale
    return out, level
