"""Lanes against plain numbers, and the kernels on them at sizes that cross tiles and chunks."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from lhotse_enh.dsp import beamformer, compiled, floors, maps, mpdr, spatial
from lhotse_enh.dsp.arrays import complex_lanes, real_lanes
from lhotse_enh.dsp.channels import delay_and_sum
from lhotse_enh.dsp.lanes import LANES
from lhotse_enh.dsp.transpose import load, store
from tests.reference import equations

quick = settings(max_examples=20, deadline=None, derandomize=True)
f32 = np.float32


def complex_normal(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def formulas(z, x, out):
    out[0] = z[0] * z[1].conjugate() - 2 * z[1] + x[0]
    out[1] = complex(max(x[0], 0.5) / (1 + x[1] * x[1]), min(z[0].real, z[1].imag))
    out[2] = 1 - z[0] * x[1]
    out[3] = 7


compiled_formulas = compiled.inline(formulas)


@numba.njit
def on_lanes(numbers, reals, results, functions):
    z, x, out, values = complex_lanes(2), real_lanes(2), complex_lanes(4), real_lanes(3)
    for first in range(0, len(numbers), LANES):
        load(numbers, first, z)
        load(reals, first, x)
        compiled_formulas(z, x, out)
        values[0], values[1], values[2] = compiled.exp(x[0]), compiled.log(x[1]), compiled.sqrt(x[1])
        store(out, results, first)
        store(values, functions, first)


@quick
@given(st.integers(1, 50))
def test_lanes_compute_what_numbers_do(bins):
    rng = np.random.default_rng(bins)
    z, x = complex_normal(rng, bins, 2).astype(np.complex64), np.c_[rng.normal(0, 3, bins), rng.lognormal(size=bins)]
    found, wanted, functions = *np.zeros((2, bins + 1, 4), np.complex64), np.zeros((bins, 3), f32)
    on_lanes(z, x.astype(f32), found[:bins], functions)
    for index in range(bins):
        formulas(z[index], x[index], wanted[index])
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    np.testing.assert_allclose(functions, np.c_[np.exp(x[:, 0]), np.log(x[:, 1]), x[:, 1] ** 0.5], 2e-5, 1e-5)


def test_other_types_are_not_read_as_float32():
    with pytest.raises(numba.TypingError):
        maps.mask_gains(np.zeros((2, 2)), 0.0, 1.0)


@quick
@given(st.integers(2, 8), st.integers(1, 300), st.integers(1, 40), st.sampled_from([1, 1e-2, 1e-4, 0]))
def test_the_location_fit_at_any_size_and_condition(count, frames, bins, noise):
    """With little noise the matrices are nearly singular, where float32 inverses go wrong most easily."""
    rng = np.random.default_rng(frames)
    spectra = complex_normal(rng, count, 1, bins) * complex_normal(rng, frames, bins)
    spectra += noise * complex_normal(rng, count, frames, bins)
    prior = rng.normal(0, 2, (bins, frames)).astype(f32)
    located = spatial.locate(equations.to_stft(spectra), prior, 1, 0.1 * np.sqrt(count - 1), 2.0)
    for k in {0, bins // 2, bins - 1}:
        wanted = equations.angular_gaussian_odds(spectra[..., k], special.expit(prior[k]), floors.SHAPE_LOADING)
        np.testing.assert_allclose(located.evidence[k], (0.1 * wanted).clip(-8, 8), atol=5e-3)
    assert np.isfinite(located.beam).all()


@pytest.mark.parametrize("noise", [1e-4, 0])
@pytest.mark.parametrize("count", [2, 8])
def test_beams_leave_a_lone_source_undistorted(count, noise):
    rng = np.random.default_rng(count)
    source, transfer = complex_normal(rng, 200, 33), 1 + 0.3 * complex_normal(rng, count, 1, 33)
    stft = equations.to_stft(transfer * source + noise * complex_normal(rng, count, 200, 33))
    summed = delay_and_sum(stft)
    first = spatial.locate(stft, np.full((33, 200), 3, f32), 1, 1.0, 2.0).beam
    for beam in (first, mpdr.beamform(stft, summed, np.ones((33, 200), f32))):
        assert np.linalg.norm(beam - summed) < 0.02 * np.linalg.norm(summed)


def test_the_level_gain_is_a_microphones_power_over_the_sums():
    rng = np.random.default_rng(0)
    spectra = complex_normal(rng, 50, 20) + complex_normal(rng, 3, 50, 20)
    located = spatial.locate(equations.to_stft(spectra), np.full((20, 50), 20, f32), 0, 0.0, 1.0)
    ratio = np.mean(np.abs(spectra) ** 2) / np.mean(np.abs(spectra.mean(0)) ** 2)
    assert beamformer.level_gain(located.covariances) == pytest.approx(ratio**0.5, rel=1e-4)
