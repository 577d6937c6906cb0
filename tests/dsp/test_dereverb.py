import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import fftconvolve

from lhotse_enh import DolphinNetFbank
from lhotse_enh.dsp import dereverb, floors
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.simulation.rooms import random_room
from tests.reference import equations
from tests.scenes import RATE, hiss, level, voice

FRAMING = Framing(2048, 512)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 8), st.integers(1, 220), st.booleans())
def test_the_kernel_solves_the_weighted_least_squares(count, frames, twins):
    rng, framing = np.random.default_rng(frames), Framing(64, 32)
    shape = count, frames, framing.num_bins
    spectra = ((rng.normal(size=shape) + 1j * rng.normal(size=shape)) * rng.lognormal(size=(frames, 1))).cumsum(1)
    if twins:
        spectra[:] = spectra[0]
    found = equations.to_stft(spectra)
    dereverb.dereverberate(found, framing)
    for index, taps in list(enumerate(dereverb.num_taps(framing, count, frames)))[::4]:
        wanted = equations.weighted_prediction_error(
            spectra[..., index], taps, dereverb.DELAY, dereverb.QUIET, floors.BEAM_LOADING
        )
        error = found[index, :, 0] + 1j * found[index, :, 1] - wanted
        assert np.linalg.norm(error) < 2e-3 * np.linalg.norm(wanted)


@pytest.mark.parametrize("count", [2, 3, 8])
def test_a_stream_is_filtered_by_the_least_squares_of_its_frames_so_far(count):
    rng, framing = np.random.default_rng(count), Framing(64, 32)
    shape = count, 224, framing.num_bins
    spectra = (rng.normal(size=shape) + 1j * rng.normal(size=shape)).cumsum(1)
    wpe, steps = dereverb.RecursiveWpe(framing, count), [equations.to_stft(each) for each in np.split(spectra, 56, 1)]
    for step in steps:
        wpe(step, 3.0)
    found = np.concatenate(steps, 3)
    for index in (2, 20, 32):
        wanted = equations.running_prediction_error(
            spectra[..., index],
            lambda frames, index=index: dereverb.num_taps(framing, count, frames, count > 2)[index],
            *(4, dereverb.MEMORY, dereverb.DELAY, dereverb.QUIET, dereverb.CAUTION),
        )
        assert np.linalg.norm(found[index, :, 0] + 1j * found[index, :, 1] - wanted) < 5e-3 * np.linalg.norm(wanted)
        assert np.linalg.norm(wanted) < 0.8 * np.linalg.norm(spectra[..., index])


@pytest.mark.parametrize(
    ("count", "seconds", "wanted"),
    [(2, 0.9, [0, 0, 0]), (2, 1.5, [1, 1, 1]), (2, 16, [4, 2, 1]), (4, 16, [3, 2, 1]), (8, 16, [1, 1, 1])],
)
def test_short_audio_and_large_arrays_get_fewer_taps(count, seconds, wanted):
    taps = dereverb.num_taps(FRAMING, count, FRAMING.num_frames(round(seconds * RATE)))
    assert taps[[100, 400, 900]].tolist() == wanted


def test_bins_without_sound_stay_silent():
    stft = np.zeros((FRAMING.num_bins, 2, 2, 200), np.float32)
    dereverb.dereverberate(stft, FRAMING)
    assert not stft.any()


@pytest.mark.parametrize("seconds", [1.1, 2, 4])
def test_dry_speech_keeps_its_level(seconds):
    dry = voice(0, seconds) + hiss((2, round(seconds * RATE)))
    before, after = (FRAMING.steer(dry / dry.std(), np.zeros(2)) for _ in range(2))
    dereverb.dereverberate(after, FRAMING)
    assert level(after, before) > -1


def _hall():
    """Words in a reverberant room, and which samples lie over 0.1 s into a pause."""
    room = random_room(np.random.default_rng(1), np.outer([0, 0.15], [1, 0, 0]), 1, rt60=0.8, front=True)
    phase = np.arange(8 * RATE) % RATE / RATE
    dry = np.concatenate([voice(0), voice(1)]) * (phase < 0.6)
    return fftconvolve(dry[None], room.responses[0], axes=1)[:, : len(dry)].astype(np.float32), phase > 0.7


def test_the_setting_takes_reverberation_out_of_the_pauses():
    audio, pauses = _hall()
    extractors = (DolphinNetFbank().replace(target="front", gain_floor=1, dereverberate=on) for on in (True, False))
    with_it, without = (level(out[pauses], out[~pauses]) for out in (each.enhance(audio, RATE) for each in extractors))
    assert with_it < without - 2


def test_a_stream_can_be_copied():
    steps = np.random.default_rng(0).standard_normal((40, FRAMING.num_bins, 2, 2, 4), np.float32).cumsum(4)
    original = dereverb.RecursiveWpe(FRAMING, 2)
    for step in steps[:20]:
        original(step.copy(), 1.0)
    copied = copy.deepcopy(original)
    for step in steps[20:]:
        twin = step.copy()
        original(step, 1.0)
        copied(twin, 1.0)
        np.testing.assert_array_equal(twin, step)
