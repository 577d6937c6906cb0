import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soxr
from lhotse import Fbank, FbankConfig

from lhotse_enh import DolphinFbankConfig, InputError, OnlineDolphinFbank, OnlineDolphinNetFbank
from lhotse_enh.models.archive import BUNDLED
from tests.scenes import RATE, fidelity, noisy
from tests.streams import LAGS, OFFLINE, each_kind, stream


@pytest.mark.parametrize("target", ["front", "auto"])
@each_kind
def test_chunks_do_not_matter_and_noise_is_removed(kind, target):
    mixture, clean = noisy()
    features, audio, lag = stream(kind, mixture, [160], target=target)
    for sizes in ([10**6], [1, 0, 3001, 77]):
        other = stream(kind, mixture, sizes, target=target)
        np.testing.assert_allclose(other[0], features, atol=1e-4)
        np.testing.assert_array_equal(other[1], audio)
    assert lag < LAGS[kind]
    np.testing.assert_allclose(features, Fbank(FbankConfig(num_filters=40)).extract(audio, RATE), atol=1e-3)
    assert fidelity(audio, clean[0]) > fidelity(OFFLINE[kind].enhance(mixture, RATE), clean[0]) - 5


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
@each_kind
def test_other_rates(kind, rate):
    mixture = soxr.resample(noisy()[0][:, :24000].T, RATE, rate).T
    features, audio, lag = stream(kind, mixture, [rate // 100], rate, target="front")
    assert features.shape == (150, 40) and audio.shape == mixture[0].shape
    assert lag < LAGS[kind]
    np.testing.assert_allclose(stream(kind, mixture, [5003], rate, target="front")[0], features, atol=1e-3)


@pytest.mark.parametrize("length", [3, 200, 900])
@each_kind
def test_short_streams(kind, length):
    features, audio, _ = stream(kind, noisy()[0][:, 9000 : 9000 + length], [100])
    assert len(features) == (length + 80) // 160 and len(audio) == length and np.isfinite(audio).all()


@each_kind
def test_speech_after_digital_silence(kind):
    mixture, clean = (np.pad(each[:, :32000], ((0, 0), (RATE, 0))) for each in noisy(gain=0.1))
    assert fidelity(stream(kind, mixture, [4000], target="front")[1], clean[0]) > 8


@each_kind
def test_frames_keep_their_indices_and_misuse_is_refused(kind):
    online, audio = kind(), noisy()[0][:, :8000]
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


def test_a_config_of_the_other_method_and_a_wrong_number_of_delays_are_refused():
    with pytest.raises(InputError, match="Give a DolphinNetFbankConfig"):
        OnlineDolphinNetFbank(DolphinFbankConfig())
    with pytest.raises(InputError, match="3 delays and the audio 2"):
        stream(OnlineDolphinNetFbank, noisy()[0][:, :100], [100], target=[0, 0, 0])


def test_weights_that_were_trained_offline_stream_too():
    mixture, clean = noisy()
    audio = stream(OnlineDolphinNetFbank, mixture, [1600], target="front", model=BUNDLED / "network.npz")[1]
    assert fidelity(audio, clean[0]) > fidelity(mixture[0], clean[0]) + 4


@each_kind
def test_nothing_is_left_to_load_once_it_is_built(kind):
    program = f"""
import sys
from numba.core import event
import lhotse_enh
from tests.faults import alone, broken
audio = broken(broken(alone(4)[0], 1, "dead", 1, 3), 0, "inverted", 3, 6)
online = lhotse_enh.{kind.__name__}()
modules = set(sys.modules)
with event.install_recorder("numba:compiler_lock") as recorder:
    for start in range(0, audio.shape[1], 1600):
        online.accept_waveform(16000, audio[:, start : start + 1600])
    online.input_finished()
assert not recorder.buffer and set(sys.modules) == modules, (len(recorder.buffer), set(sys.modules) - modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
