"""The training loop. A recogniser's gradient for one mixture can be fifty times the usual, so each is clipped."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from lhotse_enh.methods.dolphin_net import DolphinNet
from lhotse_enh.nn.calibration import SHAPES
from recipes.calibration import gains, listeners
from recipes.calibration.listeners import Heard
from recipes.network.banks import Banks
from recipes.network.mixer import mix

_LIVE_MICROPHONES = (2, 2, 2, 2, 2, 4, 4, 8)  # a whole recording is calibrated on two only
_AUDIBLE = 0.05  # the least target, in a mixture at unit level
_FOR_WAV2VEC2 = 2  # of a pack's mixtures; its gradients agree better than Whisper's
_WARM_UP = 5  # steps
_USUAL = 100  # the last so many gradients' median norm is the most that one counts


class _Judge:
    def __init__(self, loss_of: Callable[[Sequence[Tensor], Sequence[Heard]], Tensor], weights: list[Tensor]) -> None:
        self._loss_of, self._weights, self._norms = loss_of, weights, deque[float](maxlen=_USUAL)

    def gradient(self, outputs: Sequence[Tensor], targets: Sequence[Heard]) -> tuple[Tensor, float]:
        """The mean of the mixtures' clipped gradients, flat, and the loss."""
        leaves = [each.detach().requires_grad_() for each in outputs]
        loss, rows = self._loss_of(leaves, targets), []
        for output, gradient in zip(outputs, torch.autograd.grad(loss, leaves), strict=True):
            parts = torch.autograd.grad(output, self._weights, gradient, retain_graph=True)
            rows.append(torch.nn.utils.parameters_to_vector(parts).nan_to_num(0, 0, 0))
        norms = torch.stack(rows).norm(dim=1, keepdim=True)
        self._norms.extend(norms.flatten().tolist())
        return (torch.stack(rows) / norms.clamp(min=float(np.median(self._norms)) + 1e-20)).mean(0), loss.item()


def _idle_weights() -> list[Tensor]:
    """A calibration that changes nothing."""
    units, *heads = SHAPES.values()
    return [0.15 * torch.randn(units), *map(torch.zeros, heads)]


def _draw(method: DolphinNet, banks: Banks, live: bool) -> tuple[gains.Drafted, Tensor]:
    while True:
        count = _LIVE_MICROPHONES[int(torch.randint(len(_LIVE_MICROPHONES), ()))] if live else 2
        batch = mix(banks, 1, count, listeners.LENGTH)
        if batch.target.std() > _AUDIBLE:
            return gains.drafted(method, batch.mixture[0].numpy(), live), batch.target[0]


def train(
    method: DolphinNet,
    first: list[np.ndarray],
    live: bool,
    banks: Banks,
    steps: int,
    rate: float,
    wav2vec2_weight: float,
) -> list[np.ndarray]:
    """The weights, in the order of ``SHAPES``, after ``steps`` packs of mixtures. ``first`` may be empty."""
    weights = [each.requires_grad_() for each in [*map(torch.tensor, first)] or _idle_weights()]
    optimiser = torch.optim.Adam(weights, rate, betas=(0.9, 0.99))
    whisper, wav2vec2 = _Judge(listeners.whisper_loss, weights), _Judge(listeners.wav2vec2_loss, weights)
    for step in range(steps):
        drafts, targets = zip(*(_draw(method, banks, live) for _ in range(listeners.PACK)), strict=True)
        outputs = [gains.waveform(method, draft, weights) for draft in drafts]
        heard = [listeners.hear(target[: len(outputs[0])]) for target in targets]
        by_whisper, divergence = whisper.gradient(outputs, heard)
        by_wav2vec2, distance = wav2vec2.gradient(outputs[:_FOR_WAV2VEC2], heard[:_FOR_WAV2VEC2])
        parts = (by_whisper + wav2vec2_weight * by_wav2vec2).split([each.numel() for each in weights])
        for weight, part in zip(weights, parts, strict=True):
            weight.grad = part.view_as(weight)
        optimiser.param_groups[0]["lr"] = rate * min(1, (step + 1) / _WARM_UP) * (1 - step / steps)
        optimiser.step()
        print(f"step {step + 1}: whisper-small {divergence:.3f}, wav2vec2 {distance:.3f}", flush=True)
    return [each.detach().numpy() for each in weights]
