"""The two networks and their file. ``recipes/network`` trains them.

``presence`` says where speech from anywhere dominates. ``network`` is dolphin-net's: its stage ``prior`` guesses
the target's mask from the steered microphones, and ``refine`` sets the gains after beamforming.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lhotse_enh.dsp.stft import Framing
from lhotse_enh.models import archive
from lhotse_enh.nn.context import WHOLE, Context

STACK = 2  # frames that the layers take as one step


@dataclass(frozen=True)
class NetworkSettings:
    """A network's front end, in samples at 16 kHz, and its size."""

    frame_length: int
    frame_shift: int
    num_bands: int
    width: int
    hidden: int
    depth: int


def _linear(layer: nn.Linear, rows: Tensor) -> Tensor:
    """On short audio, calling a module takes as long as its arithmetic."""
    return functional.linear(rows, layer.weight, layer.bias)


def _plus(base: Tensor, layer: nn.Linear, rows: Tensor) -> Tensor:
    """``base + layer(rows)`` for a layer with no bias, in one pass."""
    return torch.addmm(base, rows, layer.weight.T) if rows.ndim == 2 else base + rows @ layer.weight.T


class _Block(nn.Module):
    """Mix each channel over three dilated steps, then mix the channels, knowing their mean over time."""

    def __init__(self, width: int, hidden: int, step: int) -> None:
        super().__init__()
        self.step = step
        self.taps = nn.Parameter(torch.empty(3, 1, width))  # a step before, now, and a step after
        if not self.taps.is_meta:  # arithmetic on that device would import torch's compiler, which takes seconds
            self.taps.data.normal_(std=0.4)[1] += 0.7
        self.up = nn.Linear(width, hidden, bias=False)
        self.summary = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, state: Tensor, context: Context) -> Tensor:
        normed = torch.layer_norm(state, state.shape[-1:])
        mixed, mean = context.mix(self, normed, self.step, self.taps)
        hidden = _plus(_linear(self.summary, mean), self.up, mixed).relu_()
        return _plus(state, self.down, hidden)


class Stage(nn.Module):
    """Maps of (..., inputs, bands, frames) to maps of (..., outputs, bands, frames), and a state to go on from."""

    def __init__(self, inputs: int, outputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.num_bands = settings.num_bands
        size = STACK * settings.num_bands
        self.stem = nn.Linear(inputs * size, settings.width, bias=False)
        self.summary = nn.Linear(inputs * size, settings.width)
        dilations = (2 ** (block % 4) for block in range(settings.depth))
        self.blocks = nn.ModuleList(_Block(settings.width, settings.hidden, step) for step in dilations)
        self.head = nn.Linear(settings.width, outputs * size)

    def forward(self, maps: Tensor, state: Tensor | float = 0.0, context: Context = WHOLE) -> tuple[Tensor, Tensor]:
        frames, rows = maps.shape[-1], maps.flatten(-3, -2).mT
        if frames % STACK:
            rows = torch.cat([rows, rows[..., -1:, :]], -2)
        steps = rows.reshape(*rows.shape[:-2], -1, STACK * rows.shape[-1])
        mean = context.mean(self, steps)
        state = _plus(_linear(self.summary, mean) + state, self.stem, steps - mean)
        for block in self.blocks:
            state = block.forward(state, context)
        result = _linear(self.head, torch.layer_norm(state, state.shape[-1:]))
        result = result.view(*result.shape[:-2], STACK * result.shape[-2], -1)[..., :frames, :]
        return result.mT.unflatten(-2, (-1, self.num_bands)), state

    @torch.inference_mode()
    def infer(
        self, maps: np.ndarray, state: Tensor | float = 0.0, context: Context = WHOLE
    ) -> tuple[np.ndarray, Tensor]:
        """``forward`` on the arrays of the compiled kernels."""
        result, state = self.forward(torch.from_numpy(maps), state, context)
        return result.contiguous().numpy(), state


class Network(nn.Module):
    """Stages with their front end."""

    kind: ClassVar[str]  # of the model file

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        self.framing = Framing(settings.frame_length, settings.frame_shift)
        if not 2 <= settings.num_bands <= self.framing.num_bins // 4:
            raise ValueError(f"it cannot have {settings.num_bands} bands")

    def save(self, path: Path) -> None:
        weights = {name: value.detach().cpu().half().numpy() for name, value in self.state_dict().items()}
        archive.write(path, self.kind, asdict(self.settings), weights)

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        """Read a file, or the bundled weights."""
        with archive.read(path, cls.kind) as (header, weights):
            settings = NetworkSettings(**header)
            if settings.depth > len(weights):
                raise ValueError(f"it has no weights for {settings.depth} blocks")
            with torch.device("meta"):  # takes no memory for sizes that the header only claims, and no random numbers
                network = cls(settings)
            # A product with a matrix in Fortran order needs no transposition.
            state = {
                name: torch.from_numpy(np.asfortranarray(value) if value.ndim == 2 else value)
                for name, value in weights.items()
            }
            network.load_state_dict(state, assign=True)
            return network


class PresenceNetwork(Network):
    kind = "presence"

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings)
        self.stage = Stage(1, 1, settings)


class MaskNetwork(Network):
    kind = "network"

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings)
        self.prior, self.refine = Stage(5, 1, settings), Stage(4, 3, settings)
        self.log_trust = nn.Parameter(torch.zeros(()))  # of the weight of the location evidence
        self.log_tradeoff = nn.Parameter(torch.tensor(1.0))  # of the beamformer's noise against its distortion
