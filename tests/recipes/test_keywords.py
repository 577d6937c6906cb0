import numpy as np
import pytest

from recipes.keywords import quality
from recipes.keywords.__main__ import main
from tests.corpora import RATE, require, voice
from tests.recipes.scenes import refusal, rows, run, write_scene

PITCHES = {"do": 300, "re": 700, "`mi`": 1400, "fa|": 2600}


def commands(folder, count, seed):
    """Sentences of two whistled words, in white noise."""
    rng, time = np.random.default_rng(seed), np.arange(RATE // 4) / RATE

    def mixture(n):
        words, snr = [list(PITCHES)[n % 2], list(PITCHES)[2 + n // 2 % 2]], (0, 20)[n // 4 % 2]
        tones = [0.1 * np.sin(2 * np.pi * PITCHES[word] * rng.uniform(0.97, 1.03) * time) for word in words]
        target = np.tile(np.pad(np.concatenate(tones), RATE // 5), (2, 1))
        return f"say{n}", " ".join(words), snr, target, rng.normal(0, 0.07 * 10 ** (-snr / 20), target.shape)

    return write_scene(folder, map(mixture, range(count)))


@pytest.fixture
def scenes(tmp_path):
    require("gmm-est")
    return "--train", commands(tmp_path / "train", 16, 0), "--test", commands(tmp_path / "test", 8, 1)


def test_a_tiny_task(tmp_path, scenes):
    arguments = (*scenes, "--keyword", 1, "--keyword", 2, "--only", "DOLPHIN-FB", "--picture", tmp_path / "quality.png")
    report, _ = run(main, tmp_path, *arguments)
    assert "scores **100.0**" in report
    assert rows(report, "observed")[1][:3] == ["100.0"] * 3
    assert [row[-1] for row in rows(report, "DOLPHIN-FB")[:2]] == ["39.9%", "25.6%"]
    assert (tmp_path / "quality.png").read_bytes().startswith(b"\x89PNG")
    assert run(main, tmp_path, *arguments) == (report, [])


def test_refusals(tmp_path, scenes, monkeypatch):
    assert "--keyword places within it" in refusal(main, tmp_path, *scenes)
    assert "gone.npz" in refusal(main, tmp_path, *scenes, "--model", tmp_path / "gone.npz")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "not on PATH" in refusal(main, tmp_path, *scenes)


def test_quality_of_a_scaled_and_of_a_filtered_target():
    speech = voice(1)
    assert quality.measure(2 * speech, speech) == pytest.approx((0, 0, 20 * np.log10(2)), abs=1e-6)
    hiss = np.random.default_rng(0).normal(size=RATE)
    cepstrum = 0.5 ** np.arange(1, 13) / np.arange(1, 13) / 2  # of log |1 - z / 2|
    distortion, *_ = quality.measure(np.convolve(hiss, [1, -0.5])[:RATE], hiss)
    assert distortion == pytest.approx(10 / np.log(10) * np.sqrt(2 * np.sum(cepstrum**2)), rel=0.02)
