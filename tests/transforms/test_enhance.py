import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Fbank, MonoCut, Recording, load_manifest, validate
from lhotse.dataset import K2SpeechRecognitionDataset, OnTheFlyFeatures, PerturbSpeed, SimpleCutSampler
from lhotse.features.io import NumpyFilesWriter
from lhotse.supervision import AlignmentItem
from torch.utils.data import DataLoader

from lhotse_enh.corpus import read_cuts
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import DolphinFbank, PlainFbank
from lhotse_enh.transforms import Enhance
from tests.corpora import array_audio, array_cut, array_cuts, save

MEETING = [("ann", 0.0, 1.5), ("bob", 1.0, 2.5)]
EDITS = {
    "truncate": lambda cut: cut.truncate(offset=0.25, duration=0.5),
    "pad": lambda cut: cut.pad(2.5, direction="both"),
    "speed": lambda cut: cut.perturb_speed(0.9),
    "resample": lambda cut: cut.resample(8000),
    "volume": lambda cut: cut.perturb_volume(0.5),
    "mix": lambda cut: cut.mix(cut.truncate(duration=0.5), offset_other_by=0.25, snr=10),
    "memory": lambda cut: cut.truncate(offset=0.25).move_to_memory("wav"),
}


@pytest.fixture(scope="module")
def lazy_and_stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("enhance")
    cuts = CutSet([array_cut(folder, seconds=3, turns=MEETING, channels=3)])
    options = {"per_supervision": True, "channels": [2, 0]}
    Enhance(DolphinFbank(), **options)(cuts).to_file(folder / "lazy.jsonl")
    return load_manifest(folder / "lazy.jsonl"), Enhance(DolphinFbank(), folder / "out", "float32", **options)(cuts)


def test_lazy_audio_survives_json_and_equals_stored_audio(lazy_and_stored):
    for lazy, stored in zip(*lazy_and_stored, strict=True):
        validate(CutSet([lazy]), read_data=True)
        validate(CutSet([stored]), read_data=True)
        assert isinstance(lazy, MonoCut)
        assert (lazy.id, lazy.supervisions[0].text) == (stored.id, stored.supervisions[0].text)
        assert stored.recording.transforms is None
        np.testing.assert_allclose(lazy.load_audio(), stored.load_audio(), atol=1e-5)


@pytest.mark.parametrize("edit", EDITS)
def test_edits_of_a_lazy_cut_are_edits_of_the_enhanced_audio(lazy_and_stored, edit):
    lazy, stored = (EDITS[edit](cuts[0]).load_audio() for cuts in lazy_and_stored)
    np.testing.assert_allclose(lazy, stored, atol=1e-4)


@pytest.mark.parametrize("edit", ["truncate", "pad", "speed", "mix", "memory"])
def test_edited_array_cuts_are_enhanced_as_a_whole(tmp_path, edit):
    cut = EDITS[edit](array_cut(tmp_path))
    (result,) = Enhance(DolphinFbank(), context=0)(CutSet([cut]))
    np.testing.assert_allclose(result.load_audio()[0], DolphinFbank().enhance(cut.load_audio(), 16000), atol=1e-5)


def test_a_part_of_a_long_cut_is_read_alone(tmp_path):
    (cut,) = Enhance(PlainFbank(), channels=[1])(CutSet([array_cut(tmp_path, seconds=61, rate=8000)]))
    expected = array_audio(61, rate=8000)[1:, 320000:328000]
    np.testing.assert_allclose(cut.truncate(offset=40, duration=1).load_audio(), expected, atol=1e-4)


def test_nothing_is_read_until_the_audio_is_loaded(tmp_path):
    (cut,) = Enhance(DolphinFbank())(CutSet([array_cut(tmp_path, "lost", channels=1)]))
    with pytest.raises(InputError, match="lost: "):
        cut.load_audio()


def test_in_a_data_loader(tmp_path):
    cuts = array_cuts(tmp_path, 4)
    transforms = [Enhance(DolphinFbank()), PerturbSpeed(1.1, p=1)]
    dataset = K2SpeechRecognitionDataset(cut_transforms=transforms, input_strategy=OnTheFlyFeatures(Fbank()))
    batches = [
        [
            batch["inputs"]
            for batch in DataLoader(dataset, None, sampler=SimpleCutSampler(cuts, max_cuts=2), num_workers=n)
        ]
        for n in (0, 2)
    ]
    assert np.shape(batches[0]) == (2, 2, 91, 80)
    np.testing.assert_allclose(batches[0], batches[1], atol=1e-3)


@pytest.mark.parametrize("stored", [False, True])
def test_timed_fields_stay_in_step(tmp_path, stored):
    cut = array_cut(tmp_path, seconds=3, turns=MEETING)
    cut.close_talk = Recording.from_file(save(tmp_path / "close.wav", array_audio(3, 1, seed=5)))
    cut.activity = NumpyFilesWriter(tmp_path / "arrays").store_array("a", np.arange(300), 0.01, temporal_dim=0)
    cut.supervisions[1].alignment = {"word": [AlignmentItem("WORD", 1.25, 0.5)]}
    result = Enhance(PlainFbank(), tmp_path / "out" if stored else None, per_supervision=True)(CutSet([cut]))[1]
    np.testing.assert_array_equal(result.load_close_talk(), array_audio(3, 1, seed=5)[:, 16000:40000])
    np.testing.assert_array_equal(result.load_activity(), np.arange(100, 250))
    assert result.supervisions[0].alignment["word"][0].start - result.start == 0.25


def test_fields_in_shar_are_stored(tmp_path):
    cut = array_cut(tmp_path)
    cut.close_talk = Recording.from_file(save(tmp_path / "close.wav", array_audio(1, 1, seed=5)))
    (tmp_path / "shar").mkdir()
    CutSet([cut]).to_shar(tmp_path / "shar", {"recording": "wav", "close_talk": "wav"})
    (result,) = Enhance(PlainFbank(), tmp_path / "out")(read_cuts(tmp_path / "shar"))
    np.testing.assert_array_equal(result.load_close_talk(), cut.load_close_talk())


@pytest.mark.parametrize(("gain", "subtype"), [(1, "PCM_16"), (20, "FLOAT"), (1e-3, "FLOAT")])
def test_stored_audio_is_neither_clipped_nor_lost(tmp_path, caplog, gain, subtype):
    cuts = read_cuts(save(tmp_path / "a.wav", gain * array_audio(), subtype="FLOAT"))
    (result,) = Enhance(PlainFbank(), tmp_path / "out")(cuts)
    np.testing.assert_allclose(result.load_audio(), gain * array_audio()[:1], atol=1e-6 * gain)
    assert soundfile.info(tmp_path / "out" / "a.wav").subtype == subtype
    assert ("stored as float" in caplog.text) == (subtype == "FLOAT")
    Enhance(PlainFbank(), tmp_path / "pcm", "pcm16")(cuts)
    assert ("clipped" in caplog.text) == (gain > 1)
