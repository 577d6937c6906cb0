"""Devices with clocks of their own: how far each runs behind the first, and how fast that changes."""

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


def on_clock_of(lead: Block, reader: Reader, audio: np.ndarray, repair: Repair) -> Block:
    """Another device's block, in step with ``lead`` throughout. ``audio`` is all channels there."""
    length = lead.audio.shape[1]
    behind = lag(lead.audio[0], audio[repair.channels[0]])
    start = lead.origin + behind
    audio = repair.apply(reader.read_padded(start, start + length + int(MAX_DRIFT * length) + 2))[0]
    audio = soxr.resample(audio.T, SAMPLING_RATE * (1 + drift(lead.audio[0], audio[0, :length])), SAMPLING_RATE).T
    return Block(np.ascontiguousarray(audio[:, :length]), replace(repair, lag=behind), lead.level, lead.origin)


def lag(first: np.ndarray, other: np.ndarray) -> int:
    """The samples by which ``other`` runs behind ``first``, by GCC-PHAT. It is chance if they share no sound."""
    reach = min(MAX_LAG, len(first) // 2)
    size = scipy.fft.next_fast_len(len(first) + reach, real=True)
    cross = scipy.fft.rfft(other, size) * scipy.fft.rfft(first, size).conj()
    correlation = np.abs(np.roll(scipy.fft.irfft(cross / (np.abs(cross) + 1e-20), size), reach)[: 2 * reach + 1])
    return int(correlation.argmax()) - reach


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
