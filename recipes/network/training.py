"""The training loop: a timed run that goes on from whatever weights it is given."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from recipes.common.judges import precision
from recipes.network import losses
from recipes.network.banks import Banks
from recipes.network.mixer import Batch, mix
from recipes.network.modules import MaskNetwork, Network

_MICROPHONES = {2: 0.56, 3: 0.06, 4: 0.2, 6: 0.04, 7: 0.06, 8: 0.08}
_LENGTHS = (32000, 51200, 76800, 76800, 102400, 128000)


def _draw(rng: np.random.Generator, banks: Banks, seconds: float) -> Batch:
    """A batch of about ``seconds`` of audio for two microphones, and less for more."""
    num_mics = int(rng.choice(list(_MICROPHONES), p=list(_MICROPHONES.values())))
    length = int(rng.choice(_LENGTHS))
    return mix(banks, max(1, round(seconds * 16000 / length * (2 / num_mics) ** 1.3)), num_mics, length)


def _optimisers(network: Network, on_gpu: bool) -> list[torch.optim.Optimizer]:
    """Muon works in bfloat16. Where that is emulated, its step takes ten times as long as the gradient."""
    matrices = [weight for weight in network.parameters() if weight.ndim == 2]
    others = [weight for weight in network.parameters() if weight.ndim != 2]
    adam = partial(torch.optim.AdamW, betas=(0.9, 0.98), fused=True)
    muon = partial(torch.optim.Muon, adjust_lr_fn="match_rms_adamw")
    for_matrices = muon if on_gpu or precision() == torch.bfloat16 else adam
    return [for_matrices(matrices, weight_decay=0.03), adam(others, weight_decay=0.0)]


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
    validation = [_draw(rng, held_out, batch_seconds) for _ in range(max(2, min(12, int(minutes * 10))))]
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    optimisers = _optimisers(network, banks.speech.is_cuda)
    step, reports, progress, recent = 0, 0, 0.0, []
    with torch.no_grad():
        before = float(np.mean([float(loss_of(network, batch)[1]) for batch in validation]))
    start = time.monotonic()
    while progress < 1:
        step += 1
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = min(1, step / 100) * (rates[0] + (rates[1] - rates[0]) * progress)
        loss, figure = lesson(network, _draw(rng, banks, batch_seconds))
        network.zero_grad()
        loss.backward()
        if torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5).isfinite():
            recent.append(figure.detach())
            for optimiser in optimisers:
                optimiser.step()
        progress = (time.monotonic() - start) / (60 * minutes)
        if progress * 5 >= reports + 1:
            reports += 1
            with torch.no_grad():
                checked = float(np.mean([float(loss_of(network, batch)[1]) for batch in validation]))
            trained = float(torch.stack(recent).mean()) if recent else float("nan")
            print(
                f"step {step}: {len(recent)} taken, loss {trained:.4f}, held out {checked:.4f} from {before:.4f}",
                flush=True,
            )
            recent = []
            network.save(path)
    return before, checked, step
