from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh import DolphinFbank, FactorialFbank, InputError
from lhotse_enh.audio.excerpt import Excerpt, Turn
from lhotse_enh.engine.mixing import fade_together
from lhotse_enh.engine.record import Record
from tests.scenes import EXTRACTORS, RATE, desk, enhanced, fidelity, gusts, hiss, level, noisy, voice

each_method = pytest.mark.parametrize("extractor", EXTRACTORS.values(), ids=EXTRACTORS)


def conversation(second_starts, gain=1.0, count=2):
    """Four seconds from seat 0, and four from seat 1."""
    seconds = second_starts + 4
    parts = desk(count).place(voice(0), 0, 0, seconds), gain * desk(count).place(voice(1), 1, second_starts, seconds)
    return sum(parts) + hiss(parts[0].shape), [part[0] for part in parts]


def moving(*path):
    """A voice with no echoes, whose delay in samples goes from one value to another."""
    source, delays = voice(0, 8), np.linspace(*path, 8 * RATE)
    mixture = np.stack([source, 0 * source])
    for lag in range(-20, 21):
        mixture[1] += np.roll(source, lag) * np.sinc(lag - delays)
    return source, mixture + hiss(mixture.shape)


def run(extractor, mixture, turns=(), start=0.0, stop=None):
    whole, record = Excerpt.whole(mixture, RATE), Record()
    excerpt = Excerpt(
        whole.read, RATE, whole.stop, round(start * RATE), round(stop * RATE) if stop else whole.stop, tuple(turns)
    )
    return np.concatenate(list(extractor.audio_blocks(excerpt, record))), record.directions


@each_method
@pytest.mark.parametrize("count", [2, 4])
def test_sides(extractor, count):
    mixture, parts = conversation(0, count=count)
    for target, wanted in zip(("first", "last"), parts, strict=True):
        assert (
            fidelity(extractor.replace(target=target).enhance(mixture, RATE), wanted) > fidelity(mixture[0], wanted) + 4
        )


@each_method
def test_given_delays(extractor):
    mixture, parts = conversation(0)
    output = extractor.replace(target=desk().delays[1]).enhance(mixture, RATE)
    assert fidelity(output, parts[1]) > fidelity(mixture[0], parts[1]) + 4
    with pytest.raises(InputError, match="3 delays and the audio 2 microphones"):
        extractor.replace(target="0,0,0").enhance(mixture, RATE)


@each_method
def test_auto_keeps_a_quiet_talker_who_takes_a_turn(extractor):
    mixture, parts = conversation(4, gain=0.12)
    output = extractor.enhance(mixture, RATE)
    for part, turn in zip(parts, (slice(0, 4 * RATE), slice(round(4.3 * RATE), None)), strict=True):
        assert fidelity(output[turn], part[turn]) > 5


@each_method
@pytest.mark.parametrize(
    ("target", "path"), [("auto", (-5, 5)), ("auto", (1.5, 2.5)), ("first", (2, 4)), ("front", (1.2, 1.2))]
)
def test_a_talker_who_moves_or_sits_a_little_off_is_kept(extractor, target, path):
    source, mixture = moving(*path)
    output = extractor.replace(target=target).enhance(mixture, RATE)
    assert min(fidelity(*pair) for pair in zip(np.split(output, 4), np.split(source, 4), strict=True)) > 6


def test_a_louder_talker_close_by_does_not_draw_a_given_target_away():
    small = desk(4, 0.04)
    own = small.place(voice(0), 2)
    mixture = own + 2 * small.place(voice(1), 0) + hiss(own.shape)
    output, record = enhanced(EXTRACTORS["dolphin-net"].replace(target="front"), mixture)
    assert [each["delays"] for each in record["directions"]] == [[0, 0, 0, 0]]
    assert not record["fallbacks"]
    assert fidelity(output, own[0]) > 10


def test_auto_locks_to_speech_and_not_to_louder_noise():
    _, directions = run(DolphinFbank(), noisy(seat=0, gain=3.0)[0])
    assert directions[0].delays == pytest.approx(desk().delays[0], abs=1e-4)
    assert len(directions) == 1


@each_method
def test_each_supervision_gets_its_own_speaker(extractor):
    mixture, parts = conversation(2)
    for index, (start, stop) in enumerate([(0, 4), (2, 6)]):
        turns = [Turn("a", 0, 4, keep=index == 0), Turn("b", 2, 6, keep=index == 1)]
        output, (direction,) = run(extractor, mixture, turns, start, stop)
        own = slice(start * RATE, stop * RATE)
        assert fidelity(output, parts[index][own]) > fidelity(mixture[0, own], parts[index][own]) + 1.5
        assert direction.delays == pytest.approx(desk().delays[index], abs=4e-5)
        assert direction.speaker == "ab"[index]


