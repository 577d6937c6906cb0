"""Recorders that were started at different times, found from the rise and fall of their levels.

This is done once for a recording, to within some milliseconds. ``clocks`` takes up the rest, block by block.
"""

import zlib
from dataclasses import replace

import numpy as np
from numpy import fft

from lhotse_enh.audio.excerpt import Excerpt

MAX_OFFSET = 65.0  # seconds
_STEPS = 100  # of an envelope, each second
_NEAR = 0.8  # seconds: a smaller offset is within the reach of each block's own search
_PROBE, _SEARCH = 10.0, 120.0  # seconds from the middle: enough to see that all is well, and to find what is not
_SYLLABLE = 4  # steps over which a change in level is taken
_ALIKE = 0.25  # the correlation of such changes on two microphones in one room; unrelated sounds stay under 0.15
_CLEAR = 7.0  # standard deviations by which the true offset stands out among all others
_BLOCK = 3000  # steps read at once
_REMEMBERED = 64  # recordings

_found: dict[tuple[int, int], np.ndarray] = {}  # by a recording's length and a checksum, since each of its cuts asks
_last: tuple[object, object, np.ndarray] = None, None, np.zeros(1, int)


def synchronised(recording: Excerpt, source: object = None, channels: object = None) -> Excerpt:
    """All channels on the first one's clock, silent where their recorder was not running.

    Calls that follow each other for the very same ``source`` object and equal ``channels`` look only once.
    """
    global _last
    last_source, last_channels, offsets = _last
    if source is None or source is not last_source or channels != last_channels:
        offsets = _offsets(recording)
        _last = source, channels, offsets
    if not offsets.any():
        return recording

    def read(first: int, last: int) -> np.ndarray:
        samples = np.zeros((len(offsets), last - first), np.float32)
        for offset in set(offsets.tolist()):
            low, high = max(first + offset, 0), min(last + offset, recording.num_samples)
            if low < high:
                rows = offsets == offset
                samples[rows, low - first - offset : high - first - offset] = recording.read(low, high)[rows]
        return samples

    return replace(recording, read=read)


def _offsets(recording: Excerpt) -> np.ndarray:
    """The samples by which each channel runs behind the first, or 0 if that is little or they share no sound."""
    hop = recording.sampling_rate // _STEPS
    steps = recording.num_samples // hop
    if steps < 1.5 * _PROBE * _STEPS:
        return np.zeros(1, int)

    def middle(seconds: float) -> np.ndarray:
        reach = round(seconds * _STEPS / 2)
        return _changes(recording, max(steps // 2 - reach, 0), min(steps // 2 + reach, steps), hop)

    probe = middle(_PROBE)
    if (_correlations(probe, round(_NEAR * _STEPS))[1:].max(1) > _ALIKE).all():
        return np.zeros(1, int)
    if (offsets := _found.get(key := (recording.num_samples, zlib.crc32(probe.tobytes())))) is None:
        reach = min(round(MAX_OFFSET * _STEPS), steps - round(_PROBE * _STEPS / 2))
        correlations = _correlations(middle(_SEARCH + 2 * MAX_OFFSET), reach)
        lags = correlations.argmax(1) - reach
        lags *= (correlations.max(1) > _CLEAR * correlations.std(1)) & (np.abs(lags) > _NEAR * _STEPS)
        for index, lag in enumerate(lags):  # one device's microphones must move together
            lags[index] = lags[np.argmax(np.abs(lags - lag) <= _SYLLABLE)]
        if len(_found) >= _REMEMBERED:
            _found.clear()
        offsets = _found[key] = hop * lags
    return offsets


def _changes(recording: Excerpt, first: int, last: int, hop: int) -> np.ndarray:
    """(channels, steps): how the log power above the hum changes, between two steps."""
    powers = []
    for start in range(first, last, _BLOCK):
        samples = recording.read(start * hop, min(start + _BLOCK, last) * hop)
        slopes = np.diff(samples.reshape(len(samples), -1, hop))
        powers.append(np.einsum("cts,cts->ct", slopes, slopes))
    power = np.nan_to_num(np.hstack(powers).astype(float), posinf=0)  # the reader names such samples
    levels = np.log(power + 1e-2 * power.mean(1, keepdims=True) + 1e-30)
    return levels[:, _SYLLABLE:] - levels[:, :-_SYLLABLE]


def _correlations(changes: np.ndarray, reach: int) -> np.ndarray:
    """(channels, 2 reach + 1): of each channel with the first, from ``reach`` steps ahead of it to so many behind."""
    size = 1 << (changes.shape[1] + reach).bit_length()
    spectra = fft.rfft(changes / (np.linalg.norm(changes, axis=1, keepdims=True) + 1e-9), size)
    return np.roll(fft.irfft(spectra * spectra[0].conj(), size), reach, 1)[:, : 2 * reach + 1]
