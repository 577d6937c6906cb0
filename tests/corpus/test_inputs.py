import gzip
import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lhotse import AudioSource, CutSet, RecordingSet, SupervisionSet, load_manifest

from lhotse_enh.corpus import CorpusError, load_audio, read_cuts
from lhotse_enh.corpus.audio import open_audio
from lhotse_enh.corpus.failures import Failure
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import PlainFbank
from lhotse_enh.transforms import Enhance
from tests.corpora import array_audio, array_cut, array_cuts, save

FUZZ = settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
FORMATS = {
    "16 bit.WAV": ("WAV", "PCM_16"),
    "24.wav": ("WAV", "PCM_24"),
    "flöat.wav": ("WAV", "FLOAT"),
    "long.wav": ("RF64", "PCM_16"),
    "a.FLAC": ("FLAC", None),
    "a.ogg": ("OGG", None),
    "a.mp3": ("MP3", None),
    "a; touch b.sph": ("NIST", None),
}


def windows_text(text: str) -> bytes:
    return b"\xef\xbb\xbf" + ("\n" + text).replace("\n", "\r\n\r\n").encode()


@pytest.mark.parametrize("name", FORMATS)
def test_any_stretch_of_any_format_is_exact(tmp_path, name):
    path = save(tmp_path / name, array_audio(6), format=FORMATS[name][0], subtype=FORMATS[name][1])
    whole = soundfile.read(path, dtype="float32")[0].T
    (cut,) = read_cuts(tmp_path)
    excerpt = open_audio(cut)
    assert cut.id == path.stem
    for first, last in [(0, 30000), (25000, 60000), (60000, 70000), (95000, 96000), (10, 20)]:
        np.testing.assert_allclose(excerpt.read(first, last), whole[:, first:last], atol=1e-6)


