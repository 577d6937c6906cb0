import shutil

import meeteval
import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Recording, SupervisionSet, load_manifest, validate

from lhotse_enh import Diarize, DolphinNetFbank, Enhance, EnhanceFeatures, InputError, read_cuts
from lhotse_enh.diarization import diarizer
from recipes.common.speakers import diarization_errors
from tests.conversations import conversation
from tests.corpora import cli, refusal, save
from tests.scenes import RATE, desk, fidelity, voice

TRUE = conversation()[1]


@pytest.fixture
def meetings(tmp_path):
    for name in ("a", "b é"):
        save(tmp_path / "in" / f"{name}.wav", conversation()[0], subtype="FLOAT")
    return tmp_path / "in"


@pytest.fixture
def cut(meetings):
    return Recording.from_file(meetings / "a.wav").to_cut()


def times(turns):
    return [(round(turn.start, 3), round(turn.end, 3)) for turn in turns]


def test_the_command_writes_what_lhotse_and_meeteval_read(meetings, tmp_path):
    cli("diarize", meetings, tmp_path / "out")
    turns, cuts = (load_manifest(tmp_path / "out" / f"{name}.jsonl.gz") for name in ("supervisions", "cuts"))
    validate(cuts, read_data=True)
    assert [each for cut in cuts for each in cut.supervisions] == list(turns)
    assert {turn.speaker for turn in turns} == {f"{name}-speaker0{n}" for name in ("a", "b%20é") for n in (1, 2)}
    assert diarization_errors(TRUE, cuts["b é"].supervisions).cells()[0] < 8
    assert times(SupervisionSet.from_rttm(tmp_path / "out/turns.rttm")) == times(turns)
    assert [line.speaker_id for line in meeteval.io.RTTM.load(tmp_path / "out/turns.rttm")] == [
        t.speaker for t in turns
    ]
    again = read_cuts(meetings, supervisions=tmp_path / "out/turns.rttm")
    assert [(t.recording_id, t.speaker) for cut in again for t in cut.supervisions] == [
        (turn.recording_id, turn.speaker) for turn in turns
    ]


def test_enhance_gives_each_turn_with_only_its_speaker(meetings, tmp_path):
    cli("enhance", meetings / "a.wav", tmp_path / "out", "--diarize")
    turns = list(load_manifest(tmp_path / "out/supervisions.jsonl.gz"))
    assert [cut.id for cut in read_cuts(tmp_path / "out")] == [turn.id for turn in turns]
    last = turns[-1]
    within = slice(round(last.start * RATE), round(last.end * RATE))
    alone, heard = desk(4).place(voice(1), 1, 13, 17.5)[0, within], conversation()[0][0, within]
    assert fidelity(soundfile.read(tmp_path / "out" / f"{last.id}.wav")[0], alone) > fidelity(heard, alone) + 4


def test_every_interface_gives_the_turns_of_diarize(cut, tmp_path):
    part = CutSet([cut.truncate(offset=5, preserve_id=True)])
    (labelled,) = Diarize()(part)
    turns = [each.with_offset(5) for each in labelled.supervisions]
    assert diarization_errors(TRUE[1:], turns).cells()[0] < 8
    extractor = DolphinNetFbank()
    features = EnhanceFeatures(extractor, tmp_path / "feats", diarize=True)(part)
    validate(features, read_data=True)
    assert list(load_manifest(tmp_path / "feats/supervisions.jsonl.gz")) == turns
    assert times(features) == times(turns)
    for others in (
        EnhanceFeatures(extractor, diarize=True)(part),
        EnhanceFeatures(extractor, per_supervision=True)([labelled]),
    ):
        for stored, other in zip(features, others, strict=True):
            np.testing.assert_allclose(other.load_features(), stored.load_features(), atol=1e-3)
    lazy = Enhance(extractor, diarize=True)(part)
    assert [(each.id, each.supervisions[0].speaker) for each in lazy] == [(turn.id, turn.speaker) for turn in turns]
    assert lazy[0].load_audio().shape == (1, round(turns[0].duration * RATE))


