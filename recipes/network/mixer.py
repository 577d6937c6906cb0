"""Batches of steered array mixtures, made on the training device."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from recipes.network.banks import CLIP, RATE, TAPS, Banks

_TALKERS = 3  # sources 0 to 2 talk, 3 to 5 are noise from one place, 6 and 7 are diffuse


@dataclass
class Batch:
    mixture: Tensor  # (batch, microphones, samples), steered to the target, at unit level
    target: Tensor  # (batch, samples): the mean over microphones of the target, less its latest reverberation
    talkers: Tensor  # (batch, samples): everybody who talks, at the first microphone
    chances: Tensor  # (batch,) uniform draws, for choices that are made later


def mix(banks: Banks, size: int, num_mics: int, length: int) -> Batch:
    """Convolution is circular, which costs nothing but a little reverberation before the first word."""
    device = banks.speech.device

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(size, *shape, device=device).uniform_(low, high)

    def chance(probability: float, *shape: int) -> Tensor:
        return uniform(0, 1, *shape) < probability

    def normal(*shape: int) -> Tensor:
        return torch.randn(size, *shape, device=device)

    def draw(bank: Tensor, count: int) -> Tensor:
        start = int(torch.randint(CLIP - length + 1, ()))
        return bank[:, start : start + length][torch.randint(len(bank), (size, count), device=device)].float()

    def curves(count: int, knots: int) -> Tensor:
        """Smooth random curves. Indexed by ``warp`` they run over frequency, with their knots closer at the low end."""
        return functional.interpolate(normal(count, knots), 512, mode="linear", align_corners=True)

    def power(spectra: Tensor) -> Tensor:
        return torch.view_as_real(spectra[:, :, 0, 80 * length // RATE :]).square().mean((-2, -1)) + 1e-12

    frequencies = torch.fft.rfftfreq(length, 1 / RATE, device=device)
    warp = (511 * torch.log1p(frequencies / 300) / math.log1p(RATE / 2 / 300)).long()

    bank_mics = min(count for count in banks.responses if count >= num_mics)
    rooms = torch.randint(len(banks.delays[bank_mics]), (size,), device=device)
    mics = torch.randperm(bank_mics)[:num_mics].sort(descending=bool(torch.rand(()) < 0.5)).values.to(device)
    order = torch.randperm(8).to(device) if torch.rand(()) < 0.7 else torch.arange(8, device=device)
    responses = banks.responses[bank_mics][rooms][:, order][:, :, mics].float()
    delays = banks.delays[bank_mics][rooms][:, order][:, :, mics]
    delays = delays - delays.mean(-1, keepdim=True)
    alone = chance(0.05, 1, 1)  # one microphone stands for all
    responses, delays = torch.where(alone[..., None], responses[:, :, :1], responses), delays * ~alone
    taps = torch.arange(TAPS, device=device)
    responses[:, :6] *= ~chance(0.04, 1, 1, 1) | (taps < 100)  # no echoes at all
    responses[:, 6:] *= taps > 400
    early = responses[:, 0] * 10 ** (-(taps - 0.045 * RATE).clamp(min=0) / RATE * 10)

    dry = torch.cat([draw(banks.speech, _TALKERS), draw(banks.noise, 5)], 1)
    time = torch.linspace(0, 1, length, device=device)
    edge, rising = uniform(0.1, 0.9, 8, 1), chance(0.5, 8, 1)
    edge[:, 1] = torch.where(chance(0.5, 1), edge[:, 0] + uniform(-0.3, 0.3, 1), edge[:, 1])
    rising[:, 1] = ~rising[:, 0]  # the first two talkers tend to take turns
    gates = torch.sigmoid((time - edge) * torch.where(rising, 400, -400))
    turns = chance(0.25, 1)
    dry = dry * torch.where(turns[..., None] & chance(0.8, 8, 1), gates, 1)
    brief = torch.sigmoid((uniform(0.2, 0.7, 1) - (time - edge[:, 0]).abs() * length / RATE) * 200)
    quieter = 10 ** (-uniform(6, 25, 1) / 20 * gates[:, 7])  # a quiet turn beside a loud one
    dry[:, 0] *= torch.where(chance(0.05, 1) & ~turns, brief, torch.where(chance(0.12, 1), quieter, 1))

    colour = curves(8, 8) * uniform(0, 1, 8, 1) * torch.tensor([5.0] * _TALKERS + [9.0] * 5, device=device)[:, None]
    dry = torch.fft.rfft(dry) * (10 ** (colour / 20))[..., warp]
    images = dry[:, :, None] * torch.fft.rfft(responses, length)

    reach = delays.abs().amax((1, 2)) + 0.05
    # Speech from near the steered direction is never taught as something to remove, unless the target talks over it.
    apart = (delays[:, 1:_TALKERS] - delays[:, :1]).abs().amax(-1) / reach[:, None]
    absent = chance(0.02, 1)
    talking = torch.stack([chance(0.55), chance(0.1)], 1) & ~((turns | absent) & (apart < 0.35)) & ~alone[:, 0]
    interferers = talking * 10 ** (
        -(uniform(-6, 10, 2) + torch.where(apart < 0.2, 15, turns * uniform(-12, 4, 1))) / 20
    )
    sounding = torch.cat([chance(1, 1), chance(0.7, 2), chance(0.35, 1).expand(-1, 2)], 1)
    events = sounding * 10 ** (-uniform(0, 14, 5) / 20)
    snr = torch.where(chance(0.15) | (talking[:, 0] & chance(0.4)), uniform(10, 40), uniform(-9, 12))
    events = events / events.norm(dim=1, keepdim=True) * 10 ** (-snr[:, None] / 20)
    levels = torch.cat([1.0 * ~absent, interferers, events], 1) * power(images).rsqrt()
    levels[:, 1:] *= ~chance(0.03, 1)

    room = torch.where(talking, 0.3 * apart, 1).amin(1, keepdim=True)  # errors must not point at another talker
    spread = torch.where(chance(0.45, 1), uniform(0.04, 0.24, 1).minimum(room), 0.025) * reach[:, None] + 0.03
    error = normal(num_mics).clamp(-1.6, 1.6) * spread
    if num_mics > 3:  # one microphone's delay is wrong altogether
        error[:, -1] += chance(0.06) * normal() * reach
    drift = chance(0.35, 1) * normal(num_mics).clamp(-1.6, 1.6) * (room.clamp(max=0.14) * reach[:, None]).clamp(max=0.5)
    steering = (delays[:, 0] + error - error.mean(1, keepdim=True))[..., None] * (2 * math.pi * frequencies / RATE)
    mismatch = uniform(0, 1, 1, 1) ** 2 * ~alone
    gain = 10 ** (mismatch * (2 * normal(num_mics, 1) + 1.5 * curves(num_mics, 10)) / 20)[..., warp]
    passband = torch.sigmoid((torch.where(chance(0.06, 1, 1), uniform(3400, 7000, 1, 1), 9000) - frequencies) / 30)
    microphones = torch.polar(gain * passband, steering + 0.15 * mismatch * curves(num_mics, 10)[..., warp])

    parts = torch.view_as_real(images).flatten(2)
    everything, voices, wanted = (
        torch.view_as_complex((levels[:, None, :count] @ parts[:, :count]).view(size, num_mics, -1, 2))
        for count in (8, _TALKERS, 1)
    )
    own_noise = torch.where(chance(0.03, num_mics, 1), uniform(5, 25, num_mics, 1), uniform(22, 65, 1, 1))  # dB down
    hiss = torch.fft.rfft(normal(num_mics, length)) * (10 ** (-own_noise / 20) * math.sqrt(2 / length))
    mixture = torch.fft.irfft((everything + hiss) * microphones)
    target = torch.fft.irfft((torch.fft.rfft(early, length) * microphones).mean(1) * dry[:, 0] * levels[:, :1])
    turn = drift[..., None] * (2 * math.pi * frequencies / RATE)
    moved = wanted * microphones * torch.complex(turn.cos() - 1, turn.sin())
    sway = torch.fft.irfft(moved) * torch.sin(uniform(1, 9, 1, 1) * time + uniform(0, 7, 1, 1))  # the talker moves
    mixture, target = mixture + sway, target + sway.mean(1)
    talkers = torch.fft.irfft(voices[:, 0] * microphones[:, 0])
    failing = chance(0.05, 1) & (torch.arange(num_mics, device=device) == num_mics - 1) & (num_mics > 2)
    mixture = mixture * torch.where(failing[..., None], 1 - uniform(0.5, 1, 1, 1) * gates[:, 6:7], 1)
    mixture = torch.where(alone, mixture.mean(1, keepdim=True), mixture)
    heard = torch.where(chance(0.04, 1), (time - edge[:, 7]).abs() > uniform(0, 0.2, 1), True)  # digital silence
    scale = heard / ((mixture * heard[:, None]).std((1, 2))[:, None] + 1e-12)
    return Batch(mixture * scale[:, None], target * scale, talkers * scale, uniform(0, 1))
