import json
from dataclasses import fields

import numpy as np
import pytest
from lhotse import load_manifest

from lhotse_enh import DolphinFbank, PlainFbank
from lhotse_enh.cli.options import Setting
from lhotse_enh.extractors import METHODS
from tests.corpora import array_audio, cli, refusal, save


@pytest.mark.parametrize("channels", [None, [2, 0]])
def test_mono_and_array_cuts_in_one_corpus(tmp_path, channels):
    array, mono = array_audio(channels=3), array_audio(channels=1)
    save(tmp_path / "in" / "array.wav", array)
    save(tmp_path / "in" / "mono.wav", mono)
    options = ["--channels", "2,0"] if channels else []
    cli("extract", tmp_path / "in", tmp_path / "out", "--method", "dolphin", "--mono", "passthrough", *options)
    cuts = load_manifest(tmp_path / "out" / "cuts.jsonl.gz")
    np.testing.assert_allclose(cuts["mono"].load_features(), PlainFbank().extract(mono, 16000), atol=1e-3)
    assert cuts["array"].enhancement["channels"] == (channels or [0, 1, 2])


def test_set_overrides_the_config(tmp_path):
    path = save(tmp_path / "a.wav", array_audio())
    (tmp_path / "c.yaml").write_text("feature_type: dolphin\nnum_mel_bins: 30\ndirect: false\n")
    options = ["--set", "Num-Mel-Bins=24", "--set", "direct=true", "--set", "low_freq=1e2", "--set", "target=0,0.0001"]
    cli("extract", path, tmp_path / "out", "--config", tmp_path / "c.yaml", *options)
    extractor = DolphinFbank().replace(num_mel_bins=24, direct=True, low_freq=100, target=[0, 0.0001])
    features = load_manifest(tmp_path / "out" / "cuts.jsonl.gz")[0].load_features()
    np.testing.assert_allclose(features, extractor.extract(array_audio(), 16000), atol=1e-3)
    assert "Did you mean dither?" in refusal("extract", path, tmp_path / "b", "--set", "dihter=1")
    assert "--set" in refusal("extract", path, tmp_path / "b", "--set", "dither")


@pytest.mark.parametrize("spell", [str, json.dumps])
@pytest.mark.parametrize("method", METHODS)
def test_every_setting_can_be_spelt(method, spell):
    extractor = METHODS[method]()
    pairs = (f"{field.name}={spell(getattr(extractor.config, field.name))}" for field in fields(extractor.config))
    assert extractor.replace(**dict(Setting().convert(pair, None, None) for pair in pairs)).config == extractor.config
