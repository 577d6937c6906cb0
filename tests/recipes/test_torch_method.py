"""What the networks are trained in, against the kernels that they are run in."""

import numpy as np
import pytest
import torch

from lhotse_enh.dsp import dereverb
from lhotse_enh.dsp.conditioning import Conditioner
from lhotse_enh.methods import dolphin_net
from lhotse_enh.methods.base import Steered
from lhotse_enh.nn.networks import MaskNetwork
from recipes.network import front, method, modules
from tests.reference.rounding import as_it_runs
from tests.scenes import noisy

FRAMES = 80


def complex_of(parts):
    return parts[..., 0, :] + 1j * parts[..., 1, :]


def error(found, wanted):
    return np.linalg.norm(found.detach().numpy() - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("count", [2, 3, 8])
def test_the_same_output(monkeypatch, count, live):
    rng, network = np.random.default_rng(count), MaskNetwork.load()
    framing, product = network.framing, dolphin_net.DolphinNet(network, 0.0, None, False, 0.0)
    mixture = noisy()[0][:, : FRAMES * framing.shift]
    echoes = rng.standard_normal((count, 3000)) * np.exp(-np.arange(3000) / 700) / 40 + np.eye(1, 3000)
    audio = np.stack([np.convolve(mixture[n % 2], echo)[: mixture.shape[1]] for n, echo in enumerate(echoes)])
    audio = (audio / audio.std() + 0.01 * rng.standard_normal(audio.shape)).astype(np.float32)
    stft = framing.steer(audio, np.zeros(count), FRAMES)
    if live:
        condition, stream, steps = Conditioner(framing, count, True), product.stream(count), []
        for step in map(np.ascontiguousarray, np.split(stft, FRAMES // product.step, 3)):
            level, estimate = condition(step), stream(Steered(step, np.zeros(product.step, bool)))
            steps.append(level * complex_of(estimate.beam) * estimate.gains())
        wanted = np.hstack(steps)
    else:
        monkeypatch.setattr(dolphin_net.mpdr, "beamform", lambda _stft, beam, _gains: beam)
        monkeypatch.setattr(dolphin_net, "_THOROUGH_EXPONENT", 1.0)
        dereverb.dereverberate(stft, framing, count > 2)
        estimate = product(Steered(stft, np.zeros(FRAMES, bool), thorough=count > 2))
        wanted = complex_of(estimate.beam) * estimate.gains()
    with torch.no_grad():
        heard = method.hear(torch.from_numpy(audio[None]), framing, live, torch.tensor([True]))
        found = method.enhance(as_it_runs(modules.MaskNetwork.load()), [heard], live).spectra[0]
    assert error(found, wanted) < 0.005


def test_weights_in_eight_bits_change_the_output_little():
    mixture = torch.from_numpy(noisy()[0][None, :, :40960])
    exact, rounded = modules.MaskNetwork.load(), as_it_runs(modules.MaskNetwork.load())
    with torch.no_grad():
        heard = method.hear(mixture / mixture.std(), exact.framing, False, torch.tensor([True]))
        found, wanted = (method.enhance(each, [heard], False).spectra for each in (rounded, exact))
    assert error(found, wanted.numpy()) < 0.02


def test_synthesis_undoes_analysis():
    framing, audio = MaskNetwork.load().framing, torch.randn(2, 8192)
    assert error(front.synthesise(front.analyse(audio, framing), framing), audio.numpy()) < 1e-5
