"""The networks as torch modules. ``lhotse_enh.models.network`` runs the same weights on compiled kernels."""

from dataclasses import asdict
from pathlib import Path
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from lhotse_enh.models import archive
from lhotse_enh.models.network import STACK, STAGES, NetworkSettings, dilation


class _Block(nn.Module):
    """Mix each channel over three dilated steps, then mix the channels, knowing their mean over time."""

    def __init__(self, width: int, hidden: int, step: int) -> None:
        super().__init__()
        self.step = step
        self.taps = nn.Parameter(0.4 * torch.randn(3, 1, width) + torch.tensor([0.0, 0.7, 0.0])[:, None, None])
        self.up = nn.Linear(width, hidden, bias=False)
        self.summary = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, state: Tensor) -> Tensor:
        step = self.step
        normed = functional.layer_norm(state, state.shape[-1:])
        padded = functional.pad(normed, (0, 0, step, step))
        before, now, after = self.taps
        mixed = (normed * now).addcmul_(padded[..., : -2 * step, :], before).addcmul_(padded[..., 2 * step :, :], after)
        hidden = self.up(mixed).add_(self.summary(normed.mean(-2, keepdim=True))).relu_()
        return self.down(hidden).add_(state)


class Stage(nn.Module):
    """Maps of (..., inputs, bands, frames) to maps of (..., outputs, bands, frames), and a state to go on from."""

    def __init__(self, inputs: int, outputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.num_bands = settings.num_bands
        size = STACK * settings.num_bands
        self.stem = nn.Linear(inputs * size, settings.width, bias=False)
        self.summary = nn.Linear(inputs * size, settings.width)
        dilations = map(dilation, range(settings.depth))
        self.blocks = nn.Sequential(*(_Block(settings.width, settings.hidden, step) for step in dilations))
        self.head = nn.Linear(settings.width, outputs * size)

    def forward(self, maps: Tensor, state: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        frames = maps.shape[-1]
        rows = maps.flatten(-3, -2).transpose(-1, -2)
        steps = (
            torch.cat([rows, rows[..., -1:, :][..., : -frames % STACK, :]], -2).unflatten(-2, (-1, STACK)).flatten(-2)
        )
        mean = steps.mean(-2, keepdim=True)
        state = self.blocks(self.stem(steps - mean) + self.summary(mean) + state)
        result = self.head(functional.layer_norm(state, state.shape[-1:]))
        result = result.unflatten(-1, (STACK, -1)).flatten(-3, -2)[..., :frames, :]
        return result.transpose(-1, -2).unflatten(-2, (-1, self.num_bands)), state


class Trainable(nn.Module):
    """A ``Network`` as torch modules, with the same file."""

    kind: ClassVar[str]

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        for name, (inputs, outputs) in STAGES[self.kind].items():
            self.add_module(name, Stage(inputs, outputs, settings))

    def save(self, path: Path) -> None:
        weights = {name: value.detach().cpu().half().numpy() for name, value in self.state_dict().items()}
        archive.write(path, self.kind, asdict(self.settings), weights)

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        """Read a file, or the bundled weights."""
        with archive.read(path, cls.kind) as (settings, weights):
            network = cls(NetworkSettings(**settings))
            network.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
            return network


class PresenceNetwork(Trainable):
    kind = "presence"


class MaskNetwork(Trainable):
    kind = "network"

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings)
        self.log_trust = nn.Parameter(torch.zeros(()))
        self.log_tradeoff = nn.Parameter(torch.tensor(1.0))
