"""The STFT, steering and resynthesis. Frame ``t`` is centred on sample ``t * shift``."""

import functools
from dataclasses import dataclass

import numpy as np

from lhotse_enh.dsp import floors, fourier
from lhotse_enh.dsp.arrays import as_floats, clear, empty, zeros
from lhotse_enh.dsp.compiled import f32, inline, kernel
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.transpose import transpose

MAX_CHANNELS = 8  # steering averages neighbouring microphones down to this many channels
_BATCH = 128  # frames transformed at once, of all channels together: few enough to stay in the cache
_TILE = 16  # frames transposed at once: a cache line of each row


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

    @functools.cached_property
    def sparse(self) -> Framing:
        """With less overlap, which is enough for gains that are gentle or go by bands."""
        return Framing(self.length, max(self.shift, 3 * self.length // 8))

    def num_frames(self, num_samples: int) -> int:
        return num_samples // self.shift + 1

    def sounding(self, audio: np.ndarray, count: int, origin: int = 0) -> np.ndarray:
        """Flags the frames whose middle half is not digital silence, at whatever offset."""
        return _sounding(audio, origin - self.length // 4, self.length // 2, self.shift, count) > 0

    def spectra(self, audio: np.ndarray, first: int, count: int, origin: int = 0) -> np.ndarray:
        """(channels, count, bins) complex64, from frame ``first`` on. Frame 0 is centred on sample ``origin``."""
        frames = _frames(audio, self.window, origin + first * self.shift - self.length // 2, self.shift, count)
        return fourier.rfft(frames)

    def alignment(self, delays: np.ndarray) -> np.ndarray:
        """Conjugate steering vectors, (..., channels, bins), which line all channels up with the first."""
        phases = (2 * np.pi * (delays - delays[..., :1])).astype(f32)[..., None] * self.frequencies.astype(f32)
        vectors = np.empty(phases.shape, np.complex64)
        vectors.real, vectors.imag = np.cos(phases), np.sin(phases)
        return vectors

    def steer(self, audio: np.ndarray, delays: np.ndarray, count: int | None = None, origin: int = 0) -> np.ndarray:
        """The STFT of (channels, samples) audio, steered to a source that arrives after ``delays`` seconds.

        For a source that moves, ``delays`` is (frames, channels).
        """
        count = self.num_frames(audio.shape[1]) if count is None else count
        groups, places = channel_groups(len(audio)), np.zeros(count, int)
        if delays.ndim > 1:
            moves = np.r_[True, (delays[1:] != delays[:-1]).any(1)]
            delays, places = delays[moves], np.cumsum(moves) - 1
        alignment = self._shared(self.alignment(np.atleast_2d(delays)), groups)
        stft = np.empty((self.num_bins, groups[-1] + 1, 2, count), f32)
        for first in range(0, count, batch := max(_BATCH // len(audio) // _TILE, 1) * _TILE):
            spectra = self.spectra(audio, first, min(batch, count - first), origin)
            _to_stft(spectra, alignment, places[first:], groups, stft, first)
        return stft

    def unsteered(self, audio: np.ndarray, count: int, origin: int) -> np.ndarray:
        """The STFT of a few frames, in the layout of ``steer``."""
        return _bins_first(self.spectra(audio, 0, count, origin))

    def steer_each(self, audio: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """``steer`` for each of (directions, channels) delays, from one transform."""
        count, groups = self.num_frames(audio.shape[1]), channel_groups(len(audio))
        spectra, alignment = self.spectra(audio, 0, count), self._shared(self.alignment(directions), groups)
        stfts = np.empty((len(directions), self.num_bins, groups[-1] + 1, 2, count), f32)
        for index, stft in enumerate(stfts):
            _to_stft(spectra, alignment, np.full(count, index), groups, stft, 0)
        return stfts

    @staticmethod
    def _shared(alignment: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Scaled so that the microphones of a group are averaged."""
        return alignment if len(groups) <= MAX_CHANNELS else alignment / np.bincount(groups)[groups, None].astype(f32)

    def overlap_add(self, beam: np.ndarray, gains: np.ndarray, audio: np.ndarray, origin: int = 0) -> None:
        """Add the windowed frames of a (bins, 2, frames) beam times its gains into ``audio``."""
        beam, gains = np.ascontiguousarray(beam), np.ascontiguousarray(gains)
        for first in range(0, beam.shape[2], _BATCH):
            spectra = _to_spectra(beam, gains, first, min(_BATCH, beam.shape[2] - first))
            frames = fourier.irfft(spectra.view(np.complex64))
            _overlap_add(frames, self.window, origin + first * self.shift - self.length // 2, self.shift, audio)

    def synthesise(self, beam: np.ndarray, gains: np.ndarray, num_samples: int) -> np.ndarray:
        """The waveform of a (bins, 2, frames) beam times (bins, frames) amplitude gains."""
        audio = np.zeros(num_samples, f32)
        self.overlap_add(beam, gains, audio)
        _divide_by_windows(audio, self.window, self.shift, beam.shape[2])
        return audio


def channel_groups(num_microphones: int) -> np.ndarray:
    """The steered channel that each microphone goes into."""
    return np.arange(num_microphones) * min(num_microphones, MAX_CHANNELS) // num_microphones


@kernel
def _sounding(audio: np.ndarray, start: int, length: int, shift: int, count: int) -> np.ndarray:
    flags = zeros(count)
    for frame in range(count):
        for channel in range(len(audio)):
            samples = audio[channel, max(start + frame * shift, 0) : max(start + frame * shift + length, 0)]
            for index in range(len(samples)):
                if flags[frame] or abs(samples[index] - samples[0]) > floors.SILENCE:
                    flags[frame] = 1
                    break
    return flags


@inline
def _taper(samples: np.ndarray, window: np.ndarray, start: int, out: np.ndarray) -> None:
    low = min(max(-start, 0), len(window))
    high = max(min(len(samples) - start, len(window)), low)
    clear(out[:low])
    clear(out[high:])
    within, source, taper = out[low:high], samples[start + low :], window[low:]
    for index in range(len(within)):
        within[index] = source[index] * taper[index]


@kernel
def _frames(audio: np.ndarray, window: np.ndarray, start: int, shift: int, count: int) -> np.ndarray:
    frames = empty(len(audio), count, len(window))
    for channel in range(len(audio)):
        for frame in range(count):
            _taper(audio[channel], window, start + frame * shift, frames[channel, frame])
    return frames


@inline
def _add_frame(frame: np.ndarray, window: np.ndarray, start: int, audio: np.ndarray) -> None:
    low = max(-start, 0)
    out, samples, taper = audio[start + low : max(start + len(window), 0)], frame[low:], window[low:]
    for index in range(len(out)):
        out[index] += samples[index] * taper[index]


@kernel
def _overlap_add(frames: np.ndarray, window: np.ndarray, start: int, shift: int, audio: np.ndarray) -> None:
    for frame in range(len(frames)):
        _add_frame(frames[frame], window, start + frame * shift, audio)


@kernel
def _divide_by_windows(audio: np.ndarray, window: np.ndarray, shift: int, count: int) -> None:
    envelope = zeros(len(audio))
    for frame in range(count):
        _add_frame(window, window, frame * shift - len(window) // 2, envelope)
    for index in range(len(audio)):
        audio[index] /= envelope[index]


@inline
def _add_product(values: np.ndarray, factors: np.ndarray, real: np.ndarray, imag: np.ndarray) -> None:
    """Add the products of two rows of interleaved complex numbers to a row of real and one of imaginary parts."""
    for k in range(len(real)):
        x, y, a, b = values[2 * k], values[2 * k + 1], factors[2 * k], factors[2 * k + 1]
        real[k] += a * x - b * y
        imag[k] += a * y + b * x


@kernel
def _to_stft(
    spectra: np.ndarray, alignment: np.ndarray, places: np.ndarray, groups: np.ndarray, stft: np.ndarray, first: int
) -> None:
    """Frame ``t`` is steered by ``alignment[places[t]]``, and goes to ``first + t``."""
    count, frames, bins = spectra.shape
    values, factors = as_floats(spectra, count, frames, 2 * bins), as_floats(alignment, len(alignment), count, 2 * bins)
    tile, rows, length = empty(2, _TILE, bins), as_floats(stft), stft.shape[3]
    for start in range(0, frames, _TILE):
        size = min(_TILE, frames - start)
        for channel in range(count):
            group = groups[channel]
            if channel == 0 or groups[channel - 1] != group:
                clear(tile)
            for t in range(size):
                _add_product(values[channel, start + t], factors[places[start + t], channel], tile[0, t], tile[1, t])
            if channel == count - 1 or groups[channel + 1] != group:
                for part in range(2):
                    target = rows[(2 * group + part) * length + first + start :]
                    transpose(as_floats(tile[part]), bins, target, len(rows) // bins, size, bins)


@kernel
def _bins_first(spectra: np.ndarray) -> np.ndarray:
    count, frames, bins = spectra.shape
    stft = empty(bins, count, 2, frames)
    for channel in range(count):
        for t in range(frames):
            for index in range(bins):
                value = spectra[channel, t, index]
                stft[index, channel, 0, t], stft[index, channel, 1, t] = value.real, value.imag
    return stft


@inline
def _interleave(real: np.ndarray, imag: np.ndarray, gains: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(real)):
        out[2 * k], out[2 * k + 1] = real[k] * gains[k], imag[k] * gains[k]


@kernel
def _to_spectra(beam: np.ndarray, gains: np.ndarray, first: int, count: int) -> np.ndarray:
    """(count, 2 * bins): real and imaginary parts in turn."""
    bins, length = gains.shape
    spectra, tile = empty(count, 2 * bins), empty(3, _TILE, bins)
    for start in range(0, count, _TILE):
        size = min(_TILE, count - start)
        for part in range(3):
            source, width = (as_floats(beam)[part * length :], 2 * length) if part < 2 else (as_floats(gains), length)
            transpose(source[first + start :], width, as_floats(tile[part]), bins, bins, size)
        for t in range(size):
            _interleave(tile[0, t], tile[1, t], tile[2, t], spectra[start + t])
    return spectra
