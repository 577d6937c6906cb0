"""The compiled kernels, against their equations as plain loops."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh.diarization import activity, covariances, mixture, seeds
from lhotse_enh.dsp import floors

quick = settings(max_examples=10, deadline=None, derandomize=True)
sizes = {"seed": st.integers(0, 1000), "microphones": st.integers(2, 5), "frames": st.integers(1, 20)}


def random_stft(rng, microphones, frames):
    """As the kernels take it, and as complex (bins, frames, microphones)."""
    stft = rng.standard_normal((4, microphones, 2, frames)).astype(np.float32)
    return stft, (stft[:, :, 0] + 1j * stft[:, :, 1]).swapaxes(1, 2).astype(complex)


def unit_product(z):
    return np.outer(z, z.conj()) / np.vdot(z, z).real


@quick
@given(**sizes)
def test_sums_of_outer_products(seed, microphones, frames):
    rng = np.random.default_rng(seed)
    stft, vectors = random_stft(rng, microphones, frames)
    weights = rng.random((4, 1, frames), np.float32)
    whole, windows = (
        np.zeros((4, microphones, microphones), complex),
        np.zeros((2, -(-frames // 8), *[microphones] * 2), complex),
    )
    for f in range(4):
        for t in range(frames):
            whole[f] += weights[f, 0, t] * unit_product(vectors[f, t])
            windows[f // 2, t // 8] += weights[f, 0, t] * unit_product(vectors[f, t])
    packed = covariances.scatter(stft, weights)[:, 0]
    np.testing.assert_allclose(covariances.unpack(packed), whole, atol=1e-4)
    sums = seeds._window_sums(stft, np.ascontiguousarray(weights[:, 0]), 8, 2)
    np.testing.assert_allclose(covariances.unpack(sums.reshape(*sums.shape[:2], -1)), windows, atol=1e-4)
    a, b = (each - np.trace(each) * np.eye(microphones) / microphones for each in whole[:2])
    np.testing.assert_allclose(np.dot(*covariances.traceless(packed[:2])), np.trace(a @ b).real, atol=1e-3)


@quick
@given(**sizes, classes=st.integers(2, 4))
def test_a_step_of_the_mixture(seed, microphones, frames, classes):
    rng = np.random.default_rng(seed)
    stft, vectors = random_stft(rng, microphones, frames)
    speech, priors = (rng.uniform(0.05, 0.95, (rows, frames)).astype(np.float32) for rows in (4, classes))
    shapes = covariances.scatter(random_stft(rng, microphones, 30)[0], rng.random((4, classes, 30), np.float32) ** 4)

    posteriors, evidence = np.zeros((4, classes, frames)), np.zeros((classes, frames))
    sums = np.zeros((4, classes, microphones, microphones), complex)
    for f, matrices in enumerate(covariances.unpack(shapes)):
        matrices = [b * microphones / np.trace(b).real + floors.SHAPE_LOADING * np.eye(microphones) for b in matrices]
        for t, z in enumerate(vectors[f]):
            forms = np.array([np.vdot(z, np.linalg.solve(b, z)).real for b in matrices])
            presence = [speech[f, t] if k else 1 - speech[f, t] for k in range(classes)]
            prior = priors[:, t] * presence
            joint = prior / np.linalg.det(matrices).real / forms**microphones
            posteriors[f, :, t] = joint / joint.sum()
            for k in range(classes):
                sums[f, k] += microphones * posteriors[f, k, t] * presence[k] * np.outer(z, z.conj()) / forms[k]
                if k:  # the log of the likelihood with the class over that without it
                    ratio = (1.01 - prior[k] / prior.sum()) / (1.01 - posteriors[f, k, t])
                    evidence[k, t] += speech[f, t] * np.log(ratio) / 4

    found = mixture.em_step(stft, speech, priors, shapes)
    np.testing.assert_allclose(found[0], posteriors, atol=1e-3)
    np.testing.assert_allclose(found[1], evidence, atol=1e-2)
    np.testing.assert_allclose(covariances.unpack(found[2]), sums, atol=1e-2)


@quick
@given(seed=st.integers(0, 1000), speakers=st.integers(1, 4))
def test_a_second_that_is_surely_speech_is_in_somebodys_turn(seed, speakers):
    rng = np.random.default_rng(seed)
    probabilities = (rng.dirichlet(np.ones(speakers), 90).T * rng.choice([0.1, 0.9], 90, p=[0.1, 0.9])).repeat(10, 1)
    covered = np.zeros(900, bool)
    for start, stop in (turn for own in activity.turns(probabilities) for turn in own):
        assert 3 <= stop - start <= 300
        covered[start:stop] = True
    np.testing.assert_array_equal(covered, probabilities.sum(0) > 0.5)
