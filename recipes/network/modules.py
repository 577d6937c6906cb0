"""The product's networks in torch, which can learn. ``lhotse_enh.nn`` runs the files that these write."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from lhotse_enh.dsp.stft import Framing
from lhotse_enh.models import archive
from lhotse_enh.nn import calibration, networks
from lhotse_enh.nn.networks import NetworkSettings
from lhotse_enh.nn.stage import STACK, reach_of
from recipes.network.context import WHOLE, Context


class _Block(nn.Module):
    """Mix each channel over three dilated steps, then mix the channels, knowing their mean over time."""

    def __init__(self, width: int, hidden: int, step: int) -> None:
        super().__init__()
        self.step = step
        self.taps = nn.Parameter(0.4 * torch.randn(3, 1, width))  # a step before, now, and a step after
        self.taps.data[1] += 0.7
        self.up = nn.Linear(width, hidden, bias=False)
        self.summary = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, state: Tensor, context: Context) -> Tensor:
        normed = torch.layer_norm(state, state.shape[-1:])
        (before, now, after), reach = self.taps.unbind(), self.step
        mixed = normed * now
        mixed[..., reach:, :].addcmul_(normed[..., :-reach, :], before)
        mixed[..., :-reach, :].addcmul_(context.heard(normed, reach)[..., reach:, :], after)
        return state + self.down((self.summary(context.mean(normed)) + self.up(mixed)).relu_())


class Stage(nn.Module):
    """Maps of (..., inputs, bands, frames) to maps of (..., outputs, bands, frames), and a state to go on from."""

    def __init__(self, inputs: int, outputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.num_bands = settings.num_bands
        size = STACK * settings.num_bands
        self.stem = nn.Linear(inputs * size, settings.width, bias=False)
        self.summary = nn.Linear(inputs * size, settings.width)
        self.blocks = nn.ModuleList(_Block(settings.width, settings.hidden, reach_of(n)) for n in range(settings.depth))
        self.head = nn.Linear(settings.width, outputs * size)

    def forward(self, maps: Tensor, state: Tensor | float = 0.0, context: Context = WHOLE) -> tuple[Tensor, Tensor]:
        frames, rows = maps.shape[-1], maps.flatten(-3, -2).mT
        if frames % STACK:
            rows = torch.cat([rows, rows[..., -1:, :]], -2)
        steps = rows.reshape(*rows.shape[:-2], -1, STACK * rows.shape[-1])
        mean = context.mean(steps)
        state = self.summary(mean).float() + state + self.stem(steps - mean)
        for block in self.blocks:
            state = block(state, context)
        result = self.head(torch.layer_norm(state, state.shape[-1:]))
        result = result.view(*result.shape[:-2], STACK * result.shape[-2], -1)[..., :frames, :]
        return result.mT.unflatten(-2, (-1, self.num_bands)), state


class Network(nn.Module):
    product: ClassVar[type[networks.Network]]

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings, self.framing = settings, Framing(settings.frame_length, settings.frame_shift)
        for name, (inputs, outputs) in self.product.shapes.items():
            self.add_module(name, Stage(inputs, outputs, settings))

    def save(self, path: Path) -> None:
        weights = {name: value.detach().cpu().half().numpy() for name, value in self.state_dict().items()}
        archive.write(path, self.product.kind, asdict(self.settings), weights)

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        """Read a file, or the bundled weights, without the calibration, which fits only the weights as they are."""
        with archive.read(path, cls.product.kind) as (header, weights):
            network = cls(NetworkSettings(**header))
            stages = weights.keys() - calibration.SHAPES.keys()
            network.load_state_dict({name: torch.from_numpy(weights[name]) for name in stages})
        return network


class PresenceNetwork(Network):
    product = networks.PresenceNetwork


class MaskNetwork(Network):
    product = networks.MaskNetwork

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings)
        self.register_buffer("log_trust", torch.zeros(()))
        self.register_buffer("log_tradeoff", torch.ones(()))

    @property
    def trust(self) -> float:
        return math.exp(self.log_trust)

    @property
    def tradeoff(self) -> float:
        return math.exp(self.log_tradeoff)
