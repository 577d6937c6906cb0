"""A spatial class for each speaker, guided by who talks when: the mixture model of guided source separation (GSS).

In each bin a class is a complex angular central Gaussian, which needs no geometry and no delays. A class can only
take the frames of its speaker's turns. Its prior changes from frame to frame, and is shared by a third of the bins.
"""

import numpy as np
from scipy import fft

from lhotse_enh.dsp import compiled, floors, hermitian, mel
from lhotse_enh.dsp.arrays import clear, complex_lanes, real_lanes
from lhotse_enh.dsp.channels import rotate
from lhotse_enh.dsp.compiled import f32, kernel, subroutine
from lhotse_enh.dsp.lanes import LANES
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.dsp.transpose import load, store

_ROUNDS = 3  # of EM, where the target is heard alone; that is so good a start that more change nothing
_HARD_ROUNDS = 6  # where it is not
_ALONE = 40  # frames
_SWEEPS = 3  # of the searches for the delays and the principal component
_PRIOR_BANDS = 3
_LEAST_PRIOR = 0.02  # of a class during its own turns
_LOWEST, _COHERENT = 200, 4000  # hertz: below is hum, and above little is coherent between devices
_UPSAMPLING = 4
_FEW_FRAMES = 3.0  # a bin that the target holds in no more frames counts less towards its delays


def posteriors(stft: np.ndarray, active: np.ndarray) -> np.ndarray:
    """(classes, bins, frames), for (classes, frames) flags: the target's first, and last the noise's, all true."""
    (bins, count, _, frames), allowed = stft.shape, active.astype(f32)
    spreading, pooling = mel.spreading(bins, _PRIOR_BANDS), mel.pooling(bins, _PRIOR_BANDS)
    masks, shapes = np.empty((bins, len(active), frames), f32), np.zeros((bins, len(active), count * count), f32)
    shapes[..., :: count + 1] = 1  # so that the first pass tells no class from another
    priors = np.repeat(allowed[:, None], _PRIOR_BANDS, 1)
    _em_step(stft, priors, spreading, masks, shapes)
    for _ in range(_ROUNDS if (active[0] & ~active[1:-1].any(0)).sum() >= _ALONE else _HARD_ROUNDS):
        priors = (pooling @ masks.swapaxes(0, 1) + f32(_LEAST_PRIOR)) * allowed[:, None]
        _em_step(stft, priors, spreading, masks, shapes)
    return masks.swapaxes(0, 1)


def align(stft: np.ndarray, mask: np.ndarray, framing: Framing) -> np.ndarray:
    """Steer any microphones, in place, to the source of a (bins, frames) mask, in step with the first of them.

    Delays find the direct sound. What they leave, reflections and shadows, is taken up by the phases of the principal
    component of the source's covariance. Those are measured against the delay-and-sum, which keeps the output dry.
    Returns the delays.
    """
    sums = np.empty((2, len(stft), stft.shape[1], stft.shape[1]), np.complex64)
    _covariances(stft, mask * mask, sums[0], sums[1])
    covariances, coherences = sums
    coherences /= ((mask * mask).sum(1) + _FEW_FRAMES)[:, None, None]
    delays = _delays(coherences, framing)
    vectors = framing.alignment(delays).T  # (bins, channels)
    covariances *= vectors[:, :, None] * vectors[:, None].conj()
    principal = np.ones_like(vectors)
    for _ in range(2 * _SWEEPS):  # the power method, whose result keeps the phase of its start
        principal = (covariances @ principal[..., None])[..., 0]
        principal /= np.linalg.norm(principal, axis=1, keepdims=True) + 1e-20
    rotate(stft, (vectors * np.exp(-1j * np.angle(principal))).astype(np.complex64))
    return delays - delays[0]


