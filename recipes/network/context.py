"""What a layer knows of other steps than its own: all of a recording, or the past of a stream.

Rows are (..., steps, channels).
"""

import functools
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from lhotse_enh.dsp.running import RunningMean
from lhotse_enh.nn.stage import MEMORY, is_summarised


class Context(Protocol):
    def mean(self, rows: Tensor) -> Tensor:
        """The mean over time, in a shape that broadcasts to the rows'."""

    def heard(self, rows: Tensor, reach: int) -> Tensor:
        """With zeros for those that are not known yet ``reach`` steps before them."""


class _Whole:
    def mean(self, rows: Tensor) -> Tensor:
        return rows.mean(-2, keepdim=True)

    def heard(self, rows: Tensor, reach: int) -> Tensor:
        return rows


WHOLE: Context = _Whole()


class Past:
    """A whole stream, as if it came ``chunk`` steps at a time. Later steps count as zero, as past a recording's end."""

    def __init__(self, chunk: int) -> None:
        self._chunk = chunk

    def mean(self, rows: Tensor) -> Tensor:
        return _means(rows.shape[-2], self._chunk, rows.device) @ rows

    def heard(self, rows: Tensor, reach: int) -> Tensor:
        return rows * (torch.arange(rows.shape[-2], device=rows.device)[:, None] % self._chunk >= reach)


@functools.cache
def _means(count: int, chunk: int, device: torch.device) -> Tensor:
    """The weight of each step in the mean that is known at each."""
    mean, known = RunningMean(MEMORY), []
    running = [mean.add(step) for step in np.eye(count, dtype=np.float32)]
    for step in range(count):
        anew = step % chunk == 0 and is_summarised(step, chunk)
        known.append(running[min(step + chunk, count) - 1] if anew else known[-1])
    return torch.from_numpy(np.stack(known)).to(device)
