"""A recording gives one result however it arrives, and guesses are owned up to."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Recording, SupervisionSegment

from lhotse_enh import DolphinNetFbank, Enhance, EnhanceFeatures, read_cuts
from lhotse_enh.audio.excerpt import Turn
from tests.corpora import cli, refusal, save
from tests.scenes import RATE, desk, enhanced, fidelity, gusts, hiss, noisy, voice

EXAMPLE = Path(__file__).parents[2] / "examples/two-talkers.flac"
NETWORK = DolphinNetFbank()


def output(cuts, **options):
    return next(iter(Enhance(NETWORK, **options)(cuts))).load_audio()[0]


def cut_of(path, *turns, channel=None):
    cut = Recording.from_file(path).to_cut()
    cut.supervisions = [
        SupervisionSegment(
            f"s{index}", cut.recording_id, start, (end or cut.duration) - start, channel or cut.channel, speaker=name
        )
        for index, (name, start, end) in enumerate(turns)
    ]
    return cut


@pytest.mark.parametrize("at_once", [False, True])
def test_a_file_a_kaldi_directory_and_a_supervised_cut_agree(tmp_path, at_once):
    mixture = desk().place(voice(0), 0) + 0.8 * desk().place(voice(1), 1)
    path = save(tmp_path / "a.wav", mixture) if at_once else EXAMPLE
    (tmp_path / "data").mkdir()
    (tmp_path / "data/wav.scp").write_text(f"a {path}\n")
    wanted = NETWORK.enhance(soundfile.read(path, dtype="float32")[0].T, RATE)
    for cuts, options in [
        (read_cuts(path), {}),
        (read_cuts(tmp_path / "data"), {}),
        (read_cuts(tmp_path / "data"), {"per_supervision": True}),
        (CutSet([cut_of(path, (None, 0, None))]), {}),
        (CutSet([cut_of(path, (None, 1, 2))]), {}),
        (CutSet([cut_of(path, ("ann", 0, None))]), {}),
    ]:
        np.testing.assert_allclose(output(cuts, **options), wanted, atol=1e-6)


def test_a_short_segment_gets_context_by_default(tmp_path):
    mixture, clean = noisy()
    start = np.abs(clean[0, RATE:-RATE]).argmax() + RATE - 4000
    cut = cut_of(save(tmp_path / "a.wav", mixture)).truncate(offset=start / RATE, duration=0.5)
    part = slice(start, start + 8000)
    assert fidelity(output(CutSet([cut])), clean[0, part]) > fidelity(mixture[0, part], clean[0, part]) + 4
    (alone,) = EnhanceFeatures(NETWORK, context=0)(CutSet([cut]))
    assert [each["what"] for each in alone.enhancement["fallbacks"]] == ["enhanced less"]


@pytest.mark.parametrize("per_supervision", [False, True])
def test_the_array_that_a_supervision_names_is_used(tmp_path, per_supervision):
    mixture, clean = noisy(4, gain=0.5)
    far = np.roll(desk(4, 0.3).place(0.3 * voice(0) + gusts(), 1), 150, 1)
    cut = cut_of(save(tmp_path / "a.wav", np.vstack([far, mixture]) / 2), ("ann", 0, None), channel=[4, 5, 6, 7])
    (result,) = Enhance(NETWORK, tmp_path / "out", per_supervision=per_supervision)(CutSet([cut]))
    assert result.enhancement["channels_used"] == [4, 5, 6, 7]
    heard = max(fidelity(2 * np.roll(result.load_audio()[0], -lag), clean[0]) for lag in (0, 150))
    assert heard > fidelity(NETWORK.enhance(mixture, RATE), clean[0]) - 1


def test_names_do_not_decide_between_speakers_who_are_never_alone():
    parts = desk().place(voice(0), 0), desk().place(voice(1), 1)
    audio = sum(parts) + hiss(parts[0].shape)
    (first, record), (second, _) = (
        enhanced(NETWORK, audio, [Turn(a, 0, 4), Turn(b, 0, 4, keep=False)]) for a, b in ("ab", "ba")
    )
    np.testing.assert_array_equal(first, second)
    assert fidelity(first, audio[0]) > 7
    assert "both voices are kept" in record["guesses"][0]["why"]


def test_a_transcript_over_two_voices_is_a_guess_and_over_one_is_not():
    one, other = desk().place(voice(0), 0) + hiss((2, 4 * RATE)), desk().place(voice(1), 1)
    assert enhanced(NETWORK, one + other, [Turn("a", 0, 4)])[1]["guesses"]
    assert not enhanced(NETWORK, one, [Turn("a", 0, 4)])[1]["guesses"]


@pytest.mark.parametrize("gain", [0.3, 1.0])
def test_the_estimated_snr_is_near_the_truth_and_rises(gain):
    mixture, clean = noisy(gain=gain)
    record = enhanced(NETWORK, mixture)[1]
    assert record["snr_before"] == pytest.approx(20 * np.log10(clean.std() / (mixture - clean).std()), abs=5)
    assert record["snr_after"] > record["snr_before"] + 6 and record["speech_kept"] > 0.95


@pytest.mark.parametrize("command", [["enhance"], ["extract"], ["extract", "--format", "kaldi"]])
def test_the_report_lists_the_worst_cut_first(tmp_path, command, caplog):
    audio = noisy(gain=0.2)[0]
    save(tmp_path / "in/fine.wav", audio)
    save(tmp_path / "in/one-dead.wav", audio * np.float32([[0], [1]]))
    cli(*command, tmp_path / "in", tmp_path / "out")
    assert caplog.messages[-1] == f"1 of 2 cuts are doubtful; see lhotse-enh report {tmp_path / 'out'}"
    worst, best = map(json.loads, cli("report", tmp_path / "out", "--json").stdout.splitlines())
    assert (worst["id"], worst["doubtful"], worst["channels_used"]) == ("one-dead", True, [1])
    assert (best["id"], best["doubtful"], best["channels_used"], best["reasons"]) == ("fine", False, [0, 1], [])
    _, line = cli("report", tmp_path / "out", "--doubtful").stdout.splitlines()
    assert line.startswith("one-dead") and "left out (channel 0): it is dead" in line


def test_the_report_refuses_what_no_run_wrote(tmp_path):
    assert "give the OUT of extract or enhance" in refusal("report", tmp_path)
    (tmp_path / "cuts.jsonl.gz").write_text("words")
    assert "damaged" in refusal("report", tmp_path)
