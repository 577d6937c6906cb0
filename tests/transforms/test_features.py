import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lhotse import CutSet, Fbank, FbankConfig, LilcomChunkyWriter, MonoCut, Recording, validate
from lhotse.dataset import K2SpeechRecognitionDataset
from lhotse.utils import fastcopy

from lhotse_enh.corpus import excerpt_of
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import DolphinFbank, PlainFbank
from lhotse_enh.transforms import EnhanceFeatures
from tests.corpora import array_cut, array_cuts, save, voice

MEETING = [("ann", 0.0, 1.5), ("bob", 1.0, 2.5), ("ann", 3.0, 4.0)]

TRAINER = """
import sys
from lhotse import CutSet, validate
from lhotse.dataset import CutConcatenate, CutMix, K2SpeechRecognitionDataset

cuts, noise = (CutSet.from_file(path).to_eager() for path in sys.argv[1:])
validate(cuts, read_data=True)
assert cuts[0].pad(duration=3, direction="left").load_features().shape == (300, 80)
dataset = K2SpeechRecognitionDataset(cut_transforms=[CutConcatenate(duration_factor=4), CutMix(noise, p=1.0)])
inputs = dataset[cuts]["inputs"]
assert len(inputs) < len(cuts) and inputs.shape[2] == 80 and inputs.isfinite().all()
assert "lhotse_enh" not in sys.modules
"""


@pytest.mark.parametrize("stored", [False, True])
def test_features_are_the_extractors_on_a_mono_cut(tmp_path, stored):
    cut = array_cut(tmp_path, seconds=4).truncate(offset=0.5).with_custom("room", "kitchen")
    (result,) = EnhanceFeatures(DolphinFbank(), tmp_path / "out" if stored else None)(CutSet([cut]))
    validate(result, read_data=True)
    assert isinstance(result, MonoCut)
    assert (result.id, result.start, result.room, result.has_recording) == (cut.id, 0.5, "kitchen", False)
    assert result.enhancement["method"] == "dolphin"
    assert len(result.enhancement["directions"][0]["delays"]) == 2
    np.testing.assert_allclose(result.load_features(), DolphinFbank().extract(cut.load_audio(), 16000), atol=1e-3)


@pytest.mark.parametrize("padded", [False, True])
def test_features_survive_trimming_and_reach_the_dataset(tmp_path, padded):
    cut = array_cut(tmp_path, seconds=4, turns=MEETING)
    cut.supervisions = [fastcopy(each, channel=1) for each in cut.supervisions]
    whole = EnhanceFeatures(PlainFbank(), tmp_path / "out")(CutSet([cut.pad(5, direction="left") if padded else cut]))
    trimmed = whole.trim_to_supervisions(keep_overlapping=False).to_eager()
    first = 200 if padded else 100
    np.testing.assert_array_equal(trimmed[1].load_features(), whole[0].load_features()[first : first + 150])
    assert K2SpeechRecognitionDataset()[trimmed]["inputs"].shape == (3, 150, 40)


def test_one_cut_a_supervision_with_context(tmp_path):
    cut = array_cut(tmp_path, seconds=4, turns=[("ann", 1.0, 2.0)])
    (result,) = EnhanceFeatures(DolphinFbank(), per_supervision=True, context=0.5)(CutSet([cut]))
    excerpt = excerpt_of(cut.truncate(offset=1.0, duration=1.0), context=0.5)
    np.testing.assert_allclose(
        result.load_features(), np.concatenate(list(DolphinFbank().feature_blocks(excerpt))), atol=1e-3
    )
    assert (result.id, result.supervisions[0].start, result.supervisions[0].text) == ("ann-a-0", 0, "WORD 0")
    assert K2SpeechRecognitionDataset()[CutSet([result])]["inputs"].shape == (1, 100, 40)


def test_each_supervision_is_steered_to_its_own_speaker(tmp_path):
    cut = array_cut(tmp_path, seconds=5, turns=[("ann", 0, 3), ("bob", 2, 5)])
    ann, bob = np.pad(voice(3, seed=1), (0, 32000)), np.pad(voice(3, seed=2), (32000, 0))
    save(tmp_path / "a.wav", np.stack([ann + np.roll(bob, 4), np.roll(ann, 4) + bob]))
    cuts = EnhanceFeatures(DolphinFbank(), tmp_path / "out", per_supervision=True)(CutSet([cut]))
    for result, (speaker, delay) in zip(cuts, [("ann", 0.00025), ("bob", -0.00025)], strict=True):
        (direction,) = result.enhancement["directions"]
        assert direction["speaker"] == speaker
        assert direction["delays"] == pytest.approx([0, delay], abs=3e-5)


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(rate=st.sampled_from([8000, 16000, 22050, 44100]), seconds=st.floats(0.006, 3))
def test_any_rate_and_length_validates(tmp_path, rate, seconds):
    cuts = EnhanceFeatures(PlainFbank())(CutSet([array_cut(tmp_path, seconds=seconds, rate=rate)]))
    validate(cuts, read_data=True)
    assert len(cuts[0].load_features()) == cuts[0].features.num_frames


def test_a_cut_with_no_frames_is_reported_and_skipped(tmp_path, caplog):
    cuts = CutSet([array_cut(tmp_path, seconds=1 + 3 / 16000)]).cut_into_windows(1.0).to_eager()
    assert len(EnhanceFeatures(DolphinFbank(), tmp_path / "out")(cuts)) == 1
    assert f"{cuts[1].id}: skipped" in caplog.text


def test_a_lazy_input_stays_lazy_and_errors_name_the_cut(tmp_path):
    CutSet([array_cut(tmp_path, "lost", channels=1)]).to_file(tmp_path / "m.jsonl")
    cuts = EnhanceFeatures(DolphinFbank())(CutSet.from_file(tmp_path / "m.jsonl"))
    with pytest.raises(InputError, match=r"lost .*lost\.wav"):
        list(cuts)


def test_snip_edges_is_refused():
    with pytest.raises(InputError, match="snip_edges"):
        EnhanceFeatures(PlainFbank().replace(snip_edges=True))


def test_a_trainer_needs_no_plugin(tmp_path):
    extractor = DolphinFbank().replace(num_mel_bins=80)
    EnhanceFeatures(extractor, tmp_path / "out", LilcomChunkyWriter)(array_cuts(tmp_path, 4))
    noise = CutSet([Recording.from_file(save(tmp_path / "noise.wav", voice(5))).to_cut()])
    noise.compute_and_store_features(Fbank(FbankConfig()), tmp_path / "noise").to_file(tmp_path / "noise.jsonl")
    subprocess.run(
        [sys.executable, "-c", TRAINER, tmp_path / "out/cuts.jsonl.gz", tmp_path / "noise.jsonl"], check=True
    )
