"""Fixed-size banks of speech, noise and rooms, from which the mixer draws."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pool

import numpy as np
import soxr
import torch

from lhotse_enh.simulation.rooms import random_array, random_room
from recipes.network import noises
from recipes.network.noises import RATE

CLIP = 8 * RATE
NUM_SOURCES = 8
TAPS = 9600
ROOM_SHARES = {2: 0.64, 4: 0.22, 8: 0.14}


@dataclass
class Banks:
    speech: torch.Tensor  # (clips, CLIP)
    noise: torch.Tensor  # (clips, CLIP)
    responses: dict[int, torch.Tensor]  # microphones -> (rooms, NUM_SOURCES, microphones, TAPS)
    delays: dict[int, torch.Tensor]  # microphones -> (rooms, NUM_SOURCES, microphones), in samples


def build(
    corpora: Sequence[Sequence[np.ndarray]], clips: Sequence[np.ndarray], size: int, seed: int, jobs: int, device: str
) -> Banks:
    """Each of the ``corpora`` gives as much speech, and holds each of its talkers' audio end to end.

    ``size`` counts speech clips; the others are in proportion.
    """
    speakers = [audio for corpus in corpora for audio in corpus]
    roots = [np.sqrt([len(audio) for audio in corpus]) for corpus in corpora]
    shares = np.concatenate([each / each.sum() for each in roots])

    def speech(index: int) -> np.ndarray:
        rng = np.random.default_rng([seed, 0, index])
        return _unit(_crop(rng, speakers[rng.choice(len(speakers), p=shares / shares.sum())], 0.22))

    def noise(index: int) -> np.ndarray:
        rng = np.random.default_rng([seed, 1, index])
        if rng.random() < 0.06:  # babble
            return _unit(
                sum(speech(other).astype(np.float32) for other in rng.integers(size, size=rng.integers(5, 10)))
            )
        picks = [_unit(clips[other]).astype(np.float32) for other in rng.integers(len(clips), size=4)]
        return _unit(
            _crop(rng, np.concatenate(picks), 0.2 if rng.random() < 0.5 else 0.7)[:: rng.choice([1, 1, 1, -1])]
        )

    def stack(rows: Sequence[np.ndarray]) -> torch.Tensor:
        return torch.from_numpy(np.stack(rows)).to(device)

    def seeded(function: Callable, kind: int, count: float) -> list:
        return pool.map(function, [[seed, kind, index] for index in range(max(1, int(count)))], chunksize=8)

    with Pool(jobs) as pool:
        made_up = seeded(_made_up, 2, size / 4)
        rooms = {mics: seeded(partial(_room, mics), 10 + mics, share * size / 2) for mics, share in ROOM_SHARES.items()}
    with ThreadPoolExecutor(jobs) as threads:
        return Banks(
            speech=stack(list(threads.map(speech, range(size)))),
            noise=stack([*threads.map(noise, range(size // 2)), *made_up]),
            responses={mics: stack([room[0] for room in bank]) for mics, bank in rooms.items()},
            delays={mics: stack([room[1] for room in bank]) for mics, bank in rooms.items()},
        )


def _crop(rng: np.random.Generator, audio: np.ndarray, spread: float) -> np.ndarray:
    """A clip from a random place, at a speed up to ``exp(spread)`` times faster or slower."""
    rate = 100 * round(RATE / 100 * np.exp(rng.uniform(-spread, spread)))
    places = rng.integers(len(audio)) + np.arange(CLIP * rate // RATE + 8)
    return soxr.resample(audio[places % len(audio)], rate, RATE)[:CLIP]


def _unit(audio: np.ndarray) -> np.ndarray:
    return (audio / (audio.std() + 1e-9)).astype(np.float16)


def _made_up(seed: list[int]) -> np.ndarray:
    return _unit(noises.KINDS[seed[-1] % len(noises.KINDS)](np.random.default_rng(seed), CLIP))


def _room(num_mics: int, seed: list[int]) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    room = random_room(rng, random_array(rng, num_mics), NUM_SOURCES, front=rng.random() < 0.2)
    responses = np.pad(room.responses, ((0, 0), (0, 0), (0, TAPS)))[..., :TAPS]
    return responses.astype(np.float16), (room.delays * RATE).astype(np.float32)
