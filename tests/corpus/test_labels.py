"""Supervisions from a file of their own."""

import gzip
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lhotse import CutSet, SupervisionSegment, SupervisionSet

from lhotse_enh import InputError, read_cuts
from lhotse_enh.corpus.rttm import rttm_line
from tests.corpora import array_cut, cli, refusal

RTTM = "SPEAKER a 1 0.20 1.00 <NA> <NA> zoë <NA> <NA>\nSPEAKER a 1 1.00 1.50 <NA> <NA> bob <NA> <NA>\n"
TURNS = [("zoë", 0.2, 1.2), ("bob", 1.0, 2.5)]
AS_SAVED = {
    "plain.rttm": RTTM.encode(),
    "windows.RTTM": b"\xef\xbb\xbf" + RTTM.replace("\n", "\r\n").encode(),
    "mac.txt": RTTM.replace("\n", "\r").encode(),
    "tabs.rttm": RTTM.replace(" ", "\t").encode(),
    "nine-fields.rttm": RTTM.replace(" <NA>\n", "\n").strip().encode(),
    "comments.rttm": f";; by hand\n\nSPKR-INFO a 1 <NA> <NA> <NA> unknown bob <NA>\n  {RTTM}# end".encode(),
    "joined.rttm": (RTTM + RTTM).encode(),
    "packed.rttm.gz": gzip.compress(RTTM.encode()),
}


@pytest.fixture
def cut(tmp_path):
    return array_cut(tmp_path / "in", "a", 3, [("old", 0, 3)])


def turns_of(cuts):
    return [
        (t.speaker, round(cut.start + t.start, 3), round(cut.start + t.end, 3))
        for cut in cuts
        for t in cut.supervisions
    ]


@pytest.mark.parametrize("name", AS_SAVED)
def test_rttm_however_it_was_saved(name, cut, tmp_path):
    (tmp_path / name).write_bytes(AS_SAVED[name])
    assert turns_of(read_cuts(tmp_path / "in", supervisions=tmp_path / name)) == TURNS


@pytest.mark.parametrize("labels", ["turns.rttm", "turns.jsonl.gz", "turns.json", "turns.yaml"])
@pytest.mark.parametrize("source", ["in", "in/a.wav", "windows.jsonl", "kaldi"])
def test_any_input_gives_one_output_a_turn(labels, source, cut, tmp_path):
    (tmp_path / "turns.rttm").write_text(RTTM)
    if labels != "turns.rttm":
        SupervisionSet.from_rttm(tmp_path / "turns.rttm").to_file(tmp_path / labels)
    CutSet([cut]).cut_into_windows(1.0).to_file(tmp_path / "windows.jsonl")
    (tmp_path / "kaldi").mkdir()
    (tmp_path / "kaldi/wav.scp").write_text(f"a {tmp_path}/in/a.wav\n")
    options = "--supervisions", tmp_path / labels, "--per-supervision", "--method", "none"
    cli("extract", tmp_path / source, tmp_path / "out", *options)
    assert turns_of(read_cuts(tmp_path / "out")) == TURNS


def test_sloppy_turns_are_kept_within_the_audio_or_named(cut, tmp_path, caplog):
    array_cut(tmp_path / "in", "b")
    lines = ["a 1 -0.1 1", "a 1 2 9", "a 1 1.5 0", "a 1 7 1", "c 1 0 1"]
    (tmp_path / "turns.rttm").write_text("".join(f"SPEAKER {line} <NA> <NA> ann <NA> <NA>\n" for line in lines))
    with caplog.at_level(logging.WARNING):
        assert turns_of(read_cuts(tmp_path / "in", supervisions=tmp_path / "turns.rttm")) == [
            ("ann", 0, 0.9),
            ("ann", 2, 3),
        ]
    for remark in ("turns.rttm:3: skipped", "2 turns lie in no cut", "no turns for 1 cuts, such as one of b"):
        assert remark in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.rttm", RTTM.replace("0.20", "0,20"), "x.rttm:1: not a turn in RTTM"),
        ("x.rttm", RTTM.replace("1.50", "nan"), "x.rttm:2: not a turn in RTTM"),
        ("x.rttm", RTTM.replace("zoë", "zoë lee"), "x.rttm:1: not a turn in RTTM"),
        ("x.csv", "start,end,speaker\n", "x.csv:1: not a turn in RTTM"),
        ("x.rttm", "\n", "holds no turns"),
        ("x.rttm", RTTM.replace(" a ", " other "), "it is about 'other', and the input about 'a'"),
        ("x.jsonl", '{"id": "a", "sources": []}', "x.jsonl:1: not a lhotse supervision"),
    ],
)
def test_refusals(name, text, message, cut, tmp_path):
    (tmp_path / name).write_text(text)
    assert message in refusal("enhance", tmp_path / "in", tmp_path / "out", "--supervisions", tmp_path / name)
    assert not (tmp_path / "out").exists()


def test_a_missing_file(cut, tmp_path):
    with pytest.raises(InputError, match="check the path"):
        read_cuts(tmp_path / "in", supervisions=tmp_path / "none.rttm")


def test_a_run_does_not_replace_the_turns_that_it_reads(cut, tmp_path):
    cli("diarize", tmp_path / "in", tmp_path / "out")
    options = "--supervisions", tmp_path / "out/turns.rttm", "--overwrite"
    assert "would replace this input" in refusal("enhance", tmp_path / "in", tmp_path / "out", *options)


@settings(max_examples=100, derandomize=True)
@given(st.text(), st.text())
def test_any_id_stays_one_field_of_one_line(recording, speaker):
    line = rttm_line(SupervisionSegment("x", recording, 1, 2, speaker=speaker))
    assert len(line.splitlines()) == 1 and len(line.split()) == 10 and line.split()[3:5] == ["1.000", "2.000"]
