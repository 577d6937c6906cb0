"""Log-mel compensation by a vector Taylor series, and the factorial model's second factor, which restrains it."""

import numpy as np

from lhotse_enh.dsp import compiled
from lhotse_enh.dsp.arrays import as_floats, empty
from lhotse_enh.dsp.compiled import f32, kernel

Mixture = tuple[np.ndarray, np.ndarray, np.ndarray]  # weights, means, variances


def compensation(
    levels: np.ndarray, speech: Mixture, noise: Mixture, pull: np.ndarray, temperature: float = 1.0
) -> np.ndarray:
    """The MMSE estimate of g = y - x for (bands, frames) log powers y, over all pairs of Gaussians.

    ``pull`` (bands, frames) is Σx / ψ, the strength of the factor that draws g to zero. At 0 this is plain VTS.
    """
    log_weights = np.log(np.outer(noise[0], speech[0]) + 1e-30).astype(f32).ravel()
    parts = (np.ascontiguousarray(part.T, f32) for part in (*speech[1:], *noise[1:]))
    return _compensate(levels, pull, log_weights, _tables(*parts), temperature)


@kernel
def _tables(mean_x: np.ndarray, var_x: np.ndarray, mean_n: np.ndarray, var_n: np.ndarray) -> np.ndarray:
    """(bands, 5, pairs): μy, 1 / Σy, 1 / Σx, μg and Σg / Σx."""
    bands, size = mean_x.shape
    out = empty(bands, 5, mean_n.shape[1], size)
    for band in range(bands):
        for j in range(mean_n.shape[1]):
            mean, variance = mean_n[band, j], var_n[band, j]
            shift, share = out[band, 3, j], out[band, 4, j]
            for k in range(size):
                gap = mean - mean_x[band, k]
                shift[k] = max(gap, f32(0)) + compiled.log(f32(1) + compiled.exp(-abs(gap)))
                share[k] = compiled.sigmoid(gap)
            for k in range(size):
                out[band, 0, j, k] = mean_x[band, k] + shift[k]
                out[band, 2, j, k] = f32(1) / var_x[band, k]
            for k in range(size):
                rest = f32(1) - share[k]
                out[band, 1, j, k] = f32(1) / (rest * rest * var_x[band, k] + share[k] * share[k] * variance)
                share[k] = share[k] * share[k] * (var_x[band, k] + variance) / var_x[band, k]
    return as_floats(out, bands, 5, mean_n.shape[1] * size)


@kernel
def _compensate(
    levels: np.ndarray, pull: np.ndarray, log_weights: np.ndarray, tables: np.ndarray, temperature: float
) -> np.ndarray:
    bands, frames = levels.shape
    out, scores, products = empty(bands, frames), empty(len(log_weights)), empty(len(log_weights))
    for t in range(frames):
        for k in range(len(scores)):
            scores[k], products[k] = 0, 1
        for band in range(bands):
            y, c = levels[band, t], pull[band, t]
            for k in range(len(scores)):
                precision, gap = tables[band, 1, k] + c * tables[band, 2, k], y - tables[band, 0, k]
                scores[k] -= precision * gap * gap
                products[k] *= precision
            if band % 10 == 9 or band == bands - 1:  # one logarithm serves ten bands
                for k in range(len(scores)):
                    scores[k] += compiled.log(products[k])
                    products[k] = 1
        scale = f32(0.5 / temperature)
        for k in range(len(scores)):
            scores[k] = scores[k] * scale + log_weights[k]
        compiled.softmax(scores)
        for band in range(bands):
            c, total = pull[band, t], f32(0)
            for k in range(len(scores)):
                total += scores[k] * tables[band, 3, k] / (f32(1) + c * tables[band, 4, k])
            out[band, t] = total
    return out
