"""Powers and phase agreement of (channels, frames, bins) spectra, from which channels are judged and talkers found."""

import numpy as np

from lhotse_enh.dsp import compiled
from lhotse_enh.dsp.arrays import as_floats, empty, zeros
from lhotse_enh.dsp.compiled import f32, kernel


@kernel
def powers(spectra: np.ndarray) -> np.ndarray:
    out = empty(len(spectra), spectra.shape[1], spectra.shape[2])
    flat, parts = as_floats(out), as_floats(spectra)
    for index in range(len(flat)):
        flat[index] = parts[2 * index] * parts[2 * index] + parts[2 * index + 1] * parts[2 * index + 1]
    return out


def phase_agreement(
    spectra: np.ndarray, weights: np.ndarray, pairs: np.ndarray, groups: np.ndarray, num_groups: int
) -> np.ndarray:
    """Weighted sums of unit cross-spectra Xj Xi* / |Xj Xi|, as (pairs, groups, bins).

    ``weights`` is (frames, bins), and each row of ``pairs`` is (i, j). ``groups`` says which sum each frame goes
    into; a frame of group -1 is skipped.
    """
    return _sum_unit_products(spectra, weights, pairs, groups, num_groups).view(np.complex64)


@kernel
def _sum_unit_products(
    spectra: np.ndarray, weights: np.ndarray, pairs: np.ndarray, groups: np.ndarray, num_groups: int
) -> np.ndarray:
    count, frames, bins = spectra.shape
    out, parts = zeros(len(pairs), num_groups, 2 * bins), as_floats(spectra, count, frames, 2 * bins)
    real, imag = empty(count, bins), empty(count, bins)
    for t in range(frames):
        if groups[t] < 0:
            continue
        for channel in range(count):
            for k in range(bins):
                a, b = parts[channel, t, 2 * k], parts[channel, t, 2 * k + 1]
                scale = compiled.sqrt(weights[t, k] / (a * a + b * b + f32(1e-20)))
                real[channel, k], imag[channel, k] = a * scale, b * scale
        for pair in range(len(pairs)):
            i, j, group = pairs[pair, 0], pairs[pair, 1], groups[t]
            for k in range(bins):
                out[pair, group, 2 * k] += real[j, k] * real[i, k] + imag[j, k] * imag[i, k]
                out[pair, group, 2 * k + 1] += imag[j, k] * real[i, k] - real[j, k] * imag[i, k]
    return out
