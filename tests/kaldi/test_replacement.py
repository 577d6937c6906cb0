"""The directory that is written stands in for the one that is read."""

import numpy as np
import pytest
from lhotse.utils import fastcopy

from lhotse_enh import CorpusError, InputError, KaldiMatrices, PlainFbank, read_cuts, write_kaldi_data_dir
from lhotse_enh.corpus import load_audio
from lhotse_enh.corpus.text import read_table
from tests.corpora import array_audio, array_cuts, cli, kaldi, refusal, save
from tests.kaldi.checks import assert_close, assert_valid

PLAIN = "--format", "kaldi", "--method", "none"


def write_tables(folder, **tables):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in tables.items():
        (folder / name.replace("_scp", ".scp")).write_text(text)
    return folder


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_later_steps_and_scoring_find_what_they_need(tmp_path, caplog, suffix):
    one, two = (save(tmp_path / f"{n}.{suffix}", array_audio(2, seed=n)) for n in (1, 2))
    carried = {
        "segments": "ann-1 r1 0.250000 1.000000\nann-2 r2 0.000000 2.000000\nbob-1 r1 0.750000 2.000000\n",
        "text": "ann-1 one\nann-2 two\nbob-1 three\n",
        "utt2spk": "ann-1 ann\nann-2 ann\nbob-1 bob\n",
        "utt2uniq": "ann-1 a\nann-2 b\nbob-1 c\n",
        "spk2gender": "ann f\nbob m\n",
        "reco2file_and_channel": "r1 first A\nr2 second A\n",
        "stm": ";; a comment\nfirst A ann 0.25 1 one\nfirst A bob 0.75 2 three\n",
        "glm": ";; rules\n",
    }
    data = write_tables(tmp_path / "data", wav_scp=f"r1 {one}\nr2 {two}\n", vad_scp="ann-1 vad.ark:6\n", **carried)
    out = tmp_path / "out"
    cli("extract", data, out, *PLAIN, "--mfcc", "--per-supervision")
    assert list(assert_valid(out)["wav.scp"]) == ["r1", "r2"]
    assert {name: (out / name).read_text() for name in carried} == carried
    assert "not carried over: vad.scp" in caplog.text
    # The pipe of steps/make_mfcc.sh
    segments = f"ark:extract-segments scp,p:{out}/wav.scp {out}/segments ark:- |"
    kaldi("compute-mfcc-feats", "--dither=0", segments, f"ark:{tmp_path}/mfcc.ark")
    assert_close(out / "feats.scp", tmp_path / "mfcc.ark", atol=5e-3, rtol=0)


def test_tables_follow_keys_that_change_and_utterances_that_fail(tmp_path):
    paths = [save(tmp_path / f"{n}.wav", array_audio(0.2)) for n in (1, 2)]
    data = write_tables(
        tmp_path / "data",
        wav_scp=f"u1 {paths[0]}\nu2 {paths[1]}\nu3 missing.wav\n",
        utt2spk="u1 zoe\nu2 ann\nu3 bob\n",
        utt2lang="u1 en\nu2 fr\nu3 de\n",
        reco2file_and_channel="u1 one A\nu2 two B\nu3 three A\n",
    )
    with pytest.raises(CorpusError):
        write_kaldi_data_dir(read_cuts(data), tmp_path / "out", PlainFbank())
    tables = assert_valid(tmp_path / "out")
    assert tables["utt2lang"] == {"ann-u2": "fr", "zoe-u1": "en"}
    assert tables["reco2file_and_channel"] == {"ann-u2": "two B", "zoe-u1": "one A"}
    with pytest.raises(InputError, match="would replace this input"):
        write_kaldi_data_dir(read_cuts(data), data, PlainFbank(), overwrite=True)


def test_damage_outside_every_utterance_does_not_cost_the_directory(tmp_path):
    path = save(tmp_path / "a.flac", array_audio(8))
    path.write_bytes(path.read_bytes()[:-9000])
    data = write_tables(tmp_path / "data", wav_scp=f"r {path}\n", segments="u r 1 2\n")
    cli("extract", data, tmp_path / "out", *PLAIN, "--context", 0)
    assert assert_valid(tmp_path / "out")["segments"] == {"u": "u 0.000000 1.000000"}


def test_wav_archives_of_kaldi_and_espnet(tmp_path):
    audio = {name: array_audio(0.5, seed=n) for n, name in enumerate("abc")}
    (tmp_path / "files.scp").write_text("".join(f"{n} {save(tmp_path / f'{n}.wav', audio[n])}\n" for n in "ab"))
    kaldi("wav-copy", f"scp:{tmp_path}/files.scp", f"ark,scp:{tmp_path}/wav.ark,{tmp_path}/wav.scp")
    flac = save(tmp_path / "c.flac", audio["c"]).read_bytes()
    (tmp_path / "flac.ark").write_bytes(2 * (b"c AUDIO\3" + len(flac).to_bytes(3, "little") + flac))
    with (tmp_path / "wav.scp").open("a") as scp:
        scp.write(f"c {tmp_path}/flac.ark:2\nd {tmp_path}/wav.ark:5\n")
    *cuts, failure = read_cuts(tmp_path).data.items
    assert [cut.id for cut in cuts] == list(audio)
    for cut in cuts:
        np.testing.assert_array_equal(load_audio(cut), audio[cut.id])
    assert "no audio begins at this offset" in failure.message