def test_kaldi_gets_an_utterance_a_turn(meetings, tmp_path):
    cli("extract", meetings / "a.wav", tmp_path / "out", "--diarize", "--num-speakers", 2, "--format", "kaldi")
    turns = load_manifest(tmp_path / "out/supervisions.jsonl.gz")
    assert (tmp_path / "out/utt2spk").read_text().splitlines() == sorted(f"{turn.id} {turn.speaker}" for turn in turns)
    assert len((tmp_path / "out/turns.rttm").read_text().splitlines()) == len(turns)


@pytest.mark.parametrize("command", [["diarize"], ["enhance", "--diarize", "--method", "none"]])
def test_a_run_goes_past_a_bad_file_and_resumes(command, meetings, tmp_path, monkeypatch):
    name, *options = command
    cli(name, meetings, tmp_path / "whole", *options, "-j", 2)
    save(meetings / "b é.wav", voice(0))
    assert "two or more microphones" in cli(name, meetings, tmp_path / "out", *options, ok=False).stderr
    shutil.copy(meetings / "a.wav", meetings / "b é.wav")
    calls, real = [], diarizer.diarize
    monkeypatch.setattr(diarizer, "diarize", lambda *arguments: calls.append(1) or real(*arguments))
    cli(name, meetings, tmp_path / "out", *options)
    assert len(calls) == 1
    assert (tmp_path / "out/turns.rttm").read_text() == (tmp_path / "whole/turns.rttm").read_text()
    assert "other settings" in refusal(name, meetings, tmp_path / "out", *options, "--num-speakers", 2)


def test_on_dask(cut):
    from distributed import Client

    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        assert list(Diarize(executor=client)([cut])) == list(Diarize()([cut]))


@pytest.mark.parametrize(
    "command", [["diarize"], ["enhance", "--diarize"], ["extract", "--diarize", "--format", "kaldi"]]
)
def test_a_cut_with_no_speech_is_named(command, tmp_path, caplog):
    result = cli(command[0], save(tmp_path / "still.wav", np.zeros((2, RATE))), tmp_path / "out", *command[1:])
    assert "still: no speech was found" in result.stderr + caplog.text
    assert (tmp_path / "out/turns.rttm").read_text() == ""


def test_mixtures_and_audio_in_memory(cut, tmp_path):
    cuts = CutSet([cut.pad(duration=19.5, direction="left", preserve_id=True), cut.move_to_memory().with_id("held")])
    padded, held = Diarize(storage_path=tmp_path / "out")(cuts)
    assert diarization_errors(TRUE, [each.with_offset(-2) for each in padded.supervisions]).cells()[0] < 8
    assert diarization_errors(TRUE, held.supervisions).cells()[0] < 8
    np.testing.assert_allclose(held.load_audio(), cut.load_audio(), atol=1e-4)
    assert len(Enhance(DolphinNetFbank(), diarize=True)(cuts)) == len(padded.supervisions) + len(held.supervisions)


def test_mono_passes_through_as_one_turn(tmp_path):
    cli("enhance", save(tmp_path / "a.wav", voice(0)), tmp_path / "out", "--diarize", "--mono", "passthrough")
    assert times(load_manifest(tmp_path / "out/supervisions.jsonl.gz")) == [(0, 4)]


def test_options_that_contradict_each_other(meetings, tmp_path):
    start = "enhance", meetings, tmp_path / "out"
    assert "add --diarize" in refusal(*start, "--num-speakers", 2)
    assert "leave out one" in refusal(*start, "--diarize", "--target", "front")
    assert "--per-supervision" in refusal(*start, "--diarize", "--supervisions", "turns.rttm")
    assert "from 1 to 32" in refusal("diarize", *start[1:], "--num-speakers", 0)
    with pytest.raises(InputError, match="from 1 to 32"):
        Diarize(num_speakers=1.5)
