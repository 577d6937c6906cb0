import numpy as np
import pytest
from pyroomacoustics.experimental import measure_rt60
from scipy.signal import coherence

from lhotse_enh.simulation.rooms import SPEED_OF_SOUND, diffuse_noise, random_array, random_room

PAIR = np.array([[0, 0, 0], [0.15, 0, 0]])


def test_diffuse_noise_has_the_coherence_of_a_diffuse_field():
    noise = diffuse_noise(np.random.default_rng(0), PAIR, 160000, 16000)
    frequencies, found = coherence(*noise, 16000)
    np.testing.assert_allclose(found[1:], np.sinc(2 * frequencies[1:] * 0.15 / SPEED_OF_SOUND) ** 2, atol=0.06)
    assert noise.std() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_a_room_has_the_delays_and_the_decay_that_it_states(seed):
    room = random_room(np.random.default_rng(seed), PAIR, 2, rt60=0.5, front=True)
    assert room.delays[0] == pytest.approx(0, abs=1e-6)
    first, second = np.fft.rfft(room.responses[1, :, :84], 1024)
    lag = (np.fft.irfft(second * first.conj(), 8192).argmax() + 4096) % 8192 - 4096
    assert lag / 8 == pytest.approx(16000 * (room.delays[1, 1] - room.delays[1, 0]), abs=0.5)
    assert measure_rt60(room.responses[1, 0], 16000, decay_db=30) == pytest.approx(0.5, rel=0.3)


def test_arrays_span_2_to_30_centimetres():
    rng = np.random.default_rng(0)
    for count in list(range(2, 9)) * 10:
        mics = random_array(rng, count)
        assert 0.02 <= np.linalg.norm(mics[:, None] - mics, axis=-1).max() <= 0.30
