import gzip

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, load_manifest, validate
from lhotse.utils import fastcopy

from lhotse_enh.extractors import METHODS
from tests.corpora import array_audio, array_cut, array_cuts, cli, refusal, save


@pytest.mark.parametrize("method", METHODS)
def test_both_commands_give_what_the_extractor_does(tmp_path, method):
    samples = array_audio(channels=3)
    save(tmp_path / "in" / "a é.wav", samples)
    options = ["--method", method, "--target", "0,-0.000125", "--channels", "2,0"]
    cli("extract", tmp_path / "in", tmp_path / "feats", *options, "--num-mel-bins", 80)
    cli("enhance", tmp_path / "in" / "a é.wav", tmp_path / "audio", *options)
    extractor = METHODS[method]().replace(target=(0, -0.000125), num_mel_bins=80)
    for out in ("feats", "audio"):
        validate(load_manifest(tmp_path / out / "cuts.jsonl.gz"), read_data=True)
    features = load_manifest(tmp_path / "feats" / "cuts.jsonl.gz")["a é"].load_features()
    np.testing.assert_allclose(features, extractor.extract(samples[[2, 0]], 16000), atol=1e-3)
    audio = soundfile.read(tmp_path / "audio" / "a é.wav")[0]
    np.testing.assert_allclose(audio, extractor.enhance(samples[[2, 0]], 16000), atol=1e-4)


def test_per_supervision_and_awkward_ids_stay_in_the_folder(tmp_path):
    cut = array_cut(tmp_path, seconds=2, turns=[("ann", 0, 1), ("bob", 0.5, 2), ("ann", 1, 1.5)])
    ids = ["ann-1", "../up", f"{tmp_path}/a"]
    cut.supervisions = [fastcopy(each, id=name) for each, name in zip(cut.supervisions, ids, strict=True)]
    CutSet([cut]).to_file(tmp_path / "m.jsonl")
    cli("enhance", tmp_path / "m.jsonl", tmp_path / "out", "--method", "none", "--per-supervision", "-j", 2)
    cuts = load_manifest(tmp_path / "out" / "cuts.jsonl.gz")
    assert [(each.id, each.duration) for each in cuts] == list(zip(ids, [1, 1.5, 0.5], strict=True))
    assert len(list(tmp_path.glob("out/*.wav"))) == 3
    assert (tmp_path / "out" / "ann-1.wav").exists()
    assert list(tmp_path.glob("*.wav")) == [tmp_path / "a.wav"]


@pytest.mark.parametrize("storage", ["lilcom_chunky", "kaldi_ark"])
def test_storage_types(tmp_path, storage):
    array_cuts(tmp_path / "in")
    cli("extract", tmp_path / "in", tmp_path / "out", "--method", "none", "--storage-type", storage)
    cuts = load_manifest(tmp_path / "out" / "cuts.jsonl.gz")
    validate(cuts, read_data=True)
    assert {cut.features.storage_type for cut in cuts} == {storage}
    assert not list(tmp_path.rglob("*.npy"))


def test_bad_files_do_not_cost_the_rest(tmp_path):
    array_cuts(tmp_path / "in", 2)
    (tmp_path / "in" / "empty.wav").touch()
    save(tmp_path / "in" / "mono.wav", array_audio(channels=1))
    empty, mono, summary = cli("extract", tmp_path / "in", tmp_path / "out", "-q", ok=False).stderr.splitlines()
    assert "empty.wav" in empty
    assert "mono.wav" in mono
    assert summary.startswith("2 failed, 2 stored")
    assert list(load_manifest(tmp_path / "out" / "cuts.jsonl.gz").ids) == ["utt0", "utt1"]


def test_a_microphone_left_out_is_reported_with_its_cut(tmp_path, caplog):
    save(tmp_path / "in" / "broken.wav", array_audio(channels=3) * [[1], [0], [1]])
    cli("extract", tmp_path / "in", tmp_path / "out", "-j", 2)
    assert "broken: Leaving out channel 1" in caplog.text


BAD_FILES = {
    "empty.wav": b"",
    "text.wav": b"hello",
    "notes.txt": b"hello",
    "headerless.raw": bytes(1000),
    "empty.jsonl": b"\n",
    "binary.jsonl": bytes(range(256)),
    "other.jsonl": b'{"hello": 1}',
    "list.jsonl": b"[1]",
    "plain.jsonl.gz": b"{}",
    "short.jsonl.gz": gzip.compress(b"{}" * 1000)[:-20],
    "deep.json": b"[" * 100000,
    "code.yaml": b"- !!python/object/apply:os.getcwd []",
    "wav.scp": b"",
}


@pytest.mark.parametrize("name", [*BAD_FILES, "missing.wav", "folder", "no samples.wav", "nan.wav", "crowd.wav"])
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, name):
    path = tmp_path / name
    audio = {"no samples.wav": np.zeros((2, 0)), "nan.wav": np.full((2, 999), np.nan), "crowd.wav": np.zeros((99, 999))}
    if name in BAD_FILES:
        path.write_bytes(BAD_FILES[name])
    elif name in audio:
        save(path, audio[name], subtype="FLOAT")
    elif name == "folder":
        path.mkdir()
    assert name in refusal("extract", path, tmp_path / "out", "-q")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--channels", "0,7"], "[0, 7]"),
        (["--channels", "left"], "--channels"),
        (["--target", "behind"], "behind"),
        (["--context", "-1"], "context"),
        (["--num-mel-bins", "0"], "num_mel_bins"),
        (["--config", "missing.yaml"], "missing.yaml"),
        (["--model", "missing.npz"], "missing.npz"),
        (["--mfcc"], "--format kaldi"),
        (["-j", "0"], "--num-jobs"),
        (["--colour"], "--colour"),
    ],
)
def test_bad_options_get_one_line(tmp_path, options, named):
    array_cuts(tmp_path / "in", 1 if options[1:] == ["0,7"] else 2)
    assert named in refusal("extract", tmp_path / "in", tmp_path / "out", "-q", *options)


def test_output_never_replaces_its_input(tmp_path):
    array_cuts(tmp_path / "in").to_file(tmp_path / "cuts.jsonl.gz")
    assert "replace this input" in refusal("enhance", tmp_path / "in", tmp_path / "in", "--overwrite")
    assert "replace this input" in refusal("extract", tmp_path / "cuts.jsonl.gz", tmp_path, "--overwrite")
    assert "this is a file" in refusal("extract", tmp_path / "in", tmp_path / "cuts.jsonl.gz")


def test_output_inside_the_input_folder_is_not_input(tmp_path, caplog):
    array_cuts(tmp_path)
    for _ in range(2):
        cli("enhance", tmp_path, tmp_path / "out", "--method", "none")
    assert "already finished" in caplog.text
