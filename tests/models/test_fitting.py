import numpy as np
import pytest
from scipy import special, stats

from lhotse_enh import InputError
from lhotse_enh.dsp import floors
from lhotse_enh.models import watson
from lhotse_enh.models.gmm import Gmm, em_step, fit_gmm
from lhotse_enh.models.sampling import Sample
from tests.reference import equations

TRUTH = Gmm(
    np.array([0.2, 0.3, 0.5]), np.array([[-26.0, 0], [-20, 4], [-14, -3]]), np.array([[1, 2], [0.5, 1], [2, 0.3]])
)


def draw(count, seed=0):
    rng = np.random.default_rng(seed)
    which = rng.choice(3, count, p=TRUTH.weights)
    return rng.normal(TRUTH.means[which], np.sqrt(TRUTH.variances[which])).astype(np.float32)


def test_likelihood_matches_scipy():
    frames = draw(700)
    scores = stats.norm.logpdf(frames[:, None], TRUTH.means, np.sqrt(TRUTH.variances)).sum(2) + np.log(TRUTH.weights)
    np.testing.assert_allclose(TRUTH.log_likelihood(frames), special.logsumexp(scores, 1), atol=1e-3)


def test_em_recovers_known_parameters_and_never_loses_likelihood():
    frames, history = draw(20000), []
    gmm = fit_gmm(
        lambda: np.array_split(frames, 7), 3, 30, 0, lambda each: history.append(each.log_likelihood(frames).mean())
    )
    order = gmm.means[:, 0].argsort()
    for found, wanted in zip(vars(gmm).values(), vars(TRUTH).values(), strict=True):
        np.testing.assert_allclose(found[order], wanted, atol=0.08)
    assert np.diff(history).min() > -1e-4


def test_fit_is_seeded():
    first, again, other = (fit_gmm(lambda: [draw(900)], 8, 2, seed).means for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_an_empty_gaussian_is_put_to_use():
    gmm, frames = Gmm(TRUTH.weights, TRUTH.means + np.array([[1000], [0], [0]]), TRUTH.variances), draw(3000)
    for _ in range(10):
        gmm = em_step(gmm, [frames])[0]
    assert gmm.weights.min() > 0.05
    assert gmm.weights.sum() == pytest.approx(1)


def test_too_few_frames_are_refused():
    with pytest.raises(InputError, match="50 frames are too few for 8 Gaussians"):
        fit_gmm(lambda: [draw(50)], 8)


def test_sample_is_bounded_and_uniform():
    sample = Sample(500, np.random.default_rng(0))
    for block in np.array_split(np.arange(20000.0)[:, None], 33):
        sample.add(block)
    assert len(np.unique(sample.rows)) == 500
    assert stats.kstest(sample.rows[:, 0] / 20000, "uniform").pvalue > 0.01


def test_watson_odds_match_the_complex_form():
    rng = np.random.default_rng(0)
    spectra, locations = (rng.normal(size=(2, count, 1)) + 1j * rng.normal(size=(2, count, 1)) for count in (30, 6))
    locations /= np.linalg.norm(locations, axis=0)
    centres = np.ascontiguousarray(watson.points(equations.to_stft(locations)).transpose(0, 2, 1))
    weights, kappas = np.float32([[0.2, 0.3, 0.5] * 2]), rng.uniform(1, 20, (1, 6)).astype(np.float32)
    halves = slice(0, 3), slice(3, 6)
    model = watson.Location(
        *(watson.Watson(weights[:, half], centres[:, half], kappas[:, half]) for half in halves), True
    )
    speech, noise = (
        np.array(
            [
                equations.watson_density(x, weights[0, half], locations[:, half, 0].T, kappas[0, half])
                for x in spectra[..., 0].T
            ]
        )
        + floors.DENSITY
        for half in halves
    )
    np.testing.assert_allclose(model.odds(equations.to_stft(spectra))[0], np.log(speech / noise), atol=1e-3)
    wide = watson.Location(
        *(watson.Watson(*(part.repeat(40, 0) for part in each)) for each in (model.speech, model.noise)), True
    )
    found = watson.LocationChoice([wide, wide]).log_likelihoods(equations.to_stft(spectra.repeat(40, 2)))
    np.testing.assert_allclose(found, [np.log((speech + noise) / 2).mean()] * 2, atol=1e-3)


def test_watson_em_recovers_known_parameters():
    centres, kappas, counts = np.array([[1.0, 0, 0], [0, 0.6, 0.8]]), np.array([80.0, 12.0]), [6000, 4000]
    parts = [
        stats.vonmises_fisher(c, k / 2).rvs(n, random_state=0) for c, k, n in zip(centres, kappas, counts, strict=True)
    ]
    data = np.ascontiguousarray(np.concatenate(parts).T[None], np.float32)
    found = watson.fit_watson(data, np.ones((1, 10000), np.float32), watson.initial_watson(1, 2), 30)
    np.testing.assert_allclose(found.weights[0], [0.6, 0.4], atol=0.02)
    np.testing.assert_allclose(found.centres[0], centres, atol=0.03)
    np.testing.assert_allclose(found.concentrations[0], kappas, rtol=0.1)
