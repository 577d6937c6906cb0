"""What a voice sounds like: a Gaussian over its cepstra, and a histogram of its pitch. Both add up over time."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.fft import dct
from scipy.ndimage import uniform_filter1d

from lhotse_enh.diarization.observations import FRAMING
from lhotse_enh.dsp import floors, mel
from lhotse_enh.dsp.compiled import f32

_MEL_BANDS, _CEPSTRA = 40, 20
_PITCHES = np.geomspace(70, 420, 64)  # hertz
_HARMONICS = slice(4, 104)  # bins from 60 Hz to 1.6 kHz, where harmonics stand clear of each other
_ENVELOPE = 19  # bins, 300 Hz, over which the harmonics are averaged away
_PITCH_SPREAD = 5  # neighbouring pitches that count as alike: a semitone either way
_PRIOR_FRAMES = 30.0  # of the pair's pooled covariance in each voice's own


@dataclass(frozen=True)
class Voice:
    """Weighted sums over frames."""

    moments: np.ndarray  # (1 + cepstra, 1 + cepstra): outer products of [1, cepstra]; the level is cepstrum 0
    pitches: np.ndarray  # (pitches,)

    def __add__(self, other: Voice) -> Voice:
        return Voice(self.moments + other.moments, self.pitches + other.pitches)


@functools.cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    combs = np.cos(2 * np.pi * FRAMING.frequencies[_HARMONICS, None] / _PITCHES)
    return dct(np.eye(_MEL_BANDS), norm="ortho")[:, :_CEPSTRA], (combs / len(combs)).astype(f32)


def voices(power: np.ndarray, level: float, weights: np.ndarray) -> list[Voice]:
    """One for each row of (voices, frames) ``weights``, given the (frames, bins) power of audio that had ``level``."""
    cosines, combs = _tables()
    bands = power @ mel.pooling(FRAMING.num_bins, _MEL_BANDS).T
    bands += 1e-4 * bands.mean(1, keepdims=True) + floors.POWER  # a band that holds no audio says nothing
    rows = np.c_[np.ones(len(power)), (np.log(bands) + 2 * np.log(level)) @ cosines]
    logs = np.log(power[:, _HARMONICS] + f32(floors.POWER))
    salience = (logs - uniform_filter1d(logs, _ENVELOPE, axis=1)) @ combs
    pitch, voicing = salience.argmax(1), salience.max(1) ** 2
    return [Voice((rows.T * each) @ rows, np.bincount(pitch, each * voicing, len(_PITCHES))) for each in weights]


def compare(first: Sequence[Voice], second: Sequence[Voice]) -> dict[str, np.ndarray]:
    """Measures of how the voices of each pair differ, (pairs,) each."""
    moments = np.array([[voice.moments for voice in side] for side in (first, second)])
    frames = moments[..., 0, 0] + floors.WEIGHT
    means = moments[..., 0, 1:] / frames[..., None]
    scatters = moments[..., 1:, 1:] - moments[..., 0, 1:, None] * means[..., None, :]
    pooled = (scatters.sum(0) + _PRIOR_FRAMES * np.eye(_CEPSTRA)) / (frames.sum(0) + _PRIOR_FRAMES)[:, None, None]
    own = (scatters + _PRIOR_FRAMES * pooled) / (frames + _PRIOR_FRAMES)[..., None, None]
    gap = (means[0] - means[1])[:, 1:, None]
    distance = (gap * np.linalg.solve(pooled[:, 1:, 1:], gap)).sum((1, 2))
    spread = np.linalg.slogdet(own.mean(0))[1] - np.linalg.slogdet(own)[1].mean(0)
    pitches = np.array([[voice.pitches for voice in side] for side in (first, second)])
    pitches = uniform_filter1d(pitches, _PITCH_SPREAD, axis=2).clip(0) + floors.WEIGHT
    pitches /= pitches.sum(2, keepdims=True)
    return {
        "timbre": np.log(distance + 0.05),
        "spread": np.log(spread.clip(0) + 0.05),
        "loudness": np.log1p(np.abs(means[0, :, 0] - means[1, :, 0]).clip(max=30)),
        "pitch": np.sqrt(pitches.prod(0)).sum(1),
        "pitch gap": np.sqrt(np.abs(np.subtract(*pitches) @ np.log(_PITCHES))),
        "fewer frames": np.log1p(frames.min(0).clip(max=1000)),
        "more frames": np.log1p(frames.max(0).clip(max=1000)),
    }
