import functools

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from lhotse_enh.diarization.covariances import unpack
from lhotse_enh.dsp import beamformer, compiled, floors, fourier, logmax, maps, mel, spatial, vts
from lhotse_enh.dsp.channels import delay_and_sum
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.dsp.transpose import transpose
from lhotse_enh.models.gmm import Gmm
from tests.reference import equations

quick = settings(max_examples=25, deadline=None, derandomize=True)
f32 = np.float32


def random_gmm(rng, size, bands):
    return Gmm(rng.dirichlet(np.full(size, 5)), rng.normal(0, 2, (size, bands)), rng.uniform(1, 4, (size, bands)))


def random_spectra(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


@functools.cache
def from_python(helper):
    return numba.njit(lambda *arguments: helper(*arguments))


exp, rough_exp2, log, log_cdf_and_hazard, softmax = map(
    from_python, (compiled.exp, compiled.rough_exp2, compiled.log, compiled.log_cdf_and_hazard, compiled.softmax)
)


@pytest.mark.parametrize("shape", [(3, 512), (200, 512), (200, 640)])
def test_both_fft_libraries_give_the_same(shape):
    frames = np.random.default_rng(0).standard_normal(shape, f32)
    spectra = fourier.rfft(frames)
    assert spectra.dtype == np.complex64 and fourier.irfft(spectra).dtype == f32
    np.testing.assert_allclose(spectra, np.fft.rfft(frames.astype(float)), atol=1e-4)
    np.testing.assert_allclose(fourier.irfft(spectra), frames, atol=1e-5)


@quick
@given(frames=st.integers(1, 40), reach=st.integers(0, 9))
def test_smoothing_logs_and_raised_gains(frames, reach):
    values = np.random.default_rng(frames).random((3, frames), f32)
    wanted = [values[:, max(t - reach, 0) : t + reach + 1].sum(1) for t in range(frames)]
    np.testing.assert_allclose(maps.smooth(values, reach).T, wanted, rtol=1e-5)
    np.testing.assert_allclose(maps.log(values, 2.0, 1.0), 2 * np.log(values + floors.POWER) + 1, atol=1e-4)
    gains = np.random.default_rng(reach).random((17, frames), f32)
    wanted = 1 - (1 - gains) * (1 - mel.spreading(17, 3) @ values)
    np.testing.assert_allclose(maps.raise_gains(gains, values, maps.mel_bands(17, 3)), wanted, atol=1e-6)


def test_elementary_functions():
    for x in np.linspace(-40, 40, 801, dtype=f32):
        assert exp(x) == pytest.approx(np.exp(x), rel=1e-5)
        assert rough_exp2(x) == pytest.approx(2.0**x, rel=1e-4)
        assert log(np.exp(x)) == pytest.approx(x, abs=1e-5)
        wanted = (log_cdf := special.log_ndtr(float(x))), stats.norm.logpdf(float(x)) - log_cdf
        assert log_cdf_and_hazard(x) == pytest.approx(wanted, abs=5e-3)
        assert from_python(compiled.rough_log_cdf_and_hazard)(x) == pytest.approx(wanted, abs=0.4 if x < -6 else 5e-3)


@quick
@given(st.lists(st.floats(-1e4, 1e4, width=32), min_size=1, max_size=70))
def test_softmax(values):
    scores = np.array(values, f32)
    assert softmax(scores) == pytest.approx(special.logsumexp(values), rel=1e-5, abs=1e-4)
    np.testing.assert_allclose(scores, special.softmax(values), atol=1e-5)


@quick
@given(st.integers(0, 30), st.integers(0, 30), st.integers(0, 3))
def test_transpose(rows, columns, left):
    source, target = (
        np.random.default_rng(0).random((rows, columns + left), f32),
        np.zeros((columns + 1, rows + 3), f32),
    )
    from_python(transpose)(source.ravel()[left:], columns + left, target.ravel()[2:], rows + 3, rows, columns)
    np.testing.assert_array_equal(target, np.pad(source[:, left:].T, ((0, 1), (2, 1))))


@quick
@given(st.integers(1, 40000), st.sampled_from([Framing(1600, 400), Framing(2048, 512), Framing(512, 200)]))
def test_synthesis_undoes_analysis(length, framing):
    audio = np.random.default_rng(length).normal(size=(1, length)).astype(f32)
    beam = delay_and_sum(framing.steer(audio, np.zeros(1)))
    np.testing.assert_allclose(framing.synthesise(beam, np.ones(beam.shape[::2], f32), length), audio[0], atol=1e-4)


@pytest.mark.parametrize("count", [2, 5, 19])
def test_steering_lines_every_microphone_up_with_the_first(count):
    source, lags, framing = np.random.default_rng(0).normal(size=8000).astype(f32), np.arange(count), Framing(1600, 400)
    stft = framing.steer(np.stack([np.roll(source, lag) for lag in lags]), lags / 16000 + 0.001)
    assert stft.shape[1] == min(count, 8)
    wanted = framing.steer(source[None], np.zeros(1))
    assert np.abs(stft - wanted)[..., 3:-3].mean() < 0.02


def test_sparse_bands_match_their_matrices():
    rng, bands = np.random.default_rng(0), maps.mel_bands(257, 24)
    bins, coarse = rng.random((257, 9), f32), rng.random((24, 9), f32)
    np.testing.assert_allclose(maps.pool(bins, bands), mel.pooling(257, 24) @ bins, rtol=1e-5)
    np.testing.assert_allclose(maps.spread(coarse, bands), mel.spreading(257, 24) @ coarse, rtol=1e-5)
    logits = rng.normal(size=bins.shape).astype(f32)
    shares = np.stack([special.expit(logits), special.expit(-logits)])
    np.testing.assert_allclose(maps.pool_split(bins, logits, bands), mel.pooling(257, 24) @ (bins * shares), rtol=1e-4)


@pytest.mark.parametrize("temperature", [0.0, 8.0])
def test_dolphin_search(temperature):
    rng = np.random.default_rng(1)
    speech, noise = random_gmm(rng, 19, 10), random_gmm(rng, 7, 10)
    levels, odds = (rng.normal(0, 2, (10, 6)).astype(f32) for _ in range(2))
    tables = [logmax.tables(gmm.weights, gmm.means, gmm.variances) for gmm in (speech, noise)]
    ours, theirs, logits = logmax.search(levels + 3, odds, np.full((2, 10), 3, f32), *tables, 5, temperature, 1)
    for t in range(6):
        wanted = equations.dolphin_search(levels[:, t], special.expit(odds[:, t]), speech, noise, 5, temperature)
        for found, reference in zip((ours[t], theirs[t], special.expit(logits[:, t])), wanted, strict=True):
            np.testing.assert_allclose(found, reference, atol=5e-3)


def test_dolphin_estimate():
    rng = np.random.default_rng(2)
    levels, odds = (rng.normal(0, 2, (5, 8)).astype(f32) for _ in range(2))
    moments = np.stack([part for _ in range(2) for part in (rng.normal(0, 2, (5, 8)), rng.uniform(1, 4, (5, 8)))])
    logits, gains = logmax.estimate(np.exp(levels), odds, moments.astype(f32), maps.single_bins(5), 1.0)
    for index in np.ndindex(5, 8):
        here = moments[(slice(None), *index)]
        mask, speech = equations.dolphin_estimate(levels[index], special.expit(odds[index]), here[:2], here[2:])
        assert special.expit(logits[index]) == pytest.approx(mask, abs=5e-3)
        assert levels[index] + 2 * np.log(gains[index]) == pytest.approx(speech, abs=3e-2)


@pytest.mark.parametrize("restrained", [False, True])
def test_factorial_compensation(restrained):
    rng = np.random.default_rng(3)
    speech, noise = random_gmm(rng, 11, 13), random_gmm(rng, 3, 13)
    levels, confidence = rng.normal(1, 2, (13, 4)).astype(f32), rng.uniform(0.05, 0.95, (13, 4))
    pull = (restrained / (1 / confidence - 0.5)).astype(f32)
    found = vts.compensation(levels, *((gmm.weights, gmm.means, gmm.variances) for gmm in (speech, noise)), pull)
    for t in range(4):
        wanted = equations.factorial_shift(levels[:, t], confidence[:, t] if restrained else None, speech, noise)
        np.testing.assert_allclose(found[:, t], wanted, atol=1e-3)


@pytest.mark.parametrize("count", [2, 3, 6])
def test_location_fit(count):
    rng = np.random.default_rng(count)
    spectra, prior = random_spectra(rng, count, 50, 3), rng.normal(0, 2, (3, 50)).astype(f32)
    stft = equations.to_stft(spectra)
    evidence = spatial.locate(stft, prior, 1, np.sqrt(count - 1), 2.0).evidence
    for k in range(3):
        wanted = equations.angular_gaussian_odds(spectra[..., k], special.expit(prior[k]), floors.SHAPE_LOADING)
        np.testing.assert_allclose(evidence[k], wanted, atol=1e-3)


@pytest.mark.parametrize("count", [2, 3, 6])
def test_location_fit_in_a_stream(count):
    rng = np.random.default_rng(count)
    spectra, prior = random_spectra(rng, count, 48, 3), rng.normal(0, 2, (3, 48)).astype(f32)
    statistics = spatial.new_statistics(3, count)
    start = unpack(statistics.shapes[0]).astype(complex)
    evidence, beam, _ = spatial.follow(equations.to_stft(spectra), prior, 0.2 * np.sqrt(count - 1), 2.0, statistics, 4)
    for k in range(3):
        wanted, covariances = equations.running_location_fit(
            spectra[..., k], prior[k], start, 0.2, 4, spatial.MEMORY, floors.SHAPE_LOADING, (0.0, spatial._HEED)
        )
        np.testing.assert_allclose(evidence[k], wanted, atol=2e-3)
        np.testing.assert_allclose(unpack(statistics.covariances[k]), covariances, rtol=2e-3, atol=2e-3)
    last = beamformer.beamform(equations.to_stft(spectra), statistics.covariances, 2.0)
    np.testing.assert_allclose(beam[..., -4:], last[..., -4:], atol=1e-5)


@pytest.mark.parametrize("count", [4, 8])
def test_a_stream_gets_over_a_wrong_start(count):
    rng, time = np.random.default_rng(count), np.arange(400)
    talking = (time // 20 % 2 == 1) & (time > 40)
    ours, theirs = random_spectra(rng, 2, count, 1, 8) * random_spectra(rng, 2, 1, 400, 8)
    spectra = np.where(talking[:, None], ours, theirs) + 0.05 * random_spectra(rng, count, 400, 8)
    prior = np.tile(np.where(talking | (time < 16), f32(2), f32(-2)), (8, 1))  # at first it takes the noise for speech
    prior[:, :16] = 8
    statistics = spatial.new_statistics(8, count)
    evidence = spatial.follow(equations.to_stft(spectra), prior, 1.2, 2.0, statistics, 4).evidence
    assert ((prior + evidence > 0) == talking)[:, 200:].mean() > 0.97


@pytest.mark.parametrize("count", [2, 4])
def test_beamformer_is_mvdr_for_a_point_source_and_a_plain_sum_without_noise(count):
    rng = np.random.default_rng(count)
    spectra, root = random_spectra(rng, count, 20, 1), random_spectra(rng, count, 3 * count)
    stft, covariance = equations.to_stft(spectra), root @ root.conj().T / count
    for speech, noise, wanted in (
        (np.ones((count, count)), covariance, equations.mvdr(spectra[..., 0], covariance)),
        (covariance, 0 * covariance, spectra[..., 0].mean(0)),
    ):
        packed = [(np.tril(each.real) - np.triu(each.imag)).ravel() for each in (speech, noise)]
        real, imag = beamformer.beamform(stft, np.array([packed], f32), 1.0)[0]
        np.testing.assert_allclose(real + 1j * imag, wanted, atol=1e-2)
