from itertools import pairwise

import numpy as np
import pytest

from lhotse_enh import read_cuts
from recipes.meeting.__main__ import ALONE, main
from tests.corpora import save, voice
from tests.recipes.scenes import refusal, rows, run


@pytest.fixture
def corpora(tmp_path):
    keys = ["ann-0", "ann-1", "bob-0"]
    for seed, key in enumerate(keys):
        save(tmp_path / "speech" / f"{key}.wav", voice(3, seed))
    (tmp_path / "speech" / "text").write_text("".join(f"{key} ONE THREE\n" for key in keys))
    for name, lags in {"left": (0, 2, 4), "right": (4, 2, 0), "back": (2, 2, 2)}.items():
        save(tmp_path / "rirs" / f"{name}.wav", 0.5 * np.eye(32)[list(lags)])
    save(tmp_path / "noise" / "hiss.wav", np.random.default_rng(0).normal(0, 0.1, 16000))
    return [part for name in ("speech", "rirs", "noise") for part in (f"--{name}", tmp_path / name)]


def test_a_tiny_meeting(tmp_path, corpora, heard):
    arguments = (*corpora, "--seats", "left", "right", "--mics", 0, 2)
    report, _ = run(main, tmp_path, *arguments)
    assert [len(rows(report, name)) for name in (ALONE, "one microphone", "dolphin-net")] == [1, 2, 2]
    assert rows(report, "factorial")[0][0] == "50.0 (50.0 to 50.0)"
    assert {len(wave) for wave in heard} == {48000}
    microphone, alone, _, factorial = heard[1:12:3]  # the turn that is overlapped from both sides
    assert np.std(factorial - alone) < 0.7 * np.std(microphone - alone)
    meetings = [cut for manifest in tmp_path.rglob("mixed.*/cuts.jsonl.gz") for cut in read_cuts(manifest)]
    gaps = sorted([b.start - a.end for a, b in pairwise(cut.supervisions)] for cut in meetings)
    np.testing.assert_allclose(gaps, [[-1.5, -1.5], [0.3, 0.3]])
    assert [turn.speaker for turn in meetings[0].supervisions] == ["ann", "bob", "ann"]
    assert run(main, tmp_path, *arguments) == (report, [])


def test_refusals(tmp_path, corpora):
    assert "name two of them with --seats" in refusal(main, tmp_path, *corpora, "--seats", "left", "door")
    assert "has 3 microphones" in refusal(main, tmp_path, *corpora, "--seats", "left", "right", "--mics", 0, 3)
    (tmp_path / "speech" / "text").write_text("ann-0 ONE\n")
    assert "has one speaker" in refusal(main, tmp_path, *corpora, "--seats", "left", "right")
