"""Checked reading of an excerpt at any rate, and resampling of streams."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.errors import InputError

MAX_MICROPHONES = 64
MIN_RATE, MAX_RATE = 4000, 384000
_RESAMPLER_MARGIN = 0.02  # seconds


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or not shape[0]:
        raise InputError(f"The audio has shape {shape}. Pass one recording as a (channels, samples) array.")
    if shape[0] > MAX_MICROPHONES:
        raise InputError(
            f"The audio has {shape[0]} channels of {shape[1]} samples, and the limit is {MAX_MICROPHONES} channels. "
            "If it is a (samples, channels) array, transpose it; otherwise pick fewer microphones."
        )


def check_array(num_channels: int) -> None:
    if num_channels < 2:
        raise InputError(
            "The audio is mono, and enhancement needs two or more microphones. If channels were lost on the way, "
            "keep them (in lhotse, trim_to_supervisions needs keep_all_channels=True, and one mono cut makes a "
            "collated batch mono). For plain fbank of close-talk audio, set mono: passthrough (--mono)."
        )


def check_rate(rate: float) -> None:
    if not MIN_RATE <= rate <= MAX_RATE or rate != int(rate):
        raise InputError(f"The sampling rate is {rate}. Give a whole number of hertz from {MIN_RATE} to {MAX_RATE}.")


def check_finite(samples: np.ndarray, start: int, rate: int) -> None:
    if not np.isfinite(samples).all():
        channel, index = np.argwhere(~np.isfinite(samples))[0]
        raise InputError(
            f"The audio holds NaN or infinity, in channel {channel} at {(start + index) / rate:.3f} s. "
            "Decode it again, or replace those samples with zeros."
        )


def length_at(excerpt: Excerpt, rate: int) -> int:
    """The samples that the excerpt's output has at ``rate``."""
    return (excerpt.stop - excerpt.start) * rate // excerpt.sampling_rate


class Reader:
    """An excerpt at another sampling rate. Position 0 is the excerpt's start, so context before it is negative."""

    def __init__(self, excerpt: Excerpt, rate: int) -> None:
        check_rate(excerpt.sampling_rate)
        self.excerpt, self.rate = excerpt, rate
        self.first = -(excerpt.start * rate // excerpt.sampling_rate)
        self.last = -(-(excerpt.num_samples - excerpt.start) * rate // excerpt.sampling_rate)
        self.length = -(-(excerpt.stop - excerpt.start) * rate // excerpt.sampling_rate)

    def position(self, seconds: float) -> int:
        """Of a time on the clock of the excerpt's turns."""
        return round((seconds - self.excerpt.start / self.excerpt.sampling_rate) * self.rate)

    def read(self, start: int, stop: int) -> np.ndarray:
        """(channels, stop - start) float32."""
        native = self.excerpt.sampling_rate
        if native == self.rate:
            return self._native(start, stop)
        common = math.gcd(native, self.rate)
        ours, theirs = self.rate // common, native // common  # the two grids meet once a period
        margin = round(_RESAMPLER_MARGIN * self.rate)
        first, last = (start - margin) // ours, -(-(stop + margin) // ours)
        resampled = soxr.resample(self._native(first * theirs, last * theirs).T, native, self.rate).T
        return np.ascontiguousarray(resampled[:, start - first * ours : stop - first * ours])

    def read_padded(self, start: int, stop: int) -> np.ndarray:
        """The same, with silence for what lies outside the readable audio."""
        first, last = max(start, self.first), min(stop, self.last)
        if first >= last:
            return np.zeros((self.excerpt.num_channels, stop - start), np.float32)
        return np.pad(self.read(first, last), ((0, 0), (first - start, stop - last)))

    def read_beside(self, audio: np.ndarray, origin: int, rows: np.ndarray, start: int, stop: int) -> np.ndarray:
        """``read_padded`` for some ``rows``. What lies in ``audio``, as read from ``origin``, is not decoded again."""
        first = min(max(origin, start), stop)
        last = max(min(origin + audio.shape[1], stop), first)
        before, after = (self.read_padded(*edges)[rows] for edges in ((start, first), (last, stop)))
        return np.hstack([before, audio[rows, first - origin : last - origin], after])

    def _native(self, start: int, stop: int) -> np.ndarray:
        start, stop = start + self.excerpt.start, stop + self.excerpt.start
        first, last = (min(max(edge, 0), self.excerpt.num_samples) for edge in (start, stop))
        samples = self.excerpt.read(first, last)
        check_shape(samples.shape)
        check_finite(samples, first, self.excerpt.sampling_rate)
        if (first, last) != (start, stop):  # only the resampler's margins reach outside
            samples = np.pad(samples, ((0, 0), (first - start, stop - last)), mode="edge")
        return np.ascontiguousarray(samples, np.float32)


def resample_blocks(blocks: Iterable[np.ndarray], rate: int, wanted: int, length: int) -> Iterator[np.ndarray]:
    """Resample consecutive mono blocks to exactly ``length`` samples in all, with no lag."""

    def resampled() -> Iterator[np.ndarray]:
        stream = soxr.ResampleStream(rate, wanted, 1)
        yield from map(stream.resample_chunk, blocks)
        yield stream.resample_chunk(np.zeros(rate // 100, np.float32), last=True)  # makes up for any rounding

    for block in blocks if rate == wanted else resampled():
        yield block[: max(length, 0)]
        length -= len(block)


class LiveResampler:
    """Resamples (channels, samples) chunks within 2 ms. soxr's streams hold back too much for live use."""

    def __init__(self, rate: int, wanted: int, channels: int) -> None:
        self.rate, self.wanted = rate, wanted
        self._up, self._down = wanted // math.gcd(rate, wanted), rate // math.gcd(rate, wanted)
        self._reach = 10 * max(self._up, self._down) // self._up + 1  # of resample_poly's filter, in input samples
        self._held, self._periods, self._done = np.empty((channels, 0), np.float32), 0, 0

    def __call__(self, samples: np.ndarray, length: int | None = None) -> np.ndarray:
        """``length`` ends the stream at so many samples in all."""
        first = self._done
        if self.rate == self.wanted:
            self._done += samples.shape[1]
            return samples[:, : None if length is None else max(length - first, 0)]
        from scipy.signal import resample_poly

        self._held = np.pad(
            np.hstack([self._held, samples]), ((0, 0), (0, 0 if length is None else self._down + self._reach))
        )
        settled = (self._periods * self._down + self._held.shape[1] - self._reach) * self._up // self._down
        self._done, origin = max(settled if length is None else length, first), self._periods * self._up
        resampled = resample_poly(self._held, self._up, self._down, axis=1)[:, first - origin : self._done - origin]
        spent = max((self._done * self._down // self._up - self._reach) // self._down - self._periods, 0)
        self._held, self._periods = self._held[:, spent * self._down :], self._periods + spent
        return resampled
