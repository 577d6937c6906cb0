"""A cluster is all that is kept of one place in one block, or of several that were found to be one speaker."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from lhotse_enh.diarization import mixture
from lhotse_enh.diarization.covariances import scatter, unpack
from lhotse_enh.diarization.observations import BINS, FRAME_RATE, FRAMING, LOW_BINS, observe
from lhotse_enh.diarization.seeds import seeds
from lhotse_enh.diarization.voice import Voice, voices
from lhotse_enh.dsp import floors
from lhotse_enh.dsp.compiled import f32

STEP_FRAMES = 4  # activity is kept in steps of 0.1 s
STEP = STEP_FRAMES * FRAMING.shift  # samples
# The rows of a track, which add up over places: shares of a frame's speech below and above 2 kHz, of its sound
# whether speech or not, and of its speech's amplitude; and the evidence for the place.
LOW, HIGH, SOUND, AMPLITUDE, EVIDENCE = range(5)
_SYLLABLE, _FAINTEST = 9, 0.04  # frames, and the share of the bins: a block with less speech for so long has none
_TRACE = 0.01  # seconds' worth of bins: a place with less speech in all has not had a syllable
_ALONE_FRAMES = 7  # over which a place must have most of the speech for the voice to be taken as its own


@dataclass(frozen=True, eq=False)
class Cluster:
    tracks: dict[int, np.ndarray]  # for blocks in which it is heard, (rows, steps) by the block's first step
    totals: np.ndarray  # of each row over all its blocks, in seconds
    channels: tuple[int, ...]  # the microphones of the two covariances
    direct: np.ndarray  # (bins, microphones, microphones): the sum over its direct sound
    echoes: np.ndarray  # the same over the echoes of everybody in those blocks
    voice: Voice
    shelved: tuple[tuple[int, np.ndarray], ...] = ()  # earlier tracks, which linking no longer looks at

    def __add__(self, other: Cluster) -> Cluster:
        """If their microphones differ, the covariances are those of the one with more speech."""
        alike = (
            [self, other] if self.channels == other.channels else [max(self, other, key=lambda one: one.totals[LOW])]
        )
        return Cluster(
            _summed([*self.tracks.items(), *other.tracks.items()]),
            self.totals + other.totals,
            alike[0].channels,
            np.sum([one.direct for one in alike], 0),
            np.sum([one.echoes for one in alike], 0),
            self.voice + other.voice,
            self.shelved + other.shelved,
        )

    def shelve(self, keep: int) -> Cluster:
        """With only the last ``keep`` tracks at hand, so that a comparison takes no longer after hours of audio."""
        tracks = sorted(self.tracks.items())
        return replace(self, tracks=dict(tracks[-keep:]), shelved=self.shelved + tuple(tracks[:-keep]))

    def all_tracks(self) -> dict[int, np.ndarray]:
        return _summed([*self.shelved, *self.tracks.items()])


def _summed(tracks: list[tuple[int, np.ndarray]]) -> dict[int, np.ndarray]:
    sums: dict[int, np.ndarray] = {}
    for start, track in tracks:
        sums[start] = sums[start] + track if start in sums else track
    return sums


@dataclass(frozen=True)
class Survey:
    """What one block held."""

    start: int  # in steps
    context: np.ndarray  # (4, steps): all speech's LOW, HIGH and AMPLITUDE, and one over the number of microphones
    places: list[Cluster]


def survey(
    audio: np.ndarray, level: float, channels: tuple[int, ...], wanted: slice, start: int, devices: np.ndarray
) -> Survey:
    """Of the ``wanted`` steps of (microphones, samples) at unit level. The rest is context."""
    seen = observe(audio, devices)
    amplitude = np.sqrt(seen.power.T[BINS]) * seen.speech
    loudness = amplitude.mean(0) + floors.WEIGHT
    context = [seen.speech[:LOW_BINS].mean(0), seen.speech[LOW_BINS:].mean(0), loudness, 1 / len(set(channels))]
    in_steps = _steps(np.stack(np.broadcast_arrays(*context)), wanted)
    if median_filter(seen.speech.mean(0), _SYLLABLE).max() < _FAINTEST or not len(flags := seeds(seen)):
        return Survey(start, in_steps, [])
    found = mixture.fit(seen, flags)
    masks, speech = found.masks, seen.speech
    rows = [
        np.einsum("fkt,ft->kt", masks[:LOW_BINS], speech[:LOW_BINS]) / LOW_BINS,
        np.einsum("fkt,ft->kt", masks[LOW_BINS:], speech[LOW_BINS:]) / (len(BINS) - LOW_BINS),
        masks.mean(0),
        np.einsum("fkt,ft->kt", masks, amplitude) / len(BINS),
        found.evidence,
    ]
    near = uniform_filter1d(rows[AMPLITUDE], _ALONE_FRAMES, axis=1).clip(0)
    alone = (2 * near / (near.sum(0) + floors.WEIGHT) - 1).clip(0) * (3 * rows[LOW]).clip(max=1)
    colouring = np.linalg.inv(seen.whitening).astype(np.complex64)[:, None]
    direct = colouring @ unpack(scatter(seen.stft, masks**2 * seen.direct[:, None])) @ colouring.conj().swapaxes(2, 3)
    parts = _steps(np.stack(rows, 1), wanted), direct.swapaxes(0, 1), voices(seen.power, level, alone)
    places = [
        Cluster({start: track}, track.sum(1) * STEP_FRAMES / FRAME_RATE, channels, covariance, seen.echoes, voice)
        for track, covariance, voice in zip(*parts, strict=True)
    ]
    return Survey(start, in_steps, [place for place in places if place.totals[LOW] + place.totals[HIGH] > _TRACE])


def _steps(values: np.ndarray, wanted: slice) -> np.ndarray:
    """The means of (..., frames) in the wanted steps. The last frame stands in for any that are missing."""
    frames = np.arange(wanted.start * STEP_FRAMES, wanted.stop * STEP_FRAMES).reshape(-1, STEP_FRAMES)
    return values.take(frames, -1, mode="clip").mean(-1, dtype=f32)
