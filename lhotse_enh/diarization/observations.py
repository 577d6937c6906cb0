"""What diarization looks at in a block of audio: where each STFT point comes from, and whether it is speech."""

from dataclasses import dataclass

import numpy as np

from lhotse_enh.analysis.presence import detect
from lhotse_enh.audio.block import FRAME, Block
from lhotse_enh.diarization.covariances import NUM_BANDS, scatter, smooth, unpack, whitening
from lhotse_enh.dsp import dereverb, floors, mel
from lhotse_enh.dsp.compiled import f32, kernel
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.stft import Framing

FRAMING = Framing(1024, FRAME)
FRAME_RATE = SAMPLING_RATE // FRAMING.shift
BINS = 12 + 4 * np.arange(8 * NUM_BANDS)  # from 190 Hz to 7.1 kHz; the bins between them would say much the same
LOW_BINS = int((FRAMING.frequencies[BINS] < 2000).sum())  # how many of them lie below 2 kHz
_BATCH = 32  # frames transformed at once, few enough to stay in the cache
_COEFFICIENTS, _MOST_TAPS = 24, 8  # of one microphone's prediction in WPE, whose time grows with their square
_FRAMES_A_COEFFICIENT = 16  # with fewer, the prediction starts to fit the speech itself
_FEWEST = 8  # frames, so that both of the mixture's folds have some
_NOISE_WEIGHT = f32(0.01)  # of a point with no speech in a covariance, which keeps it defined in every bin


@dataclass(frozen=True)
class Observations:
    """A block's frames in ``BINS``. Frame ``t`` is centred on sample ``(t + 0.5) * FRAMING.shift``."""

    stft: np.ndarray  # (bins, microphones, 2, frames): real and imaginary parts, dereverberated and whitened
    whitening: np.ndarray  # (bins, microphones, microphones), which took away what all the block's talkers share
    speech: np.ndarray  # (bins, frames): the probability that speech dominates, and not its late echoes
    direct: np.ndarray  # (bins, frames): a weight for speech that has just set in, ahead of any echo
    echoes: np.ndarray  # (bins, microphones, microphones): the covariance of decaying speech, not whitened
    power: np.ndarray  # (frames, all bins): the microphones' mean, as they heard it

    @property
    def num_frames(self) -> int:
        return len(self.power)


def observe(audio: np.ndarray, devices: np.ndarray) -> Observations:
    """Of (microphones, samples) at unit level, and the number of each microphone's device."""
    audio = np.pad(audio, ((0, 0), (0, missing))) if (missing := _FEWEST * FRAME - audio.shape[1]) > 0 else audio
    count = audio.shape[1] // FRAME
    stft, power = np.empty((len(BINS), len(audio), 2, count), f32), np.zeros((count, FRAMING.num_bins), f32)
    for first in range(0, count, _BATCH):
        _gather(FRAMING.spectra(audio, first, min(_BATCH, count - first), FRAMING.shift // 2), BINS, stft, power, first)
    heard = power.T[BINS] + f32(floors.POWER)
    mask = detect(Block.of(audio[[0, -1]])).mask  # more microphones would take longer and say the same
    presence = mel.spreading(FRAMING.num_bins, len(mask))[BINS] @ mask * (heard > 10 * floors.POWER)
    typical = smooth(heard.mean(1))
    presence *= (typical > floors.EMPTY_BAND * typical.max())[:, None]  # as above 4 kHz in a call

    taps = min(_COEFFICIENTS, count // _FRAMES_A_COEFFICIENT) // len(audio)
    dereverb.subtract_predictions(stft, np.full(len(BINS), min(taps, _MOST_TAPS)))
    if 1 < len(np.unique(devices)) < len(devices):
        _part_devices(stft, devices)
    left = np.einsum("fmpt,fmpt->ft", stft, stft) / len(audio) + f32(floors.POWER)
    speech = presence * np.sqrt(np.minimum(left / heard, 1))
    before = np.pad(left, ((0, 0), (2, 0)), mode="edge")
    rising = left / (left + 0.5 * (before[:, 1:-1] + before[:, :-2]))  # a half in steady sound

    weights = np.stack([speech**2 + _NOISE_WEIGHT, (presence**2 + _NOISE_WEIGHT) * ((1 - rising) ** 2) ** 2], 1)
    shared, echoes = unpack(scatter(stft, weights)).swapaxes(0, 1)
    transform = whitening(shared)
    return Observations(_transformed(stft, transform), transform, speech, (speech * rising**2) ** 2, echoes, power)


def _part_devices(stft: np.ndarray, devices: np.ndarray) -> None:
    """Give each device's points a random phase of their own, in place.

    Between devices the phase moves with their clocks and with every turn of a head, and would make new places.
    What stays is the direction at each device, and the levels between them.
    """
    rng = np.random.default_rng(0)
    for device in np.unique(devices)[1:]:
        angles = rng.random((len(stft), 1, stft.shape[3]), f32) * f32(2 * np.pi)
        (real, imag), cos, sin = stft[:, devices == device].transpose(2, 0, 1, 3), np.cos(angles), np.sin(angles)
        stft[:, devices == device] = np.stack([real * cos - imag * sin, real * sin + imag * cos], 2)


@kernel
def _gather(spectra: np.ndarray, bins: np.ndarray, stft: np.ndarray, power: np.ndarray, first: int) -> None:
    """Put (microphones, frames, all bins) into ``stft`` and ``power``, from frame ``first`` on."""
    count, frames = spectra.shape[:2]
    for channel in range(count):
        for t in range(frames):
            parts, total = spectra[channel, t].view(f32), power[first + t]
            for k in range(len(total)):
                total[k] += (parts[2 * k] * parts[2 * k] + parts[2 * k + 1] * parts[2 * k + 1]) * f32(1 / count)
        for index in range(len(bins)):
            for t in range(frames):
                value = spectra[channel, t, bins[index]]
                stft[index, channel, 0, first + t], stft[index, channel, 1, first + t] = value.real, value.imag


def _transformed(stft: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """The product of (bins, microphones, microphones) complex and (bins, microphones, 2, frames) real."""
    real = np.kron(transform.real, np.eye(2)) + np.kron(transform.imag, [[0, -1], [1, 0]])
    return (real.astype(f32) @ stft.reshape(len(stft), -1, stft.shape[3])).reshape(stft.shape)
