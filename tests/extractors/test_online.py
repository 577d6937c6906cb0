import numpy as np
import pytest
import soxr
from lhotse import Fbank, FbankConfig

from lhotse_enh import DolphinFbank, DolphinFbankConfig, InputError, OnlineDolphinFbank
from tests.scenes import RATE, fidelity, noisy


def stream(audio, sizes, rate=RATE, **settings):
    """The features, the audio, and the most seconds by which either was behind the input."""
    online, frames, blocks, fed, lag = OnlineDolphinFbank(DolphinFbankConfig(**settings), keep_audio=True), [], [], 0, 0
    while fed < audio.shape[1]:
        chunk = audio[:, fed : fed + sizes[len(blocks) % len(sizes)]]
        online.accept_waveform(rate, chunk)
        fed += chunk.shape[1]
        blocks.append(online.take_audio())
        lag = max(lag, fed / rate - min(online.num_frames_ready / 100, sum(map(len, blocks)) / rate))
    online.input_finished()
    frames = [online.get_frame(index) for index in range(online.num_frames_ready)]
    return np.array(frames), np.concatenate([*blocks, online.take_audio()]), lag


@pytest.mark.parametrize("target", ["front", "auto"])
def test_chunks_do_not_matter_and_noise_is_removed(target):
    mixture, clean = noisy()
    features, audio, lag = stream(mixture, [160], target=target)
    for sizes in ([10**6], [1, 0, 3001, 77]):
        other = stream(mixture, sizes, target=target)
        np.testing.assert_allclose(other[0], features, atol=1e-4)
        np.testing.assert_array_equal(other[1], audio)
    assert lag < 0.15
    np.testing.assert_allclose(features, Fbank(FbankConfig(num_filters=40)).extract(audio, RATE), atol=1e-3)
    assert fidelity(audio, clean[0]) > fidelity(DolphinFbank().enhance(mixture, RATE), clean[0]) - 5


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_other_rates(rate):
    mixture = soxr.resample(noisy()[0][:, :24000].T, RATE, rate).T
    features, audio, lag = stream(mixture, [rate // 100], rate, target="front")
    assert features.shape == (150, 40) and audio.shape == mixture[0].shape
    assert lag < 0.15
    np.testing.assert_allclose(stream(mixture, [5003], rate, target="front")[0], features, atol=1e-3)


@pytest.mark.parametrize("length", [3, 200, 900])
def test_short_streams(length):
    features, audio, _ = stream(noisy()[0][:, 9000 : 9000 + length], [100])
    assert len(features) == (length + 80) // 160 and len(audio) == length and np.isfinite(audio).all()


def test_speech_after_digital_silence():
    mixture, clean = (np.pad(each[:, :32000], ((0, 0), (RATE, 0))) for each in noisy(gain=0.1))
    assert fidelity(stream(mixture, [4000], target="front")[1], clean[0]) > 8


def test_frames_keep_their_indices_and_misuse_is_refused():
    online, audio = OnlineDolphinFbank(), noisy()[0][:, :8000]
    with pytest.raises(InputError, match="mono"):
        online.accept_waveform(RATE, audio[0])
    online.accept_waveform(RATE, audio)
    tenth = online.get_frame(10)
    online.pop(10)
    assert online.get_frame(10) is tenth and not online.is_last_frame(online.num_frames_ready - 1)
    with pytest.raises(IndexError):
        online.get_frame(9)
    with pytest.raises(InputError, match="Keep them the same"):
        online.accept_waveform(8000, audio)
    online.input_finished()
    assert online.is_last_frame(49)
    with pytest.raises(InputError, match="finished"):
        online.accept_waveform(RATE, audio)


def test_the_frame_shift_is_a_property_as_in_kaldi_native_fbank():
    assert OnlineDolphinFbank(DolphinFbankConfig(frame_shift=0.02)).frame_shift_in_seconds == 0.02
