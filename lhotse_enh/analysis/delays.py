"""One delay a microphone, by CSP (GCC-PHAT) over all pairs, so that the delays agree with each other.

A microphone's own peak against the first may be a reflection or chance. The delays that are taken maximise the sum
of all pairs' CSP, in which each pair counts as much as its peak is high.
"""

import functools

import numpy as np
import scipy.fft

from lhotse_enh.audio.block import FRAMING
from lhotse_enh.audio.microphones import MAX_DELAY
from lhotse_enh.dsp import coherence, compiled, floors
from lhotse_enh.dsp.arrays import clear, empty, integers
from lhotse_enh.dsp.compiled import add_scaled, f32, kernel
from lhotse_enh.dsp.mel import SAMPLING_RATE

_UPSAMPLING = 4
LAG_STEP = 1 / (_UPSAMPLING * SAMPLING_RATE)
ZERO_LAG = round(MAX_DELAY / LAG_STEP)
LAGS = LAG_STEP * np.arange(-ZERO_LAG, ZERO_LAG + 1)  # seconds
_COHERENT = 0.12  # the mean phase agreement at a direction; speech from no one place shows about half of it
_INVERTED = 1.2  # a trough so many times deeper than the peak is high shows an inverted microphone
_ANCHORS = 8  # in a larger array each microphone is paired with so many, which keeps the time linear
_SWEEPS = 3  # through the microphones; the delays rarely move after the second


def to_lags(cross: np.ndarray) -> np.ndarray:
    """(..., bins) cross-spectra to (..., lags) CSP."""
    wrapped = scipy.fft.irfft(cross, _UPSAMPLING * FRAMING.length, norm="forward")
    return f32(0.5) * np.concatenate([wrapped[..., -ZERO_LAG:], wrapped[..., : ZERO_LAG + 1]], -1)


def skirts(weights: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """The height of a lone source's CSP so many ``lags`` from its peak, which is 1, for the bins' ``weights``."""
    csp = to_lags(weights + f32(floors.WEIGHT))
    return csp.take(ZERO_LAG + lags, mode="clip") / csp[ZERO_LAG]


@functools.cache
def _pairs(count: int) -> np.ndarray:
    anchors = np.unique(np.arange(_ANCHORS) * count // _ANCHORS).tolist()
    return np.array([(i, j) for i in anchors for j in range(count) if j > i or j not in anchors])


def locate(
    spectra: np.ndarray, weights: np.ndarray, groups: np.ndarray, num_groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each group of frames, (groups, microphones) indices into ``LAGS``, and the pairs' mean CSP at them.

    The arguments are those of ``coherence.phase_agreement``.
    """
    csp = pair_csp(spectra, weights, groups, num_groups)
    found = [peak(np.ascontiguousarray(csp[:, group]), len(spectra)) for group in range(num_groups)]
    return np.array([lags for lags, _ in found]), np.array([height for _, height in found])


def pair_csp(spectra: np.ndarray, weights: np.ndarray, groups: np.ndarray, num_groups: int) -> np.ndarray:
    """(pairs, groups, lags)."""
    return to_lags(coherence.phase_agreement(spectra, weights, _pairs(len(spectra)), groups, num_groups))


def peak(csp: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """The indices into ``LAGS`` of ``count`` microphones that fit their (pairs, lags) CSP best, and its mean there."""
    return _search(np.array([csp, csp[:, ::-1]]), _pairs(count), count)


def is_direction(csp: np.ndarray, top: float, weight: float) -> bool:
    """Whether the ``peak`` of (pairs, lags) CSP, from bins of so much ``weight`` in all, is a source's."""
    return top > _COHERENT * weight and bool((-csp.min(1) < _INVERTED * csp.max(1)).all())


def height(csp: np.ndarray, lags: np.ndarray) -> float:
    """The pairs' mean CSP at the microphones' ``lags``."""
    first, second = _pairs(len(lags)).T
    return float(csp[np.arange(len(csp)), (lags[second] - lags[first] + ZERO_LAG) % len(LAGS)].sum()) / len(csp)


@kernel
def _search(csp: np.ndarray, pairs: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """Coordinate ascent, from the peaks against each anchor in turn. The best end wins.

    ``csp`` is (2, pairs, lags): of each pair's second microphone against its first, and the other way round.
    """
    size = csp.shape[2]
    best, best_total, lags, scores = integers(count), f32(-1e30), integers(count), empty(size)
    for first_pair in range(len(pairs)):
        anchor = pairs[first_pair, 0]
        if first_pair and anchor == pairs[first_pair - 1, 0]:
            continue
        lags[anchor] = ZERO_LAG
        for sweep in range(_SWEEPS + 1):
            for microphone in range(count):
                if microphone == anchor and not sweep:
                    continue
                clear(scores)
                for pair in range(len(pairs)):
                    i, j = pairs[pair, 0], pairs[pair, 1]
                    other = i + j - microphone
                    if (i == microphone or j == microphone) and (sweep > 0 or other == anchor):
                        shift, row = lags[other] - ZERO_LAG, csp[int(i == microphone), pair]
                        add_scaled(scores[max(shift, 0) : size + shift], 1, row[max(-shift, 0) :])
                lags[microphone] = compiled.argmax(scores)
        total = f32(0)
        for pair in range(len(pairs)):
            lag = lags[pairs[pair, 1]] - lags[pairs[pair, 0]] + ZERO_LAG
            total += csp[0, pair, lag] if 0 <= lag < size else f32(0)
        if total > best_total:
            best_total = total
            for microphone in range(count):
                best[microphone] = min(max(lags[microphone] - lags[0] + ZERO_LAG, 0), size - 1)
    return best, float(best_total) / len(pairs)
