import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from lhotse_enh import make_extractor
from lhotse_enh.kaldi import read_diag_gmm
from lhotse_enh.training import Model
from recipes.common.judges import JUDGES
from recipes.gains.__main__ import main as gains
from recipes.gmm.__main__ import main as gmm
from recipes.network import banks, training
from recipes.network.__main__ import BATCH_SECONDS, PARTS
from recipes.network.__main__ import main as network
from recipes.speed import first_command, interfaces
from recipes.speed.__main__ import main as speed
from tests.corpora import require
from tests.scenes import RATE, fidelity, noisy


def removes_noise(model):
    mixture, clean = noisy()
    return fidelity(make_extractor(model=model).enhance(mixture, RATE), clean[0]) > fidelity(mixture[0], clean[0]) + 4


def test_gmm(run, corpora, tmp_path):
    (tmp_path / "small.yaml").write_text("feature_type: dolphin-fbank\nnum_gaussians: 16")
    arguments = *corpora, "--rooms", 5, "--config", tmp_path / "small.yaml"
    first = run(gmm, *arguments)
    model = Model.load(tmp_path / "gmm.npz")
    assert [location.measured for location in model.locations] == [False] * 5
    assert removes_noise(tmp_path / "gmm.npz")
    np.testing.assert_allclose(read_diag_gmm(tmp_path / "speech.dubm").means, model.speech.bands.means, atol=1e-4)
    again = run(gmm, *arguments)
    assert again.stdout == first.stdout and not again.stderr


def test_fine_tuning_goes_on_from_the_bundled_weights(run, corpora, tmp_path):
    arguments = *corpora, "--clips", 8, "--minutes", 1e-3
    first = run(network, *arguments)
    assert removes_noise(tmp_path / "network.npz")
    assert first.stdout.endswith(run(network, *arguments).stdout)


def test_training_on_from_a_run_draws_other_mixtures(run, corpora, tmp_path, monkeypatch):
    drawn, build = [], banks.build
    monkeypatch.setattr(banks, "build", lambda *arguments: drawn.append(build(*arguments)) or drawn[-1])
    arguments = *corpora, "--clips", 8, "--minutes", 1e-3, "--part", "presence", "--rate", 0.1
    run(network, *arguments)
    run(network, *arguments, "--start", tmp_path / "presence.npz")
    (first, held_out), (second, held_out_again) = drawn[:2], drawn[2:]
    assert not first.speech.equal(second.speech) and held_out.speech.equal(held_out_again.speech)


def test_several_first_weights_are_averaged(run, corpora, tmp_path):
    kind, settings = PARTS["presence"]
    other = kind(settings)
    other.save(tmp_path / "other.npz")
    arguments = *corpora, "--clips", 8, "--minutes", 1e-3, "--part", "presence", "--rate", 1e-9, "--start", "bundled"
    run(network, *arguments, "--start", tmp_path / "other.npz")
    for name, weight in kind.load(tmp_path / "presence.npz").state_dict().items():
        assert weight.allclose((kind.load().state_dict()[name] + other.state_dict()[name]) / 2, atol=2e-3, rtol=2e-3)
    kind(replace(settings, depth=1)).save(tmp_path / "small.npz")
    with pytest.raises(AssertionError, match="differ in size"):
        run(network, *arguments, "--start", tmp_path / "small.npz")


@pytest.mark.parametrize("live", [(), ("--live",)])
@pytest.mark.parametrize("part", ["network", "presence"])
def test_training_from_random_weights_lowers_the_loss(run, corpora, tmp_path, monkeypatch, part, live):
    kind, settings = PARTS[part]
    monkeypatch.setitem(PARTS, part, (kind, replace(settings, width=32, hidden=32, depth=1)))
    monkeypatch.setitem(BATCH_SECONDS, "cpu", 4)
    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=itertools.count().__next__))  # a second a step
    options = "--clips", 8, "--minutes", 0.4, "--runs", 2, "--rate", 0.03, "--part", part, "--start", "new"
    run(network, *corpora, *options, *live)
    first, last = (row.split("|") for row in (tmp_path / "RESULTS.md").read_text().splitlines()[-2:])
    assert float(last[6]) < 0.97 * float(first[5])


def test_a_live_network_learns_from_a_teacher(run, corpora, tmp_path, monkeypatch):
    kind, settings = PARTS["network"]
    monkeypatch.setitem(PARTS, "network", (kind, replace(settings, width=32, hidden=32, depth=1)))
    monkeypatch.setitem(BATCH_SECONDS, "cpu", 4)
    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    options = "--clips", 8, "--minutes", 0.8, "--rate", 0.03, "--start", "new", "--live", "--teacher", "bundled"
    run(network, *corpora, *options)
    before, after = (tmp_path / "RESULTS.md").read_text().splitlines()[-1].split("|")[5:7]
    assert float(after) < 0.97 * float(before)


def test_each_floor_is_scored(run, corpora, monkeypatch):
    monkeypatch.setitem(JUDGES, "wav2vec2", lambda waves: [f"{'loud ' * int(200 * wave.std())}end" for wave in waves])
    report = run(gains, *corpora, "--try", 0, 0, "--try", 1, 1, "--judge", "wav2vec2").stdout
    hard, untouched = (float(row.split("|")[3]) for row in report.splitlines()[-2:])
    assert hard != untouched


def test_speed_reports_every_row(run, monkeypatch):
    require("gmm-global-acc-stats")
    monkeypatch.setattr(interfaces, "MICROPHONES", (3,))
    monkeypatch.setattr(interfaces, "_LIVE_SECONDS", 1.0)
    monkeypatch.setattr(interfaces, "_ROUNDS", 1)
    monkeypatch.setattr(interfaces, "LEAST_SECONDS", 40.0)
    monkeypatch.setattr(first_command, "_ROUNDS", 1)
    report = run(speed, "--interfaces", 10, "--em", 5000, "--first-command").stdout
    assert "| The first command " in report
    for row in ("AuxIVA", "dolphin-direct, auto", "streaming, dolphin", "`adapt`", "scikit-learn", "Kaldi"):
        assert f"| {row} " in report
