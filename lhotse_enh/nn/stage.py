"""One stage of a network, as it is run. ``recipes/network/modules.py`` is the same in torch, for training.

Rows are (steps, channels).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lhotse_enh.dsp import compiled
from lhotse_enh.dsp.arrays import as_floats, empty
from lhotse_enh.dsp.compiled import f32, kernel
from lhotse_enh.dsp.transpose import transpose
from lhotse_enh.nn.linear import Linear

STACK = 2  # frames that the layers take as one step
MEMORY = 96  # steps: a stream's mean is exact up to so many, about as long as a training clip, and then forgets

Weights = Callable[..., np.ndarray]  # gives an array by its name and shape


def reach_of(block: int) -> int:
    """The steps either way that a block mixes in."""
    return 2 ** (block % 4)


class Past:
    """What one stage has seen of a stream. Later steps count as zero, as past a recording's end."""

    def __init__(self, memory: float = MEMORY) -> None:
        self.memory, self.steps = float(memory), 0
        self.held: list[np.ndarray] = []  # for the stem and then each block: the mean, and the last rows


class _Block(NamedTuple):
    """Mix each channel over three dilated steps, then mix the channels, knowing their mean over time."""

    taps: np.ndarray  # (3, channels): a step before, now, and a step after
    summary: Linear
    bias: np.ndarray
    up: Linear
    down: Linear


class Stage:
    def __init__(self, weights: Weights, inputs: int, outputs: int, bands: int, width: int, hidden: int, depth: int):
        def linear(name: str, *shape: int) -> Linear:
            return Linear.of(weights(f"{name}.weight", *shape))

        inputs, outputs, self._bands = STACK * bands * inputs, STACK * bands * outputs, bands
        self._stem, self._summary = linear("stem", width, inputs), linear("summary", width, inputs)
        self._bias, self._head = weights("summary.bias", width)[None], linear("head", outputs, width)
        self._head_bias = weights("head.bias", outputs)[None]
        self._blocks = [
            _Block(
                weights(f"{name}.taps", 3, 1, width).reshape(3, width),
                linear(f"{name}.summary", hidden, width),
                weights(f"{name}.summary.bias", hidden)[None],
                linear(f"{name}.up", hidden, width),
                linear(f"{name}.down", width, hidden),
            )
            for name in (f"blocks.{block}" for block in range(depth))
        ]
        self._held = [(1, inputs), *((1 + reach_of(block), width) for block in range(depth))]

    def __call__(
        self, maps: np.ndarray, past: Past | None = None, state: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """(inputs, bands, frames) to (outputs, bands, frames), and a state for the next stage to go on from."""
        past, frames = past or Past(math.inf), maps.shape[2]
        past.held = past.held or [np.zeros(shape, f32) for shape in self._held]
        steps = _transposed(maps.reshape(-1, frames), frames + -frames % STACK).reshape(-(-frames // STACK), -1)
        mean = past.held[0]
        _follow_mean(steps, past.steps, past.memory, mean)
        steps -= mean
        start = self._summary(mean, self._bias)
        state = self._stem(steps, start if state is None else start + state)
        for block, held in zip(self._blocks, past.held[1:], strict=True):
            normed = _normalised(state)
            _follow_mean(normed, past.steps, past.memory, held)
            hidden = block.up(_mixed(normed, block.taps, held), block.summary(held[:1], block.bias))
            state = block.down(hidden, state, least=0.0)
        past.steps += len(steps)
        rows = self._head(_normalised(state), self._head_bias).reshape(STACK * len(steps), -1)[:frames]
        return _transposed(rows, rows.shape[1]).reshape(-1, self._bands, frames), state


@kernel
def _transposed(matrix: np.ndarray, count: int) -> np.ndarray:
    """The last column is repeated, to give ``count`` rows."""
    rows, columns = matrix.shape
    out = empty(count, rows)
    transpose(as_floats(matrix), columns, as_floats(out), rows, rows, columns)
    for extra in range(columns, count):
        for index in range(rows):
            out[extra, index] = out[columns - 1, index]
    return out


@kernel
def _normalised(rows: np.ndarray) -> np.ndarray:
    """Each row at zero mean and unit variance."""
    count, width = rows.shape
    out = empty(count, width)
    for step in range(count):
        total = f32(0)
        for index in range(width):
            total += rows[step, index]
        mean, total = total / f32(width), f32(0)
        for index in range(width):
            total += (rows[step, index] - mean) * (rows[step, index] - mean)
        scale = f32(1) / compiled.sqrt(total / f32(width) + f32(1e-5))
        for index in range(width):
            out[step, index] = (rows[step, index] - mean) * scale
    return out


@kernel
def _follow_mean(rows: np.ndarray, seen: int, memory: float, held: np.ndarray) -> None:
    for step in range(len(rows)):
        share = f32(1 / min(seen + step + 1, memory))
        for index in range(rows.shape[1]):
            held[0, index] += share * (rows[step, index] - held[0, index])


@kernel
def _mixed(rows: np.ndarray, taps: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The rows so many steps before as are held, now, and as many after, each times its tap. The newest are held."""
    (count, width), reach = rows.shape, len(held) - 1
    out = empty(count, width)
    for step in range(count):
        before = rows[step - reach] if step >= reach else held[1 + step]
        after, heard = rows[min(step + reach, count - 1)], f32(step + reach < count)
        for index in range(width):
            total = taps[0, index] * before[index] + taps[1, index] * rows[step, index]
            out[step, index] = total + heard * taps[2, index] * after[index]
    for step in range(count, count + reach):
        source, target = rows[step - reach] if step >= reach else held[1 + step], held[1 + step - count]
        for index in range(width):
            target[index] = source[index]
    return out
