"""The transforms among lhotse's own readers, writers and extractors."""

import numpy as np
import pytest
import soxr
from lhotse import CutSet, Fbank, Mfcc, MfccConfig, Recording, Spectrogram, WhisperFbank, load_manifest, validate
from lhotse.kaldi import export_to_kaldi

from lhotse_enh import DolphinFbank, Enhance, EnhanceFeatures, InputError, PlainFbank, SimulateArray, read_cuts
from tests.corpora import array_audio, array_cut, array_cuts, save
from tests.media import encode

AFTER = {
    "whisper": WhisperFbank,
    "mfcc at 8 kHz": lambda: Mfcc(MfccConfig(sampling_rate=8000)),
    "spectrogram": Spectrogram,
}


@pytest.mark.parametrize("name", AFTER)
def test_any_extractor_runs_on_the_enhanced_audio(tmp_path, name):
    if name == "whisper":
        pytest.importorskip("librosa")
    cuts, after = array_cuts(tmp_path, 2), AFTER[name]()
    stored = EnhanceFeatures(DolphinFbank(), tmp_path / "out", features=after, num_jobs=2)(cuts)
    validate(stored, read_data=True)
    (in_memory, _) = EnhanceFeatures(DolphinFbank(), features=after)(cuts)
    np.testing.assert_allclose(in_memory.load_features(), stored[0].load_features(), atol=1e-4)
    audio, rate = Enhance(DolphinFbank())(cuts)[0].load_audio()[0], stored[0].sampling_rate
    assert stored[0].features.type == after.name and rate == (8000 if "8 kHz" in name else 16000)
    wanted = after.extract(soxr.resample(audio, 16000, rate)[None], rate)
    np.testing.assert_allclose(stored[0].load_features(), wanted, atol=1e-3)
    with pytest.raises(InputError, match=r"other settings \(features\)"):
        EnhanceFeatures(DolphinFbank(), tmp_path / "out", features=Fbank())(cuts)


@pytest.mark.parametrize("transform", [Enhance, EnhanceFeatures])
def test_a_mono_extractor_in_first_place_is_told_its_place(transform):
    with pytest.raises(InputError, match=r"Fbank is not an array extractor.*features="):
        transform(Fbank())


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("transform", [Enhance, EnhanceFeatures])
def test_cuts_from_shar_are_stored_and_resumed(tmp_path, caplog, transform, padded):
    (tmp_path / "shar").mkdir()
    array_cuts(tmp_path).to_shar(tmp_path / "shar", {"recording": "flac"}, shard_size=2)
    cuts = CutSet.from_shar(in_dir=tmp_path / "shar")
    for _ in range(2):
        given = [cut.pad(2, preserve_id=True) for cut in cuts] if padded else cuts
        assert list(transform(PlainFbank(), tmp_path / "out")(given).ids) == ["utt0", "utt1", "utt2"]
    assert "already finished" in caplog.text


@pytest.mark.filterwarnings("ignore:Found cut with")
def test_shar_of_simulated_cuts_says_what_to_add(tmp_path):
    rng = np.random.default_rng(0)
    rirs = [Recording.from_file(save(tmp_path / f"rir{n}.wav", rng.normal(0, 0.1, (2, 50)))) for n in (0, 1)]
    noise = Recording.from_file(save(tmp_path / "noise.wav", rng.normal(0, 0.1, 16000)))
    cuts = SimulateArray([noise], rirs=rirs)(CutSet([array_cut(tmp_path, channels=1)]))
    (tmp_path / "shar").mkdir()
    with pytest.raises(TypeError, match="""add "clean": "flac" to Shar's fields"""):
        cuts.to_shar(tmp_path / "shar", {"recording": "flac"})
    cuts.to_shar(tmp_path / "shar", {"recording": "flac", "clean": "flac"})
    np.testing.assert_allclose(read_cuts(tmp_path / "shar")[0].load_clean(), cuts[0].load_clean(), atol=1e-4)


@pytest.mark.parametrize("name", ["a.sph", "a.m4a"])
def test_lazy_cuts_of_files_that_lhotse_cannot_read_are_saved(tmp_path, name):
    path = tmp_path / name
    save(path, array_audio(), format="NIST") if name == "a.sph" else encode(path, array_audio(), "aac")
    cuts = read_cuts(path)
    Enhance(PlainFbank())(cuts).to_file(tmp_path / "m.jsonl")
    np.testing.assert_array_equal(load_manifest(tmp_path / "m.jsonl")[0].load_audio(), cuts[0].load_audio()[:1])


def test_export_to_kaldi_refuses_lazy_cuts_and_takes_stored_ones(tmp_path):
    cuts = array_cuts(tmp_path)
    with pytest.raises(InputError, match="give Enhance a folder"):
        export_to_kaldi(*Enhance(PlainFbank())(cuts).decompose()[:2], tmp_path / "data")
    export_to_kaldi(*Enhance(PlainFbank(), tmp_path / "out")(cuts).decompose()[:2], tmp_path / "data")
    assert f"{tmp_path}/out/utt0.wav" in (tmp_path / "data" / "wav.scp").read_text()


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("transform", [Enhance, EnhanceFeatures])
@pytest.mark.parametrize("per_supervision", [False, True])
def test_cuts_without_audio_get_the_cause(tmp_path, transform, stored, per_supervision):
    cuts = EnhanceFeatures(PlainFbank())(array_cuts(tmp_path, 1))
    with pytest.raises(InputError, match="the cut has no audio"):
        transform(PlainFbank(), tmp_path / "out" if stored else None, per_supervision=per_supervision)(cuts)


class Quieter(PlainFbank):
    def audio_blocks(self, *arguments):
        return (block / 2 for block in super().audio_blocks(*arguments))


@pytest.mark.parametrize("stored", [False, True])
def test_a_subclass_of_an_extractor_does_its_own_work(tmp_path, stored):
    (cut,) = Enhance(Quieter(), tmp_path / "out" if stored else None)(array_cuts(tmp_path, 1))
    np.testing.assert_allclose(cut.load_audio()[0], array_audio()[0] / 2, atol=2e-5)


def test_features_that_lhotse_cannot_describe_are_refused_with_the_way(tmp_path):
    cuts = CutSet([array_cut(tmp_path, rate=22050)])
    with pytest.raises(InputError, match=r"cuts\.resample\(16000\)"):
        cuts.compute_and_store_features(PlainFbank(), tmp_path / "a", progress_bar=False)
    validate(cuts.resample(16000).compute_and_store_features(PlainFbank(), tmp_path / "b"), read_data=True)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.copy])
def test_integers_of_unknown_scale_are_refused(convert):
    with pytest.raises(InputError, match="full scale is unknown"):
        PlainFbank().extract(convert((array_audio() * 32768).astype(np.int64)), 16000)
