"""``lhotse_enh.methods.dolphin_net`` in torch, from a batch of steered mixtures to the first beam times its gains.

Maps are (batch, bins or bands, frames).
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from lhotse_enh.dsp import floors, mel
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.methods.dolphin_net import STEP, final_terms, location_fit
from lhotse_enh.nn.stage import STACK
from recipes.common.judges import precision
from recipes.network import front, spatial
from recipes.network.context import WHOLE, Context, Past
from recipes.network.front import power
from recipes.network.modules import MaskNetwork, Stage


class Heard(NamedTuple):
    """Mixtures as the engine hands them over."""

    stft: Tensor  # (batch, bins, channels, frames) at unit level
    levels: Tensor  # (batch, 1, frames) that it was divided by


class Enhanced(NamedTuple):
    spectra: Tensor
    first: Tensor  # the first stage's log odds
    summed: Tensor  # the delay-and-sum


@functools.cache
def bands(num_bins: int, num_bands: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The matrices that pool bins into bands, and spread them back."""
    return tuple(torch.from_numpy(make(num_bins, num_bands)).to(device) for make in (mel.pooling, mel.spreading))


def context_for(live: bool) -> Context:
    return Past(STEP // STACK) if live else WHOLE


def run(stage: Stage, maps: Tensor, state: Tensor | float, context: Context) -> tuple[Tensor, Tensor]:
    """In bfloat16 while it learns, where that is faster."""
    fast = torch.is_grad_enabled() and (maps.is_cuda or precision() == torch.bfloat16)
    with torch.autocast(maps.device.type, torch.bfloat16, enabled=fast):
        result, state = stage(maps, state, context)
    return result.float(), state


def hear(mixtures: Tensor, framing: Framing, live: bool, dereverberated: Tensor) -> Heard:
    """From (batch, microphones, samples), and a flag for each mixture."""
    stft = front.analyse(mixtures, framing).transpose(1, 2).contiguous()
    levels = mixtures.new_ones(len(stft), stft.shape[3])
    if live:
        levels = front.running_power(power(stft).mean((1, 2)), framing).sqrt()
    dry = front.dereverberate(stft, framing, levels if live else None)
    stft = torch.where(dereverberated[:, None, None, None], dry, stft)
    return Heard(stft / levels[:, None, None] if live else stft, levels[:, None])


def enhance(network: MaskNetwork, heard: list[Heard], live: bool) -> Enhanced:
    """The batches may differ in their number of microphones, and come out as one."""
    sizes, context = [len(each.stft) for each in heard], context_for(live)
    pool, spread = bands(network.framing.num_bins, network.settings.num_bands, heard[0].stft.device)
    weight, tradeoff = network.log_trust.exp(), network.log_tradeoff.exp()

    def locate(stft: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        if live:
            return spatial.follow(stft, prior, weight, tradeoff, STEP)
        rounds, noise_weight = location_fit(stft.shape[2] > 2, tradeoff)
        return spatial.locate(stft, prior, rounds, weight, noise_weight)

    seen, summed = map(torch.cat, zip(*(steered_maps(each.stft, pool) for each in heard), strict=True))
    first, state = run(network.prior, seen, 0.0, context)
    first = first[:, 0]
    prior = spread @ first
    located = map(locate, (each.stft for each in heard), prior.split(sizes), strict=True)
    evidence, beam = map(torch.cat, zip(*located, strict=True))
    powers = power(beam)
    seen, band_levels = beam_maps(powers, power(beam - summed), prior, evidence, pool)
    second = run(network.refine, seen, state, context)[0]
    offset, trust, peaks = (spread @ term for term in final_terms(first, second.unbind(1), band_levels))
    levels = torch.cat([each.levels for each in heard])
    gains = levels * offset.addcmul(trust, evidence).addcmul(peaks, _log(powers)).sigmoid()
    return Enhanced(torch.view_as_complex(torch.view_as_real(beam) * gains[..., None]), first, levels * summed)


def _log(powers: Tensor) -> Tensor:
    return (powers + floors.POWER).log()


def steered_maps(stft: Tensor, pool: Tensor) -> tuple[Tensor, Tensor]:
    """The first stage's input, and the delay-and-sum."""
    count = stft.shape[2]
    summed, powers = stft.mean(2), power(stft).mean(2)
    cross = summed * (stft[:, :, (count + 1) // 2 :] - stft[:, :, : count // 2]).sum(2).conj() / count
    on = power(summed)
    rows = on, (powers - on).clamp(min=0), on / (powers + floors.POWER), cross.real, cross.imag
    on, off, agreement, real, imag = (pool @ torch.stack(rows, 1)).unbind(1)
    off = off + 1e-3 * on
    scale = 2 * ((on + floors.POWER) * (off + floors.POWER)).rsqrt()
    maps = 0.3 * _log(on) + 1, 0.6 * (_log(on) - _log(off)) - 1, 4 * agreement - 3, scale * real, scale * imag
    return torch.stack(maps, 1), summed


def beam_maps(powers: Tensor, taken: Tensor, prior: Tensor, evidence: Tensor, pool: Tensor) -> tuple[Tensor, Tensor]:
    """The second stage's input and the band log power, from the beam's power and that of what the beamformer took."""
    powers, kept, taken, evidence = (
        pool @ each for each in (powers, powers * (prior + evidence).sigmoid(), taken, evidence)
    )
    share, levels = (kept + floors.POWER) / (powers + 2 * floors.POWER), _log(powers)
    odds, left = ((share + 0.01) / (1.01 - share)).log(), levels - _log(taken + 1e-3 * powers)
    return torch.stack([0.3 * levels + 1, 0.4 * odds, 0.5 * left - 1, 0.7 * evidence], 1), levels
