"""Simulated meeting rooms, and the microphones in them. Lengths are in metres."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyroomacoustics

from recipes.common.judges import RATE

SEATS, PLACES, NOISES = 4, 2, 3  # talkers; the places between which each shifts; sources of noise
_SIZE = (5, 4, 2.6), (7.5, 5.5, 3.0)
_RT60 = 0.45, 0.7  # seconds
_TAPS = int(0.6 * RATE)
_ORDER = 34  # of the image sources
_JITTER = 0.05  # of each image source, since a perfect box has sweeping echoes

# From the room's size and the middle of its table, to each device's (microphones, 3) positions.
Layout = Callable[[np.random.Generator, np.ndarray, np.ndarray], list[np.ndarray]]


class Room(NamedTuple):
    talkers: np.ndarray  # (seats, places, microphones, taps)
    noises: np.ndarray  # (sources, microphones, taps)
    devices: np.ndarray  # of each microphone


def table(rng: np.random.Generator, size: np.ndarray, centre: np.ndarray) -> list[np.ndarray]:
    """AMI's first array: eight microphones on a circle 20 cm across."""
    return [_ring(centre, 8, 0.1)]


def puck(rng: np.random.Generator, size: np.ndarray, centre: np.ndarray) -> list[np.ndarray]:
    """LibriCSS's and NOTSOFAR's device: one microphone, and six round it on a circle 8.5 cm across."""
    return [np.vstack([centre, _ring(centre, 6, 0.0425)])]


def scattered(rng: np.random.Generator, size: np.ndarray, centre: np.ndarray) -> list[np.ndarray]:
    """Devices by the walls, as in CHiME-6: here four, of two microphones 23 cm apart."""
    corners = np.array([[0.1, 0.2], [0.8, 0.1], [0.9, 0.75], [0.25, 0.9]]) * size[:2]
    return [_ring(np.r_[corner, rng.uniform(0.9, 1.5)], 2, 0.113) for corner in corners]


def simulate(layout: Layout, rng: np.random.Generator) -> Room:
    """Talkers sit 0.9 to 1.9 m from the middle of the table, and shift by up to 8 cm along each axis."""
    size = rng.uniform(*_SIZE)
    centre = np.r_[size[:2] * rng.uniform(0.45, 0.55, 2), 0.8]
    walls = pyroomacoustics.Material(pyroomacoustics.inverse_sabine(rng.uniform(*_RT60), size)[0])
    pyroomacoustics.random.seed(numpy=int(rng.integers(2**31)), libroom=int(rng.integers(2**31)))
    room = pyroomacoustics.ShoeBox(
        size, fs=RATE, materials=walls, max_order=_ORDER, use_rand_ism=True, max_rand_disp=_JITTER
    )
    devices = layout(rng, size, centre)
    room.add_microphone_array(np.vstack(devices).T)
    for angle in rng.uniform(0, 2 * np.pi) + np.cumsum(rng.uniform(0.6, 1.7, SEATS)):
        seat = centre + np.r_[rng.uniform(0.9, 1.9) * np.array([np.cos(angle), np.sin(angle)]), rng.uniform(0.3, 0.5)]
        for _ in range(PLACES):
            room.add_source((seat + rng.uniform(-0.08, 0.08, 3)).clip(0.25, size - 0.25))
    for _ in range(NOISES):
        room.add_source(rng.uniform(0.3, size - 0.3))
    room.compute_rir()
    responses = np.array([[np.pad(each, (0, _TAPS))[:_TAPS] for each in heard] for heard in room.rir]).swapaxes(0, 1)
    owners = np.repeat(np.arange(len(devices)), [len(device) for device in devices])
    return Room(responses[:-NOISES].reshape(SEATS, PLACES, -1, _TAPS), responses[-NOISES:], owners)


def _ring(centre: np.ndarray, count: int, radius: float) -> np.ndarray:
    angles = 2 * np.pi * np.arange(count) / count
    return centre + radius * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
