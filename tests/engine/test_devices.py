"""Meetings on many microphones, and on devices with clocks of their own."""

import functools

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st
from lhotse import CutSet, Recording, SupervisionSegment
from scipy.signal import fftconvolve

from lhotse_enh import Enhance
from lhotse_enh.audio import clocks
from lhotse_enh.audio.excerpt import Excerpt, Turn
from lhotse_enh.audio.offsets import synchronised
from lhotse_enh.diarization.diarizer import diarize
from lhotse_enh.simulation.rooms import random_room
from recipes.common.speakers import diarization_errors
from tests.corpora import save
from tests.scenes import EXTRACTORS, RATE, enhanced, fidelity, hiss, noisy, voice

NETWORK = EXTRACTORS["dolphin-net"]
TURNS = [Turn("a", 0, 4), Turn("b", 2, 6, keep=False)]


@functools.cache
def responses(devices, count=2):
    """(devices, talkers, microphones, taps). Each device has a room of its own, so only the talkers link them."""
    mics = np.outer(np.linspace(0, 0.15, count), [1, 0, 0])
    rooms = np.stack([random_room(np.random.default_rng(seed), mics, 2, rt60=0.3).responses for seed in range(devices)])
    return rooms / np.linalg.norm(rooms[:, :, :1], axis=3, keepdims=True)


def on_own_clock(audio, lag, drift):
    moved = soxr.resample(
        np.pad(audio, ((0, 0), (max(lag, 0), RATE + max(-lag, 0))))[:, max(-lag, 0) :].T, RATE, RATE * (1 + drift)
    )
    return moved.T[:, : audio.shape[1]]


def scattered(devices, sources=None, lags=(0, 300, -420, 150), drifts=(0, 40e-6, -25e-6, 10e-6)):
    """Two talkers who overlap, and the first of them at the first microphone."""
    sources = (
        np.stack([np.pad(voice(0), (0, 2 * RATE)), np.pad(voice(1), (2 * RATE, 0))]) if sources is None else sources
    )
    images = fftconvolve(sources[None, :, None], responses(devices), axes=3)[..., : sources.shape[1]]
    audio = np.vstack(
        [on_own_clock(each.sum(0), lags[index % 4], drifts[index % 4]) for index, each in enumerate(images)]
    )
    return (audio + hiss(audio.shape, 1e-3)).astype(np.float32), images[0, 0, 0]


