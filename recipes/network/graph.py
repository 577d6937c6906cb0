"""dolphin-net in differentiable form, and the losses.

``lhotse_enh.methods.dolphin_net`` computes the same gains on compiled kernels; a test holds the two together.
Maps are (batch, bins or bands, frames).
"""

import functools

import torch
from torch import Tensor

from lhotse_enh.dsp import dereverb, floors, mel
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.nn.networks import MaskNetwork, PresenceNetwork, Stage
from recipes.network.mixer import Batch


@functools.cache
def _window(length: int, device: torch.device) -> Tensor:
    window = torch.hann_window(length, device=device)
    return window / window.norm()


@functools.cache
def _bands(num_bins: int, num_bands: int, device: torch.device) -> tuple[Tensor, Tensor]:
    return tuple(torch.from_numpy(make(num_bins, num_bands)).to(device) for make in (mel.pooling, mel.spreading))


def stft(audio: Tensor, length: int, shift: int) -> Tensor:
    window = _window(length, audio.device)
    spectra = torch.stft(audio.flatten(0, -2), length, shift, window=window, pad_mode="constant", return_complex=True)
    return spectra.unflatten(0, audio.shape[:-1])


def _power(spectra: Tensor) -> Tensor:
    return spectra.real.square() + spectra.imag.square()


def _log(power: Tensor) -> Tensor:
    return torch.log(power + floors.POWER)


def _run(stage: Stage, maps: list[Tensor], state: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
    return stage(torch.stack(maps, 1), state)


def dereverberate(spectra: Tensor, framing: Framing) -> Tensor:
    count, frames = spectra.shape[1], spectra.shape[3]
    taps, parts = dereverb.num_taps(framing, count, frames), []
    for number in sorted(set(taps.tolist()), reverse=True):
        now = spectra[:, :, taps == number].transpose(1, 2).contiguous()
        if number:
            lags = range(dereverb.DELAY, dereverb.DELAY + number)
            past = torch.cat([torch.nn.functional.pad(now, (lag, -lag)) for lag in lags], 2)
            power = _power(now).sum(2, keepdim=True)
            weighted = past * torch.rsqrt(power + dereverb.QUIET * power.mean(-1, keepdim=True) + floors.POWER)
            matrix, cross = (weighted @ past.mH).cdouble(), (weighted @ now.mH).cdouble()
            eye = torch.eye(count * number, device=spectra.device)
            filters = torch.linalg.solve(matrix + floors.BEAM_LOADING * (_trace(matrix) + floors.WEIGHT) * eye, cross)
            now = now - filters.cfloat().mH @ past
        parts.append(now)
    return torch.cat(parts, 1).transpose(1, 2)


def _steered_maps(spectra: Tensor, pool: Tensor) -> list[Tensor]:
    count = spectra.shape[1]
    sides = torch.sign(torch.arange(count, device=spectra.device) - (count - 1) / 2)[:, None, None]
    beam = spectra.mean(1)
    on_axis, off_axis = _power(beam), _power(spectra - beam[:, None]).mean(1)
    cross = beam * (spectra * sides).mean(1).conj()
    on, off = pool @ on_axis, pool @ off_axis
    scale = 2 * torch.rsqrt((on + floors.POWER) * (off + floors.POWER + 1e-3 * on))
    agreement = pool @ (on_axis / (on_axis + off_axis + floors.POWER))
    ratio = _log(on) - _log(off + 1e-3 * on)
    return [
        0.3 * _log(on) + 1,
        0.6 * ratio - 1,
        4 * agreement - 3,
        scale * (pool @ cross.real),
        scale * (pool @ cross.imag),
    ]


class _Outer:
    """Every bin's outer product as real numbers, (batch, bins, microphones², frames), for sums in both directions."""

    def __init__(self, spectra: Tensor) -> None:
        self.count = spectra.shape[1]
        vectors = spectra.transpose(1, 2)
        products = vectors[:, :, :, None] * vectors[:, :, None].conj()
        self.values = (products.real + products.imag).flatten(2, 3).contiguous()  # symmetric part + antisymmetric part

    def covariances(self, weights: Tensor) -> Tensor:
        """(batch, bins, classes, frames) to (batch, bins, classes, microphones, microphones)."""
        packed = (weights @ self.values.mT).unflatten(-1, (self.count, self.count))
        return torch.complex(packed + packed.mT, packed - packed.mT) / 2

    def forms(self, matrices: Tensor) -> Tensor:
        """The quadratic form of each Hermitian matrix, as (batch, bins, classes, frames)."""
        return (matrices.real + matrices.imag).flatten(-2) @ self.values


def _trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1).real.mean(-1)[..., None, None]


