"""What the engine is asked to enhance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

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
    rows: Sequence[int] = ()  # of the audio: the microphones that the supervision names, unless it names all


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

    @cached_property
    def num_channels(self) -> int:
        """It takes a read of one sample."""
        return len(self.read(self.start, min(self.start + 1, self.stop)))

    def within(self, margin: int) -> Excerpt:
        """The same with no more than ``margin`` samples of context on either side."""
        low, high = max(self.start - margin, 0), max(min(self.stop + margin, self.num_samples), self.stop)
        return replace(
            self,
            read=lambda first, last: self.read(low + first, low + last),
            num_samples=high - low,
            start=self.start - low,
            stop=self.stop - low,
        )

    @classmethod
    def whole(cls, samples: np.ndarray, sampling_rate: int, turns: tuple[Turn, ...] = ()) -> Excerpt:
        """All of a (channels, samples) array."""
        length = samples.shape[1]
        return cls(lambda first, last: samples[:, first:last], sampling_rate, length, 0, length, turns)
