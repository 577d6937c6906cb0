from itertools import pairwise

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from lhotse import SupervisionSet
from scipy.signal import correlate

from recipes.common.scenes import read_scene, samples_of
from recipes.gss.meetings import Meetings
from recipes.scenes import rooms, utterances
from recipes.scenes.__main__ import main
from tests.corpora import save


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Three speakers of three bursts of noise, one clip, and rooms with few echoes."""
    monkeypatch.setattr(rooms, "_ORDER", 6)
    monkeypatch.setattr(utterances, "_TRAINING_COMMANDS", 8)
    root, rng = tmp_path / "data", np.random.default_rng(0)
    ids = [f"{speaker}-{number}" for speaker in ("ann", "bob", "cy") for number in range(3)]
    for folder in ("speech/dev", "speech/train", "speech/train-untranscribed", "grid"):
        for key in ids:
            save(root / folder / f"{key}.flac", rng.normal(0, 0.1, 8000))
        (root / folder / "text").write_text("".join(f"{key} ONE TWO\n" for key in ids))
    for split in ("dev", "train"):
        save(root / "noise" / split / "hiss.wav", rng.normal(0, 0.1, 20000))
    for azimuth in range(-90, 91, 5):
        save(root / f"rirs/surrey/az{azimuth:+03d}.wav", rng.normal(0, 0.1, (2, 16)))
    for source in range(1, 10):
        save(root / f"rirs/polimi/source{source}.wav", rng.normal(0, 0.1, (32, 16)))
    return root


def mix(data, out, *names):
    return CliRunner().invoke(main, [str(data), str(out), *names], catch_exceptions=False)


def test_utterance_scenes_have_their_microphones_and_snrs(data, tmp_path):
    assert mix(data, tmp_path / "out", *utterances.SCENES).exit_code == 0
    for name, count, channels in (("home", 9, 2), ("array4", 9, 4), ("desk", 9, 2), ("keywords", 6, 2)):
        scene = read_scene(tmp_path / "out" / name, clean=True, snr=True)
        assert len(scene.utterances) == count
        for each in scene.utterances:
            noisy, clean = (samples_of(cut)[:, 4000:-4000] for cut in (each.cut, each.clean))
            assert len(noisy) == channels
            assert 20 * np.log10(clean.std() / (noisy - clean).std()) == pytest.approx(each.snr, abs=1)


@pytest.mark.parametrize(("name", "channels"), [("table", 8), ("puck", 7), ("scattered", 8)])
def test_a_meeting_has_each_turn_where_its_labels_say(data, tmp_path, name, channels):
    assert mix(data, tmp_path / "out", name).exit_code == 0
    meetings = Meetings.read(tmp_path / "out" / name)
    audio, turns = samples_of(meetings.cuts[0]), meetings.turns
    assert len(audio) == channels
    assert any(a.end > b.start for a, b in pairwise(turns))
    for turn, dry in zip(turns, meetings.dry, strict=True):
        arrival = np.abs(correlate(audio[0], dry[0], "valid")).argmax() / 16000
        assert 0 < arrival - turn.start < 0.04
    listed = SupervisionSet.from_rttm(tmp_path / "out" / name / "turns.rttm")
    assert sorted(each.start for each in listed) == pytest.approx(sorted(each.start for each in turns), abs=1e-3)


def test_the_same_files_give_the_same_audio(data, tmp_path):
    for out in "ab":
        mix(data, tmp_path / out, "scattered", "quiet")
    for file in ("scattered/audio/meeting0.wav", "quiet/noisy/cy-2.wav"):
        np.testing.assert_array_equal(*(soundfile.read(tmp_path / out / file)[0] for out in "ab"))
    assert "quiet: it is not empty" in mix(data, tmp_path / "a", "desk", "quiet").stderr


def test_what_the_corpora_lack_is_named(data, tmp_path):
    out = tmp_path / "out"
    (data / "rirs/surrey/az+20.wav").unlink()
    assert "az+20.wav: the file is missing" in mix(data, out, "home").stderr
    (data / "speech/dev/text").write_text("ann-0 ONE\n")
    assert "too little for a meeting" in mix(data, out, "table").stderr
    assert "add a second speaker" in mix(data, out, "desk").stderr
    (data / "noise/dev/hiss.wav").unlink()
    assert "noise/dev: it holds no flac" in mix(data, out, "table").stderr
    (data / "speech/dev/text").write_text("dee-0 ONE\n")
    assert "dee-0 has no audio" in mix(data, out, "desk").stderr
