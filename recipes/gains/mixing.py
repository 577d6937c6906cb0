"""Validation mixtures, from the talkers and noise clips that ``recipes.network`` holds out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lhotse_enh.simulation import mixing
from lhotse_enh.simulation.rooms import random_array, random_room
from recipes.common.judges import RATE

_LENGTH = 27 * RATE // 4  # four such utterances fill one of Whisper's packs
_SNRS = (-6, -3, 0, 3, 6, 9, 20)
_MICROPHONES = (2, 2, 2, 4)
_RT60 = 0.2, 0.55
_NOISES = 3


class Utterance(NamedTuple):
    dry: np.ndarray  # (samples,)
    noisy: np.ndarray  # (microphones, samples)
    delays: list[float]  # the talker's, in seconds


def utterances(speakers: Sequence[np.ndarray], noises: Sequence[np.ndarray], count: int) -> Iterator[Utterance]:
    """Noise comes from three places, and a third of the mixtures have a second talker."""
    rng = np.random.default_rng(0)
    pieces = [
        audio[start : start + _LENGTH]
        for start in range(0, max(map(len, speakers)), _LENGTH)
        for audio in speakers
        if len(audio) >= start + _LENGTH // 2
    ]
    for index, dry in enumerate(pieces[:count]):
        mics = random_array(rng, _MICROPHONES[index % len(_MICROPHONES)])
        room = random_room(rng, mics, 12, rng.uniform(*_RT60), front=True)
        target, *others = room.responses[[0, *1 + np.argsort(-np.abs(room.delays[1:] - room.delays[0]).max(1))[:8]]]
        sources = [noises[rng.integers(len(noises))] for _ in range(_NOISES)] + [pieces[index - 1]] * (index % 3 == 0)
        images = [
            mixing.steady_image(np.roll(source, rng.integers(len(source))), responses, len(dry))
            for source, responses in zip(sources, rng.permutation(others), strict=False)
        ]
        shares = 10 ** rng.uniform(-1.2, 0, len(images))
        snr = _SNRS[index % len(_SNRS)]
        mixture = mixing.mix(mixing.target_image(dry, target), list(zip(images, shares, strict=True)), snr)
        yield Utterance(dry, mixture.samples, room.delays[0].tolist())
