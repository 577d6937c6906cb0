from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh import DolphinNetFbank, InputError
from lhotse_enh.dsp import floors, maps, mel
from lhotse_enh.dsp.conditioning import Conditioner
from lhotse_enh.methods import network_calibration, network_maps
from lhotse_enh.methods.base import Steered
from lhotse_enh.models import archive
from lhotse_enh.nn.calibration import SHAPES
from lhotse_enh.nn.networks import MaskNetwork
from recipes.calibration import gains
from tests.scenes import RATE, desk, hiss, noisy, voice

quick = settings(max_examples=20, deadline=None, derandomize=True)
f32 = np.float32


def saved(path, calibration):
    """The bundled stages with another calibration."""
    with archive.read(None, "network") as (header, weights):
        stages = {name: each.astype(np.float16) for name, each in weights.items() if name not in SHAPES}
    archive.write(path, "network", header, stages | calibration)
    return str(path)


@quick
@given(st.integers(2, 9), st.integers(1, 20))
def test_the_features(bands, frames):
    rng = np.random.default_rng(frames)
    logits, levels = 6 * rng.standard_normal((2, bands, frames), f32)
    second, seen = (rng.standard_normal((count, bands, frames), f32) for count in (3, 4))
    mask, shares, widths = 1 / (1 + np.exp(-logits)), rng.random((2, frames), f32), rng.random(bands, f32)
    total = np.exp(levels / 2)
    kept = total * mask
    kept_shares, means = network_maps.kept_amplitudes(mask, levels, 2)
    near = [kept[:, max(t - 2, 0) : t + 3].sum() / total[:, max(t - 2, 0) : t + 3].sum() for t in range(frames)]
    np.testing.assert_allclose(kept_shares, [kept.sum(0) / total.sum(0), near], rtol=1e-4)
    np.testing.assert_allclose(means, [kept.mean(1), total.mean(1), (kept**2).mean(1)], rtol=1e-4)
    found = network_calibration.features(logits, mask, second, seen, levels, shares, means, widths)
    for b, t in np.ndindex(bands, frames):
        place, own = np.linspace(-1.7, 1.7, bands)[b], mask[b, t]
        wanted = [1, place, place**2 - 1, 5 * kept.sum() / total.sum() - 2.5, 4 * kept[b].sum() / total[b].sum() - 2]
        wanted += [*np.log(shares[:, t] + 0.02) + 1, 0.4 * logits[b, t].clip(-8, 8)]
        wanted += [0.3 * (levels[b, t] - np.log(widths @ (kept**2).mean(1) + 1e-4))]
        wanted += [8 * (mask[b].take(t + step, mode="clip") - own) for step in (-1, 1)]
        wanted += [3 * own - 1, 3 * (mask[:, t].take([b - 2, b + 2], mode="clip") - own).sum()]
        np.testing.assert_allclose(found[:, b, t], [*wanted, *seen[1:, b, t], *0.7 * second[1:, b, t]], atol=1e-3)


@quick
@given(st.integers(1, 20))
def test_the_final_log_odds(frames):
    rng, bands = np.random.default_rng(frames), maps.mel_bands(33, 6)
    terms, beam = rng.standard_normal((4, 6, frames), f32), rng.standard_normal((33, 2, frames), f32)
    evidence = rng.standard_normal((33, frames), f32)
    network_maps.final_logits(np.concatenate(terms, 1), beam, bands, found := evidence.copy())
    for k, t in np.ndindex(33, frames):
        contrast = evidence[k, t] - evidence[k].take([t - 1, t + 1], mode="clip").mean()
        factors = 1, evidence[k, t], np.log((beam[k, :, t] ** 2).sum() + floors.POWER), contrast
        assert found[k, t] == pytest.approx(terms[..., t] @ mel.spreading(33, 6)[k] @ factors, abs=1e-3)


@quick
@given(st.floats(-30, 30, width=32))
def test_floors_stay_gains_and_none_and_all_stay_as_they_are(correction):
    zeros, corrections = np.zeros((1, 3), f32), np.full((6, 1, 3), correction, f32)
    (none, some, whole), *_ = network_calibration.corrected((zeros,) * 3, f32([0, 0.1, 1]), zeros, corrections)[1]
    assert (none, whole) == (0, 1) and 0 < some < 1 and (some - 0.1) * correction > -1e-6


@pytest.mark.parametrize(("count", "live"), [(2, False), (2, True), (5, True)])
def test_what_is_calibrated_is_what_runs(count, live, tmp_path):
    rng = np.random.default_rng(count)
    calibration = {name: 0.2 * rng.standard_normal(shape, f32) for name, shape in SHAPES.items()}
    method = DolphinNetFbank().replace(model=saved(tmp_path / "random.npz", calibration)).method()
    method = replace(method, noise_floor=None) if live else method
    mixture = noisy(count)[0][:, : 123 * 512] / noisy(count)[0].std()
    condition = Conditioner(method.framing, count, True) if live else lambda _: 1
    run, found = method.stream(count) if live else method, []
    for step in np.split(method.framing.steer(mixture, np.zeros(count)), 31 if live else 1, 3):
        level = condition(step := np.ascontiguousarray(step))
        estimate = run(Steered(step, np.zeros(step.shape[3], bool)))
        found.append(level * (estimate.beam[:, 0] + 1j * estimate.beam[:, 1]) * estimate.gains())
    weights = list(map(torch.from_numpy, calibration.values()))
    wanted = gains.spectra(method, gains.drafted(method, mixture, live), weights).numpy()
    assert np.linalg.norm(np.hstack(found) - wanted) < 1e-4 * np.linalg.norm(wanted)


def test_a_file_without_a_calibration_runs_as_one_that_corrects_nothing(tmp_path):
    zeros = {name: np.zeros(shape, f32) for name, shape in SHAPES.items()}
    without, idle = (
        DolphinNetFbank().replace(model=saved(tmp_path / name, calibration)).enhance(noisy()[0], RATE)
        for name, calibration in (("without.npz", {}), ("idle.npz", zeros))
    )
    np.testing.assert_allclose(without, idle, atol=1e-5)


def test_a_part_of_a_calibration_is_refused(tmp_path):
    path = saved(tmp_path / "part.npz", {"calibration.head": np.zeros(SHAPES["calibration.head"], f32)})
    with pytest.raises(InputError, match=r"part.npz.*calibration.units"):
        MaskNetwork.load(path)


def test_noise_is_left_under_speech_and_not_in_long_pauses(tmp_path):
    clean = desk().place(voice(0), 2, 0, 7)
    mixture, during, after = clean + hiss(clean.shape, 0.02), slice(RATE, 3 * RATE), slice(5 * RATE, None)

    def added(model):
        extractor = DolphinNetFbank().replace(target="front", noise_floor=None, model=model)
        return np.subtract(*(extractor.replace(speech_floor=floor).enhance(mixture, RATE) for floor in (0.2, 0)))

    plain, calibrated = added(saved(tmp_path / "plain.npz", {})), added(None)
    assert plain[during].std() > 0.001
    assert all(each[after].std() < 0.2 * each[during].std() for each in (plain, calibrated))
