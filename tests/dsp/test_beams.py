"""The meeting front end's kernels against their equations."""

import numpy as np

from lhotse_enh.dsp import dereverb, floors, guided, mel, mpdr
from lhotse_enh.dsp.stft import Framing
from tests.reference.equations import to_stft


def complex_normal(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def test_wmpdr():
    rng = np.random.default_rng(0)
    x, beam, gains = complex_normal(rng, 4, 60, 3), complex_normal(rng, 1, 60, 3), rng.random((3, 60), np.float32)
    found = mpdr.beamform(to_stft(x), np.ascontiguousarray(to_stft(beam)[:, 0]), gains)
    for k in range(3):
        y = beam[0, :, k] * gains[k]
        variances = np.abs(y) ** 2 + dereverb.QUIET * np.mean(np.abs(y) ** 2)
        matrix = sum(np.outer(x[:, t, k], x[:, t, k].conj()) / variances[t] for t in range(60))
        transfer = x[..., k] @ y.conj() / (y @ y.conj())
        weights = np.linalg.solve(matrix, transfer)
        wanted = weights.conj() @ x[..., k] / (weights.conj() @ transfer)
        np.testing.assert_allclose(found[k, 0] + 1j * found[k, 1], wanted, atol=1e-3)


def test_guided_classes():
    rng = np.random.default_rng(1)
    count, frames, bins = 3, 100, 17
    x, time = complex_normal(rng, count, frames, bins), np.arange(frames)
    active = np.stack([time < 70, time >= 50, time >= 0])
    units = x / np.linalg.norm(x, axis=0)
    masks, forms = np.repeat((active / active.sum(0))[:, None], bins, 1), np.ones((3, bins, frames))
    for _ in range(3):
        priors = mel.spreading(bins, 3) @ (mel.pooling(bins, 3) @ masks + 0.02) * active[:, None]
        for source, k in np.ndindex(3, bins):
            z = units[..., k]
            shape = (z * masks[source, k] / forms[source, k]) @ z.conj().T
            shape = shape * count / shape.trace().real + floors.BEAM_LOADING * np.eye(count)
            forms[source, k] = np.einsum("it,ij,jt->t", z.conj(), np.linalg.inv(shape), z).real
            masks[source, k] = priors[source, k] / np.linalg.det(shape).real / forms[source, k] ** count
        masks /= masks.sum(0)
    np.testing.assert_allclose(guided.posteriors(to_stft(x), active), masks, atol=2e-3)


def test_alignment_lines_any_microphones_up_with_the_first():
    framing, source = Framing(2048, 512), np.random.default_rng(2).normal(size=48000).astype(np.float32)
    audio = np.stack(
        [np.roll(source, lag) + 0.4 * np.roll(source, lag + echo) for lag, echo in ((0, 9), (90, 31), (-70, 17))]
    )
    stft = framing.steer(audio, np.zeros(3))
    first = stft[:, 0].copy()
    guided.align(stft, np.ones(stft.shape[::3], np.float32), framing)
    assert (stft.mean(1) ** 2).sum() > 0.9 * (stft**2).mean(1).sum()
    assert (stft.mean(1) * first).sum() > 0.8 * (first**2).sum()