@each_method
@pytest.mark.parametrize("second_starts", [0, 2])
def test_all_supervised_speakers_are_kept_even_in_overlap(extractor, second_starts):
    mixture, _ = conversation(second_starts, gain=0.7)
    output, directions = run(extractor, mixture, [Turn("a", 0, 4), Turn("b", second_starts, second_starts + 4)])
    assert fidelity(output, mixture[0]) > 7
    assert sorted(np.sign(each.delays[1]) for each in directions) == [-1, 1]


def test_talkers_stay_apart_on_a_tiny_array():
    room, extractor = desk(2, 0.02), EXTRACTORS["dolphin-net"]
    ours = room.place(voice(0), 0, 0, 6)
    mixture = ours + 1.3 * room.place(voice(1), 1, 2, 6) + hiss(ours.shape)
    supervised = run(extractor, mixture, [Turn("a", 0, 4), Turn("b", 2, 6, keep=False)], 0, 4)[0]
    wanted = ours[0, : 4 * RATE]
    for output in (supervised, extractor.replace(target="first").enhance(mixture, RATE)[: 4 * RATE]):
        assert fidelity(output, wanted) > fidelity(mixture[0, : 4 * RATE], wanted) + 4


def test_a_supervised_speaker_who_moves_is_kept():
    source, mixture = moving(1, 4)
    output = run(EXTRACTORS["dolphin-net"], mixture, [Turn("a", 0, 8)])[0]
    assert min(fidelity(*pair) for pair in zip(np.split(output, 4), np.split(source, 4), strict=True)) > 6


def test_a_speaker_who_is_never_alone_gets_the_direction_that_is_left():
    mixture = desk().place(voice(0, 6), 0) + 0.6 * desk().place(voice(1, 2), 1, 2, 6)
    _, (direction,) = run(DolphinFbank(), mixture, [Turn("a", 0, 6, keep=False), Turn("b", 2, 4)], 2, 4)
    assert direction.delays == pytest.approx(desk().delays[1], abs=4e-5)


def test_a_side_is_held_while_its_talker_is_silent():
    mixture = desk().place(voice(0), 0, 0, 40) + desk().place(voice(1, 36), 1, 4, 40) + hiss((2, 40 * RATE))
    output, directions = run(FactorialFbank().replace(target="first"), mixture)
    assert [each.delays[1] for each in directions] == pytest.approx([desk().delays[0, 1]] * 3, abs=4e-5)
    assert level(output[20 * RATE :], mixture[0, 20 * RATE :]) < -12


def test_the_other_talker_alone_is_marked_and_can_be_muted():
    mixture, extractor = conversation(4)[0], FactorialFbank().replace(target="first")
    ((start, end),) = extractor.other_talker_alone(mixture, RATE)
    assert 4 <= start < 5 and end == 8
    muted, plain = extractor.replace(mute_other_talker=True).enhance(mixture, RATE), extractor.enhance(mixture, RATE)
    assert level(muted[5 * RATE :], mixture[0, 5 * RATE :]) < -40
    assert fidelity(muted[: 4 * RATE], plain[: 4 * RATE]) > 15


@each_method
def test_blocks_leave_no_seam(extractor):
    clean = desk().place(voice(0, 34), 2)
    output, directions = run(extractor.replace(target="front"), clean + 0.3 * desk().place(gusts(34), 1))
    assert len(directions) == 3
    for direction in directions[1:]:
        near = slice(round((direction.start - 0.25) * RATE), round((direction.start + 0.25) * RATE))
        assert fidelity(output[near], clean[0, near]) > fidelity(output, clean[0]) - 4


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sets(st.integers(1, 299), max_size=8), st.floats(0.5, 30))
def test_parts_that_abut_fade_to_one(cuts, fade):
    edges = [-np.inf, *sorted(cuts), np.inf]
    parts = [(start, stop, 0, np.ones(300, np.float32)) for start, stop in pairwise(edges)]
    np.testing.assert_allclose(np.concatenate(list(fade_together(parts, 300, fade))), np.ones(300), atol=1e-5)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(0, 3), st.floats(0, 2), st.booleans()), max_size=6))
def test_any_supervisions_give_the_whole_excerpt(rows):
    turns = [Turn(name, start, start + length, keep) for name, start, length, keep in rows]
    mixture = conversation(0)[0]
    excerpt = Excerpt(Excerpt.whole(mixture, RATE).read, RATE, 4 * RATE, 5000, 50001, tuple(turns))
    features = np.concatenate(list(FactorialFbank().feature_blocks(excerpt)))
    assert features.shape == (281, 40) and np.isfinite(features).all()
    assert sum(map(len, FactorialFbank().audio_blocks(excerpt))) == 45001
