"""The weighted minimum-power distortionless (wMPDR) beamformer, from a first estimate y of the target.

    w = R⁻¹ h / (hᴴ R⁻¹ h)        R = Σ x xᴴ / |y|²        h = Σ x y* / Σ |y|²

Frames in which the target is faint weigh most in R, so the beam cancels whatever is heard there: other talkers,
noise, and the target's own echoes.
"""

import numpy as np

from lhotse_enh.dsp import dereverb, floors, hermitian
from lhotse_enh.dsp.arrays import clear, complex_lanes, empty, real_lanes
from lhotse_enh.dsp.compiled import kernel
from lhotse_enh.dsp.lanes import LANES
from lhotse_enh.dsp.transpose import load, store

LOADING = 1e-5


@kernel
def beamform(stft: np.ndarray, beam: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """A new (bins, 2, frames) beam, for y the old ``beam`` times its (bins, frames) ``gains``."""
    count, frames = stft.shape[1], stft.shape[3]
    out, chunk = empty(len(stft), 2, frames), hermitian.chunk_length(count)
    x, y, gain = real_lanes(count, 2, frames), real_lanes(2, frames), real_lanes(frames)
    rows, emphasis, sums = real_lanes(count * count, chunk), real_lanes(1, chunk), real_lanes(1, count * count)
    system, transfer = complex_lanes(count, count + 1), complex_lanes(count)
    for first in range(0, len(stft), LANES):
        load(stft, first, x)
        load(beam, first, y)
        load(gains, first, gain)
        clear(sums)
        clear(transfer)
        energy = floors.POWER
        for t in range(frames):
            y[0, t], y[1, t] = y[0, t] * gain[t], y[1, t] * gain[t]
            energy += y[0, t] * y[0, t] + y[1, t] * y[1, t]
        floor = dereverb.QUIET / frames * energy + floors.POWER
        for start in range(0, frames, chunk):
            now = slice(start, min(start + chunk, frames))
            channels, real, imag = x[:, :, now], y[0, now], y[1, now]
            hermitian.outer_products(channels, rows[:, : len(real)], emphasis[0])
            for t in range(len(real)):
                emphasis[0, t] = 1 / (real[t] * real[t] + imag[t] * imag[t] + floor)
                for i in range(count):
                    transfer[i] += complex(channels[i, 0, t], channels[i, 1, t]) * complex(real[t], 0 - imag[t])
            hermitian.add_product(emphasis, rows[:, : len(real)], sums)
        hermitian.unpack(sums[0], count, 1 / (hermitian.mean_diagonal(sums[0], count) + floors.WEIGHT), system)
        weights, passed = system[:, count], floors.WEIGHT
        for i in range(count):
            weights[i] = transfer[i] = transfer[i] * (1 / energy)
        hermitian.solve(system, count, 1, LOADING)
        for i in range(count):
            passed += (transfer[i].conjugate() * weights[i]).real
        for i in range(count):
            weights[i] *= 1 / passed
        hermitian.apply_weights(x, weights, y)
        store(y, out, first)
    return out
