"""One bin's covariances, inverses and beams, for kernels to call on plain numbers or on ``lanes``.

Every sum over frames is a weighted sum of the frames' outer products, which are Hermitian and so are kept *packed*, as
channels² real numbers: the real part on and below the diagonal, the imaginary part above.
"""

from typing import Any

import numpy as np

from lhotse_enh.dsp import compiled, floors
from lhotse_enh.dsp.compiled import f32, inline, subroutine

_CACHED = 512  # lanes of outer products that stay in the fastest cache


@inline
def chunk_length(count: int) -> int:
    """How many frames' outer products to take at once."""
    return max(_CACHED // (count * count) // 4 * 4, 4)


@subroutine
def outer_products(channels: np.ndarray, rows: np.ndarray, total: np.ndarray) -> None:
    """(channels, 2, frames) to packed (channels², frames) ``rows``, and each frame's ``total`` power."""
    count, frames = len(channels), channels.shape[2]
    for t in range(frames):
        total[t] = floors.POWER
    for i in range(count):
        a, b, power = channels[i, 0], channels[i, 1], rows[i * count + i]
        for t in range(frames):
            power[t] = a[t] * a[t] + b[t] * b[t]
            total[t] += power[t]
        for j in range(i):
            c, d, real, imag = channels[j, 0], channels[j, 1], rows[i * count + j], rows[j * count + i]
            for t in range(frames):
                real[t], imag[t] = a[t] * c[t] + b[t] * d[t], b[t] * c[t] - a[t] * d[t]


@subroutine
def add_product(vectors: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """``out += vectors @ matrix.T``, two rows by four columns at a time so that the sums do not wait for each other.

    For weights and outer products that gives covariances. For ``precision``s and their transpose, it gives xᴴ B⁻¹ x.
    """
    last = len(matrix) - 1
    for row in range(0, len(vectors), 2):
        other = min(row + 1, len(vectors) - 1)
        u, v, upper, lower = vectors[row], vectors[other], out[row], out[other]
        for i in range(0, len(matrix), 4):
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            a, b, c, d, e, f, g, h = upper[i], upper[j], upper[k], upper[m], lower[i], lower[j], lower[k], lower[m]
            for n in range(matrix.shape[1]):
                w, x, y, z = matrix[i, n], matrix[j, n], matrix[k, n], matrix[m, n]
                a, b, c, d = a + u[n] * w, b + u[n] * x, c + u[n] * y, d + u[n] * z
                e, f, g, h = e + v[n] * w, f + v[n] * x, g + v[n] * y, h + v[n] * z
            upper[i], upper[j], upper[k], upper[m], lower[i], lower[j], lower[k], lower[m] = a, b, c, d, e, f, g, h


@inline
def mean_diagonal(packed: np.ndarray, count: int) -> Any:
    total = packed[0]
    for i in range(1, count):
        total += packed[i * count + i]
    return total / f32(count)


@subroutine
def unpack(packed: np.ndarray, count: int, scale: Any, matrix: np.ndarray) -> None:
    """The whole complex matrix, times ``scale``, into the first columns of ``matrix``."""
    for i in range(count):
        matrix[i, i] = scale * packed[i * count + i]
        for j in range(i):
            entry = complex(scale * packed[i * count + j], scale * packed[j * count + i])
            matrix[i, j], matrix[j, i] = entry, entry.conjugate()


@subroutine
def solve(system: np.ndarray, size: int, columns: int, loading: Any) -> None:
    """Replace P by (R + loading)⁻¹ P, given [R P] with the upper triangle of a Hermitian R.

    R's diagonal is left with the pivots, whose product is the determinant.
    """
    for k in range(size):
        pivot = max(system[k, k].real + loading, loading)
        system[k, k], scale = pivot, 1 / pivot
        for i in range(k + 1, size):
            factor = system[k, i].conjugate() * scale
            for j in range(i, size + columns):
                system[i, j] -= factor * system[k, j]
        for j in range(k + 1, size + columns):
            system[k, j] *= scale
    for k in range(size - 1, 0, -1):
        for i in range(k):
            for j in range(size, size + columns):
                system[i, j] -= system[i, k] * system[k, j]


@subroutine
def precision(packed: np.ndarray, loading: float, system: np.ndarray, out: np.ndarray) -> Any:
    """Write the row whose product with a packed x xᴴ is xᴴ B⁻¹ x, and return B's log determinant.

    B is ``packed`` at a mean diagonal of one, and loaded. ``system`` is complex (channels, 2 channels).
    """
    count = len(system)
    unpack(packed, count, 1 / (mean_diagonal(packed, count) + floors.WEIGHT), system)
    for i in range(count):
        for j in range(count):
            system[i, count + j] = int(i == j)
    solve(system, count, count, loading)
    for i in range(count):
        out[i * count + i] = system[i, count + i].real
        for j in range(i):  # from both triangles, whose rounding errors are large and cancel
            entry = system[i, count + j] + system[j, count + i].conjugate()
            out[i * count + j], out[j * count + i] = entry.real, entry.imag
    determinant = 1.0
    for i in range(count):
        determinant *= system[i, i].real
    return compiled.log(determinant)


@subroutine
def apply_weights(channels: np.ndarray, weights: np.ndarray, beam: np.ndarray) -> None:
    """The (2, frames) output, wᴴ x."""
    for t in range(channels.shape[2]):
        total = weights[0].conjugate() * complex(channels[0, 0, t], channels[0, 1, t])
        for i in range(1, len(channels)):
            total += weights[i].conjugate() * complex(channels[i, 0, t], channels[i, 1, t])
        beam[0, t], beam[1, t] = total.real, total.imag
