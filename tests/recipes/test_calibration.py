"""With judges of the real kinds, but tiny and untrained, so that nothing is downloaded."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner

from lhotse_enh import DolphinNetFbank
from lhotse_enh.models import archive
from lhotse_enh.nn.calibration import SHAPES
from recipes.calibration import listeners
from recipes.calibration.__main__ import main
from recipes.common import judges
from tests.scenes import RATE, gusts, noisy, voice


class Tokenizer:
    def set_prefix_tokens(self, **_):
        pass

    def decode(self, _):
        return "ONE TWO"

    def __call__(self, text):
        return SimpleNamespace(input_ids=list(text.encode()))


@pytest.fixture
def whisper(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(judges, "precision", lambda: torch.float32)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1, "conv_dim": (8,) * 7}
    small = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes)).eval()
    parts = "layers", "attention_heads", "ffn_dim"
    sizes = {f"{side}_{part}": 1 for side in ("encoder", "decoder") for part in parts}
    large = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(d_model=16, init_std=0.5, **sizes))
    processor = SimpleNamespace(feature_extractor=transformers.WhisperFeatureExtractor(), tokenizer=Tokenizer())
    monkeypatch.setattr(judges, "wav2vec2_parts", lambda: (small, Tokenizer()))
    monkeypatch.setattr(judges, "whisper_small_parts", lambda: (large.eval(), processor))
    return large


@pytest.fixture
def calibrate(run, corpora):
    return lambda *options: run(main, *corpora, "--clips", 8, *options)


def test_whisper_hears_what_its_own_front_end_gives(whisper):
    heard, waves = [], [voice(n % 2, listeners.LENGTH / RATE) for n in range(listeners.PACK)]
    whisper.register_forward_pre_hook(lambda _, inputs: heard.append(inputs[0]))
    outputs = list(map(torch.tensor, waves))
    listeners.whisper_loss(outputs, list(map(listeners.hear, outputs)))
    pack = np.concatenate([np.pad(judges.levelled(wave), (0, judges.GAP)) for wave in waves])
    wanted = transformers.WhisperFeatureExtractor()(pack, sampling_rate=RATE).input_features
    np.testing.assert_allclose(heard[0], wanted, atol=1e-3)


def test_both_losses_grow_with_noise(whisper):
    target, noise = torch.tensor(voice(0)), torch.tensor(gusts())
    for loss in (listeners.wav2vec2_loss, listeners.whisper_loss):
        none, some, much = (float(loss([target + gain * noise], [listeners.hear(target)])) for gain in (0, 0.01, 1))
        assert none < some < much


@pytest.mark.parametrize("prefix", ["", "live-"])
def test_only_the_calibration_is_trained(whisper, calibrate, tmp_path, prefix):
    calibrate("--steps", 1, *["--live"] * bool(prefix))
    with (
        archive.read(archive.BUNDLED / f"{prefix}network.npz", "network") as (_, before),
        archive.read(tmp_path / f"{prefix}calibrated.npz", "network") as (_, after),
    ):
        assert {name for name in after if not np.array_equal(after[name], before.get(name))} == set(SHAPES)


def test_a_second_network_gets_the_same_calibration(whisper, calibrate, tmp_path):
    calibrate("--steps", 1, "--also", live := archive.BUNDLED / "live-network.npz")
    with np.load(tmp_path / "calibrated.npz") as first, np.load(tmp_path / "also.npz") as also, np.load(live) as own:
        assert all(np.array_equal(also[name], (first if name in SHAPES else own)[name]) for name in own)


def test_a_wrong_second_network_is_refused_before_any_training(corpora, tmp_path):
    options = [*corpora, "--also", archive.BUNDLED / "presence.npz", "--work", tmp_path, "--results", tmp_path / "R.md"]
    result = CliRunner().invoke(main, list(map(str, options)))
    assert result.exit_code and "presence.npz" in result.output and not (tmp_path / "calibration").exists()


def test_a_new_calibration_starts_by_changing_nothing(whisper, calibrate, tmp_path):
    calibrate("--new", "--steps", 1, "--rate", 0)
    with np.load(tmp_path / "calibrated.npz") as weights:
        assert [weights[name].any() for name in SHAPES] == [True, False, False]


def test_it_learns_what_the_judges_want(whisper, calibrate, tmp_path, monkeypatch):
    for name in ("whisper_loss", "wav2vec2_loss"):
        monkeypatch.setattr(listeners, name, lambda outputs, _: -torch.stack(outputs).abs().mean())
    calibrate("--steps", 6, "--rate", 0.1)
    before, after = (
        DolphinNetFbank().replace(model=model, target="front").enhance(noisy()[0], RATE)
        for model in (None, str(tmp_path / "calibrated.npz"))
    )
    assert np.abs(after).mean() > 1.05 * np.abs(before).mean()