def _invert(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Inverse and log determinant of small positive definite matrices, by Gauss-Jordan."""
    count = matrices.shape[-1]
    eye = torch.eye(count, device=matrices.device)
    work, pivots = torch.cat([matrices, eye.expand_as(matrices)], -1), []
    for index in range(count):
        pivots.append(work[..., index, index].real.clamp(min=1e-12))
        row = work[..., index, None, :] / pivots[-1][..., None, None]
        work = work - (work[..., index, None] - eye[:, index, None]) * row
    return work[..., count:], torch.stack(pivots).log().sum(0)


def _class_weights(logits: Tensor) -> Tensor:
    mask = torch.sigmoid(logits)
    return torch.stack([mask, 1 - mask], 2).square()


def _locate_and_beamform(
    spectra: Tensor, prior: Tensor, evidence_weight: Tensor, tradeoff: Tensor
) -> tuple[Tensor, Tensor]:
    count = spectra.shape[1]
    outer, eye = _Outer(spectra), torch.eye(count, device=spectra.device)
    forms = (_power(spectra).sum(1) + floors.POWER)[:, :, None]
    evidence = torch.zeros_like(prior)
    for _ in range(2):
        shapes = outer.covariances(_class_weights(prior + evidence) / forms)
        inverses, log_determinants = _invert(shapes / (_trace(shapes) + floors.WEIGHT) + floors.SHAPE_LOADING * eye)
        forms = outer.forms(inverses).clamp(min=0) + floors.POWER
        scores = -count * forms.log() - log_determinants[..., None]
        evidence = (evidence_weight / (count - 1) ** 0.5 * (scores[:, :, 0] - scores[:, :, 1])).clamp(-8, 8)
    speech, noise = outer.covariances(_class_weights(prior + evidence)).unbind(2)
    scale = _trace(speech + noise) + floors.POWER
    speech, noise = speech / scale + floors.BEAM_LOADING * eye, noise / scale
    total = speech + tradeoff * noise
    wanted = speech.mean(-1)
    weights = (_invert(total + floors.BEAM_LOADING * _trace(total) * eye)[0] * wanted[..., None, :]).sum(-1)
    passed = (weights.conj() * (speech * weights[..., None, :]).sum(-1)).sum(-1).real
    weights = weights * ((weights.conj() * wanted).sum(-1).real / passed.clamp(min=1e-20))[..., None]
    return (weights.conj().transpose(1, 2)[..., None] * spectra).sum(1), evidence


def enhance(network: MaskNetwork, spectra: Tensor) -> tuple[Tensor, Tensor]:
    """(batch, microphones, bins, frames) to the enhanced spectra and the first stage's band logits."""
    pool, spread = _bands(spectra.shape[2], network.settings.num_bands, spectra.device)
    first, state = _run(network.prior, _steered_maps(spectra, pool))
    prior = spread @ first[:, 0]
    beam, evidence = _locate_and_beamform(spectra, prior, network.log_trust.exp(), network.log_tradeoff.exp())
    power = _power(beam)
    total, kept = pool @ power, pool @ (power * torch.sigmoid(prior + evidence))
    level, removed = _log(total), pool @ _power(spectra.mean(1) - beam)
    share = (kept + floors.POWER) / (total + 2 * floors.POWER)
    odds = torch.log((share + 0.01) / (1.01 - share))
    maps = [0.3 * level + 1, 0.4 * odds, 0.5 * (level - _log(removed + 1e-3 * total)) - 1, 0.7 * (pool @ evidence)]
    second = _run(network.refine, maps, state)[0]
    peaks = 0.25 * second[:, 2]
    logits = (
        spread @ (first[:, 0] + second[:, 0] - peaks * level)
        + (spread @ (0.5 + 0.25 * second[:, 1])) * evidence
        + (spread @ peaks) * _log(power)
    )
    return beam * torch.sigmoid(logits), first[:, 0]


def _mask_loss(logits: Tensor, wanted: Tensor, rest: Tensor, pool: Tensor) -> Tensor:
    wanted, rest = pool @ _power(wanted), pool @ _power(rest)
    total = wanted + rest + floors.POWER
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, wanted / total, total**0.15)


def mask_loss(network: MaskNetwork, batch: Batch) -> tuple[Tensor, Tensor]:
    """The loss to train on, and its part that compares designs: compressed band power at a recogniser's resolution."""
    settings = network.settings
    framing = settings.frame_length, settings.frame_shift
    spectra, target = stft(batch.mixture, *framing), stft(batch.target, *framing)
    spectra = dereverberate(spectra, Framing(*framing))
    enhanced, first = enhance(network, spectra)
    audio = torch.istft(enhanced, *framing, window=_window(framing[0], spectra.device))
    heard, wanted = stft(audio, 512, 160), stft(batch.target[:, : audio.shape[1]], 512, 160)
    level = _power(wanted).mean((1, 2), keepdim=True) + 0.02
    heard_power, wanted_power = _power(heard) / level + 1e-5, _power(wanted) / level + 1e-5
    pool = _bands(257, 64, spectra.device)[0]
    tilt = torch.linspace(0.7, 1.5, 64, device=spectra.device)[:, None]  # consonants are quiet and matter as much
    gap = tilt * ((pool @ heard_power) ** 0.15 - (pool @ wanted_power) ** 0.15)
    bands = (gap.square() * torch.where(gap < 0, 2.0, 1.0)).mean((1, 2))
    bins = (heard_power**0.15 - wanted_power**0.15).square().mean((1, 2))
    phases = (_power(heard * heard_power**-0.35 - wanted * wanted_power**-0.35) / level).mean((1, 2))
    pool = _bands(spectra.shape[2], settings.num_bands, spectra.device)[0]
    prior = _mask_loss(first, target, spectra.mean(1) - target, pool)
    return (bands + 0.5 * bins + 0.15 * phases + 1e-3).sqrt().mean() + 0.1 * prior, bands.sqrt().mean()


def presence_loss(network: PresenceNetwork, batch: Batch) -> tuple[Tensor, Tensor]:
    framing = network.settings.frame_length, network.settings.frame_shift
    spectra, talkers = stft(batch.mixture, *framing), stft(batch.talkers, *framing)
    pool = _bands(spectra.shape[2], network.settings.num_bands, spectra.device)[0]
    logits = _run(network.stage, [0.3 * _log(pool @ _power(spectra).mean(1)) + 1])[0][:, 0]
    loss = _mask_loss(logits, talkers, spectra[:, 0] - talkers, pool)
    return loss, loss
