import re
import sys
from pathlib import Path
from types import SimpleNamespace

import meeteval
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lhotse import CutSet, Recording, SupervisionSegment

from lhotse_enh.audio.excerpt import Turn
from lhotse_enh.diarization.networks import Deciders
from recipes.common.speakers import diarization_errors, speaker_word_errors
from recipes.diarization.__main__ import main as diarization
from recipes.transcript.__main__ import main as transcript
from tests.conversations import conversation
from tests.corpora import cli, save
from tests.recipes.scenes import refusal, rows, run
from tests.scenes import gusts, voice


@pytest.fixture
def meeting(tmp_path):
    audio, turns = conversation()
    cut = Recording.from_file(save(tmp_path / "desk" / "a.wav", audio)).to_cut()
    cut.supervisions = [
        SupervisionSegment(f"a{n}", "a", turn.start, turn.end - turn.start, text="ONE THREE", speaker=turn.speaker)
        for n, turn in enumerate(turns)
    ]
    return cut


def test_diarization_errors_by_hand():
    true = [Turn("a", 0, 10), Turn("b", 8, 14)]
    errors = diarization_errors(true, [Turn("x", 0, 12), Turn("y", 12, 14), Turn("z", 20, 21)])
    assert (errors.missed, errors.false, errors.confused, errors.total) == pytest.approx((1.5, 1, 1.75, 14))
    assert not errors.counted_right


@settings(max_examples=30, deadline=None, derandomize=True)
@given(*[st.lists(st.tuples(st.sampled_from("abc"), st.text("xy ", max_size=8)), min_size=1, max_size=5)] * 2)
def test_word_errors_are_meetevals(true, found):
    def joined(turns):
        return {name: " ".join(text for who, text in turns if who == name) for name, _ in turns}

    ours = [
        [SupervisionSegment("", "", n, 1, text=text, speaker=who) for n, (who, text) in enumerate(each)]
        for each in (true, found)
    ]
    assert speaker_word_errors(*ours) == meeteval.wer.cp_word_error_rate(joined(true), joined(found)).errors


def test_transcript(meeting, tmp_path, heard):
    CutSet([meeting]).to_file(manifest := tmp_path / "desk/cuts.jsonl")
    report, _ = run(transcript, tmp_path, "--meetings", manifest)
    (cells,) = rows(report, "desk")
    assert float(cells[0]) < 8 and cells[4:6] == ["1 of 1", "50.0"]
    assert run(transcript, tmp_path, "--meetings", manifest) == (report, [])
    CutSet([meeting.drop_supervisions()]).to_file(manifest)
    assert "lacks supervisions" in refusal(transcript, tmp_path, "--meetings", manifest)


def test_the_docs_transcript(meeting, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/diarization.md").read_text()
    stand_in = SimpleNamespace(pipeline=lambda *_: lambda wave: {"text": f" {wave.ndim}-d "})
    monkeypatch.setitem(sys.modules, "transformers", stand_in)
    monkeypatch.chdir(tmp_path)
    cli("enhance", "desk/a.wav", "turns", "--diarize")
    exec(re.search(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1], {})
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [line[2:] for line in lines] == [[f"a-speaker0{n}:", "1-d"] for n in (1, 2, 1, 2)]
    np.testing.assert_allclose([float(line[0]) for line in lines], [t.start for t in meeting.supervisions], atol=0.5)


def test_mixing_fitting_and_checking(tmp_path):
    save(tmp_path / "speech/ann-0.wav", voice(0, 26))
    save(tmp_path / "noise/gusts.wav", gusts(5))
    arguments = "--speech", tmp_path / "speech", "--noise", tmp_path / "noise", "--meetings", 1
    assert "fewer than two speakers" in refusal(diarization, tmp_path, *arguments)
    save(tmp_path / "speech/bob-0.wav", voice(1, 26))
    (cells,) = rows(run(diarization, tmp_path, *arguments)[0], "All")
    assert float(cells[0]) < 10 and cells[4] == "1 of 1"
    (cells,) = rows(run(diarization, tmp_path, *arguments, "--fit", 3, "--steps", 60)[0], "All")
    (fitted,) = tmp_path.rglob("diarization.npz")
    assert float(cells[0]) < 50 and not np.allclose(
        Deciders.load(fitted).head.bias.item(), Deciders.load().head.bias.item()
    )
