import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.scenes import EXTRACTORS, RATE, fidelity, hiss, level, noisy

each_method = pytest.mark.parametrize("extractor", EXTRACTORS.values(), ids=EXTRACTORS)
FAULTS = {
    "dead": lambda channel: 0 * channel,
    "stuck": lambda channel: 0 * channel + 0.2,
    "faint hiss": lambda channel: hiss(len(channel), 1e-4, 7),
    "loud hiss": lambda channel: hiss(len(channel), 0.3, 7),
    "hum": lambda channel: 0.1 * np.sin(np.arange(len(channel)) * 2 * np.pi * 50 / RATE) + hiss(len(channel), 1e-4, 7),
    "inverted": lambda channel: -channel,
    "quiet": lambda channel: 0.02 * channel,
    "clipped": lambda channel: channel.clip(-0.08, 0.08),
    "offset": lambda channel: channel + 0.3,
}


@each_method
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("count", "bad"), [(2, 0), (2, 1), (4, 0)])
def test_one_bad_microphone(extractor, fault, count, bad):
    mixture, clean = noisy(count, seat=0, gain=0.2)
    broken = mixture.copy()
    broken[bad] = FAULTS[fault](mixture[bad])
    found = fidelity(extractor.enhance(broken, RATE), clean[1 - bad])
    without = extractor.enhance(np.delete(mixture, bad, 0), RATE) if count > 2 else None
    assert found > (5 if without is None else fidelity(without, clean[1]) - 3)


@each_method
def test_a_duplicated_microphone(extractor):
    mixture, clean = noisy(gain=0.2)
    assert fidelity(extractor.enhance(mixture[[0, 0]], RATE), clean[0]) > 8


@pytest.mark.parametrize("fault", [lambda row: row + hiss(len(row), 0.05, 7), lambda row: (20 * row).clip(-1, 1)])
def test_a_microphone_that_hisses_or_clips_is_left_out_of_several(fault):
    mixture, extractor = noisy(4, gain=0.05)[0].copy(), EXTRACTORS["dolphin-net"]
    mixture[2] = fault(mixture[2])
    np.testing.assert_array_equal(extractor.enhance(mixture, RATE), extractor.enhance(mixture[[0, 1, 3]], RATE))


def test_a_microphone_that_is_left_out_is_reported(caplog):
    EXTRACTORS["dolphin"].extract(noisy(3)[0] * np.float32([[1], [0], [1]]), RATE)
    assert "Leaving out channel 1 from 0.0 s: it is dead" in caplog.text


@each_method
@pytest.mark.parametrize("at", [0, 2, 4])
def test_speech_comes_through_around_digital_silence(extractor, at):
    mixture, clean = (np.insert(each, [at * RATE] * 20 * RATE, 0, axis=1) for each in noisy(gain=0.3))
    assert fidelity(extractor.enhance(mixture, RATE), clean[0]) > 8
    assert np.isfinite(extractor.extract(mixture, RATE)).all()


@each_method
def test_silence_gives_silence(extractor):
    assert not extractor.enhance(np.zeros((2, RATE)), RATE).any()
    np.testing.assert_allclose(extractor.extract(np.zeros((2, RATE)), RATE), np.full((100, 40), -15.94), atol=0.01)


@each_method
@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
def test_other_sampling_rates(extractor, rate):
    mixture, clean = (soxr.resample(each.T, RATE, rate).T for each in noisy(gain=0.5))
    output = extractor.enhance(mixture, rate)
    assert output.shape == mixture[0].shape
    assert fidelity(*(soxr.resample(each, rate, RATE) for each in (output, clean[0]))) > 7
    assert extractor.extract(mixture, rate).shape == (400, 40)


@each_method
@pytest.mark.parametrize("count", [2, 8])
@pytest.mark.parametrize("seconds", [0.01, 0.1, 0.5])
def test_short_cuts_keep_their_speech(extractor, count, seconds):
    mixture = noisy(count, seat=0, gain=0.05)[0]
    start = np.abs(mixture[0, : 3 * RATE]).argmax() - 80
    cut = mixture[:, start : start + round(seconds * RATE)]
    assert abs(level(extractor.enhance(cut, RATE), cut[0])) < 4


@each_method
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(2, 10),
    st.integers(0, 200) | st.integers(0, 20000),
    st.floats(-12, 5),
    st.sampled_from([8000, 11025, 16000, 44100]),
    st.sampled_from(["noise", "click", "tone", "constant"]),
)
def test_any_shape_and_level(extractor, count, length, exponent, rate, kind):
    time = np.tile(np.arange(length), (count, 1))
    audio = {"noise": hiss(time.shape, 1), "click": time == length // 2, "tone": np.sin(time), "constant": time >= 0}[
        kind
    ]
    audio = audio * 10.0**exponent
    features, output = extractor.extract(audio, rate), extractor.enhance(audio, rate)
    assert features.shape == ((length * RATE // rate + 80) // 160, 40) and output.shape == (length,)
    assert np.isfinite(features).all() and np.abs(output).max(initial=0) <= 20 * 10.0**exponent
