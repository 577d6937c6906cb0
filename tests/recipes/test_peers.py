from types import SimpleNamespace

import numpy as np
import pytest

from recipes.peers import others
from recipes.peers.__main__ import main
from tests.recipes.scenes import refusal, rows, run, two_talkers


def test_a_tiny_race(tmp_path, heard):
    arguments = ("--scene", two_talkers(tmp_path / "desk"), "first", "--picture", tmp_path / "peers.png")
    report, _ = run(main, tmp_path, *arguments)
    assert "python -m recipes.peers --scene desk first --picture peers.png\n" in report
    for name in ("AuxIVA", "WPE + AuxIVA", "cACGMM beamformer", "dolphin", "factorial", "dolphin-net, live"):
        ((wav2vec2, whisper, speed, memory),) = rows(report, name)
        assert wav2vec2 == whisper == "33.3 (0.0 to 50.0)"
        assert float(speed) >= 0 and float(memory) > 0
    assert len(heard) == 2 * 9 * 2  # of a separator's outputs, only the target
    assert (tmp_path / "peers.png").read_bytes().startswith(b"\x89PNG")
    assert run(main, tmp_path, *arguments) == (report, [])
    partial, stages = run(main, tmp_path, *arguments, "--scene", tmp_path / "desk", "last", "--finished-only")
    assert (stages, [row[0] for row in rows(partial, "dolphin")]) == ([], [whisper, "not run"])


@pytest.mark.parametrize(
    "separator", [others.AuxIva(), others.AfterWpe(others.AuxIva()), others.MaskBeamformer()], ids=repr
)
def test_the_separators_separate(separator):
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(2, 48000)) * np.repeat(rng.random((2, 12)) ** 4, 4000, axis=1)
    outputs = separator(np.array([[1, 1], [1, -0.8]]) @ sources)
    assert np.corrcoef(sources, outputs)[:2, 2:].max(axis=1).min() > 0.85


def test_the_denoiser_is_fed_frames_and_its_own_state(tmp_path, monkeypatch):
    states = []

    def halve(_, inputs):
        states.append(inputs["cache"].item())
        return inputs["mix"] / 2, inputs["cache"] + 1

    inputs = [SimpleNamespace(name="mix", shape=[1, 257, 1, 2]), SimpleNamespace(name="cache", shape=[1])]
    monkeypatch.setattr(others, "_session", lambda _: SimpleNamespace(get_inputs=lambda: inputs, run=halve))
    samples = np.random.default_rng(0).normal(size=(2, 2560)).astype(np.float32)
    (denoised,) = others.Gtcrn(tmp_path, "", kept=0.2)(samples)
    np.testing.assert_allclose(denoised, 0.6 * samples.mean(axis=0), atol=1e-5)
    assert states == list(range(11))


def test_refusals(tmp_path):
    scene = two_talkers(tmp_path / "desk")
    assert "no such file" in refusal(main, tmp_path, "--scene", scene, "first", "--scene", tmp_path / "gone", "auto")
    assert "target is 'left'" in refusal(main, tmp_path, "--scene", scene, "left")
    assert "no row 'ica'" in refusal(main, tmp_path, "--scene", scene, "first", "--only", "ica")
    assert "gtcrn_simple.onnx" in refusal(main, tmp_path, "--scene", scene, "first", "--gtcrn", scene / "text")
