import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

from lhotse_enh import make_extractor
from lhotse_enh.dsp import maps, mel
from lhotse_enh.dsp.conditioning import Conditioner
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.methods.base import Steered
from lhotse_enh.methods.dolphin_net import DolphinNet
from lhotse_enh.methods.factorial import aliasing, zelinski
from lhotse_enh.nn import networks
from recipes.network import losses
from recipes.network.modules import MaskNetwork
from tests.reference import equations
from tests.reference.rounding import as_it_runs
from tests.scenes import EXTRACTORS, RATE, desk, fidelity, hiss, noisy, voice

PRESETS = sorted(path.stem for path in (Path(__file__).parents[2] / "conf").glob("*.yaml"))


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_removes_noise(preset):
    mixture, clean = noisy()
    output = make_extractor(config=preset, target="front").enhance(mixture, RATE)
    assert fidelity(output, clean[0]) > fidelity(mixture[0], clean[0]) + 3


@pytest.mark.parametrize("preset", ["dolphin", "factorial", "dolphin-net"])
def test_default_presets_are_the_defaults(preset):
    assert make_extractor(config=preset).to_dict() == make_extractor(preset).to_dict()


@pytest.mark.parametrize("name", EXTRACTORS)
@pytest.mark.parametrize("count", [2, 3, 8, 32])
def test_any_number_of_microphones(name, count):
    mixture, clean = noisy(count, seat=0)
    assert fidelity(EXTRACTORS[name].enhance(mixture, RATE), clean[0]) > fidelity(mixture[0], clean[0]) + 6


@pytest.mark.parametrize("name", EXTRACTORS)
def test_a_lone_talker_is_left_alone(name):
    clean = desk().place(voice(1), 1)
    assert fidelity(EXTRACTORS[name].enhance(clean + hiss(clean.shape), RATE), clean[0]) > 8


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("count", [2, 5])
def test_what_is_trained_is_what_runs(count, live):
    method = DolphinNet(networks.MaskNetwork.load(), 0.0, None, True, 0.0)
    method.network.calibration = []
    mixture = noisy(count)[0][:, : 123 * 512] / noisy(count)[0].std()
    stft = method.framing.steer(mixture, np.zeros(count))
    steps = [np.ascontiguousarray(each) for each in np.split(stft, 31 if live else 1, 3)]
    condition = Conditioner(method.framing, count, True) if live else lambda _: 1
    run, found = method.stream(count) if live else method, []
    for step in steps:
        level, estimate = condition(step), run(Steered(step, np.zeros(step.shape[3], bool)))
        found.append(level * (estimate.beam[:, 0] + 1j * estimate.beam[:, 1]) * estimate.gains())
    with torch.no_grad():
        for network, tolerance in ((as_it_runs(MaskNetwork.load()), 0.005), (MaskNetwork.load(), 0.01)):
            wanted = losses.enhance(network, torch.from_numpy(mixture)[None], live, torch.tensor([0.8]))[0][0]
            assert np.linalg.norm(np.hstack(found) - wanted.numpy()) < tolerance * np.linalg.norm(wanted)


def test_zelinski_filter():
    rng = np.random.default_rng(0)
    spectra = rng.normal(size=(3, 9, 2)) + 1j * rng.normal(size=(3, 9, 2))
    wanted = [equations.zelinski(spectra[..., k]) for k in range(2)]
    np.testing.assert_allclose(zelinski(equations.to_stft(spectra)), wanted, atol=1e-5)


def test_aliasing_metric():
    framing, delays = Framing(512, 128), np.array([0, 3e-4, 7e-4])
    pairs = [np.cos(2 * np.pi * framing.frequencies * (a - b)) for a, b in itertools.combinations(delays, 2)]
    wanted = mel.pooling(257, 20) @ np.mean(pairs, 0).clip(0)
    np.testing.assert_allclose(aliasing(delays, framing, 20), wanted, atol=1e-5)


def test_bands_that_the_audio_lacks_are_left_out():
    powers = np.ones((40, 5), np.float32)
    assert maps.bands_in_use(powers) == 40
    powers[30:] = 1e-8
    assert maps.bands_in_use(powers) == 29
