"""One stream from a meeting."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh import DolphinNetFbank
from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.audio.stretches import inside, runs
from lhotse_enh.diarization.floor import divide_floor
from tests.conversations import TWO, conversation, repeated
from tests.scenes import RATE, desk, fidelity, voice


def test_the_louder_holds_the_floor_and_a_back_channel_only_when_alone():
    turns = [[(0, 60), (100, 160)], [(40, 90), (120, 125), (170, 175)]]
    amplitudes = np.array([[2.0], [1.0]]) * np.ones(180)
    amplitudes[1, 120:125] = 5
    held, ceded = divide_floor(turns, amplitudes)
    assert held == [[(0, 60), (100, 160)], [(60, 90), (170, 175)]]
    assert ceded == [[], [(40, 60), (120, 125)]]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), speakers=st.integers(2, 5))
def test_exactly_one_of_those_who_talk_has_the_floor(seed, speakers):
    rng = np.random.default_rng(seed)
    talking = (rng.random((speakers, 40)) < 0.4).repeat(rng.integers(1, 9, 40), 1)
    talking[0, 0] = True
    steps = np.arange(talking.shape[1])
    parts = divide_floor([runs(row) for row in talking], rng.random(talking.shape))
    held, ceded = (np.array([inside(steps, own) for own in part]) for part in parts)
    np.testing.assert_array_equal(held.sum(0), talking.any(0))
    np.testing.assert_array_equal(held ^ ceded, talking)


def test_auto_keeps_every_turn_of_a_meeting():
    script = repeated(TWO[:2], 3, 10)
    audio, extractor = conversation(script)[0].copy(), DolphinNetFbank()
    turns = extractor.planner(Excerpt.whole(audio, RATE)).reader.excerpt.turns
    assert [turn.speaker for turn in turns] == ["speaker01", "speaker02"] * 3
    output = extractor.enhance(audio, RATE)
    for index, seat, start, seconds in script:
        alone = desk(4).place(voice(index, seconds), seat)[0]
        assert fidelity(output[round(start * RATE) :][: len(alone)], alone) > 8


def test_auto_removes_a_voice_that_runs_on_behind_the_main_talker():
    main, behind = desk(4).place(voice(0, 24), 0), 0.4 * desk(4).place(voice(1, 24), 1)
    output = DolphinNetFbank().enhance(main + behind, RATE)
    assert fidelity(output, main[0]) > fidelity(DolphinNetFbank().enhance(main, RATE), main[0]) - 1
