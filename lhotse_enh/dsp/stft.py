"""The STFT, steering and resynthesis. Frame ``t`` is centred on sample ``t * shift``."""

import functools
from dataclasses import dataclass

import numpy as np
import torch

from lhotse_enh.dsp import floors
from lhotse_enh.dsp.compiled import f32, kernel
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.transpose import SIDE, transpose

MAX_CHANNELS = 8  # steering averages neighbouring microphones down to this many channels
_BATCH = 64  # frames transformed at once, few enough to stay in the cache
_MOVING_BATCH = 4


@dataclass(frozen=True)
class Framing:
    """Hann frames, in samples. White noise of unit variance has unit power in every bin."""

    length: int
    shift: int

    def __post_init__(self) -> None:
        if not (self.length % 2 == 0 and 64 <= self.length <= 8192 and 32 <= self.shift <= self.length):
            raise ValueError(f"impossible STFT frames of {self.length} samples every {self.shift}")

    @property
    def num_bins(self) -> int:
        return self.length // 2 + 1

    @functools.cached_property
    def window(self) -> np.ndarray:
        window = np.hanning(self.length + 1)[:-1]
        return (window / np.linalg.norm(window)).astype(f32)

    @functools.cached_property
    def frequencies(self) -> np.ndarray:
        return np.fft.rfftfreq(self.length, 1 / SAMPLING_RATE)

    def num_frames(self, num_samples: int) -> int:
        return num_samples // self.shift + 1

    def sounding(self, audio: np.ndarray, count: int, origin: int = 0) -> np.ndarray:
        """Flags the frames whose middle half is not digital silence, at whatever offset."""
        return _sounding(audio, origin - self.length // 4, self.length // 2, self.shift, count)

    def spectra(self, audio: np.ndarray, first: int, count: int, origin: int = 0) -> np.ndarray:
        """(channels, count, bins) complex64, from frame ``first`` on. Frame 0 is centred on sample ``origin``."""
        frames = _frames(audio, self.window, origin + first * self.shift - self.length // 2, self.shift, count)
        return torch.fft.rfft(torch.from_numpy(frames)).numpy()

    def alignment(self, delays: np.ndarray) -> np.ndarray:
        """(channels, bins): conjugate steering vectors, which line all channels up with the first."""
        phases = np.outer(2 * np.pi * (delays - delays[0]), self.frequencies).astype(f32)
        return np.cos(phases) + 1j * np.sin(phases)

    def steer(self, audio: np.ndarray, delays: np.ndarray, count: int | None = None, origin: int = 0) -> np.ndarray:
        """The STFT of (channels, samples) audio, steered to a source that arrives after ``delays`` seconds.

        For a source that moves, ``delays`` is (frames, channels).
        """
        count = self.num_frames(audio.shape[1]) if count is None else count
        groups, step = channel_groups(len(audio)), _BATCH if delays.ndim == 1 else _MOVING_BATCH
        stft = np.empty((self.num_bins, groups[-1] + 1, 2, count), f32)
        for first in range(0, count, step):
            if first == 0 or delays.ndim > 1:
                here = delays if delays.ndim == 1 else delays[first : first + step].mean(0)
                alignment = self.alignment(here) / np.bincount(groups)[groups, None].astype(f32)
            _to_stft(self.spectra(audio, first, min(step, count - first), origin), alignment, groups, stft, first)
        return stft

    def overlap_add(self, beam: np.ndarray, gains: np.ndarray, audio: np.ndarray, origin: int = 0) -> None:
        """Add the windowed frames of a (bins, 2, frames) beam times its gains into ``audio``."""
        for first in range(0, beam.shape[2], _BATCH):
            spectra = _to_spectra(beam, gains, first, min(_BATCH, beam.shape[2] - first))
            frames = torch.fft.irfft(torch.from_numpy(spectra)).numpy()
            _overlap_add(frames, self.window, origin + first * self.shift - self.length // 2, self.shift, audio)

    def synthesise(self, beam: np.ndarray, gains: np.ndarray, num_samples: int) -> np.ndarray:
        """The waveform of a (bins, 2, frames) beam times (bins, frames) amplitude gains."""
        audio, envelope = np.zeros(num_samples, f32), np.zeros(num_samples, f32)
        self.overlap_add(beam, gains, audio)
        windows = np.broadcast_to(self.window, (beam.shape[2], self.length))
        _overlap_add(windows, self.window, -(self.length // 2), self.shift, envelope)
        return np.divide(audio, envelope, out=audio)


def channel_groups(num_microphones: int) -> np.ndarray:
    """The steered channel that each microphone goes into."""
    return np.arange(num_microphones) * min(num_microphones, MAX_CHANNELS) // num_microphones


@kernel
def _sounding(audio: np.ndarray, start: int, length: int, shift: int, count: int) -> np.ndarray:
    flags = np.zeros(count, np.bool_)
    for frame in range(count):
        for channel in range(len(audio)):
            samples = audio[channel, max(start + frame * shift, 0) : max(start + frame * shift + length, 0)]
            for sample in samples:
                if flags[frame] or abs(sample - samples[0]) > floors.SILENCE:
                    flags[frame] = True
                    break
    return flags


@kernel
def _frames(audio: np.ndarray, window: np.ndarray, start: int, shift: int, count: int) -> np.ndarray:
    frames = np.empty((len(audio), count, len(window)), f32)
    for channel in range(len(audio)):
        for frame in range(count):
            begin = start + frame * shift
            low = min(max(-begin, 0), len(window))
            high = max(min(audio.shape[1] - begin, len(window)), low)
            frames[channel, frame, :low] = 0
            frames[channel, frame, high:] = 0
            out, samples, taper = frames[channel, frame, low:high], audio[channel, begin + low :], window[low:]
            for index in range(len(out)):
                out[index] = samples[index] * taper[index]
    return frames


@kernel
def _overlap_add(frames: np.ndarray, window: np.ndarray, start: int, shift: int, audio: np.ndarray) -> None:
    for frame in range(len(frames)):
        begin = start + frame * shift
        low = max(-begin, 0)
        out, samples, taper = audio[begin + low : max(begin + len(window), 0)], frames[frame, low:], window[low:]
        for index in range(len(out)):
            out[index] += samples[index] * taper[index]


@kernel
def _to_stft(spectra: np.ndarray, alignment: np.ndarray, groups: np.ndarray, stft: np.ndarray, first: int) -> None:
    count, frames, bins = spectra.shape
    tile = np.empty((2 * SIDE, frames), f32)
    for channel in range(count):
        kept, parts = channel > 0 and groups[channel] == groups[channel - 1], spectra[channel].view(f32)
        for start in range(0, bins, SIDE):
            size = min(SIDE, bins - start)
            transpose(parts, 2 * start, tile, 0, frames, 2 * size)
            for row in range(size):
                a, b = alignment[channel, start + row].real, alignment[channel, start + row].imag
                real, imag = (
                    stft[start + row, groups[channel], 0, first:],
                    stft[start + row, groups[channel], 1, first:],
                )
                for t in range(frames):
                    x, y = tile[2 * row, t], tile[2 * row + 1, t]
                    real[t], imag[t] = (
                        a * x - b * y + (real[t] if kept else f32(0)),
                        a * y + b * x + (imag[t] if kept else f32(0)),
                    )


@kernel
def _to_spectra(beam: np.ndarray, gains: np.ndarray, first: int, count: int) -> np.ndarray:
    spectra, tile = np.empty((count, len(beam)), np.complex64), np.empty((2 * SIDE, count), f32)
    parts = spectra.view(f32)
    for start in range(0, len(beam), SIDE):
        size = min(SIDE, len(beam) - start)
        for row in range(2 * size):
            values, gain = beam[start + row // 2, row % 2, first:], gains[start + row // 2, first:]
            for t in range(count):
                tile[row, t] = values[t] * gain[t]
        transpose(tile, 0, parts, 2 * start, 2 * size, count)
    return spectra
