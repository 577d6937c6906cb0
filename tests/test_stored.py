"""What an earlier release stored still opens. The files under ``data/VERSION`` were written by that version."""

from pathlib import Path

import numpy as np
import soundfile
from lhotse import FeatureExtractor, load_manifest

from lhotse_enh import DolphinNetFbank, make_extractor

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
