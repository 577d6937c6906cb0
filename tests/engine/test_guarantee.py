"""Whatever befalls the microphones, the analysis or the method, wanted speech comes out."""

from dataclasses import replace

import numpy as np
import pytest

from lhotse_enh.analysis import planner, targets
from lhotse_enh.analysis.plan import Span
from lhotse_enh.audio.excerpt import Excerpt, Turn
from lhotse_enh.engine import mixing, offline
from lhotse_enh.methods.dolphin_net import DolphinNet
from recipes.network import noises
from tests.faults import alone, broken, mishap
from tests.scenes import EXTRACTORS, RATE, desk, enhanced, fidelity, gusts, hiss, level, lost, voice

each_method = pytest.mark.parametrize("extractor", EXTRACTORS.values(), ids=EXTRACTORS)
NETWORK = EXTRACTORS["dolphin-net"]


def whats(record, kind="fallbacks"):
    return {each["what"] for each in record[kind]}


@each_method
@pytest.mark.parametrize("seed", range(20))
def test_a_lone_talker_outlasts_random_faults(extractor, seed):
    """On a close pair, with no fault at all, direct DOLPHIN dips in three soft sounds, each under a syllable."""
    audio, talker = mishap(seed)
    assert lost(extractor.enhance(audio, RATE), talker) <= (0.07 if extractor is EXTRACTORS["direct"] else 0.05)


@each_method
@pytest.mark.parametrize(("count", "fault"), [(2, (1, "hiss", 0, 2.26)), (3, (1, "inverted", 3.6, 4.3))])
def test_a_fault_that_leaves_the_level_as_it_was(extractor, count, fault):
    audio, talker = alone(count)
    assert lost(extractor.enhance(broken(audio, *fault), RATE), talker) <= 0.05


@each_method
@pytest.mark.parametrize("target", ["front", "first"])
@pytest.mark.parametrize("fault", ["dead", "20 dB down", "10 ms late"])
def test_a_fault_costs_no_speech_under_a_given_target(extractor, target, fault):
    audio, talker = alone(seat=2 if target == "front" else 0)
    assert lost(extractor.replace(target=target).enhance(broken(audio, 1, fault, 3, 6), RATE), talker) <= 0.03


@pytest.mark.parametrize("channel", [0, 1])
@pytest.mark.parametrize(("start", "stop"), [(1.05, 3.03), (0.5, 2), (3, 4.5)])
def test_of_two_microphones_the_one_with_a_rumble_is_left_out(channel, start, stop):
    audio, talker = alone(2)
    assert lost(NETWORK.enhance(broken(audio, channel, "rumble", start, stop), RATE), talker) == 0


def test_the_record_says_when_a_microphone_was_left_out():
    audio, talker = alone(4, 12)
    output, record = enhanced(NETWORK, broken(audio, 2, "dead", 5, 8))
    assert fidelity(output, talker) > 8 and record["channels_used"] == [0, 1, 2, 3]
    assert {tuple(each["channels"]) for each in record["left_out"]} == {(2,)}
    assert 3.5 < record["left_out"][0]["start"] < 5 and 8 < record["left_out"][-1]["end"] < 9.5


@pytest.mark.parametrize(("count", "late"), [(2, 1), (2, 0), (4, 3), (4, 0)])
@pytest.mark.parametrize("milliseconds", [4, 40, 300])
def test_the_output_stays_in_step_with_the_first_channel(count, late, milliseconds):
    audio = np.pad(alone(count)[0], ((0, 0), (0, 16 * milliseconds)))
    audio[late] = np.roll(audio[late], 16 * milliseconds)
    assert fidelity(NETWORK.enhance(audio, RATE), audio[0]) > 7


@each_method
@pytest.mark.parametrize("crosstalk", [0, 0.1])
@pytest.mark.parametrize(("second_starts", "gain"), [(4, 1), (2, 1), (0, 0.3)])
def test_a_call_keeps_both_sides(extractor, crosstalk, second_starts, gain):
    a, b = np.pad(voice(0), (0, second_starts * RATE)), gain * np.pad(voice(1), (second_starts * RATE, 0))
    audio = np.stack([a + crosstalk * np.roll(b, 70), b + crosstalk * np.roll(a, 70)]) + hiss((2, len(a)))
    output, record = enhanced(extractor, audio)
    assert max(lost(output, a), lost(output, b)) <= 0.04
    assert min(output @ each / (each @ each) for each in (a, b)) > 0.4
    assert record["channels_used"] == [0, 1] and record["fallbacks"]


def test_a_supervision_that_names_a_side_of_a_call_keeps_that_side():
    a, b = np.pad(voice(0), (0, 2 * RATE)), np.pad(voice(1), (2 * RATE, 0))
    turns = [Turn("a", 0, 4, keep=False, rows=(0,)), Turn("b", 2, 6, rows=(1,))]
    output = enhanced(NETWORK, np.stack([a, b]) + hiss((2, len(a))), turns, 2, 6)[0]
    assert fidelity(output, b[2 * RATE :]) > 10


