import pytest
from lhotse import SupervisionSegment, SupervisionSet, load_manifest, validate
from lhotse.dataset import K2SpeechRecognitionDataset
from lhotse.recipes.ami import prepare_audio_grouped

from lhotse_enh.errors import InputError
from recipes.icefall_ami.compute_fbank_ami_enh import compute_fbank_ami_enh, get_args
from tests.corpora import array_audio, save
from tests.layouts import prepare_ali_meeting

TURNS = [("FEE005", 0.2, 1.2), ("MEE006", 1.0, 1.8)]


def test_a_corpus_laid_out_like_ami(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manifests = tmp_path / "data" / "manifests"
    manifests.mkdir(parents=True)
    for part, meeting in (("train", "ES2002a"), ("dev", "ES2011a")):
        folder = tmp_path / "amicorpus" / meeting / "audio"
        for number, samples in enumerate(array_audio(3, channels=4), start=1):
            save(folder / f"{meeting}.Array1-0{number}.wav", samples[: -1366 if number == 2 else None])
        prepare_audio_grouped(sorted(folder.iterdir())).to_file(manifests / f"ami-mdm_recordings_{part}.jsonl.gz")
        SupervisionSet.from_segments(
            SupervisionSegment(f"{meeting}-{n}", meeting, start, duration, [0, 1, 2, 3], "YEAH", speaker=speaker)
            for n, (speaker, start, duration) in enumerate(TURNS)
        ).to_file(manifests / f"ami-mdm_supervisions_{part}.jsonl.gz")

    with pytest.raises(InputError, match="ami-mdm_recordings_test"):
        compute_fbank_ami_enh(get_args([]))
    args = get_args(["--parts", "dev", "train", "--num-channels", "3"])
    lost = (folder / "ES2011a.Array1-01.wav").rename(tmp_path / "lost.wav")
    with pytest.raises(InputError, match="2 segments failed"):
        compute_fbank_ami_enh(args)
    assert (manifests / "cuts_train_gss.jsonl.gz").exists()
    lost.rename(folder / "ES2011a.Array1-01.wav")
    compute_fbank_ami_enh(args)

    train, dev = (load_manifest(manifests / f"cuts_{part}_gss.jsonl.gz") for part in ("train", "dev"))
    assert list(dev.ids) == ["ES2011a-0", "ES2011a-1"]
    assert set(train.ids) == {f"ES2002a-{n}{speed}-gss" for n in (0, 1) for speed in ("", "_sp0.9", "_sp1.1")}
    assert dev[0].enhancement["channels"] == [0, 1, 2]
    validate(train, read_data=True)
    assert K2SpeechRecognitionDataset()[train]["inputs"].shape == (6, 200, 80)


def test_alimeeting_is_known_by_its_manifests(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no mdm manifests"):
        compute_fbank_ami_enh(get_args([]))
    manifests = prepare_ali_meeting(tmp_path / "download", tmp_path / "data" / "manifests")[0].parent
    compute_fbank_ami_enh(get_args(["--no-perturb-speed"]))

    train, held_out, test = (load_manifest(manifests / f"cuts_{p}_gss.jsonl.gz") for p in ("train", "eval", "test"))
    assert [cut.id.endswith("-gss") for cut in train + held_out + test] == [True] * 2 + [False] * 4
    batch = K2SpeechRecognitionDataset()[held_out]
    assert (batch["inputs"].shape, batch["supervisions"]["text"]) == ((2, 190, 80), ["好的 我们开会"] * 2)

    (manifests / "ami-mdm_recordings_dev.jsonl.gz").touch()
    with pytest.raises(InputError, match="pick one with --corpus"):
        compute_fbank_ami_enh(get_args([]))
    with pytest.raises(InputError, match="lhotse prepare ami"):
        compute_fbank_ami_enh(get_args(["--corpus", "ami"]))
