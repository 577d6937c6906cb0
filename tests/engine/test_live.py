"""Whom a stream keeps."""

import numpy as np
import pytest

from lhotse_enh import OnlineDolphinNetFbank
from tests.conversations import conversation
from tests.faults import alone, broken, mishap
from tests.scenes import RATE, desk, hiss, level, lost, voice
from tests.streams import each_kind, stream


def part(start, stop):
    return slice(round(start * RATE), round(stop * RATE))


@each_kind
def test_a_microphone_that_returns_is_heard_before_it_is_judged(kind):
    audio, talker = alone(3)
    audio = broken(broken(audio, 1, "hiss", 1, 2), 2, "dead", 0, 1)
    assert lost(stream(kind, audio)[1], talker) <= 0.1


@each_kind
@pytest.mark.parametrize("start", [0.79, 1.32, 3.56])
def test_a_microphone_that_turns_to_hiss_does_not_hide_the_speech(kind, start):
    audio, talker = alone(2)
    assert lost(stream(kind, broken(audio, 1, "hiss", start, 6))[1], talker) <= 0.05  # two frames


@each_kind
@pytest.mark.parametrize("seed", range(15))
def test_a_lone_talker_outlasts_random_faults(kind, seed):
    audio, talker = mishap(seed)
    assert lost(stream(kind, audio)[1], talker) <= 0.1  # half a second


@each_kind
@pytest.mark.parametrize("target", ["auto", "front"])
@pytest.mark.parametrize(
    ("channel", "fault"), [(0, "dead"), (1, "dead"), (1, "20 dB down"), (1, "10 ms late"), (0, "inverted")]
)
def test_speech_is_back_half_a_second_after_a_fault(kind, target, channel, fault):
    audio, talker = alone(seat=2)
    output = stream(kind, broken(audio, channel, fault, 3, 6), target=target)[1]
    assert lost(output[part(3.5, 6)], talker[part(3.5, 6)]) <= 0.06  # one frame


@each_kind
@pytest.mark.parametrize("microphones", [2, 4, 16])
def test_everybody_who_takes_a_turn_is_kept(kind, microphones):
    audio, turns = conversation(((0, 0, 0.5, 4), (1, 1, 4.6, 4), (0, 2, 8.7, 3), (1, 0, 11.8, 3)), microphones)
    output = stream(kind, audio)[1]
    for turn in turns:
        assert lost(output[part(turn.start, turn.end)], audio[0, part(turn.start, turn.end)]) <= 0.1


@each_kind
def test_a_quiet_turn_after_a_loud_one(kind):
    quiet = 0.1 * desk().place(voice(1), 1, 4, 8)
    audio = desk().place(voice(0), 0, 0, 8) + quiet + hiss(quiet.shape, 3e-5)
    assert lost(stream(kind, audio)[1][part(4.5, 8)], quiet[0, part(4.5, 8)]) <= 0.05


@each_kind
@pytest.mark.parametrize("floor", [0, 1e-4])
def test_both_sides_of_a_call(kind, floor):
    sides = np.stack([np.pad(voice(0), (0, 4 * RATE)), np.pad(voice(1), (4 * RATE, 0))])
    output = stream(kind, sides + hiss(sides.shape, floor))[1]
    assert max(lost(output, side) for side in sides) <= 0.05


@each_kind
def test_a_target_from_which_nobody_speaks_gives_no_silence(kind):
    audio, talker = alone(seat=0)
    output, onset = stream(kind, audio, target="front")[1], np.argmax(abs(talker) > 0.1 * abs(talker).max()) / RATE
    assert lost(output, talker) <= 0.1 and lost(output[part(onset + 0.5, 6)], talker[part(onset + 0.5, 6)]) == 0


def test_a_word_from_elsewhere_before_the_target_speaks_stays_out():
    onset = np.argmax(abs(voice(1)) > 0.2 * abs(voice(1)).max())
    ours, theirs = desk().place(voice(0), 2, 1.2, 5), desk().place(voice(1)[onset:][: RATE * 3 // 10], 1, 0.5, 5)
    output = stream(OnlineDolphinNetFbank, ours + theirs + hiss(ours.shape), target="front")[1]
    assert lost(output, ours[0]) <= 0.05 and level(output[part(0, 1.1)], theirs[0, part(0, 1.1)]) < -10


@pytest.mark.parametrize(("target", "seat"), [("front", 2), ("first", 0)])
def test_a_given_target_keeps_another_talker_out(target, seat):
    ours, theirs = desk().place(voice(0), seat, 0, 8), desk().place(voice(1), 1, 4.2, 8)
    output = stream(OnlineDolphinNetFbank, ours + theirs + hiss(ours.shape), target=target)[1]
    assert lost(output, ours[0]) <= 0.05 and level(output[part(4.7, 8)], theirs[0, part(4.7, 8)]) < -10


def test_a_microphone_that_is_left_out_is_named_once(caplog):
    stream(OnlineDolphinNetFbank, broken(alone(4)[0], 2, "dead", 0, 6))
    (message,) = caplog.messages
    assert "channel 2" in message and "dead" in message