def envelope_match(output, source):
    """The correlation of band amplitudes with dry speech, which no room's colour changes."""
    a, b = (
        np.abs(np.fft.rfft(each[: len(output) // 512 * 512].reshape(-1, 512)))[:, 4:132].reshape(-1, 16, 8).sum(2)
        for each in (output, source)
    )
    return np.mean([np.corrcoef(a[:, band], b[:, band])[0, 1] for band in range(16)])


@pytest.mark.parametrize("drift", [0, 12e-6, -60e-6, 150e-6])
def test_drift_is_found_between_distant_microphones(drift):
    audio = scattered(2, lags=(0, 0), drifts=(0, drift))[0]
    assert clocks.drift(audio[0], audio[2]) == pytest.approx(drift, abs=6e-6)


@pytest.mark.parametrize("name", ["dolphin-net", "factorial"])
def test_devices_add_to_each_other(name):
    audio = scattered(4)[0]
    output, record = enhanced(EXTRACTORS[name], audio, TURNS, 0, 4)
    alone = (enhanced(EXTRACTORS[name], audio[first : first + 2], TURNS, 0, 4)[0] for first in (0, 2, 4, 6))
    assert record["channels_used"] == list(range(8)) and not record["left_out"]
    assert envelope_match(output, voice(0)) > max(envelope_match(each, voice(0)) for each in alone)


def test_of_many_devices_the_clearest_are_taken():
    audio = scattered(12)[0]
    audio[2:14] += np.repeat(hiss((6, audio.shape[1]), 0.03, 4), 2, 0)
    output, record = enhanced(NETWORK, audio, TURNS, 0, 4)
    assert len({0, 1, *range(14, 24)} & set(record["channels_used"])) >= 8 and len(record["channels_used"]) < 12
    assert envelope_match(output, voice(0)) > envelope_match(enhanced(NETWORK, audio[:2], TURNS, 0, 4)[0], voice(0))


@pytest.mark.parametrize("silence_alone", [0, 0.4])
def test_a_speaker_on_a_ring_is_found_under_two_others(silence_alone):
    """A turn's only time alone may be the silence at its end, which tells no direction."""
    mics = 0.1 * np.stack([np.cos(angles := np.arange(8) * np.pi / 4), np.sin(angles), 0 * angles], 1)
    room = random_room(np.random.default_rng(3), mics, 3, rt60=0.5).responses
    times = [(2, 7), (0, 4.5), (4.5, 7)]
    sources = np.stack(
        [
            np.pad(babble(9, n)[: round((b - a) * RATE)], (round(a * RATE), 9 * RATE))[: 9 * RATE]
            for n, (a, b) in enumerate(times)
        ]
    )
    audio = fftconvolve(sources[:, None], room / np.linalg.norm(room[:, :1], axis=2, keepdims=True), axes=2).sum(0)[
        :, : 9 * RATE
    ]
    turns = [Turn("a", 2, 7 + silence_alone), Turn("b", 0, 4.5, keep=False), Turn("c", 4.5, 7, keep=False)]
    output = enhanced(NETWORK, audio + hiss(audio.shape, 1e-3), turns, 2, 7)[0]
    ours, *others = (envelope_match(output, source[2 * RATE :]) for source in sources)
    assert ours > 0.75 and max(others) < 0.3


@pytest.mark.parametrize("name", ["dolphin-net", "factorial"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.floats(0, 5), st.floats(0, 4), st.booleans()), min_size=1, max_size=5
    ),
    st.booleans(),
    st.tuples(st.floats(0, 6), st.floats(0, 6), st.integers(0, 4)),
    st.tuples(st.integers(0, 80000), st.integers(1, 96000)),
)
def test_any_turns_and_gaps_give_a_whole_output(name, rows, one_array, gap, extent):
    audio = (noisy(4)[0][:, np.arange(6 * RATE) % (4 * RATE)] if one_array else scattered(2)[0]).copy()
    audio[: gap[2], round(gap[0] * RATE) : round((gap[0] + gap[1]) * RATE)] = 0
    turns = [Turn(speaker, start, min(start + length, 6), keep) for speaker, start, length, keep in rows]
    start, stop = extent[0], min(sum(extent), 6 * RATE)
    output, _ = enhanced(EXTRACTORS[name], audio, turns, start / RATE, stop / RATE)
    assert len(output) == stop - start and np.abs(output).max() < 5 * np.abs(audio).max() + 1e-9


def babble(seconds, seed):
    """Speech that never repeats itself: scraps of the two voices."""
    rng = np.random.default_rng(seed)
    scraps = (
        voice(rng.integers(2))[(start := rng.integers(3 * RATE)) : start + rng.integers(2000, 6000)]
        for _ in range(8 * seconds)
    )
    return np.concatenate(list(scraps))[: seconds * RATE]


@pytest.mark.parametrize("seconds", [-55.3, -3.0, 20.0])
def test_recorders_that_started_apart_are_brought_together(seconds):
    sources = np.stack([babble(80, 0), np.zeros(80 * RATE)])
    audio = scattered(2, sources, lags=(0, round(seconds * RATE)))[0]
    moved = synchronised(Excerpt.whole(audio, RATE)).read(0, audio.shape[1])
    np.testing.assert_array_equal(moved[:2], audio[:2])
    both = slice(58 * RATE, 60 * RATE)
    assert abs(clocks.lag(moved[0, both], moved[2, both])) < 0.04 * RATE
    assert abs(clocks.lag(moved[2, both], moved[3, both])) < 10


@pytest.mark.parametrize("devices", [2, 6])
def test_speakers_are_found_on_devices_with_clocks_of_their_own(devices):
    turns = [Turn(f"voice{index % 2}", 5 * index + 0.5, 5 * index + 4.5) for index in range(6)]
    sources = np.zeros((2, 31 * RATE))
    for index, turn in enumerate(turns):
        sources[index % 2, round(turn.start * RATE) :][: 4 * RATE] = voice(index % 2)
    audio = scattered(devices, sources, lags=(0, 6000, -420, 150), drifts=(0, 90e-6, -60e-6, 30e-6))[0]
    errors = diarization_errors(turns, diarize(Excerpt.whole(audio, RATE)))
    assert errors.counted_right and errors.cells()[0] < 8


def test_a_call_and_an_array_are_left_as_they_are():
    call = np.stack([babble(40, 1), babble(40, 2)])
    for audio in (call, scattered(2, call)[0]):
        excerpt = Excerpt.whole(audio, RATE)
        assert synchronised(excerpt) is excerpt


def test_a_supervision_is_served_by_a_recorder_that_started_long_before(tmp_path):
    sources = np.stack([babble(50, 0), np.zeros(50 * RATE)])
    audio, wanted = scattered(2, sources, lags=(0, 30 * RATE))
    cut = Recording.from_file(save(tmp_path / "a.wav", audio)).to_cut()
    cut.supervisions = [SupervisionSegment("s", "a", 5, 4, cut.channel, speaker="ann")]
    (turn,) = Enhance(NETWORK, tmp_path / "out", per_supervision=True)(CutSet([cut]))
    assert turn.enhancement["channels_used"] == [0, 1, 2, 3]
    assert fidelity(turn.load_audio()[0], wanted[5 * RATE : 9 * RATE]) > 3
