"""Speech in small simulated rooms, with its parts known."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import fftconvolve

from lhotse_enh import DolphinFbank, DolphinFbankConfig, DolphinNetFbank, FactorialFbank
from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.engine.record import Record
from lhotse_enh.simulation.rooms import random_room

RATE = 16000
EXTRACTORS = {
    "dolphin": DolphinFbank(),
    "direct": DolphinFbank(DolphinFbankConfig(direct=True)),
    "factorial": FactorialFbank(),
    "dolphin-net": DolphinNetFbank(),
}


@functools.cache
def voice(index: int, seconds: float = 4.0) -> np.ndarray:
    audio = soundfile.read(Path(__file__).parent / f"data/voice{index}.flac", dtype="float32")[0]
    return np.resize(audio, round(seconds * RATE))


class Desk:
    """A line of microphones. Seat 0 is on the first one's side, seat 1 on the last's, seat 2 in front."""

    def __init__(self, count: int = 2, length: float = 0.12) -> None:
        mics = np.outer(np.linspace(0, length, count), [1, 0, 0])
        room = random_room(np.random.default_rng(0), mics, 24, rt60=0.18, front=True)
        lean = room.delays[:, -1] - room.delays[:, 0]
        seats = [lean.argmax(), lean.argmin(), 0]
        self.delays = room.delays[seats] - room.delays[seats][:, :1]
        self._responses = room.responses[seats] / np.linalg.norm(room.responses[seats][:, :1], axis=2, keepdims=True)

    def place(self, mono: np.ndarray, seat: int, start: float = 0.0, seconds: float | None = None) -> np.ndarray:
        length = len(mono) if seconds is None else round(seconds * RATE)
        padded = np.pad(mono, (round(start * RATE), length))
        return fftconvolve(padded[None], self._responses[seat], axes=1)[:, :length].astype(np.float32)


desk = functools.cache(Desk)


def hiss(shape, level: float = 3e-4, seed: int = 0) -> np.ndarray:
    return (level * np.random.default_rng(seed).standard_normal(shape)).astype(np.float32)


def gusts(seconds: float = 4.0, seed: int = 1) -> np.ndarray:
    """Noise as loud as a voice, which comes and goes."""
    time = np.arange(round(seconds * RATE)) / RATE
    return (hiss(len(time), 0.06, seed) * (1 + 0.8 * np.sin(7 * time + seed))).astype(np.float32)


@functools.cache
def noisy(count: int = 2, seat: int = 2, gain: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """A voice with noise from seat 1, and the voice alone."""
    clean = desk(count).place(voice(0), seat)
    return clean + gain * desk(count).place(gusts(), 1) + hiss(clean.shape), clean


def _bands(audio: np.ndarray) -> np.ndarray:
    frames = audio[: len(audio) // 512 * 512].reshape(-1, 512) * np.hanning(512)
    return np.sqrt((np.abs(np.fft.rfft(frames)[:, 1:]) ** 2).reshape(len(frames), 32, -1).sum(2))


def fidelity(output: np.ndarray, clean: np.ndarray) -> float:
    """Signal to error in dB over band amplitudes, which ignores phase as a recogniser does."""
    wanted = _bands(clean)
    return 10 * np.log10((wanted**2).sum() / ((_bands(output) - wanted) ** 2).sum())


def lost(output: np.ndarray, talker: np.ndarray) -> float:
    """The share of the talker's 100 ms frames of clear speech that come out over 15 dB down."""
    heard, wanted = (each[: len(each) // 1600 * 1600].reshape(-1, 1600).var(1) for each in (output, talker))
    return float((heard < 0.03 * wanted)[wanted > 0.05 * np.quantile(wanted, 0.97)].mean())


def enhanced(extractor, audio: np.ndarray, turns=(), start: float = 0.0, stop: float | None = None):
    """The output from ``start`` to ``stop`` seconds, and its record as a manifest holds it."""
    whole, record = Excerpt.whole(audio.astype(np.float32), RATE, tuple(turns)), Record()
    excerpt = replace(whole, start=round(start * RATE), stop=round(stop * RATE) if stop else whole.stop)
    return np.concatenate(list(extractor.audio_blocks(excerpt, record))), record.to_dict(range(len(audio)))


def level(output: np.ndarray, reference: np.ndarray) -> float:
    return 20 * np.log10(output.std() / reference.std())