def _delays(coherences: np.ndarray, framing: Framing) -> np.ndarray:
    """Each microphone's, against the best one and then against all the others, from (bins, channels, channels)."""
    count, size, hertz = coherences.shape[1], _UPSAMPLING * framing.length, framing.frequencies
    coherences = coherences * (hertz >= _LOWEST)[:, None, None]
    against = coherences[:, :, np.abs(coherences[hertz < _COHERENT]).mean((0, 2)).argmax()]
    between = coherences * (1 - np.eye(count, dtype=f32))
    for _ in range(_SWEEPS):
        delays = ((fft.irfft(against, size, axis=0).argmax(0) + size // 2) % size - size // 2) / (size * hertz[1])
        against = np.matvec(between, np.exp(-2j * np.pi * np.outer(hertz, delays)).astype(np.complex64))
    return delays


@subroutine
def _classify(scores: np.ndarray, forms: np.ndarray, offsets: np.ndarray, count: int, weights: np.ndarray) -> None:
    """Turn (classes, frames) priors in ``scores`` into posteriors, and give their ``weights`` in the next shapes."""
    for t in range(scores.shape[1]):
        best, total = -1e30, 0.0
        for source in range(len(scores)):
            forms[source, t] = max(forms[source, t], 0) + floors.POWER
            likelihood = 0 - offsets[source] - count * compiled.log(forms[source, t])
            weights[source, t] = min(likelihood, 1e30 * scores[source, t] - 1e4)  # a class with no prior never leads
            best = max(best, weights[source, t])
        for source in range(len(scores)):
            scores[source, t] *= compiled.exp(weights[source, t] - best)
            total += scores[source, t]
        for source in range(len(scores)):
            scores[source, t] /= total
            weights[source, t] = scores[source, t] / forms[source, t]


@kernel
def _em_step(
    stft: np.ndarray, priors: np.ndarray, spreading: np.ndarray, all_masks: np.ndarray, all_shapes: np.ndarray
) -> None:
    """The masks under the shapes and the (classes, bands, frames) ``priors``, and the shapes under those masks."""
    classes, count, frames = len(priors), stft.shape[1], stft.shape[3]
    size, chunk = count * count, hermitian.chunk_length(count)
    channels, masks, bands = real_lanes(count, 2, frames), real_lanes(classes, frames), real_lanes(priors.shape[1])
    rows, forms, weights = real_lanes(size, chunk), real_lanes(classes, chunk), real_lanes(classes, chunk)
    shapes, precisions, offsets = real_lanes(classes, size), real_lanes(classes, size), real_lanes(classes)
    system = complex_lanes(count, 2 * count)
    for first in range(0, len(stft), LANES):
        load(stft, first, channels)
        load(all_shapes, first, shapes)
        load(spreading, first, bands)
        for source in range(classes):
            offsets[source] = hermitian.precision(shapes[source], floors.BEAM_LOADING, system, precisions[source])
        clear(shapes)
        clear(masks)
        for start in range(0, frames, chunk):
            now = slice(start, min(start + chunk, frames))
            products = rows[:, : now.stop - start]
            hermitian.outer_products(channels[:, :, now], products, weights[0])
            clear(forms)
            for source in range(classes):
                for t in range(start, now.stop):
                    for band in range(len(bands)):
                        masks[source, t] += bands[band] * priors[source, band, t]
            hermitian.add_product(precisions, products.T, forms)
            _classify(masks[:, now], forms, offsets, count, weights)
            hermitian.add_product(weights, products, shapes)
        store(masks, all_masks, first)
        store(shapes, all_shapes, first)


@kernel
def _covariances(stft: np.ndarray, all_weights: np.ndarray, of_values: np.ndarray, of_phases: np.ndarray) -> None:
    """Weighted sums of outer products, complex (bins, channels, channels): of the values, and of their phases alone."""
    count, frames = stft.shape[1], stft.shape[3]
    channels, weights, chunk = real_lanes(count, 2, frames), real_lanes(1, frames), hermitian.chunk_length(count)
    rows, total = real_lanes(count * count, chunk), real_lanes(chunk)
    sums, matrix = real_lanes(1, count * count), complex_lanes(count, count)
    for first in range(0, len(stft), LANES):
        load(stft, first, channels)
        load(all_weights, first, weights)
        for out in (of_values, of_phases):
            clear(sums)
            for start in range(0, frames, chunk):
                now = slice(start, min(start + chunk, frames))
                hermitian.outer_products(channels[:, :, now], rows[:, : now.stop - start], total)
                hermitian.add_product(weights[:, now], rows[:, : now.stop - start], sums)
            hermitian.unpack(sums[0], count, 1, matrix)
            store(matrix, out, first)
            for i in range(count):
                real, imag = channels[i, 0], channels[i, 1]
                for t in range(frames):
                    scale = 1 / compiled.sqrt(real[t] * real[t] + imag[t] * imag[t] + 1e-20)
                    real[t], imag[t] = real[t] * scale, imag[t] * scale
