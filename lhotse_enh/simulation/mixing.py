"""Dry sources through impulse responses, mixed at a signal-to-noise ratio."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.fft

from lhotse_enh.errors import InputError

_HEADROOM = 0.99
_COLOUR_FRAME = 512
_COLOUR_FRAMES = 4000  # at most, spread over the example
_BLOCK = 1 << 15  # samples


@dataclass(frozen=True)
class Mixture:
    """What the microphones hear of the target, and of everything else. Both are (microphones, samples)."""

    target: np.ndarray
    noise: np.ndarray

    @property
    def samples(self) -> np.ndarray:
        return self.target + self.noise


def convolve(signal: np.ndarray, responses: np.ndarray, start: int, length: int) -> np.ndarray:
    """``length`` samples from ``start`` of a signal through (microphones, taps) responses."""
    taps = responses.shape[-1]
    size = scipy.fft.next_fast_len(
        taps + min(length, max(_BLOCK, 4 * taps)), real=True
    )  # overlap-save, within the cache
    padded = np.pad(signal.astype(np.float32, copy=False), (taps, max(start + length - len(signal), 0)))
    spectra, out = scipy.fft.rfft(responses.astype(np.float32), size), np.empty((len(responses), length), np.float32)
    for first in range(0, length, size - taps):
        block = scipy.fft.irfft(scipy.fft.rfft(padded[start + first :][:size], size) * spectra, size)
        out[:, first : first + size - taps] = block[:, taps:][:, : length - first]
    return out


def target_image(speech: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Speech at the microphones, at its own level and times.

    One delay and one gain are removed for the whole array, so the differences between microphones survive.
    """
    magnitude = np.abs(responses).max(0)
    onset = int(np.argmax(magnitude >= 0.5 * magnitude.max()))
    image = convolve(speech, responses, onset, len(speech))
    return image * _gain(image, _power(speech))


def steady_image(signal: np.ndarray, responses: np.ndarray, length: int) -> np.ndarray:
    """A source that was already sounding, looped as needed, so that its reverberation does not swell at the start."""
    taps = responses.shape[-1]
    return convolve(np.resize(signal, length + taps), responses, taps, length)


def colour(white: np.ndarray, example: np.ndarray) -> np.ndarray:
    """(microphones, samples) of white noise, given the long-term spectrum of ``example``."""
    frames = np.resize(example, (max(len(example) // _COLOUR_FRAME, 1), _COLOUR_FRAME))
    frames = frames[:: -(-len(frames) // _COLOUR_FRAMES)] * np.hanning(_COLOUR_FRAME)
    magnitude = np.sqrt(np.mean(np.abs(scipy.fft.rfft(frames)) ** 2, axis=0))
    response = np.roll(scipy.fft.irfft(magnitude), _COLOUR_FRAME // 2) * np.hanning(_COLOUR_FRAME + 1)[:-1]
    return np.vstack([steady_image(row, response[None], len(row)) for row in white])


def mix(target: np.ndarray, interferers: Sequence[tuple[np.ndarray, float]], snr: float) -> Mixture:
    """Adds images to the target's, each with its share of the noise power.

    ``snr`` is in dB, over all microphones and samples. A mixture that would clip is turned down as a whole.
    """
    noise = sum((image * _gain(image, share) for image, share in interferers), np.zeros_like(target))
    if not _power(target) or not _power(noise):
        raise InputError(f"the {'noise' if _power(target) else 'speech'} is silent, so it has no SNR; leave it out")
    noise *= _gain(noise, _power(target) * 10 ** (-snr / 10))
    scale = min(1.0, _HEADROOM / float(max(np.abs(target + noise).max(), np.abs(target).max())))
    return Mixture(target * scale, noise * scale)


def _power(samples: np.ndarray) -> float:
    return float(np.einsum("i,i->", samples.ravel(), samples.ravel(), dtype=np.float64)) / samples.size


def _gain(samples: np.ndarray, power: float) -> float:
    own = _power(samples)
    return (power / own) ** 0.5 if own else 0.0
