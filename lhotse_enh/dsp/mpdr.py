"""The weighted minimum-power distortionless (wMPDR) beamformer, from a first estimate y of the target.

    w = R⁻¹ h / (hᴴ R⁻¹ h)        R = Σ x xᴴ / |y|²        h = Σ x y* / Σ |y|²

Frames in which the target is faint weigh most in R, so the beam cancels whatever is heard there: other talkers,
noise, and the target's own echoes.
"""

import numpy as np

from lhotse_enh.dsp import dereverb, floors, hermitian
from lhotse_enh.dsp.compiled import dot, f32, kernel

LOADING = 1e-5


@kernel
def beamform(stft: np.ndarray, beam: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """A new (bins, 2, frames) beam, for y the old ``beam`` times its (bins, frames) ``gains``."""
    count, frames = stft.shape[1], stft.shape[3]
    out, rows, work = np.empty_like(beam), np.empty((count, count, frames), f32), np.empty((3, frames), f32)
    matrix, inverse = np.empty((count, count), np.complex128), np.empty((count, count), np.complex128)
    transfer, weights = np.empty(count, np.complex128), np.empty(count, np.complex128)
    real, imag, emphasis = work[0], work[1], work[2]
    for index in range(len(stft)):
        hermitian.outer_products(stft[index], rows, emphasis)
        for t in range(frames):
            real[t], imag[t] = beam[index, 0, t] * gains[index, t], beam[index, 1, t] * gains[index, t]
        energy = dot(real, real) + dot(imag, imag) + f32(floors.POWER)
        floor = f32(dereverb.QUIET / frames) * energy + f32(floors.POWER)
        for t in range(frames):
            emphasis[t] = f32(1) / (real[t] * real[t] + imag[t] * imag[t] + floor)
        matrix[:] = 0
        hermitian.covariance(rows, emphasis, matrix)
        hermitian.invert(matrix, LOADING, inverse)
        for i in range(count):
            a, b = stft[index, i, 0], stft[index, i, 1]
            transfer[i] = complex(dot(a, real) + dot(b, imag), dot(b, real) - dot(a, imag)) / energy
        passed = floors.WEIGHT
        for i in range(count):
            weights[i] = 0
            for j in range(count):
                weights[i] += inverse[i, j] * transfer[j]
            passed += (transfer[i].conjugate() * weights[i]).real
        for i in range(count):
            weights[i] /= passed
        hermitian.apply_weights(stft[index], weights, out[index])
    return out
