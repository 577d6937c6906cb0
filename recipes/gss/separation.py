"""Guided source separation (Boeddeker et al., 2018): WPE, a cACGMM that the true turns guide, and a Souden MVDR.

Spectra are (bins, microphones, frames) throughout. The settings are the usual ones, except that five turns share
one fit, which is several times faster than a fit for each.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from lhotse import SupervisionSegment
from torch import Tensor

from recipes.common.judges import RATE

_FRAME, _SHIFT = 1024, 256
_TURNS_A_FIT, _CONTEXT = 5, 6  # and seconds on either side of them
_TAPS, _DELAY, _WPE_ITERATIONS = 10, 2, 3
_EM_ITERATIONS = 20
_WPE_BINS, _EM_BINS = 4, 8  # at once, few enough to stay in the cache
_TINY = 1e-30  # keeps digital silence from dividing by zero


@torch.inference_mode()
def separate(samples: np.ndarray, turns: Sequence[SupervisionSegment]) -> dict[str, np.ndarray]:
    """The waveform of each turn by its id, from (microphones, samples) float32."""
    turns, audio = sorted(turns, key=lambda turn: turn.start), torch.from_numpy(samples)
    groups = (turns[first : first + _TURNS_A_FIT] for first in range(0, len(turns), _TURNS_A_FIT))
    return dict(each for group in groups for each in _separate_group(audio, group, turns))


def _separate_group(
    audio: Tensor, group: Sequence[SupervisionSegment], turns: Sequence[SupervisionSegment]
) -> Iterator[tuple[str, np.ndarray]]:
    start, window = max(0, int((group[0].start - _CONTEXT) * RATE)), torch.hann_window(_FRAME)
    part = audio[:, start : int((max(turn.end for turn in group) + _CONTEXT) * RATE)]
    spectra = torch.stft(part, _FRAME, _SHIFT, window=window, return_complex=True).transpose(0, 1).contiguous()
    spectra = torch.cat([wpe(bins) for bins in spectra.split(_WPE_BINS)])
    times = (start + _SHIFT * torch.arange(spectra.shape[2])) / RATE
    inside = {turn.id: (times >= turn.start) & (times <= turn.end) for turn in turns}
    for turn in group:  # however short, a turn has a frame
        inside[turn.id][(times - (turn.start + turn.end) / 2).abs().argmin()] = True
    speakers = sorted({turn.speaker for turn in turns if inside[turn.id].any()})
    active = [sum(inside[turn.id] for turn in turns if turn.speaker == speaker) > 0 for speaker in speakers]
    noise = torch.ones_like(active[0])
    masks = torch.cat([guided_masks(bins, torch.stack([*active, noise]).float()) for bins in spectra.split(_EM_BINS)])
    for turn in group:
        mask = masks[:, speakers.index(turn.speaker)]
        beam = mvdr(spectra, mask * inside[turn.id], (1 - mask) * inside[turn.id])
        wave = torch.istft(beam, _FRAME, _SHIFT, window=window, length=part.shape[1]).numpy()
        yield turn.id, wave[int(turn.start * RATE) - start : int(turn.end * RATE) - start].copy()


def wpe(now: Tensor) -> Tensor:
    """The spectra less what earlier frames predict of them."""
    past = torch.cat([torch.nn.functional.pad(now, (lag, -lag)) for lag in range(_DELAY, _DELAY + _TAPS)], 1)
    both, dry, size = torch.cat([past, now], 1).mH.resolve_conj().contiguous(), now, past.shape[1]
    for _ in range(_WPE_ITERATIONS):
        variance = _power(dry).mean(1, keepdim=True)
        weighted = past / variance.clamp(min=1e-10 * variance.max() + _TINY)
        matrix, cross = (weighted @ both).cdouble().tensor_split([size], -1)
        loading = 1e-7 * _mean_diagonal(matrix) * torch.eye(size)
        dry = now - torch.linalg.solve(matrix + loading, cross).cfloat().mH @ past
    return dry


def guided_masks(spectra: Tensor, active: Tensor) -> Tensor:
    """(bins, classes, frames) posteriors. The (classes, frames) ``active`` bind all steps but the last."""
    count = spectra.shape[1]
    units = spectra / _power(spectra).sum(1, keepdim=True).sqrt().clamp(min=1e-12)
    outer = units[:, :, None] * units[:, None].conj()
    outer = (outer.real + outer.imag).flatten(1, 2)  # a Hermitian matrix as one real one
    masks, forms = ((active + 1e-10) / active.sum(0)).expand(len(spectra), -1, -1), torch.ones(())
    for step in range(_EM_ITERATIONS + 1):
        packed = ((masks / forms) @ outer.mT).unflatten(-1, (count, count))
        shapes = torch.complex(packed + packed.mT, packed - packed.mT).cdouble()
        roots = torch.linalg.cholesky_ex(shapes / _mean_diagonal(shapes) + 1e-6 * torch.eye(count))[0]
        inverses = torch.cholesky_inverse(roots).cfloat()
        log_determinants = 2 * roots.diagonal(0, -2, -1).real.log().sum(-1).float()
        forms = ((inverses.real + inverses.imag).flatten(-2) @ outer).clamp(min=1e-6)
        scores = ((masks.mean(-1) + 1e-10).log() - log_determinants)[..., None] - count * forms.log()
        masks = (scores + (active + _TINY).log() * (step < _EM_ITERATIONS)).softmax(1).clamp(1e-10, 1)
    return masks


def mvdr(spectra: Tensor, wanted: Tensor, rest: Tensor) -> Tensor:
    """The (bins, frames) beam for two masks, at the reference with the best SNR, and blindly normalised."""
    speech, noise = (((spectra * mask[:, None]) @ spectra.mH).cdouble() for mask in (wanted, rest))
    noise = noise + 1e-6 * _mean_diagonal(noise + 1e-3 * speech) * torch.eye(spectra.shape[1])
    filters = torch.linalg.solve(noise, speech)
    filters = filters / _mean_diagonal(filters).clamp(min=1e-12)
    passed, left = ((filters.conj() * (matrix @ filters)).sum((0, 1)).real for matrix in (speech, noise))
    weights = filters[..., (passed / left).argmax(), None]
    heard = noise @ weights
    weights = weights * (heard.mH @ heard).real.sqrt() / (weights.mH @ heard).real.abs().clamp(min=_TINY)
    return (weights.cfloat().mH @ spectra)[:, 0]


def _power(spectra: Tensor) -> Tensor:
    return spectra.real**2 + spectra.imag**2


def _mean_diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1).real.mean(-1)[..., None, None].clamp(min=_TINY)