@each_method
@pytest.mark.parametrize("supervised", [False, True])
@pytest.mark.parametrize("seat", [0, 1])
def test_a_turn_25_db_quieter_survives(extractor, supervised, seat):
    quiet = 0.056 * desk().place(voice(1), seat, 4, 8)
    audio = desk().place(voice(0), 0, 0, 8) + quiet + hiss(quiet.shape, 5e-5)
    output = enhanced(extractor, audio, [Turn("a", 0, 4), Turn("b", 4, 8)] * supervised)[0]
    assert lost(output, quiet[0]) <= 0.04


def back_channels(gain, pause):
    """A talker, and three words from another seat, each in a pause or over the talk."""
    starts, word = (
        [2.2, 5.2, 8.2],
        voice(1)[(at := RATE + np.abs(voice(1)[RATE:-RATE]).argmax()) - 2400 : at + 4000] * np.hanning(6400) ** 0.2,
    )
    talk = voice(0, 11).copy()
    for start in starts if pause else ():
        talk[round((start - 0.2) * RATE) : round((start + 0.6) * RATE)] = 0
    words = gain * sum(desk(4).place(word, 1, start, 11) for start in starts)
    return desk(4).place(talk, 0) + words + hiss(words.shape), words[0], starts


@each_method
@pytest.mark.parametrize("gain", [0.5, 0.1])
def test_back_channels_survive(extractor, gain):
    audio, words, _ = back_channels(gain, pause=True)
    assert lost(extractor.enhance(audio, RATE), words) <= 0.1


@each_method
@pytest.mark.parametrize("gain", [0.5, 0.1])
def test_supervised_back_channels_survive_under_another_talker(extractor, gain):
    audio, words, starts = back_channels(gain, pause=False)
    for start in starts:
        turns = [Turn("a", 0, 11, keep=False), *(Turn("b", each, each + 0.4, keep=each == start) for each in starts)]
        output, record = enhanced(extractor, audio, turns, start, start + 0.4)
        assert level(output, words[round(start * RATE) :][: len(output)]) > -10
        assert record["directions"][0]["delays"] == pytest.approx(desk(4).delays[1], abs=6e-5)
        assert whats(record, "guesses")


@each_method
def test_words_come_through_strong_hum(extractor):
    audio, talker = alone(4)
    hum = sum(np.sin(2 * np.pi * 50 * k * np.arange(len(talker)) / RATE + k) / k for k in range(1, 7))
    assert lost(extractor.enhance(audio + 12 * talker.std() * hum, RATE), talker) <= 0.03


def test_a_faint_microphone_is_not_turned_up():
    audio, talker = alone(5)
    audio[1] *= 8
    audio[3] = audio[3] / 8 + hiss(len(talker), 0.003, 5)
    output, record = enhanced(NETWORK, audio)
    assert fidelity(output, talker) > 8 and record["channels_used"] == [0, 1, 2, 4]


@pytest.mark.parametrize("count", [4, 8])
@pytest.mark.parametrize("channel", [0, 1])
def test_a_microphone_that_is_late_for_a_while_makes_no_second_talker(count, channel):
    audio, talker = alone(count)
    assert lost(NETWORK.enhance(broken(audio, channel, "10 ms late", 0, 2), RATE), talker) <= 0.05


@each_method
def test_a_plan_that_points_at_nobody_is_put_right(extractor, monkeypatch):
    monkeypatch.setattr(planner, "follow", lambda _, talkers, start, stop: [Span(start, stop, -talkers.delays[0])])
    audio, talker = alone()
    assert lost(extractor.enhance(audio, RATE), talker) <= 0.03


def test_a_target_from_which_nobody_speaks_is_reported_and_put_right():
    audio, talker = alone()
    output, record = enhanced(NETWORK.replace(target="last"), audio)
    assert fidelity(output, talker) > 8 and whats(record) == {"aimed again"}
    assert record["directions"][-1]["delays"] == pytest.approx(desk().delays[0], abs=4e-5)


def test_a_talker_who_leaks_through_a_wrong_target_is_not_taken_for_it(monkeypatch):
    method = DolphinNet.__call__

    def leaky(self, steered):
        estimate = method(self, steered)
        estimate.beam[..., 20:60], estimate.bin_gains[:, 20:60] = steered.stft[:, 0, :, 20:60], 1
        return estimate

    monkeypatch.setattr(DolphinNet, "__call__", leaky)
    audio, talker = alone()
    assert lost(NETWORK.replace(target=(-desk().delays[0]).tolist()).enhance(audio, RATE), talker) <= 0.03


@each_method
@pytest.mark.parametrize(("count", "gain", "seat"), [(2, 1, 0), (4, 0.3, 1)])
def test_a_noise_at_a_wrong_target_is_not_taken_for_its_speech(extractor, count, gain, seat):
    talker = desk(count).place(voice(0), seat)
    audio = talker + gain * desk(count).place(gusts(), 2) + hiss(talker.shape)
    assert lost(extractor.replace(target="front").enhance(audio, RATE), talker[0]) <= 0.02


