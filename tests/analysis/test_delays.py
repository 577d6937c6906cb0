import itertools

import numpy as np
import pytest

from lhotse_enh.analysis.delays import LAGS, locate, to_lags
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.audio.block import FRAMING, Block
from lhotse_enh.dsp import coherence
from tests.scenes import RATE, desk, hiss, voice


def test_phase_agreement_is_the_weighted_sum_of_unit_cross_spectra():
    rng = np.random.default_rng(0)
    spectra = (rng.normal(size=(3, 7, 5)) + 1j * rng.normal(size=(3, 7, 5))).astype(np.complex64)
    weights, groups = rng.random((7, 5), np.float32), np.array([0, 1, -1, 1, 0, 0, 1])
    pairs, wanted = np.array([(0, 1), (2, 1)]), np.zeros((2, 2, 5), complex)
    for (index, (i, j)), t, k in itertools.product(enumerate(pairs), np.flatnonzero(groups >= 0), range(5)):
        cross = spectra[j, t, k] * spectra[i, t, k].conj()
        wanted[index, groups[t], k] += weights[t, k] * cross / abs(cross)
    found = coherence.phase_agreement(spectra, weights, pairs, groups, 2)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_the_csp_sums_the_bins_at_each_lag():
    cross = np.random.default_rng(0).standard_normal((2, 2 * FRAMING.num_bins), np.float32).view(np.complex64)
    cross[:, 0] = 0  # no weight is ever given to an offset
    wanted = [(cross * np.exp(2j * np.pi * FRAMING.frequencies * lag)).real.sum(1) for lag in LAGS]
    np.testing.assert_allclose(to_lags(cross).T, wanted, atol=1e-3)


@pytest.mark.parametrize("count", [2, 3, 8, 20])
def test_delays_are_found_for_any_number_of_microphones(count):
    audio = desk(count).place(voice(0), 0)
    np.testing.assert_allclose(Scene(Block.of(audio)).talkers.delays[0], desk(count).delays[0], atol=3e-5)


def test_a_false_peak_against_the_first_microphone_is_outvoted():
    """A sound that only two microphones hear makes their pair's highest peak."""
    source, shared, lags = hiss(2 * RATE, 1, 1), hiss(2 * RATE, 1.5, 2), [0, 2, 5, 3, -1]
    audio = np.stack([np.roll(source, lag) for lag in lags])
    audio[[0, 2]] += [shared, np.roll(shared, 40)]
    spectra = Block.of(audio).spectra
    weights, groups = np.ones(spectra.shape[1:], np.float32), np.zeros(spectra.shape[1], int)
    assert LAGS[locate(spectra[[0, 2]], weights, groups, 1)[0][0, 1]] * RATE == pytest.approx(40)
    np.testing.assert_allclose(LAGS[locate(spectra, weights, groups, 1)[0][0]] * RATE, lags, atol=0.26)
