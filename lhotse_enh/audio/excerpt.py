"""What the pipeline is asked to enhance, and what it reports back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Turn:
    """A stretch in which one speaker talks, in seconds from the start of the readable audio.

    A turn with ``keep=False`` only says where somebody else talks.
    """

    speaker: str
    start: float
    end: float
    keep: bool = True


@dataclass(frozen=True)
class Excerpt:
    """Samples ``start`` to ``stop`` of some audio. What lies around them is context.

    ``read(first, last)`` returns (channels, last - first) float32 for ``0 <= first <= last <= num_samples``.
    It is called a block at a time, so the audio need not fit in memory.
    """

    read: Callable[[int, int], np.ndarray]
    sampling_rate: int
    num_samples: int
    start: int
    stop: int
    turns: tuple[Turn, ...] = ()

    @classmethod
    def whole(cls, samples: np.ndarray, sampling_rate: int, turns: tuple[Turn, ...] = ()) -> "Excerpt":
        """All of a (channels, samples) array."""
        length = samples.shape[1]
        return cls(lambda first, last: samples[:, first:last], sampling_rate, length, 0, length, turns)


@dataclass(frozen=True)
class Direction:
    """Where the microphones were steered from ``start`` to ``end``, in seconds from the excerpt's start.

    ``delays`` holds the arrival time at each microphone in seconds, in the form that ``target`` takes.
    """

    start: float
    end: float
    delays: tuple[float, ...]
    speaker: str | None = None
