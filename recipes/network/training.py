"""The training loop: a timed run that goes on from whatever weights it is given."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from recipes.network import losses
from recipes.network.banks import RATE, Banks
from recipes.network.mixer import Batch, mix
from recipes.network.modules import MaskNetwork, Network
from recipes.network.replay import replayed

_MICROPHONES = {3: 0.16, 4: 0.48, 6: 0.08, 7: 0.12, 8: 0.16}
_PAIRS = 0.6  # the share of the work that goes to two microphones
_LENGTHS = tuple(8192 * each for each in (3, 6, 10, 10, 15, 15))  # whole lessons of a stream's WPE


def _shape(rng: np.random.Generator) -> tuple[int, int]:
    return int(rng.choice(list(_MICROPHONES), p=list(_MICROPHONES.values()))), int(rng.choice(_LENGTHS))


def _draw(banks: Banks, seconds: float, more: int, length: int) -> list[Batch]:
    """A batch on two microphones and one on ``more``, which cost what ``seconds`` of audio would on two."""
    shares = {2: _PAIRS, more: (1 - _PAIRS) * (2 / more) ** 1.3}
    return [mix(banks, max(1, round(share * seconds * RATE / length)), mics, length) for mics, share in shares.items()]


def train(
    network: Network,
    live: bool,
    banks: Banks,
    held_out: Banks,
    path: Path,
    minutes: float,
    batch_seconds: float,
    rates: tuple[float, float],
    seed: int,
    teacher: MaskNetwork | None = None,
) -> tuple[float, float, int]:
    """Train for ``minutes`` while the learning rate falls between ``rates``, saving to ``path`` now and then.

    Returns the held-out loss before and after, which is against the true target even with a ``teacher``, and
    the number of steps.
    """
    loss_of = partial(losses.mask_loss if isinstance(network, MaskNetwork) else losses.presence_loss, live=live)
    lesson = loss_of if teacher is None else partial(loss_of, teacher=teacher.to(banks.speech.device))
    network = network.to(banks.speech.device)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    validation = [_draw(held_out, batch_seconds, *_shape(rng)) for _ in range(max(2, min(12, int(minutes * 10))))]
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    matrices = [weight for weight in network.parameters() if weight.ndim == 2]
    others = [weight for weight in network.parameters() if weight.ndim != 2]
    optimisers = [
        torch.optim.Muon(matrices, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0),
    ]

    def find_gradient(more: int, length: int) -> torch.Tensor:
        loss, figure = lesson(network, _draw(banks, batch_seconds, more, length))
        network.zero_grad(set_to_none=False)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        for weight in network.parameters():
            if weight.grad is not None:
                weight.grad.nan_to_num_(0, 0, 0)  # a batch that overflows teaches nothing
        return figure.detach()

    learn = replayed(find_gradient) if banks.speech.is_cuda else find_gradient
    step, reports, progress, recent = 0, 0, 0.0, []
    with torch.no_grad():
        before = float(np.mean([float(loss_of(network, batch)[1]) for batch in validation]))
    start = time.monotonic()
    while progress < 1:
        step += 1
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = min(1, step / 100) * (rates[0] + (rates[1] - rates[0]) * progress)
        recent.append(learn(*_shape(rng)))
        for optimiser in optimisers:
            optimiser.step()
        progress = (time.monotonic() - start) / (60 * minutes)
        if progress * 5 >= reports + 1:
            reports += 1
            with torch.no_grad():
                checked = float(np.mean([float(loss_of(network, batch)[1]) for batch in validation]))
            trained = float(torch.stack(recent).nanmean())
            print(f"step {step}: loss {trained:.4f}, held out {checked:.4f} from {before:.4f}", flush=True)
            recent = []
            network.save(path)
    return before, checked, step
