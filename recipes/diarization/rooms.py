"""Simulated meeting rooms: an array, seats round it, and places for noise."""

from dataclasses import dataclass

import numpy as np

from lhotse_enh.simulation.rooms import random_array, shoebox
from recipes.common.judges import RATE

SPOTS = 3  # the positions that a talker shifts between, in one seat
NOISE_SOURCES = 3
_WALL_GAP = 0.3  # metres
_SEAT_GAP = 0.6  # metres between two heads
_ALL_IMAGES = 0.25  # the share of rooms whose whole response is image sources, which takes ten times as long


@dataclass(frozen=True)
class MeetingRoom:
    seats: np.ndarray  # (seats, SPOTS, microphones, taps) impulse responses
    noises: np.ndarray  # (NOISE_SOURCES, microphones, taps)
    description: str


def meeting_room(rng: np.random.Generator, num_mics: int, num_seats: int, one_angle: bool, dry: bool) -> MeetingRoom:
    """With ``one_angle``, the second seat is behind the first. In a ``dry`` room, people also keep stiller."""
    size, rt60 = rng.uniform([4.5, 4, 2.5], [9, 7, 3.3]), rng.uniform(*((0.17, 0.5) if dry else (0.25, 0.8)))
    centre = np.r_[size[:2] * rng.uniform(0.4, 0.6, 2), rng.uniform(0.7, 1.1)]
    low, high = _WALL_GAP - centre, size - _WALL_GAP - centre
    mics, shape = _array(rng, num_mics, low, high)
    sway = rng.choice([0.0, 0.0, 0.0, 0.05] if dry else [0.0, 0.04, 0.08, 0.12])
    seats = _seats(rng, num_seats, one_angle, low, high)
    spots = (seats[:, None] + rng.uniform(-sway, sway, (num_seats, SPOTS, 3))).reshape(-1, 3)
    sources = np.vstack([spots if sway else seats, rng.uniform(low, high, (NOISE_SOURCES, 3))])
    if shape == "spread" or (rng.random() < _ALL_IMAGES and len(sources) * num_mics < 160):
        responses = _all_images(rng, size, centre + mics, centre + sources, np.clip(rt60, 0.25, 0.65))
    else:
        shadow = rng.uniform(0.4, 1.0) if rng.random() < 0.25 else 0.0
        responses = shoebox(rng, size, centre, mics, sources, rt60, shadow).responses
    if dry and rng.random() < 0.4:  # hard walls near by and soft ones far off: reflections, but no tail
        responses = responses[..., : round(rng.uniform(0.08, 0.2) * RATE)]
    talkers = responses[:-NOISE_SOURCES].reshape(num_seats, -1, *responses.shape[1:])
    across = np.linalg.norm(mics[:, None] - mics, axis=-1).max()
    description = f"{num_mics} mics, {shape}, {100 * across:.0f} cm, RT60 {rt60:.2f}, sway {100 * sway:.0f} cm"
    return MeetingRoom(talkers.repeat(SPOTS // talkers.shape[1], 1), responses[-NOISE_SOURCES:], description)


def _array(rng: np.random.Generator, count: int, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, str]:
    shape = str(rng.choice(["ring", "any", "spread"], p=[0.45, 0.45, 0.1])) if count > 2 else "pair"
    if shape == "spread":
        return rng.uniform(0.4 * low, 0.4 * high, (count, 3)) * [1, 1, 0.1], shape
    if shape == "any":
        mics = random_array(rng, count)
        return mics * max(1, 0.06 / np.ptp(mics, axis=0).max()), shape if mics[:, 1].any() else "line"
    angles = rng.uniform(0, np.pi) + 2 * np.pi * np.arange(count) / count
    return rng.uniform(0.03, 0.11) * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1), shape


def _seats(rng: np.random.Generator, count: int, one_angle: bool, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """(seats, 3) metres from the array."""
    while True:
        angles, ranges = rng.uniform(0, 2 * np.pi, count), rng.uniform(0.7, 2.3, count)
        if one_angle:
            angles[1], ranges[:2] = angles[0], (rng.uniform(0.7, 1.2), rng.uniform(1.8, 2.5))
        seats = np.stack([ranges * np.cos(angles), ranges * np.sin(angles), rng.uniform(0.2, 0.5, count)], axis=1)
        seats = seats.clip(low + 0.1, high - 0.1)
        if (np.linalg.norm(seats[:, None] - seats, axis=-1) + np.eye(count)).min() > _SEAT_GAP:
            return seats


def _all_images(
    rng: np.random.Generator, size: np.ndarray, mics: np.ndarray, sources: np.ndarray, rt60: float
) -> np.ndarray:
    import pyroomacoustics as pra

    pra.random.seed(numpy=int(rng.integers(2**31)), libroom=int(rng.integers(2**31)))
    walls = pra.Material(pra.inverse_sabine(rt60, size)[0])
    room = pra.ShoeBox(size, fs=RATE, materials=walls, max_order=26, use_rand_ism=True, max_rand_disp=0.05)
    room.add_microphone_array(mics.T)
    for source in sources:
        room.add_source(source)
    room.compute_rir()
    taps = round(rt60 * RATE)
    return np.array([[np.pad(rir, (0, taps))[:taps] for rir in mic] for mic in room.rir], np.float32).swapaxes(0, 1)
