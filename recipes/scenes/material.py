"""The speech, noise and room responses that scenes are mixed from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from scipy.signal import resample_poly

from lhotse_enh import InputError
from recipes.common.judges import RATE
from recipes.common.scenes import read_table

CLIP = 4 * RATE  # what a clip of noise is counted on to last; most of ESC-10's have 5 s
_SUFFIXES = (".flac", ".ogg", ".wav")
_CURE = "lay the folder out as docs/recipes.md says"


class Speech(NamedTuple):
    id: str
    path: Path
    text: str

    @property
    def speaker(self) -> str:
        return self.id.split("-")[0]


def read(path: Path) -> np.ndarray:
    """(channels, samples) float64 at 16 kHz."""
    try:
        audio, rate = soundfile.read(path, always_2d=True)
    except soundfile.LibsndfileError:
        raise InputError(f"{path}: the file is missing or is not audio; {_CURE}") from None
    return resample_poly(audio, RATE, rate, axis=0).T


def at_unit_level(samples: np.ndarray) -> np.ndarray:
    return samples / (samples.std() + 1e-9)


def amplitude(decibels: float | np.ndarray) -> float | np.ndarray:
    return 10 ** (decibels / 20)


def noise_stream(rng: np.random.Generator, clips: Sequence[Path], count: int) -> np.ndarray:
    """``count * CLIP`` samples of so many clips in a row, each at unit level. Short ones come round again."""
    drawn = [at_unit_level(read(clips[index])[0]) for index in rng.integers(len(clips), size=count)]
    return np.resize(np.concatenate(drawn), count * CLIP)


@dataclass(frozen=True)
class Material:
    root: Path

    def speech(self, name: str) -> list[Speech]:
        """In the order of the folder's file ``text``."""
        files, text = {path.stem: path for path in self._files(name)}, self.root / name / "text"
        if not text.is_file():
            raise InputError(f"{text}: no such file; list each utterance there as 'ID words'")
        texts = read_table(text)
        for key in (key for key in texts if key not in files):
            raise InputError(f"{text}: {key} has no audio beside it; add its file or remove the line")
        return [Speech(key, files[key], words) for key, words in texts.items()]

    def untranscribed(self, name: str) -> list[Speech]:
        return [Speech(path.stem, path, "") for path in self._files(name)]

    def clips(self, split: str) -> list[Path]:
        return self._files(f"noise/{split}")

    def head(self, azimuth: int) -> np.ndarray:
        return read(self.root / f"rirs/surrey/az{azimuth:+03d}.wav")

    def line(self, source: int, microphones: Sequence[int]) -> np.ndarray:
        return read(self.root / f"rirs/polimi/source{source}.wav")[list(microphones)]

    def _files(self, name: str) -> list[Path]:
        files = sorted(path for path in (self.root / name).glob("*") if path.suffix in _SUFFIXES)
        if not files:
            raise InputError(f"{self.root / name}: it holds no flac, ogg or wav files; {_CURE}")
        return files
