"""The two small networks, on compiled kernels. ``recipes/network`` trains them.

``presence`` tells the tracker where speech from anywhere dominates. ``network`` is dolphin-net's: its stage
``prior`` guesses the target's mask from the steered microphones, and ``refine`` sets the gains after beamforming.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from lhotse_enh.dsp.compiled import add_scaled, dot, f32, kernel
from lhotse_enh.dsp.matmul import add_product, pack
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.dsp.transpose import transpose
from lhotse_enh.models import archive

STACK = 2  # frames that the layers take as one step
STAGES = {"presence": {"stage": (1, 1)}, "network": {"prior": (5, 1), "refine": (4, 3)}}  # maps in and out


def dilation(block: int) -> int:
    return 2 ** (block % 4)


@dataclass(frozen=True)
class NetworkSettings:
    """A network's front end, in samples at 16 kHz, and its size."""

    frame_length: int
    frame_shift: int
    num_bands: int
    width: int
    hidden: int
    depth: int


class _Layer(NamedTuple):
    """rows @ matrix + mean of rows @ summary + bias: each step also sees the whole recording."""

    matrix: np.ndarray
    summary: np.ndarray
    bias: np.ndarray


class _Block(NamedTuple):
    taps: np.ndarray  # (3, width): each channel is first mixed over three steps, ``step`` apart
    step: int
    up: _Layer
    down: np.ndarray


class Stage:
    """(inputs, bands, frames) maps to (outputs, bands, frames) maps, and a state that another stage can go on from."""

    def __init__(
        self, name: str, inputs: int, outputs: int, settings: NetworkSettings, weights: Mapping[str, np.ndarray]
    ) -> None:
        def take(key: str, *shape: int) -> np.ndarray:
            if weights[f"{name}.{key}"].shape != shape:
                raise ValueError(f"{name}.{key} does not have the shape {shape}")
            return weights[f"{name}.{key}"]

        def layer(matrix: str, summary: str, rows: int, columns: int) -> _Layer:
            packed = (pack(take(f"{key}.weight", columns, rows).T) for key in (matrix, summary))
            return _Layer(next(packed), next(packed), take(f"{summary}.bias", columns))

        width, hidden, size = settings.width, settings.hidden, STACK * settings.num_bands
        self._stem = layer("stem", "summary", inputs * size, width)
        self._blocks = [
            _Block(
                take(f"blocks.{index}.taps", 3, 1, width).reshape(3, width),
                dilation(index),
                layer(f"blocks.{index}.up", f"blocks.{index}.summary", width, hidden),
                pack(take(f"blocks.{index}.down.weight", width, hidden).T),
            )
            for index in range(settings.depth)
        ]
        self._head = pack(take("head.weight", outputs * size, width).T), take("head.bias", outputs * size)

    def __call__(self, maps: np.ndarray, state: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        _, bands, frames = maps.shape
        stem = _stem(maps.reshape(-1, frames), self._stem)
        state = stem if state is None else stem + state
        for block in self._blocks:
            _block(state, block)
        return _head(state, *self._head, frames).reshape(-1, bands, frames), state


@dataclass(frozen=True, eq=False)
class Network:
    settings: NetworkSettings
    framing: Framing
    stages: Mapping[str, Stage]
    trust: float  # the weight of the location evidence
    tradeoff: float  # the beamformer's noise against its distortion

    @classmethod
    def load(cls, kind: str, path: str | Path | None = None) -> Self:
        """Read a file, or the bundled weights."""
        with archive.read(path, kind) as (header, weights):
            settings = NetworkSettings(**header)
            framing = Framing(settings.frame_length, settings.frame_shift)
            if not 2 <= settings.num_bands <= framing.num_bins // 4:
                raise ValueError(f"it cannot have {settings.num_bands} bands")
            stages = {name: Stage(name, *sizes, settings, weights) for name, sizes in STAGES[kind].items()}
            trust, tradeoff = (float(np.exp(weights.get(name, 0))) for name in ("log_trust", "log_tradeoff"))
            return cls(settings, framing, stages, trust, tradeoff)


@kernel
def _mean(rows: np.ndarray) -> np.ndarray:
    mean = np.zeros((1, rows.shape[1]), f32)
    for row in range(len(rows)):
        add_scaled(mean[0], 1 / len(rows), rows[row])
    return mean


@kernel
def _repeat(row: np.ndarray, count: int) -> np.ndarray:
    rows = np.empty((count, len(row)), f32)
    for index in range(count):
        for column in range(len(row)):
            rows[index, column] = row[column]
    return rows


@kernel
def _apply(layer: _Layer, rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
    shared = _repeat(layer.bias, 1)
    add_product(shared, mean, layer.summary)
    out = _repeat(shared[0], len(rows))
    add_product(out, rows, layer.matrix)
    return out


@kernel
def _normalise(rows: np.ndarray) -> np.ndarray:
    out, width = np.empty_like(rows), rows.shape[1]
    for index in range(len(rows)):
        total = f32(0)
        for column in range(width):
            total += rows[index, column]
        for column in range(width):
            out[index, column] = rows[index, column] - total / f32(width)
        scale = f32(1) / np.sqrt(dot(out[index], out[index]) / f32(width) + f32(1e-5))
        for column in range(width):
            out[index, column] *= scale
    return out


@kernel
def _stem(maps: np.ndarray, layer: _Layer) -> np.ndarray:
    size, frames = maps.shape
    steps = np.empty((-(-frames // STACK), STACK * size), f32)
    rows = steps.reshape(-1, size)
    transpose(maps, 0, rows, 0, size, frames)
    for frame in range(frames, len(rows)):
        for column in range(size):
            rows[frame, column] = rows[frames - 1, column]
    mean = _mean(steps)
    for step in range(len(steps)):
        add_scaled(steps[step], -1, mean[0])
    return _apply(layer, steps, mean)


@kernel
def _block(state: np.ndarray, block: _Block) -> None:
    normed = _normalise(state)
    mixed = np.zeros_like(state)
    for step in range(len(state)):
        for tap in range(3):
            source = step + (tap - 1) * block.step
            if 0 <= source < len(state):
                out, row, taps = mixed[step], normed[source], block.taps[tap]
                for column in range(len(out)):
                    out[column] += taps[column] * row[column]
    hidden = _apply(block.up, mixed, _mean(normed))
    flat = hidden.reshape(-1)
    for index in range(len(flat)):
        flat[index] = max(flat[index], f32(0))
    add_product(state, hidden, block.down)


@kernel
def _head(state: np.ndarray, matrix: np.ndarray, bias: np.ndarray, frames: int) -> np.ndarray:
    steps = _repeat(bias, len(state))
    add_product(steps, _normalise(state), matrix)
    rows = steps.reshape(-1, len(bias) // STACK)
    maps = np.empty((rows.shape[1], frames), f32)
    transpose(rows, 0, maps, 0, frames, len(maps))
    return maps
