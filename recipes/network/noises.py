"""Made-up noise, for kinds that the recorded clips lack: machines, music, knocks, alarms and wind."""

import numpy as np
from scipy.signal import fftconvolve

RATE = 16000


def _wander(rng: np.random.Generator, length: int, per_second: float) -> np.ndarray:
    """A random curve of unit spread that turns about so often."""
    knots = rng.standard_normal(int(length / RATE * per_second) + 2)
    return np.interp(np.linspace(0, len(knots) - 1, length), np.arange(len(knots)), knots)


def _coloured(rng: np.random.Generator, length: int) -> np.ndarray:
    octaves = np.log2(np.fft.rfftfreq(length, 1 / RATE) + 40)
    knots = np.linspace(octaves[0], octaves[-1], rng.integers(3, 30))
    decibels = np.interp(octaves, knots, rng.normal(0, rng.uniform(2, 10), len(knots))) + rng.uniform(-7, 2) * octaves
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * 10 ** (decibels / 20), length)
    return noise / noise.std()


def _harmonics(rng: np.random.Generator, pitch: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """A tone whose pitch follows ``pitch`` in hertz, read from a table of one period."""
    usable = levels[: max(1, int(RATE / 2 / pitch.max()))]
    period = np.fft.irfft(np.r_[0, usable * np.exp(2j * np.pi * rng.random(len(usable)))], 4096)
    return period[(np.cumsum(pitch) * 4096 / RATE).astype(int) % 4096] / period.std()


def _timbre(rng: np.random.Generator) -> np.ndarray:
    count = rng.integers(1, 50)
    return np.arange(1, count + 1) ** -rng.uniform(0.3, 2.2) * np.exp(rng.normal(0, 0.8, count))


def wind(rng: np.random.Generator, length: int) -> np.ndarray:
    layers = range(rng.integers(1, 4))
    return sum(
        _coloured(rng, length) * np.exp(rng.uniform(0, 1.3) * _wander(rng, length, 20 ** rng.random() / 2))
        for _ in layers
    )


def machine(rng: np.random.Generator, length: int) -> np.ndarray:
    pitch = 30 * 25 ** rng.random() * np.exp(0.2 * rng.random() ** 3 * _wander(rng, length, 1))
    beat = 1 + rng.random() * np.sin(2 * np.pi * 40 ** rng.random() * np.arange(length) / RATE)
    return beat * (_harmonics(rng, pitch, _timbre(rng)) + 1.5 * rng.random() * _coloured(rng, length))


def hum(rng: np.random.Generator, length: int) -> np.ndarray:
    mains = rng.choice([50, 60, 100, 120]) * np.exp(0.002 * _wander(rng, length, 0.3))
    return _harmonics(rng, mains, _timbre(rng))


def alarm(rng: np.random.Generator, length: int) -> np.ndarray:
    cycle = 2 * np.pi * 30 ** rng.random() / 3 * np.arange(length) / RATE
    sweep = rng.choice([0, rng.uniform(0.03, 0.4)]) * (
        np.sin(cycle) if rng.random() < 0.5 else _wander(rng, length, 15)
    )
    gate = np.sin(cycle * rng.choice([0.25, 0.5, 1])) > rng.uniform(-1.3, 0.6)
    return (gate + 1e-3) * _harmonics(rng, 350 * 10 ** rng.random() * np.exp(sweep), _timbre(rng))


def knocks(rng: np.random.Generator, length: int) -> np.ndarray:
    total = np.zeros(length)
    for _ in range(rng.integers(1, 4)):
        time = np.arange(RATE // 2) / RATE
        modes = np.sin(2 * np.pi * np.outer(100 * 70 ** rng.random(6), time)).T @ rng.random(6)
        blow = (_coloured(rng, len(time)) + rng.choice([0, 3]) * modes) * np.exp(-time / (0.002 * 80 ** rng.random()))
        count = int(length / RATE * 30 ** rng.random()) + 1
        places = rng.integers(length, size=count) if rng.random() < 0.6 else np.arange(count) * (length // count)
        hits = np.zeros(length)
        hits[places] = np.exp(rng.normal(0, 0.6, count))
        total += fftconvolve(hits, blow / np.linalg.norm(blow))[:length] / np.sqrt(count)
    return total


def music(rng: np.random.Generator, length: int) -> np.ndarray:
    total = np.zeros(length)
    beat = int(RATE * rng.uniform(0.12, 0.5))
    for _ in range(rng.integers(1, 5)):
        timbre, root, decay = _timbre(rng), 55 * 2 ** (rng.integers(44) / 12), 0.08 * 40 ** rng.random()
        vibrato, start = rng.choice([0, 0.012]), 0
        while start < length:
            time = np.arange(min(beat * rng.choice([1, 1, 2, 4]), length - start)) / RATE
            pitch = root * 2 ** (rng.choice([0, 2, 4, 5, 7, 9, 12]) / 12) * (1 + vibrato * np.sin(35 * time))
            shape = np.minimum(time / 0.01, 1) * np.exp(-time / decay) * np.minimum((time[-1] - time) / 0.02, 1)
            total[start : start + len(time)] += shape * _harmonics(rng, pitch, timbre)
            start += len(time)
    drums = knocks(rng, length)
    return total / total.std() + rng.choice([0, 0.6]) * drums / drums.std()


KINDS = (wind, wind, machine, hum, alarm, knocks, knocks, music)
