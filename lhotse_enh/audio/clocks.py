"""Devices with clocks of their own: how far each runs behind the first, and how fast that changes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy
import soxr

from lhotse_enh.audio.block import Block
from lhotse_enh.audio.reading import Reader
from lhotse_enh.audio.repair import Repair
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.stft import Framing

MAX_LAG = SAMPLING_RATE  # the furthest that a channel is looked for out of step
MAX_DRIFT = 200e-6  # quartz clocks differ by a tenth of this, and cheap ones by half
_FRAMING = Framing(2048, 1024)
_WINDOW = 8  # frames whose cross-spectra are summed; the fastest drift moves under two samples in so many
_TOP = 4000  # hertz; above, little is coherent between devices
_STEPS = 801  # drifts that are tried
_UPSAMPLING = 8
_BATCH = 4  # signals


def on_clock_of(lead: Block, reader: Reader, audio: np.ndarray, repairs: Sequence[Repair]) -> Iterator[Block]:
    """Other devices' blocks, in step with ``lead`` throughout. ``audio`` is all channels there."""
    length = lead.audio.shape[1]
    for repair, behind in zip(repairs, lags(lead.audio[0], [audio[each.channels[0]] for each in repairs]), strict=True):
        start, stop = lead.origin + behind, lead.end + behind + int(MAX_DRIFT * length) + 2
        own = repair.apply_to_own(reader.read_beside(audio, lead.origin, repair.channels, start, stop))[0]
        own = soxr.resample(own.T, SAMPLING_RATE * (1 + drift(lead.audio[0], own[0, :length])), SAMPLING_RATE).T
        yield Block(np.ascontiguousarray(own[:, :length]), replace(repair, lag=behind), lead.level, lead.origin)


def lag(first: np.ndarray, other: np.ndarray) -> int:
    """The samples by which ``other`` runs behind ``first``, by GCC-PHAT. It is chance if they share no sound."""
    return lags(first, [other])[0]


def lags(first: np.ndarray, others: Sequence[np.ndarray]) -> list[int]:
    """``lag`` for several. Transforms take half as long together, so they go in small batches."""
    reach, found = min(MAX_LAG, len(first) // 2), []
    size = scipy.fft.next_fast_len(len(first) + reach, real=True)
    for batch in itertools.batched(others, _BATCH - 1, strict=False):
        spectra = scipy.fft.rfft(np.stack([first, *batch]), size)
        cross = spectra[1:] * spectra[0].conj()
        cross *= 1 / (np.abs(cross) + 1e-20)
        correlations = scipy.fft.irfft(cross, size)[:, np.arange(-reach, reach + 1)]
        found += (np.abs(correlations).argmax(1) - reach).tolist()
    return found


def drift(first: np.ndarray, other: np.ndarray) -> float:
    """The seconds by which ``other`` falls behind ``first`` each second. The two must be within some 20 ms.

    While a source keeps still, drift alone turns the phase of the cross-spectrum, by 2π f drift t. So the product of
    two windows' cross-spectra looks like a pure delay, whatever the room and wherever the source is. This is the
    coherence drift method, summed over all distances between windows.
    """
    windows = len(first) // (_WINDOW * _FRAMING.shift)
    if windows < 3:
        return 0.0
    bins = int(np.searchsorted(_FRAMING.frequencies, _TOP))
    a, b = _FRAMING.spectra(np.stack([first, other]), 0, windows * _WINDOW)[..., : bins + 1]
    cross = b * a.conj()
    cross = (cross / (np.abs(cross) + np.float32(1e-20))).reshape(windows, _WINDOW, -1).mean(1)
    products = scipy.fft.ifft(np.abs(scipy.fft.fft(cross, 2 * windows, axis=0)) ** 2, axis=0)[1:windows]
    correlations = scipy.fft.irfft(products, _UPSAMPLING * _FRAMING.length)
    drifts = np.linspace(-MAX_DRIFT, MAX_DRIFT, _STEPS)
    lags = np.rint(np.outer(np.arange(1, windows) * _WINDOW * _FRAMING.shift * _UPSAMPLING, drifts)).astype(int)
    scores = np.take_along_axis(correlations, lags, 1).sum(0)
    return float(drifts[scores == scores.max()].mean())