@pytest.mark.parametrize(
    ("kind", "seed", "located"),
    [
        *[(noises.music, 0, False), (noises.music, 2, False), (noises.alarm, 4, False), (noises.alarm, 7, False)],
        *[(noises.music, 0, True), (noises.alarm, 7, True), (noises.machine, 2, True), (noises.knocks, 5, True)],
    ],
)
def test_a_noise_that_comes_through_a_wrong_target_is_not_taken_for_its_speech(monkeypatch, kind, seed, located):
    if located:
        monkeypatch.setattr(targets, "is_heard", lambda *_: True)
    tune, talker = kind(np.random.default_rng(seed), 6 * RATE)[: 3 * RATE], desk().place(voice(seed % 2, 3), 0, 3, 6)
    audio = talker + desk().place(tune * voice(0).std() / tune.std(), 2, 0, 6) + hiss(talker.shape)
    assert lost(NETWORK.replace(target="front").enhance(audio, RATE), talker[0]) <= 0.03


@pytest.mark.parametrize("seconds", [6, 20])
def test_a_direction_from_which_no_speech_comes_out_does_not_speak(monkeypatch, seconds):
    monkeypatch.setattr(targets, "is_heard", lambda *_: True)
    audio, talker = alone(seconds=seconds)
    assert lost(NETWORK.replace(target=(-desk().delays[0]).tolist()).enhance(audio, RATE), talker) <= 0.03


@pytest.mark.parametrize("ours", [0, 1])
def test_a_soft_target_under_a_louder_talker_counts_as_speaking(ours):
    soft, loud = 0.4 * desk().place(voice(ours, 2), 2, 0.7, 3.5), desk().place(voice(1 - ours, 3.5), 0)
    output, record = enhanced(NETWORK.replace(target="front"), soft + loud + hiss(soft.shape))
    assert not record["fallbacks"] and fidelity(output, soft[0]) > 6


def test_noise_that_a_high_speech_floor_keeps_does_not_make_the_target_wrong():
    ours, theirs = desk().place(voice(0, 3), 2, 0, 7), desk().place(voice(1, 3), 0, 4, 7)
    audio = ours + theirs + np.random.default_rng(0).normal(0, 0.7 * ours.std(), ours.shape)
    output, record = enhanced(NETWORK.replace(target="front", speech_floor=1), audio)
    assert not record["fallbacks"] and level(output[5 * RATE :], theirs[0, 5 * RATE :]) < -15


def test_a_target_who_speaks_late_is_waited_for():
    audio = desk().place(voice(1, 20), 1, 0, 24) + desk().place(voice(0), 0, 20, 24) + hiss((2, 24 * RATE))
    output, record = enhanced(NETWORK.replace(target="first"), audio)
    assert level(output[: 19 * RATE], audio[0, : 19 * RATE]) < -20
    assert record["speech_kept"] < 0.3 and not record["fallbacks"]


def test_a_method_that_erases_everything_is_replaced(monkeypatch):
    method = DolphinNet.__call__
    monkeypatch.setattr(DolphinNet, "__call__", lambda self, steered: replace(method(self, steered), level=1e-3))
    audio, talker = alone()
    output, record = enhanced(NETWORK, audio)
    assert fidelity(output, talker) > 10 and record["speech_kept"] > 0.98
    assert whats(record) == {"one microphone, lightly cleaned"}


def test_a_turn_that_is_erased_under_another_talker_is_brought_back(monkeypatch):
    method = DolphinNet.__call__
    monkeypatch.setattr(DolphinNet, "__call__", lambda self, steered: replace(method(self, steered), level=1e-3))
    ours = desk().place(voice(1, 2), 1, 2, 6)
    audio = desk().place(voice(0, 6), 0) + ours + hiss(ours.shape)
    output, record = enhanced(NETWORK, audio, [Turn("a", 0, 6, keep=False), Turn("b", 2, 4)], 2, 4)
    assert lost(output, ours[0, 2 * RATE : 4 * RATE]) == 0 and record["fallbacks"]


def test_a_voice_in_the_background_stays_out_of_the_pauses():
    talk = voice(0, 8).copy()
    talk[3 * RATE : round(3.8 * RATE)] = 0
    audio = desk().place(talk, 2) + 0.5 * desk().place(voice(1, 8), 1) + hiss((2, 8 * RATE))
    pause = slice(round(3.2 * RATE), round(3.7 * RATE))
    assert level(NETWORK.enhance(audio, RATE)[pause], audio[0, pause]) < -15


def test_talkers_come_apart_and_add_up_to_the_stream():
    parts = [desk().place(voice(seat), seat, start, 24) for seat, start in ((0, 0), (1, 4), (0, 20))]
    excerpt = Excerpt.whole(sum(parts) + hiss(parts[0].shape), RATE)
    pieces = list(offline.pieces(NETWORK.planner(excerpt), NETWORK.method()))
    first, second = mixing.by_talker(pieces, excerpt.stop).values()
    assert fidelity(first, parts[0][0] + parts[2][0]) > 8 and fidelity(second, parts[1][0]) > 8
    np.testing.assert_allclose(first + second, np.concatenate(list(mixing.waveform(pieces, excerpt.stop))), atol=1e-6)
