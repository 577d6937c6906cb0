"""What a layer knows of other steps than its own: all of a recording, or the past of a stream.

Rows are (..., steps, channels).
"""

import functools
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from lhotse_enh.nn.stage import MEMORY


class Context(Protocol):
    def mean(self, layer: object, rows: Tensor) -> Tensor:
        """The mean over time, in a shape that broadcasts to the rows'."""

    def mix(self, layer: object, rows: Tensor, reach: int, taps: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of the rows ``reach`` before, now and ``reach`` after, each times its tap. And the mean."""


class _Whole:
    def mean(self, layer: object, rows: Tensor) -> Tensor:
        return rows.mean(-2, keepdim=True)

    def mix(self, layer: object, rows: Tensor, reach: int, taps: Tensor) -> tuple[Tensor, Tensor]:
        before, now, after = taps.unbind()
        mixed = rows * now
        mixed[..., reach:, :].addcmul_(rows[..., :-reach, :], before)
        mixed[..., :-reach, :].addcmul_(rows[..., reach:, :], after)
        return mixed, self.mean(layer, rows)


WHOLE: Context = _Whole()


class Past:
    """A stream that comes ``chunk`` steps at a time. Later steps count as zero, as past a recording's end.

    Many chunks at once give what they would one by one, which is how a network is trained for a stream.
    """

    def __init__(self, chunk: int) -> None:
        self._chunk = chunk
        self._held: dict[object, tuple[int, Tensor]] = {}  # each layer's steps so far, and its mean and last rows

    def mean(self, layer: object, rows: Tensor) -> Tensor:
        return self._advance(layer, rows, 0)[0]

    def mix(self, layer: object, rows: Tensor, reach: int, taps: Tensor) -> tuple[Tensor, Tensor]:
        (mean, earlier, later), (before, now, after) = self._advance(layer, rows, reach), taps.unbind()
        return (rows * now).addcmul_(earlier, before).addcmul_(later, after), mean

    def _advance(self, layer: object, rows: Tensor, reach: int) -> list[Tensor]:
        """All that is wanted is linear in what is held and the new rows, so one product gives it."""
        count = rows.shape[-2]
        seen, held = self._held.get(layer) or (0, rows.new_zeros(*rows.shape[:-2], 1 + reach, rows.shape[-1]))
        matrix, sizes = _selection(seen, count, reach, self._chunk, rows.device)
        held, *wanted = (matrix @ torch.cat([held, rows], -2)).split_with_sizes(sizes, -2)
        self._held[layer] = min(seen + count, MEMORY), held
        return wanted


@functools.lru_cache(maxsize=2048)
def _selection(seen: int, count: int, reach: int, chunk: int, device: torch.device) -> tuple[Tensor, list[int]]:
    """From (mean, ``reach`` held rows, ``count`` new ones) to what is held next, the means, and the neighbours."""
    picks, steps = np.eye(1 + reach + count, dtype=np.float32), np.arange(count)
    new, newest = picks[1 + reach :], np.minimum((steps // chunk + 1) * chunk, count) - 1
    means = [picks[0]]
    for step in range(count):
        means.append(means[-1] + (new[step] - means[-1]) / np.float32(min(seen + step + 1, MEMORY)))
    parts = [np.vstack([means[-1], picks[1 + count :]]), np.array(means)[1 + newest]]
    if reach:
        parts += [picks[1 + steps], new[np.minimum(steps + reach, newest)] * (steps + reach <= newest)[:, None]]
    return torch.from_numpy(np.vstack(parts)).to(device), [len(part) for part in parts]
