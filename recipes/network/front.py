"""What the engine does to a mixture before a network hears it, in torch and for a whole batch.

An STFT is (batch, bins, channels, frames), and complex.
"""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lhotse_enh.dsp import dereverb, floors
from lhotse_enh.dsp.conditioning import LEVEL_MEMORY
from lhotse_enh.dsp.running import RunningMean
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.methods.dolphin_net import STEP
from recipes.network import hermitian


@functools.cache
def _window(framing: Framing, device: torch.device) -> Tensor:
    return torch.from_numpy(framing.window).to(device)


def analyse(audio: Tensor, framing: Framing) -> Tensor:
    """(..., samples) to (..., bins, frames), with a frame for every whole shift."""
    padded = pad(audio, (framing.length // 2, framing.length // 2 - framing.shift))
    return torch.fft.rfft(padded.unfold(-1, framing.length, framing.shift) * _window(framing, audio.device)).mT


def synthesise(spectra: Tensor, framing: Framing) -> Tensor:
    """The way back from (batch, bins, frames). A frame must be a whole number of shifts long."""
    window, count, first = _window(framing, spectra.device), spectra.shape[-1], framing.length // 2

    def overlap_add(frames: Tensor) -> Tensor:
        pieces = frames.split(framing.shift, -1)
        total = sum(pad(piece, (0, 0, index, len(pieces) - 1 - index)) for index, piece in enumerate(pieces))
        return total.flatten(1)[:, first : first + count * framing.shift]

    return overlap_add(torch.fft.irfft(spectra.mT) * window) / overlap_add(window.square().expand(1, count, -1))


def parts(spectra: Tensor) -> list[Tensor]:
    """The real and the imaginary."""
    return [part.contiguous() for part in torch.view_as_real(spectra).unbind(-1)]


def power(spectra: Tensor) -> Tensor:
    real, imag = torch.view_as_real(spectra).unbind(-1)
    return (real * real).addcmul(imag, imag)


def running_power(powers: Tensor, framing: Framing) -> Tensor:
    """The power that a stream is taken to have in each frame, from each frame's own."""
    return powers @ _running_mean(powers.shape[-1], LEVEL_MEMORY / framing.shift, powers.device) + 1e-8


@functools.cache
def _running_mean(frames: int, memory: float, device: torch.device) -> Tensor:
    mean, steps = RunningMean(memory), np.split(np.eye(frames, dtype=np.float32), range(STEP, frames, STEP))
    rows = [np.tile(mean.add(step.mean(0), len(step)), (len(step), 1)) for step in steps]
    return torch.from_numpy(np.vstack(rows).T).to(device)


def dereverberate(stft: Tensor, framing: Framing, levels: Tensor | None = None) -> Tensor:
    """WPE on the whole mixture or, given a stream's (batch, frames) ``levels``, lesson by lesson."""
    count, frames = stft.shape[2:]
    taps = dereverb.num_taps(framing, count, frames if levels is None else dereverb.MEMORY, count > 2)
    values, sizes = np.unique(taps, return_counts=True)
    parts = zip(stft.split(sizes[::-1].tolist(), 1), values[::-1].tolist(), strict=True)
    return torch.cat([x - _predicted(x, taps, framing, levels) if taps else x for x, taps in parts], 1)


def _predicted(x: Tensor, taps: int, framing: Framing, levels: Tensor | None) -> Tensor:
    """A whole mixture is one lesson, which is predicted by what it taught itself."""
    count, frames = x.shape[2:]
    size, length = count * taps, frames if levels is None else dereverb.LESSON
    padded = pad(x, (dereverb.DELAY + taps, 0))
    rows = torch.cat([*(padded[..., taps - tap :][..., :frames] for tap in range(taps)), x], 2)
    rows = rows.unflatten(-1, (-1, length)).transpose(2, 3).contiguous()  # (batch, bins, lessons, rows, frames)
    past, powers = rows[..., :size, :], power(rows[..., size:, :]).sum(-2, keepdim=True)
    weights = (powers + dereverb.QUIET * powers.mean(-1, keepdim=True) + floors.POWER).rsqrt()
    if levels is None:
        sums, used = (past * weights) @ rows.mH, size
    else:
        sums = (past * (weights / levels[:, None, length - 1 :: length, None, None])) @ rows.mH
        taught = [torch.zeros_like(sums[:, :, 0])]
        for lesson in sums.unbind(2)[:-1]:
            taught.append(torch.add(lesson, taught[-1], alpha=1 - length / dereverb.MEMORY))
        known, used = _known(framing, count, taps, frames, x.device)
        sums = torch.stack(taught, 2) * known
    sums = sums / (sums.diagonal(0, -2, -1).real.sum(-1)[..., None, None] / used + floors.WEIGHT)
    filters = hermitian.solve(sums[..., :size], sums[..., size:], floors.BEAM_LOADING)[0]
    return (filters.mH @ past).transpose(2, 3).flatten(3)


@functools.cache
def _known(framing: Framing, count: int, taps: int, frames: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """A young stream solves for fewer taps. Flags their part of each lesson's [R P], and counts their rows."""
    lessons = range(0, frames, dereverb.LESSON)
    used = count * np.array([min(taps, dereverb.num_taps(framing, count, seen, count > 2)[0]) for seen in lessons])
    rows = np.arange(count * taps) < used[:, None]
    known = rows[:, :, None] & np.pad(rows, ((0, 0), (0, count)), constant_values=True)[:, None]
    return torch.from_numpy(known).to(device), torch.from_numpy(used.clip(1)[:, None, None]).to(device)
