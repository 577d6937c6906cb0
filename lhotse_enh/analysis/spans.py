"""The units that the pipeline works in. Positions count samples at 16 kHz from the excerpt's start."""

from dataclasses import dataclass

import numpy as np

from lhotse_enh.audio.microphones import Repair
from lhotse_enh.dsp.mel import SAMPLING_RATE

SAME_PLACE = 0.6 / SAMPLING_RATE  # delays this close are one direction
ONE_TALKER = 3.6  # directions within so many times that may be one talker who moves

Stretch = tuple[int, int]


@dataclass(frozen=True)
class Block:
    """Mended audio at unit level from position ``origin`` on, of which ``start`` to ``stop`` is wanted."""

    audio: np.ndarray
    repair: Repair
    num_microphones: int
    origin: int
    start: int
    stop: int

    @property
    def end(self) -> int:
        return self.origin + self.audio.shape[1]

    def part(self, start: int, stop: int) -> np.ndarray:
        return np.ascontiguousarray(self.audio[:, start - self.origin : stop - self.origin])


@dataclass(frozen=True)
class Span:
    """Positions ``start`` to ``stop`` come from one direction."""

    start: int
    stop: int
    delays: np.ndarray  # (working microphones,) seconds
    interferer: np.ndarray | None = None  # the same for the strongest other talker
    speaker: str | None = None
    silent: tuple[Stretch, ...] = ()  # where only others talk
    track: np.ndarray | None = None  # for a talker who moves, the delays in each of the block's tracking windows


def same_place(a: np.ndarray, b: np.ndarray, slack: float = 1) -> bool:
    return bool(np.abs(a - a[0] - b + b[0]).max() <= slack * SAME_PLACE)


def runs(flags: np.ndarray) -> list[Stretch]:
    """The (start, stop) of each run of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
