"""One stage of a network, as it is run. ``recipes/network/modules.py`` is the same in torch, for training.

Rows are (steps, channels).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lhotse_enh.dsp import compiled
from lhotse_enh.dsp.arrays import as_floats, empty
from lhotse_enh.dsp.compiled import allocating, f32, kernel, subroutine
from lhotse_enh.dsp.transpose import transpose
from lhotse_enh.nn.linear import ANY, Linear, apply

STACK = 2  # frames that the layers take as one step
MEMORY = 96  # steps: a stream's mean is exact up to so many, about as long as a training clip, and then forgets
_REACHES = 1, 2, 4, 8  # the steps either way that the blocks mix in, by turns
_YOUNG, _STALE = 24, 8  # steps; see is_summarised
_FIRST, _SECOND = np.intp(0), np.intp(1)  # numba would compile ``apply`` again for each literal

Weights = Callable[..., np.ndarray]  # gives an array by its name and shape


def reach_of(block: int) -> int:
    return _REACHES[block % len(_REACHES)]


def is_summarised(seen: int, count: int) -> bool:
    """Whether the layers take the means anew with these steps of a stream.

    Once it is no longer young the means move slowly, and the layers that hear them are a third of the weights.
    """
    return seen < _YOUNG or seen % _STALE < count


class _Held(NamedTuple):
    mean: np.ndarray  # (1, inputs)
    centre: np.ndarray  # that mean when it was last summarised
    start: np.ndarray  # (1, channels) the stem's summary
    rows: np.ndarray  # (blocks, rows, channels): each block's mean, then its last rows
    summaries: np.ndarray  # (blocks, 1, hidden channels)


class Past:
    """What one stage has seen of a stream. Later steps count as zero, as past a recording's end."""

    def __init__(self, memory: float = MEMORY) -> None:
        self.memory, self.steps = float(memory), 0
        self.held: _Held | None = None


class _Blocks(NamedTuple):
    """Each mixes every channel over three dilated steps, then mixes the channels, knowing their mean over time."""

    taps: np.ndarray  # (blocks, 3, channels): a step before, now, and a step after
    reaches: np.ndarray  # (blocks,)
    summary: Linear
    bias: np.ndarray  # (blocks, 1, hidden channels)
    up: Linear
    down: Linear


class _Layers(NamedTuple):
    stem: Linear  # of the input less its mean, and of that mean
    bias: np.ndarray
    blocks: _Blocks
    head: Linear
    head_bias: np.ndarray


class Stage:
    def __init__(self, weights: Weights, inputs: int, outputs: int, bands: int, width: int, hidden: int, depth: int):
        def of_blocks(name: str, *shape: int) -> np.ndarray:
            return np.stack([weights(f"blocks.{block}.{name}", *shape) for block in range(depth)])

        inputs, outputs, self._bands = STACK * bands * inputs, STACK * bands * outputs, bands
        self._layers = _Layers(
            Linear.of(np.stack([weights(f"{name}.weight", width, inputs) for name in ("stem", "summary")])),
            weights("summary.bias", width)[None],
            _Blocks(
                of_blocks("taps", 3, 1, width).reshape(depth, 3, width),
                np.array([reach_of(block) for block in range(depth)]),
                Linear.of(of_blocks("summary.weight", hidden, width)),
                of_blocks("summary.bias", hidden)[:, None],
                Linear.of(of_blocks("up.weight", hidden, width)),
                Linear.of(of_blocks("down.weight", width, hidden)),
            ),
            Linear.of(weights("head.weight", outputs, width)[None]),
            weights("head.bias", outputs)[None],
        )
        self._held = (1, inputs), (1, inputs), (1, width), (depth, 1 + max(_REACHES), width), (depth, 1, hidden)
        self._no_state = np.zeros((1, width), f32)

    def __call__(
        self, maps: np.ndarray, past: Past | None = None, state: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """(inputs, bands, frames) to (outputs, bands, frames), and a state for the next stage to go on from."""
        past, frames, state = past or Past(math.inf), maps.shape[2], self._no_state if state is None else state
        past.held = past.held or _Held(*(np.zeros(shape, f32) for shape in self._held))
        anew = is_summarised(past.steps, -(-frames // STACK))
        result, state = _run(self._layers, maps.reshape(-1, frames), state, past.steps, past.memory, anew, past.held)
        past.steps += len(state)
        return result.reshape(-1, self._bands, frames), state


@kernel
def _run(
    layers: _Layers, maps: np.ndarray, state: np.ndarray, seen: int, memory: float, anew: bool, held: _Held
) -> tuple[np.ndarray, np.ndarray]:
    frames, blocks = maps.shape[1], layers.blocks
    count = -(-frames // STACK)
    steps = as_floats(_transposed(maps, STACK * count), count, STACK * len(maps))
    _follow_mean(steps, seen, memory, held.mean)
    if anew:
        _keep(held.mean, held.centre)
        _keep(apply(layers.stem, _SECOND, held.mean, layers.bias, ANY), held.start)
    _add_row(steps, -1.0, held.centre[0])
    state = apply(layers.stem, _FIRST, steps, state, ANY)
    _add_row(state, 1.0, held.start[0])
    for block in range(len(held.rows)):
        normed, own = _normalised(state), held.rows[block][: 1 + blocks.reaches[block]]
        _follow_mean(normed, seen, memory, own)
        if anew:
            _keep(apply(blocks.summary, block, own[:1], blocks.bias[block], ANY), held.summaries[block])
        hidden = apply(blocks.up, block, _mixed(normed, blocks.taps[block], own), held.summaries[block], ANY)
        state = apply(blocks.down, block, hidden, state, 0.0)
    rows = apply(layers.head, _FIRST, _normalised(state), layers.head_bias, ANY)
    size = rows.shape[1] // STACK
    return _transposed(as_floats(rows, frames, size), size), state


@subroutine
def _keep(row: np.ndarray, place: np.ndarray) -> None:
    for index in range(row.shape[1]):
        place[0, index] = row[0, index]


@subroutine
def _add_row(rows: np.ndarray, scale: float, row: np.ndarray) -> None:
    for step in range(len(rows)):
        compiled.add_scaled(rows[step], scale, row)


@allocating
def _transposed(matrix: np.ndarray, count: int) -> np.ndarray:
    """The last column is repeated, to give ``count`` rows."""
    rows, columns = matrix.shape
    out = empty(count, rows)
    transpose(as_floats(matrix), columns, as_floats(out), rows, rows, columns)
    for extra in range(columns, count):
        for index in range(rows):
            out[extra, index] = out[columns - 1, index]
    return out


@allocating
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


@subroutine
def _follow_mean(rows: np.ndarray, seen: int, memory: float, held: np.ndarray) -> None:
    for step in range(len(rows)):
        share = f32(1 / min(seen + step + 1, memory))
        for index in range(rows.shape[1]):
            held[0, index] += share * (rows[step, index] - held[0, index])


@allocating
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
