from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import fftconvolve

from lhotse_enh.analysis.localisation import WINDOW
from lhotse_enh.analysis.main_talker import rank
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.audio.block import Block
from lhotse_enh.simulation.rooms import random_room
from tests.scenes import EXTRACTORS, RATE, desk, fidelity, hiss, voice

NETWORK = EXTRACTORS["dolphin-net"]


def two_at_once(seed):
    """Two voices from far apart and off the front, at the first microphone. The first is 5 dB louder."""
    room = random_room(np.random.default_rng(seed), np.outer([0, 0.15], [1, 0, 0]), 8, rt60=0.35)
    order = np.argsort(room.delays[:, 1])
    parts = [
        fftconvolve(voice((seed + index) % 2)[None], room.responses[seat], axes=1)[:, : 4 * RATE]
        for index, seat in enumerate(order[[0, -1]])
    ]
    louder, quieter = (gain * part / part.std() for gain, part in zip((0.05, 0.028), parts, strict=True))
    return (louder + quieter + hiss(louder.shape)).astype(np.float32), louder[0], quieter[0]


@pytest.mark.parametrize("seed", range(12))
def test_auto_keeps_the_louder_of_two_however_far_away(seed):
    mixture, louder, quieter = two_at_once(seed)
    output = NETWORK.enhance(mixture, RATE)
    assert fidelity(output, louder) > fidelity(output, quieter) + 2


@pytest.mark.parametrize("silence", [0, 14])
@pytest.mark.parametrize("flipped", [False, True])
def test_the_order_depends_on_the_speech_alone(silence, flipped):
    mixture = desk().place(voice(0), 0) + 0.5 * desk().place(voice(1), 1)
    mixture = np.pad(mixture, ((0, 0), (silence * RATE, WINDOW // 3)))
    scene = Scene(Block.of(mixture))
    talkers = scene.talkers
    order = [1, 0] if flipped else [0, 1]
    given = replace(talkers, delays=talkers.delays[order], activity=talkers.activity[order], shares=np.full(2, 0.5))
    vars(scene)["talkers"] = given
    ranked = rank(scene, NETWORK.method())
    np.testing.assert_allclose(ranked.delays, desk().delays[:2], atol=4e-5)
    np.testing.assert_array_equal(ranked.activity, talkers.activity[:2])