@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_file_is_an_error(tmp_path, name):
    path = save(tmp_path / name, array_audio(6), format=FORMATS[name][0], subtype=FORMATS[name][1])
    path.write_bytes(path.read_bytes()[: -path.stat().st_size // 20])
    with pytest.raises(InputError, match=f"{name}: the audio is truncated"):
        [load_audio(cut) for cut in read_cuts(path)]


def test_a_wav_written_to_a_pipe_is_not_taken_for_truncated(tmp_path):
    path = save(tmp_path / "a.wav", array_audio())
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = (0x7FFFF000).to_bytes(4, "little")
    path.write_bytes(data)
    np.testing.assert_array_equal(load_audio(read_cuts(path)[0]), array_audio())


@pytest.mark.parametrize("name", ["m.jsonl", "m.jsonl.gz", "m.json", "m.yaml"])
def test_manifests_read_the_same_when_saved_on_windows(tmp_path, name):
    cuts = array_cuts(tmp_path)
    cuts.to_file(tmp_path / name)
    assert list(read_cuts(tmp_path / name)) == list(cuts)
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith("gz") else (bytes, bytes)
    (tmp_path / name).write_bytes(pack(windows_text(unpack((tmp_path / name).read_bytes()).decode())))
    assert list(read_cuts(tmp_path / name)) == list(cuts)
    assert len(read_cuts(tmp_path / name)) == 3


def test_a_manifest_of_recordings_gives_cuts_and_one_of_supervisions_is_refused(tmp_path):
    cuts = array_cuts(tmp_path)
    RecordingSet.from_recordings(cut.recording for cut in cuts).to_file(tmp_path / "r.jsonl")
    SupervisionSet.from_segments(cut.supervisions[0] for cut in cuts).to_file(tmp_path / "s.jsonl")
    assert [(cut.id, cut.num_channels) for cut in read_cuts(tmp_path / "r.jsonl")] == [(cut.id, 2) for cut in cuts]
    with pytest.raises(InputError, match=r"s\.jsonl:1: these are supervisions"):
        read_cuts(tmp_path / "s.jsonl")


@pytest.mark.parametrize("kind", ["command", "url"])
def test_a_manifest_runs_no_command_unless_allowed(tmp_path, kind):
    cut = array_cut(tmp_path)
    command = f"touch {tmp_path}/ran; cat {tmp_path}/a.wav"
    cut.recording.sources = [AudioSource(kind, [0, 1], command if kind == "command" else f"pipe:{command}")]
    CutSet([cut.pad(2.0)]).to_file(tmp_path / "m.jsonl")
    with pytest.raises(InputError, match="--allow-commands"):
        read_cuts(tmp_path / "m.jsonl")
    assert not (tmp_path / "ran").exists()


def test_shar(tmp_path):
    cuts = array_cuts(tmp_path / "audio", 4)
    (tmp_path / "shar").mkdir()
    cuts.to_shar(tmp_path / "shar", {"recording": "flac"}, shard_size=2)
    (tmp_path / "shar" / "README").write_text("not a shard")
    for cut, original in zip(read_cuts(tmp_path / "shar"), cuts, strict=True):
        np.testing.assert_array_equal(load_audio(cut), original.load_audio())
    shard = tmp_path / "shar" / "recording.000000.tar"
    shard.write_bytes(shard.read_bytes()[:1000])
    failure, *rest = read_cuts(tmp_path / "shar").data.items
    assert "2 cuts cannot be read" in failure.message
    assert [cut.id for cut in rest] == ["utt2", "utt3"]


def test_shar_of_one_shard(tmp_path):
    cuts = array_cuts(tmp_path / "audio")
    (tmp_path / "shar").mkdir()
    cuts.to_shar(tmp_path / "shar", {"recording": "flac"}, shard_size=None)
    for cut, original in zip(read_cuts(tmp_path / "shar"), cuts, strict=True):
        np.testing.assert_array_equal(load_audio(cut), original.load_audio())


@pytest.fixture
def data_dir(tmp_path):
    path = save(tmp_path / "my audio" / "rec.wav", array_audio(3))
    tables = {
        "wav.scp": f"rec\t{path}\n",
        "segments": "a-1 rec 0.5 1.25\nb-1\trec\t1\t-1\n",
        "text": "a-1 héllo there\nb-1\n",
        "utt2spk": "a-1 a\nb-1 b\n",
    }
    for name, text in tables.items():
        (tmp_path / name).write_bytes(windows_text(text))
    return tmp_path


def test_a_kaldi_directory_keeps_every_channel(data_dir):
    first, second = read_cuts(data_dir)
    assert (first.id, first.supervisions[0].text, first.supervisions[0].speaker) == ("a-1", "héllo there", "a")
    np.testing.assert_array_equal(load_audio(first), array_audio(3)[:, 8000:20000])
    np.testing.assert_array_equal(load_audio(second), array_audio(3)[:, 16000:])


def test_wav_scp_commands_run_only_when_allowed(data_dir):
    (data_dir / "wav.scp").write_text(f"rec touch {data_dir}/ran; cat '{data_dir}/my audio/rec.wav' |\n")
    with pytest.raises(InputError, match=r"wav\.scp.*--allow-commands"):
        read_cuts(data_dir)
    assert not (data_dir / "ran").exists()
    np.testing.assert_array_equal(load_audio(read_cuts(data_dir, allow_commands=True)[1]), array_audio(3)[:, 16000:])
    (data_dir / "wav.scp").write_text("rec echo broken >&2; false |\n")
    with pytest.raises(InputError, match=r"status 1 \(broken\)"):
        list(read_cuts(data_dir, allow_commands=True))


@pytest.mark.parametrize("line", ["u rec 2 1", "u rec 0 9", "u rec nan 1", "u rec 0,5 1", "u rec", "u other 0 1", "u"])
def test_a_bad_segment_does_not_cost_the_rest(data_dir, line):
    (data_dir / "segments").write_text(line.replace("u", "a-1", 1) + "\nb-1 rec 0 1\n")
    failure, cut = read_cuts(data_dir).data.items
    assert isinstance(failure, Failure)
    assert cut.id == "b-1"


@pytest.mark.parametrize("name", ["text", "utt2spk"])
def test_an_utterance_that_a_table_lacks_is_named_and_so_is_one_without_audio(data_dir, caplog, name):
    (data_dir / name).write_text("b-1 b\nc-1 c\n")
    failure, cut = read_cuts(data_dir).data.items
    assert f"{name}: a-1 is missing" in failure.message
    assert cut.id == "b-1"
    assert "c-1: skipped" in caplog.text


def test_tables_that_were_joined_keep_no_byte_order_mark_in_a_key(data_dir):
    (data_dir / "text").write_bytes("a-1 one\n".encode("utf-8-sig") + "b-1 two\n".encode("utf-8-sig"))
    assert [cut.supervisions[0].text for cut in read_cuts(data_dir)] == ["one", "two"]


@FUZZ
@given(
    name=st.sampled_from(["wav.scp", "segments", "text", "utt2spk"]), at=st.integers(0, 40), junk=st.binary(max_size=8)
)
def test_damaged_kaldi_tables_give_cuts_or_a_clear_error(data_dir, name, at, junk):
    original = (data_dir / name).read_bytes()
    (data_dir / name).write_bytes(original[:at] + junk + original[at + 1 :])
    with suppress(InputError):
        assert all(load_audio(cut).shape[0] == 2 for cut in read_cuts(data_dir))
    (data_dir / name).write_bytes(original)


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4), st.lists, max_leaves=3
)


def places(data):
    """Every container in a manifest's item, with each of its keys."""
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


@settings(FUZZ, max_examples=100)
@given(place=st.integers(0, 100), value=JSON, per_supervision=st.booleans(), leads=st.booleans())
def test_a_damaged_manifest_line_does_not_cost_the_rest(tmp_path, place, value, per_supervision, leads):
    first, bad, last = (cut.to_dict() for cut in array_cuts(tmp_path, 3, 0.05))
    containers = list(places(bad))
    container, key = containers[place % len(containers)]
    container[key] = value
    (tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, [bad, first, last] if leads else [first, bad, last])))
    with suppress(CorpusError):
        Enhance(PlainFbank(), tmp_path / "out", per_supervision=per_supervision)(read_cuts(tmp_path / "m.jsonl"))
    stored = load_manifest(tmp_path / "out" / "cuts.jsonl.gz")
    assert {"utt0", "utt2"} <= {str(cut.enhancement["recording_id"]) for cut in stored}
    shutil.rmtree(tmp_path / "out")
