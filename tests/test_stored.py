"""What an earlier release stored still opens. The files under ``data/VERSION`` were written by that version."""

from pathlib import Path

import numpy as np
import soundfile
from lhotse import CutSet, FeatureExtractor, Recording, SupervisionSegment, load_manifest

from lhotse_enh import DolphinNetFbank, Enhance, FactorialFbank, make_extractor

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/data/0.1.0"
WANTED = DolphinNetFbank().replace(gain_floor=0.05, num_mel_bins=80)


def test_a_config():
    path = STORED / "dolphin-net.yaml"
    assert FeatureExtractor.from_yaml(path).config == make_extractor(config=path).config == WANTED.config


def test_a_manifest_that_enhances_when_it_is_read(monkeypatch):
    monkeypatch.chdir(ROOT)
    (cut,) = load_manifest(STORED / "lazy.jsonl")
    audio, rate = soundfile.read("examples/two-talkers.flac", dtype="float32")
    np.testing.assert_allclose(cut.load_audio()[0], WANTED.enhance(audio.T, rate), atol=1e-5)


def test_a_manifest_of_supervised_turns(monkeypatch):
    monkeypatch.chdir(ROOT)
    stored = load_manifest(ROOT / "tests/data/0.2.0/lazy.jsonl")
    cut = Recording.from_file("examples/two-talkers.flac").to_cut()
    cut.supervisions = [
        SupervisionSegment(key, cut.recording_id, start, 3, [0, 1], speaker=name)
        for key, start, name in (("a", 0, "ann"), ("b", 2.5, "bob"))
    ]
    for old, new in zip(stored, Enhance(FactorialFbank(), per_supervision=True)(CutSet([cut])), strict=True):
        np.testing.assert_allclose(old.load_audio(), new.load_audio(), atol=1e-5)
