import numpy as np
import pytest
from lhotse import CutSet, Recording, SupervisionSegment

from recipes.common import judges
from recipes.common.turns import extent
from recipes.gss.__main__ import main
from recipes.gss.meetings import Meetings
from recipes.gss.separation import separate
from tests.corpora import save
from tests.recipes.scenes import refusal, rows, run
from tests.scenes import RATE, desk, hiss, voice

TURNS = [
    SupervisionSegment("a", "meeting", 0.0, 2.5, [0, 1], "ONE TWO", speaker="ann"),
    SupervisionSegment("b", "meeting", 1.5, 2.5, [0, 1], "ONE THREE", speaker="bob"),
]


def talkers(count):
    return [desk(count).place(voice(seat, 2.5), seat, turn.start, 4) for seat, turn in enumerate(TURNS)]


@pytest.fixture
def scene(tmp_path):
    audio = sum(talkers(2))
    cut = Recording.from_file(save(tmp_path / "desk/audio/meeting.wav", audio + hiss(audio.shape))).to_cut()
    cut.supervisions = TURNS
    CutSet([cut]).to_file(tmp_path / "desk/cuts.jsonl.gz")
    for seat, turn in enumerate(TURNS):
        save(tmp_path / f"desk/dry/{turn.id}.wav", voice(seat, 2.5))
    return tmp_path / "desk"


def test_gss_takes_the_other_speaker_out_of_an_overlap():
    images = talkers(3)
    audio = sum(images) + hiss(images[0].shape)
    waves, overlap = separate(audio, TURNS), slice(round(1.5 * RATE), round(2.5 * RATE))

    def lead(samples, seat):
        """In dB, of how much the samples are like one talker over how much they are like the other."""
        likeness = [np.abs(np.correlate(samples[overlap], each[0, overlap][40:-40])).max() for each in images]
        return 20 * np.log10(likeness[seat] / likeness[1 - seat])

    for seat, turn in enumerate(TURNS):
        placed = np.zeros(4 * RATE)
        placed[extent(turn)] = waves[turn.id]
        assert lead(placed, seat) > lead(audio[0], seat) + 6


def test_gss_survives_silence_and_a_turn_between_two_frames():
    (wave,) = separate(
        np.zeros((2, 4000), np.float32), [SupervisionSegment("a", "m", 0.1, 0.005, speaker="a")]
    ).values()
    np.testing.assert_array_equal(wave, np.zeros(80))


def test_solo_speech_counts_as_lost_only_outside_overlap(scene):
    meetings, (ann, bob) = (
        Meetings.read(scene),
        (each[:1, extent(t)] for each, t in zip(talkers(2), TURNS, strict=True)),
    )
    assert meetings.solo_speech_lost([ann * (np.arange(40000) < 24000), bob]) == 0
    assert 30 < meetings.solo_speech_lost([ann, bob / 100]) < 70
    assert meetings.solo_speech_lost([ann / 100, bob / 100]) == 100


def test_packs_hold_28_seconds_at_one_level():
    texts, waves = judges.packed(list("abc"), [hiss(10 * RATE, level) for level in (1, 0.01, 0.1)])
    assert (texts, [len(wave) / RATE for wave in waves]) == (["a b", "c"], [20.5, 10.25])
    assert waves[0][: 10 * RATE].std() == pytest.approx(waves[0][-10 * RATE - 4000 : -4000].std(), rel=1e-3)


def test_the_table(scene, tmp_path, heard):
    names = ("dry speech", "one microphone", "GSS", "dolphin")
    arguments = ("--scene", scene, *(word for name in names for word in ("--only", name)))
    report, _ = run(main, tmp_path, *arguments)
    (dry,), (one,), (gss,), (ours,) = (rows(report, name) for name in names)
    for row in (dry, one, gss, ours):  # whisper-small gets both turns at once, and the stand-in hears only one
        assert [cell.split()[0] for cell in row[:3]] == ["25.0", "25.0", "50.0"]
    assert {len(wave) for wave in heard} == {40000, 88000}
    assert (one[3:], gss[4:], ours[5]) == (["", "", ""], ["1.0", ""], "0.0")
    assert float(ours[4]) == pytest.approx(float(ours[3]) / float(gss[3]), rel=0.1)
    assert run(main, tmp_path, *arguments) == (report, [])


def test_refusals(scene, tmp_path):
    assert "has no supervisions" in refusal(main, tmp_path, "--scene", scene / "audio")
    assert "has one channel" in refusal(main, tmp_path, "--scene", scene / "dry")
    (scene / "dry/b.wav").unlink()
    assert "b has no audio" in refusal(main, tmp_path, "--scene", scene)
