"""What is read from the presence network's mask, against plain loops."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh.analysis.live_presence import LIVE_FRAMES, LivePresence
from lhotse_enh.analysis.presence import SPEECH_BANDS, Presence
from lhotse_enh.audio.block import NUM_BANDS
from lhotse_enh.engine.loss import is_kept

quick = settings(max_examples=20, deadline=None, derandomize=True)
f32 = np.float32


def random_presence(frames):
    rng = np.random.default_rng(frames)
    powers = np.exp(rng.normal(0, 1, (NUM_BANDS, frames)) + rng.normal(0, 2, frames)) * (rng.random(frames) > 0.1)
    mask = rng.random((NUM_BANDS, frames)) ** rng.random(frames)
    return Presence.of(powers.astype(f32), mask.astype(f32), 100 * rng.random(frames, f32), rng.random(frames) < 0.5)


@quick
@given(frames=st.integers(1, 50))
def test_direct_speech_clear_frames_and_onsets(frames):
    found = random_presence(frames)
    powers, mask = found.powers.astype(float), found.mask.astype(float)
    direct, onsets = np.zeros((2, NUM_BANDS, frames))
    for band, t in itertools.product(range(NUM_BANDS), range(frames)):
        echo = 0.3 * powers[band, t - 3] * mask[band, t - 3] ** 2 if t >= 3 else 0
        direct[band, t] = max(powers[band, t] * mask[band, t] ** 2 - echo, 0)
        if now := powers[band, t]:
            before = (powers[band, max(t - 1, 0)] + powers[band, max(t - 2, 0)]) / 2
            onsets[band, t] = mask[band, t] ** 3 * (2 * now / (now + before)) ** 2
    np.testing.assert_allclose(found.direct, direct, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(found.onsets, onsets, atol=1e-3)
    for t, (speech, heard) in enumerate(zip(direct[SPEECH_BANDS].T, powers[SPEECH_BANDS].T, strict=True)):
        clear = np.sqrt(speech).sum() > np.sqrt(heard).sum() / 2
        assert found.speaking[t] == (clear and speech.mean() > found.peaks[t] / 100)


@quick
@given(frames=st.integers(1, 50), first=st.integers(0, 20))
def test_a_frame_is_kept_if_enough_of_its_speech_comes_out(frames, first):
    presence, rng = random_presence(first + frames), np.random.default_rng(first)
    output = presence.powers[:, first:] * rng.random(frames, f32) ** 4
    for t, found in enumerate(is_kept(presence, output, first), first):
        speech = np.sqrt(presence.direct[SPEECH_BANDS, max(t - 2, 0) : t + 3].sum(1) / 5)
        held = np.minimum(speech, np.sqrt(output[SPEECH_BANDS, t - first])).sum()
        assert found == (held > (0.45 if presence.quiet[t] else 0.25) * speech.sum())


@quick
@given(counts=st.lists(st.sampled_from([4, 6, 8]), min_size=1, max_size=9))
def test_a_stream_holds_its_last_frames_and_their_fading_peaks(counts):
    rng, listener = np.random.default_rng(counts), LivePresence()
    powers = np.exp(rng.normal(0, 1, (3, NUM_BANDS, sum(counts))) + rng.normal(0, 2, sum(counts))).astype(f32)
    for chunk in np.split(powers, np.cumsum(counts)[:-1], 2):
        found = listener(chunk.copy(), np.array([2, 0]), np.array([3.0, 0.5]))
    heard = np.pad(3 * powers[2] + 0.5 * powers[0], ((0, 0), (LIVE_FRAMES, 0))) / listener.level**2
    peaks = list(itertools.accumulate(heard[SPEECH_BANDS].mean(0), lambda peak, new: max(0.8 * peak, new)))
    np.testing.assert_allclose(found.powers, heard[:, -LIVE_FRAMES:], rtol=1e-4)
    np.testing.assert_allclose(found.peaks, peaks[-LIVE_FRAMES:], rtol=1e-4)
