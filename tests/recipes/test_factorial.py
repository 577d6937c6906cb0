import numpy as np

from recipes.common.scenes import read_scene, samples_of
from recipes.factorial.__main__ import CASES, main
from recipes.factorial.pauses import with_pauses
from tests.recipes.scenes import refusal, rows, run, two_talkers


def test_a_tiny_table(tmp_path, heard):
    scene = two_talkers(tmp_path / "desk", seconds=4)
    report, _ = run(main, tmp_path, "--scene", scene, "--only", "0", "--only", "1", "--only", "6")
    assert [rows(report, case)[0][1:] for case in "06"] == [
        [cer, *["33.3 (0.0 to 50.0)"] * 2] for cer in ("12.4", "24.9")
    ]
    clean, microphone, _, enhanced, _ = heard[::2]
    assert np.std(enhanced - clean) < 0.8 * np.std(microphone - clean)
    assert ", ".join(CASES) in refusal(main, tmp_path, "--scene", scene, "--only", "7")


def test_only_the_other_talker_pauses(tmp_path):
    steady = read_scene(two_talkers(tmp_path / "desk", seconds=12), clean=True)
    before, after = (scene.utterances[0] for scene in (steady, with_pauses(tmp_path, steady)))
    alone, both = (np.all(samples_of(after.cut) == samples_of(cut), axis=0) for cut in (before.clean, before.cut))
    assert min(alone.mean(), both.mean()) > 0.25
    assert (alone | both).mean() > 0.95
