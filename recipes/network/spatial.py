"""``lhotse_enh.dsp.spatial`` and its beamformer in torch, so that a loss on the beam reaches the mask that steered it.

An STFT is (batch, bins, channels, frames), and complex. Maps are (batch, bins, frames).
"""

import math

import torch
from torch import Tensor

from lhotse_enh.dsp import floors
from lhotse_enh.dsp.spatial import HEED, MAX_EVIDENCE, MEMORY, NO_KNOWLEDGE
from recipes.network import hermitian


def locate(stft: Tensor, prior: Tensor, rounds: int, weight: Tensor, tradeoff: Tensor | float) -> tuple[Tensor, Tensor]:
    """The location's evidence, and the beam."""
    rows, evidence = hermitian.outer_products(stft), 0.0
    forms = stft.shape[2] * hermitian.mean_diagonal(rows.mT).mT + floors.POWER
    for _ in range(rounds):
        precisions, determinants = _invert((_weights(prior + evidence) / forms) @ rows.mT)
        forms = (precisions @ rows).clamp(min=0) + floors.POWER
        evidence = _judge(forms, determinants, stft.shape[2], weight)
    weights = _beam_weights(*(_weights(prior + evidence) @ rows.mT).unbind(2), tradeoff)
    return evidence, (weights.conj() * stft).sum(2)


def follow(stft: Tensor, prior: Tensor, weight: Tensor, tradeoff: Tensor, step: int) -> tuple[Tensor, Tensor]:
    """The same for a stream. Its shapes are a recursion, through which no gradient is passed."""
    rows, count, frames = hermitian.outer_products(stft), *stft.shape[2:]
    kept = [1 - step / memory for memory in MEMORY]
    with torch.no_grad():
        shapes = NO_KNOWLEDGE / count * hermitian.identity(stft).flatten().expand(*stft.shape[:2], 2, -1)
        judged, fading = [], torch.stack([shapes.new_full((1,), each) for each in kept])
        for products, weights in zip(rows.split(step, -1), _weights(prior).split(step, -1), strict=True):
            precisions, determinants = _invert(shapes)
            forms = (precisions[..., None] * products[:, :, None]).sum(3).clamp(min=0) + floors.POWER
            shapes = fading * shapes + ((weights / forms)[:, :, :, None] * products[:, :, None]).sum(4)
            judged.append((forms, determinants.expand_as(forms)))
    evidence = _judge(*(torch.cat(each, -1) for each in zip(*judged, strict=True)), count, weight)
    ages = torch.arange(frames // step, device=stft.device) - torch.arange(frames, device=stft.device)[:, None] // step
    covariances = (
        ((weights[:, :, None] * rows) @ torch.where(ages < 0, 0, each**ages)).mT
        for weights, each in zip(_weights(prior + HEED * evidence).unbind(2), kept, strict=True)
    )
    weights = _beam_weights(*covariances, tradeoff).transpose(2, 3)
    return evidence, (weights.conj() * stft.unflatten(-1, (-1, step))).sum(2).flatten(2)


def _weights(odds: Tensor) -> Tensor:
    """M² and (1 - M)², as (batch, bins, classes, frames)."""
    mask = odds.sigmoid()
    return torch.stack([mask, 1 - mask], 2).square()


def _invert(shapes: Tensor) -> tuple[Tensor, Tensor]:
    """Packed precisions, and the shapes' log determinants as (..., 1)."""
    matrices = hermitian.unpack(shapes / (hermitian.mean_diagonal(shapes) + floors.WEIGHT))
    units = hermitian.identity(matrices).expand_as(matrices)
    inverses, determinants = hermitian.solve(matrices, units, floors.SHAPE_LOADING)
    return hermitian.pack(inverses + inverses.mH) / 2, determinants


def _judge(forms: Tensor, determinants: Tensor, count: int, weight: Tensor) -> Tensor:
    target, rest = torch.add(determinants, forms.log(), alpha=count).unbind(2)
    return (weight / math.sqrt(count - 1) * (rest - target)).clamp(-MAX_EVIDENCE, MAX_EVIDENCE)


def _beam_weights(target: Tensor, rest: Tensor, tradeoff: Tensor | float) -> Tensor:
    """(..., channels, 1), from packed covariances."""
    scale = 1 / (hermitian.mean_diagonal(target + rest) + floors.POWER)
    speech, total = hermitian.unpack(scale * target), scale * (target + tradeoff * rest)
    loading = floors.BEAM_LOADING * hermitian.identity(speech)
    speech, diagonal = speech + loading, hermitian.mean_diagonal(total)[..., None] + floors.BEAM_LOADING
    wanted = speech.mean(-1, keepdim=True)
    weights = hermitian.solve((hermitian.unpack(total) + loading) / diagonal, wanted, floors.BEAM_LOADING)[0]
    matched = (weights.conj() * wanted).real.sum(-2, keepdim=True)
    passed = (weights.conj() * (speech * weights.mT).sum(-1, keepdim=True)).real.sum(-2, keepdim=True)
    return weights * (matched / passed.clamp(min=1e-12))
