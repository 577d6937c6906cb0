"""A spatial class for each speaker, guided by who talks when: the mixture model of guided source separation (GSS).

In each bin a class is a complex angular central Gaussian, which needs no geometry and no delays. A class can only
take the frames of its speaker's turns. Its prior changes from frame to frame, and is shared by a third of the bins.
"""

import numpy as np
from scipy import fft

from lhotse_enh.dsp import compiled, floors, hermitian, maps
from lhotse_enh.dsp.compiled import f32, kernel
from lhotse_enh.dsp.stft import Framing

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
    bands, allowed = maps.mel_bands(len(stft), _PRIOR_BANDS), active.astype(f32)
    masks = np.repeat((allowed / allowed.sum(0))[:, None], len(stft), 1)
    forms = np.repeat(np.einsum("fcpt,fcpt->ft", stft, stft)[None] + f32(floors.POWER), len(active), 0)
    for _ in range(_ROUNDS if (active[0] & ~active[1:-1].any(0)).sum() >= _ALONE else _HARD_ROUNDS):
        priors = np.stack([maps.pool(mask, bands) + f32(_LEAST_PRIOR) for mask in masks]) * allowed[:, None]
        _em_step(stft, priors, bands, masks, forms)
    return masks


def align(stft: np.ndarray, mask: np.ndarray, framing: Framing) -> np.ndarray:
    """Steer any microphones, in place, to the source of a (bins, frames) mask, in step with the first of them.

    Delays find the direct sound. What they leave, reflections and shadows, is taken up by the phases of the principal
    component of the source's covariance. Those are measured against the delay-and-sum, which keeps the output dry.
    Returns the delays.
    """
    covariances, coherences = _covariances(stft, mask * mask)
    coherences /= ((mask * mask).sum(1) + _FEW_FRAMES)[:, None, None]
    delays = _delays(coherences, framing)
    vectors = framing.alignment(delays).T  # (bins, channels)
    covariances *= vectors[:, :, None] * vectors[:, None].conj()
    principal = np.ones_like(vectors)
    for _ in range(2 * _SWEEPS):  # the power method, whose result keeps the phase of its start
        principal = (covariances @ principal[..., None])[..., 0]
        principal /= np.linalg.norm(principal, axis=1, keepdims=True) + 1e-20
    maps.rotate(stft, (vectors * np.exp(-1j * np.angle(principal))).astype(np.complex64))
    return delays - delays[0]


def _delays(coherences: np.ndarray, framing: Framing) -> np.ndarray:
    """Each microphone's, against the best one and then against all the others, from (bins, channels, channels)."""
    count, size, hertz = coherences.shape[1], _UPSAMPLING * framing.length, framing.frequencies
    coherences = coherences * (hertz >= _LOWEST)[:, None, None]
    against = coherences[:, :, np.abs(coherences[hertz < _COHERENT]).mean((0, 2)).argmax()]
    for _ in range(_SWEEPS):
        delays = ((fft.irfft(against, size, axis=0).argmax(0) + size // 2) % size - size // 2) / (size * hertz[1])
        against = ((coherences * (1 - np.eye(count))) @ np.exp(-2j * np.pi * np.outer(hertz, delays))[..., None])[
            ..., 0
        ]
    return delays


@kernel
def _em_step(stft: np.ndarray, priors: np.ndarray, bands: maps.Bands, masks: np.ndarray, forms: np.ndarray) -> None:
    """Fit each class's shape under ``masks`` and its last quadratic ``forms``, and renew both."""
    classes, count, frames = len(masks), stft.shape[1], stft.shape[3]
    rows, work = np.empty((count, count, frames), f32), np.empty((2, frames), f32)
    shape, inverse = np.empty((count, count), np.complex128), np.empty((count, count), np.complex128)
    scores, weights, best = np.empty((classes, frames), f32), work[0], work[1]
    for index in range(len(stft)):
        hermitian.outer_products(stft[index], rows, weights)
        best[:] = -1e30
        for source in range(classes):
            form, mask, score = forms[source, index], masks[source, index], scores[source]
            for t in range(frames):
                weights[t] = mask[t] / form[t]
            shape[:] = 0
            hermitian.covariance(rows, weights, shape)
            log_determinant = f32(np.log(hermitian.invert(shape, floors.BEAM_LOADING, inverse)))
            hermitian.quadratic_form(rows, inverse, form)
            maps.spread_row(priors[source], bands, index, weights)
            for t in range(frames):
                likelihood = -log_determinant - f32(count) * compiled.log(form[t])
                score[t] = likelihood + compiled.log(weights[t] + f32(1e-30)) if weights[t] > 0 else f32(-1e20)
                best[t] = max(best[t], score[t])
        weights[:] = 0
        for source in range(classes):
            for t in range(frames):
                scores[source, t] = compiled.exp(scores[source, t] - best[t])
                weights[t] += scores[source, t]
        for source in range(classes):
            for t in range(frames):
                masks[source, index, t] = scores[source, t] / weights[t]


@kernel
def _covariances(stft: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted sums of outer products, (bins, channels, channels): of the values, and of their phases alone."""
    count, frames = stft.shape[1], stft.shape[3]
    sums, units = np.zeros((2, len(stft), count, count), np.complex64), np.empty((count, 2, frames), f32)
    rows, total = np.empty((count, count, frames), f32), np.empty(frames, f32)
    for index in range(len(stft)):
        hermitian.outer_products(stft[index], rows, total)
        hermitian.covariance(rows, weights[index], sums[0, index])
        for i in range(count):
            for t in range(frames):
                scale = f32(1) / np.sqrt(rows[i, i, t] + f32(1e-20))
                units[i, 0, t], units[i, 1, t] = stft[index, i, 0, t] * scale, stft[index, i, 1, t] * scale
        hermitian.outer_products(units, rows, total)
        hermitian.covariance(rows, weights[index], sums[1, index])
    return sums[0], sums[1]