def test_several_files_on_a_line_are_one_recordings_channels(tmp_path):
    audio = array_audio(channels=3)
    first, rest = save(tmp_path / "1.wav", audio[0]), save(tmp_path / "2.flac", audio[1:])
    write_tables(tmp_path, wav_scp=f"a {first} {rest}\nb {first} gone.wav\n")
    cut, failure = read_cuts(tmp_path).data.items
    np.testing.assert_array_equal(load_audio(cut), audio)
    assert "gone.wav: no such file" in failure.message
    out = write_kaldi_data_dir([cut], tmp_path / "out", PlainFbank())
    assert read_table(out / "wav.scp") == {"a": str(first)}
    np.testing.assert_array_equal(load_audio(read_cuts(out)[0]), audio)


def test_a_wav_of_size_zero_from_a_pipe(tmp_path):
    data = bytearray(save(tmp_path / "a.wav", array_audio()).read_bytes())
    data[4:8], data[40:44] = (36).to_bytes(4, "little"), bytes(4)
    (tmp_path / "a.wav").write_bytes(data)
    write_tables(tmp_path, wav_scp=f"a cat {tmp_path}/a.wav |\n")
    np.testing.assert_array_equal(load_audio(read_cuts(tmp_path, allow_commands=True)[0]), array_audio())


def test_the_channel_in_segments_is_the_reference_microphone(tmp_path):
    path = save(tmp_path / "a.wav", array_audio(2, channels=3))
    data = write_tables(tmp_path / "data", wav_scp=f"r {path}\n", segments="u r 0 1 2\nv r 1 2 0\n")
    assert [(cut.channel, cut.supervisions[0].channel) for cut in read_cuts(data)] == [([2, 0, 1], 2), ([0, 1, 2], 0)]
    out = write_kaldi_data_dir(read_cuts(data), tmp_path / "out", PlainFbank())
    assert_valid(out)
    for folder in (data, out):
        segments = f"ark:extract-segments scp:{folder}/wav.scp {folder}/segments ark:- |"
        kaldi("compute-fbank-feats", "--dither=0", "--num-mel-bins=40", segments, f"ark:{tmp_path}/k.ark")
        assert_close(out / "feats.scp", tmp_path / "k.ark", atol=1e-3, rtol=0)
    (data / "segments").write_text("u r 0 1 3\n")
    with pytest.raises(InputError, match="u has the channel '3'; give a number from 0 to 2"):
        list(read_cuts(data))


@pytest.mark.parametrize("suffix", ["[:,0:12]", "[3:9,:]", "[:]", "[3:9,2:4]"])
def test_ranges_in_an_scp_line_are_kaldis(tmp_path, suffix):
    out = write_kaldi_data_dir(array_cuts(tmp_path, 1), tmp_path / "out", PlainFbank())
    (tmp_path / "part.scp").write_text((out / "feats.scp").read_text().strip() + f"{suffix}\n")
    kaldi("copy-feats", f"scp:{tmp_path}/part.scp", f"ark:{tmp_path}/part.ark")
    assert_close(tmp_path / "part.scp", tmp_path / "part.ark")


@pytest.mark.parametrize("specifier", ["scp,ark:f.scp,f.ark", "ark,t:-", "ark:feats.ark"])
def test_a_specifier_is_not_taken_for_a_path(tmp_path, monkeypatch, specifier):
    array_cuts(tmp_path / "in", 1)
    monkeypatch.chdir(tmp_path)
    assert "a Kaldi specifier" in refusal("extract", "in", specifier, *PLAIN)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    with pytest.raises(InputError, match="a Kaldi specifier"):
        KaldiMatrices(specifier)


def test_ids_that_would_be_one_key_are_refused_before_the_work(tmp_path):
    cuts = [fastcopy(cut, id=name) for cut, name in zip(array_cuts(tmp_path, 2), ("a b", "a_b"), strict=True)]
    for cut in cuts:
        save(tmp_path / "in" / f"{cut.id}.wav", array_audio())
    for source in (cuts, read_cuts(tmp_path / "in")):
        with pytest.raises(InputError, match="'a b' and 'a_b' cannot both be Kaldi keys"):
            write_kaldi_data_dir(source, tmp_path / "out", PlainFbank())
        assert not (tmp_path / "out").exists()
    with pytest.raises(CorpusError, match="1 failed, 1 stored"):
        write_kaldi_data_dir(iter(cuts), tmp_path / "out", PlainFbank())
    write_kaldi_data_dir([cuts[0], fastcopy(cuts[1], id="c")], tmp_path / "out", PlainFbank())
    assert list(assert_valid(tmp_path / "out")["text"]) == ["a_b", "c"]


def test_the_audio_can_lie_inside_the_directory(tmp_path):
    array_cuts(tmp_path / "data" / "wav", 2)
    cli("extract", tmp_path / "data" / "wav", tmp_path / "data", *PLAIN)
    (tmp_path / "data" / "segments").write_text("mine r 0 1\n")
    cli("extract", tmp_path / "data" / "wav", tmp_path / "data", *PLAIN, "--overwrite")
    assert list(assert_valid(tmp_path / "data")["text"]) == ["utt0", "utt1"]
    assert (tmp_path / "data" / ".backup" / "segments").read_text() == "mine r 0 1\n"
    np.testing.assert_array_equal(load_audio(read_cuts(tmp_path / "data" / "wav")[0]), array_audio())
