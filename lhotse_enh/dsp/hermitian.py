"""One bin's covariances, inverses and beams, for kernels to call.

Every sum over frames is a weighted sum of the frames' outer products, which are Hermitian and so are kept as
channels² real rows: the real part on and below the diagonal, the imaginary part above.
"""

import numpy as np

from lhotse_enh.dsp import floors
from lhotse_enh.dsp.compiled import add_scaled, dot, f32, inline


@inline
def outer_products(channels: np.ndarray, rows: np.ndarray, total: np.ndarray) -> None:
    """One bin's (channels, 2, frames) to (channels, channels, frames) ``rows``, and each frame's ``total`` power."""
    total[:] = floors.POWER
    for i in range(len(channels)):
        a, b = channels[i, 0], channels[i, 1]
        for frame in range(len(total)):
            rows[i, i, frame] = a[frame] * a[frame] + b[frame] * b[frame]
            total[frame] += rows[i, i, frame]
        for j in range(i):
            c, d, real, imag = channels[j, 0], channels[j, 1], rows[i, j], rows[j, i]
            for frame in range(len(total)):
                real[frame] = a[frame] * c[frame] + b[frame] * d[frame]
                imag[frame] = b[frame] * c[frame] - a[frame] * d[frame]


@inline
def covariance(rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Add the weighted outer products to the complex matrix ``out``."""
    for i in range(len(rows)):
        out[i, i] += dot(rows[i, i], weights)
        for j in range(i):
            real, imag, real_sum, imag_sum = rows[i, j], rows[j, i], f32(0), f32(0)
            for frame in range(len(weights)):
                real_sum += real[frame] * weights[frame]
                imag_sum += imag[frame] * weights[frame]
            out[i, j] += complex(real_sum, imag_sum)
            out[j, i] = out[i, j].conjugate()


@inline
def mean_diagonal(matrix: np.ndarray) -> float:
    total = 0.0
    for i in range(len(matrix)):
        total += matrix[i, i].real
    return total / len(matrix)


@inline
def invert(matrix: np.ndarray, loading: float, out: np.ndarray) -> float:
    """Invert a Hermitian matrix, scaled to a mean diagonal of one and loaded. Returns the determinant of that."""
    size, scale, determinant = len(matrix), 1 / (mean_diagonal(matrix) + floors.WEIGHT), 1.0
    if size == 2:  # the usual array, for which the loops below cost several times their arithmetic
        a, b, c = matrix[0, 0].real * scale + loading, matrix[0, 1] * scale, matrix[1, 1].real * scale + loading
        determinant = max(a * c - (b * b.conjugate()).real, 1e-3 * loading * a)
        scale = 1 / determinant
        out[0, 0], out[0, 1], out[1, 0], out[1, 1] = c * scale, -b * scale, -b.conjugate() * scale, a * scale
        return determinant
    for i in range(size):
        for j in range(size):
            out[i, j] = matrix[i, j] * scale + (loading if i == j else 0.0)
    for k in range(size):
        pivot = max(out[k, k].real, 1e-3 * loading)
        determinant *= pivot
        out[k, k] = 1
        for j in range(size):
            out[k, j] *= 1 / pivot
        for i in range(size):
            if i != k:
                factor = out[i, k]
                out[i, k] = 0
                for j in range(size):
                    out[i, j] -= factor * out[k, j]
    return determinant


@inline
def quadratic_form(rows: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """xᴴ matrix x for each frame, and never zero."""
    out[:] = 0
    for i in range(len(rows)):
        add_scaled(out, matrix[i, i].real, rows[i, i])
        for j in range(i):
            real, imag, a, b = rows[i, j], rows[j, i], f32(2 * matrix[i, j].real), f32(2 * matrix[i, j].imag)
            for frame in range(len(out)):
                out[frame] += a * real[frame] + b * imag[frame]
    for frame in range(len(out)):
        out[frame] = max(out[frame], f32(0)) + f32(floors.POWER)


@inline
def apply_weights(channels: np.ndarray, weights: np.ndarray, beam: np.ndarray) -> None:
    """One bin's (2, frames) output, wᴴ x."""
    beam[:] = 0
    for channel in range(len(channels)):
        a, b, real, imag = (
            f32(weights[channel].real),
            f32(weights[channel].imag),
            channels[channel, 0],
            channels[channel, 1],
        )
        for frame in range(len(real)):
            beam[0, frame] += a * real[frame] + b * imag[frame]
            beam[1, frame] += a * imag[frame] - b * real[frame]
