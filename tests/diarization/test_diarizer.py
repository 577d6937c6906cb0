import logging
from dataclasses import replace

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh import InputError
from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.diarization import blocks, diarizer
from lhotse_enh.diarization.diarizer import diarize
from recipes.common.speakers import diarization_errors
from tests.conversations import TWO, conversation, repeated
from tests.scenes import RATE, desk, gusts, hiss, voice


def found_in(audio, **options):
    return diarize(Excerpt.whole(np.array(audio, np.float32), RATE), **options)


def assert_right(found, true, error=8):
    errors = diarization_errors(true, found)
    assert errors.counted_right and errors.cells()[0] < error, found


@pytest.mark.parametrize("microphones", [2, 3, 8, 16])
def test_two_speakers_who_overlap(microphones):
    audio, true = conversation(TWO, microphones)
    found = found_in(audio)
    assert_right(found, true)
    assert found[0].speaker == "speaker01"
    assert {turn.speaker for turn in found if turn.start < 13.5 and turn.end > 14} == {"speaker01", "speaker02"}


def test_one_talker_is_one_speaker():
    audio, true = conversation(((0, 0, 0.5, 4), (0, 0, 7, 4), (0, 0, 13, 3)))
    assert_right(found_in(audio), true)


def test_two_who_talk_at_once_throughout_on_two_microphones():
    audio, true = conversation(((0, 0, 0.2, 6), (1, 1, 0.2, 6)), 2)
    assert_right(found_in(audio), true)


def test_a_speaker_keeps_their_name_in_another_seat():
    script = (*TWO, (0, 2, 18, 4), (1, 1, 23, 4), (0, 2, 28, 4))
    audio, true = conversation(script)
    assert_right(found_in(audio), true)


def test_a_back_channel_under_another_speaker():
    audio = conversation()[0] + desk(4).place(voice(1)[RATE : RATE * 3 // 2], 1, 2.0, 17.5)
    (turn,) = (turn for turn in found_in(audio) if turn.speaker == "speaker02" and turn.start < 4)
    assert abs(turn.start - 2) < 0.4 and abs(turn.end - 2.5) < 0.4


def test_a_noise_from_one_place_is_no_speaker():
    audio, true = conversation()
    assert_right(found_in(audio + 0.3 * desk(4).place(gusts(17.5), 2)), true)


@pytest.mark.parametrize("sound", ["silence", "offset", "hiss", "gusts", "tone"])
def test_no_speech_gives_no_turns(sound):
    shape = 4, 8 * RATE
    audio = {
        "silence": np.zeros(shape),
        "offset": np.full(shape, 0.1),
        "hiss": hiss(shape),
        "gusts": desk(4).place(gusts(8), 1) + hiss(shape),
        "tone": desk(4).place(0.1 * np.sin(np.arange(shape[1]) / 5), 1) + hiss(shape),
    }[sound]
    assert found_in(audio) == []


@pytest.mark.parametrize("mishap", ["dead", "dies", "hisses", "inverted", "louder", "jumps", "gap", "twins"])
def test_microphone_mishaps_cost_no_speaker_their_name(mishap, monkeypatch, caplog):
    monkeypatch.setattr(blocks, "_BLOCK", 180)
    audio, true = conversation(repeated(TWO, 3, 18))
    audio, middle = audio.copy(), 28 * RATE
    match mishap:
        case "dead":
            audio[0] = 0
        case "dies":
            audio[0, middle:] = 0
        case "hisses":
            audio[3] = hiss(audio.shape[1], 0.2, 5)
        case "inverted":
            audio[1] *= -1
        case "louder":
            audio[2] *= 10
        case "jumps":
            audio[2, middle:] *= 4
        case "gap":
            audio[:, 17 * RATE : round(18.4 * RATE)] = 0
        case "twins":
            audio[1] = audio[0]
    with caplog.at_level(logging.WARNING):
        assert_right(found_in(audio), true)
    if mishap in ("dead", "dies", "hisses"):
        assert f"without channels [{3 if mishap == 'hisses' else 0}]" in caplog.text


def test_one_working_microphone_still_finds_all_the_speech():
    audio, true = conversation(TWO, 2)
    found = found_in(audio * np.array([[1], [0]]))
    as_one = [replace(turn, speaker="all") for turn in true]
    assert diarization_errors(as_one, found).missed < 0.5


def test_a_speaker_on_each_channel_as_in_a_call():
    sides = [np.pad(voice(index), (start * RATE, (6 - start) * RATE)) for index, start in ((0, 1), (1, 4))]
    found = found_in(np.stack(sides) + hiss((2, 10 * RATE)))
    assert [(round(turn.start), round(turn.end)) for turn in found] == [(1, 5), (4, 8)]
    assert found[0].speaker != found[1].speaker


def test_names_last_through_many_rounds_and_audio_is_read_in_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK", 100)
    monkeypatch.setattr(diarizer, "_ROUND", 2)
    audio, true = conversation(repeated(TWO, 5, 18), 3)
    lengths = []

    def read(first, last):
        lengths.append(last - first)
        return audio[:, first:last].copy()

    assert_right(diarize(Excerpt(read, RATE, audio.shape[1], 0, audio.shape[1])), true)
    assert max(lengths) <= 13 * RATE and sum(lengths) < 1.4 * audio.shape[1]


def test_turns_are_on_the_excerpts_clock_at_any_rate():
    audio, true = conversation()
    resampled = np.ascontiguousarray(soxr.resample(audio.T, RATE, 44100).T)
    found = diarize(replace(Excerpt.whole(resampled, 44100), start=5 * 44100))
    assert_right(found, true[1:])
    assert found[0].start >= 5


def test_telephone_bandwidth():
    audio, true = conversation()
    assert_right(diarize(Excerpt.whole(np.ascontiguousarray(soxr.resample(audio.T, RATE, 8000).T), 8000)), true)


def test_a_long_turn_is_divided_with_nothing_lost():
    found = found_in(conversation(((0, 0, 0.0, 65),), 2)[0])
    assert max(turn.end - turn.start for turn in found) <= 30.001
    assert sum(turn.end - turn.start for turn in found) > 64


def test_the_number_of_speakers_can_be_given():
    audio, true = conversation()
    assert {turn.speaker for turn in found_in(audio, num_speakers=1)} == {"speaker01"}
    assert_right(found_in(audio, num_speakers=2), true)


@pytest.mark.parametrize("number", [0, -1, 33, 2.5, "2", True])
def test_an_impossible_number_of_speakers(number):
    with pytest.raises(InputError, match="from 1 to 32"):
        found_in(np.zeros((2, 100)), num_speakers=number)


def test_mono_is_refused():
    with pytest.raises(InputError, match="two or more microphones"):
        found_in(voice(0)[None])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    start=st.integers(0, 12 * RATE),
    length=st.integers(0, 3000) | st.integers(0, 5 * RATE),
    rows=st.lists(st.integers(0, 3), min_size=2, max_size=4),
    scale=st.sampled_from([1e-6, 1, 3e4]),
)
def test_any_stretch_gives_orderly_turns_whatever_its_level(start, length, rows, scale):
    audio = conversation()[0][rows, start : start + length]
    with np.errstate(all="raise", under="ignore"):
        found = found_in(scale * audio)
    assert all(0 <= turn.start < turn.end <= length / RATE for turn in found)
    assert [turn.start for turn in found] == sorted(turn.start for turn in found)
    assert all(a.end <= b.start for a in found for b in found if a.speaker == b.speaker and a.start < b.start)
    errors = diarization_errors(found_in(audio), found)
    assert errors.missed + errors.false < 0.3
