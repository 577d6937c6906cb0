"""The networks' losses. What lies between the stages is the product's own code, and passes no gradient.

Maps are (batch, bins or bands, frames).
"""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lhotse_enh.analysis.presence import LEVEL_SCALE
from lhotse_enh.dsp import dereverb, floors, mel, spatial
from lhotse_enh.dsp.conditioning import LEVEL_MEMORY, Conditioner
from lhotse_enh.dsp.running import RunningMean
from lhotse_enh.methods.base import Steered
from lhotse_enh.methods.dolphin_net import STEP, Beamformed, DolphinNet
from lhotse_enh.methods.network_maps import final_terms
from lhotse_enh.nn.stage import STACK
from recipes.common.judges import precision
from recipes.network.context import WHOLE, Context, Past
from recipes.network.mixer import Batch
from recipes.network.modules import MaskNetwork, PresenceNetwork, Stage

_LOST_SPEECH = 2.5  # how much more it costs than noise that is left: large recognisers mind artefacts most
_WAVEFORM = 0.06  # the weight of the waveform's distortion, which large recognisers mind too
_FAINT = 0.02  # of the mixture's power: the least that errors are measured against
_WITH_WPE = 0.9  # the share of the mixtures that are dereverberated, as by default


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


def istft(spectra: Tensor, length: int, shift: int) -> Tensor:
    return torch.istft(spectra, length, shift, window=_window(length, spectra.device))


def _power(spectra: Tensor) -> Tensor:
    return spectra.real.square() + spectra.imag.square()


def _each(function: Callable, *columns: Iterable) -> list:
    """The kernels release the interpreter's lock."""
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(function, *columns))


def _run(stage: Stage, maps: Tensor, state: Tensor | float, context: Context) -> tuple[Tensor, Tensor]:
    """In bfloat16 while it learns, where that is faster."""
    fast = torch.is_grad_enabled() and (maps.is_cuda or precision() == torch.bfloat16)
    with torch.autocast(maps.device.type, torch.bfloat16, enabled=fast):
        result, state = stage(maps, state, context)
    return result.float(), state


def as_heard(method: DolphinNet, live: bool, audio: np.ndarray, chance: float) -> tuple[Steered, np.ndarray]:
    """One mixture as the engine would hand it over, and the level that each frame had."""
    framing, count = method.framing, len(audio)
    frames = framing.steer(audio, np.zeros(count), framing.num_frames(audio.shape[1]) // STEP * STEP)
    levels, thorough = np.ones(frames.shape[3], np.float32), not live and count > 2 and chance < _WITH_WPE / 2
    if live:
        condition = Conditioner(framing, count, chance < _WITH_WPE)
        steps = [np.ascontiguousarray(step) for step in np.split(frames, len(levels) // STEP, 3)]
        levels *= np.repeat([condition(step) for step in steps], STEP).clip(1e-4)
        frames = np.concatenate(steps, 3)
    elif chance < _WITH_WPE:
        dereverb.dereverberate(frames, framing, thorough)
    return Steered(frames, np.zeros(len(levels), bool), thorough=thorough), levels


def enhance(network: MaskNetwork, mixtures: Tensor, live: bool, chances: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(batch, microphones, samples) to the enhanced spectra, the first stage's log odds, and the delay-and-sum."""

    def stacked(arrays: Iterable[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(list(arrays))).to(mixtures.device)

    def beamform(steered: Steered, summed: np.ndarray, first: np.ndarray) -> Beamformed:
        statistics = spatial.new_statistics(*steered.stft.shape[:2]) if live else None
        return method.beamform(steered, summed, first, statistics)

    method, context = DolphinNet(network, 0.0, None, True, 0.0), Past(STEP // STACK) if live else WHOLE
    heard = _each(functools.partial(as_heard, method, live), mixtures.cpu().numpy(), chances.tolist())
    steered, levels = [each for each, _ in heard], stacked(each for _, each in heard)[:, None]
    inputs, sums = zip(*_each(method.steered_maps, (each.stft for each in steered)), strict=True)
    first, state = _run(network.prior, stacked(inputs), 0.0, context)
    first = first[:, 0]
    located = _each(beamform, steered, sums, first.detach().contiguous().cpu().numpy())
    beam, evidence, seen, band_levels = (stacked(each[part] for each in located) for part in range(4))
    second = _run(network.refine, seen, state, context)[0]
    spread = _bands(beam.shape[1], network.settings.num_bands, mixtures.device)[1]
    offset, trust, peaks = (spread @ term for term in final_terms(first, second.transpose(0, 1), band_levels))
    gains = levels * torch.sigmoid(offset + trust * evidence + peaks * (beam.square().sum(2) + floors.POWER).log())
    summed = levels * torch.complex(*stacked(sums).unbind(2))
    return torch.complex(beam[:, :, 0] * gains, beam[:, :, 1] * gains), first, summed


def _true_mask(wanted: Tensor, rest: Tensor, pool: Tensor) -> tuple[Tensor, Tensor]:
    """The wanted share of each band, and the band's weight in a loss."""
    wanted, rest = pool @ _power(wanted), pool @ _power(rest)
    total = wanted + rest + floors.POWER
    return wanted / total, total**0.15


def mask_loss(
    network: MaskNetwork, batch: Batch, live: bool, teacher: MaskNetwork | None = None
) -> tuple[Tensor, Tensor]:
    """The loss to train on, and its part that compares designs: compressed band power at a recogniser's resolution.

    A ``teacher`` hears each mixture whole, and its output stands in for the target. That leaves out what no network
    can know, which is most of the gradient's noise.
    """
    framing, device = (network.framing.length, network.framing.shift), batch.mixture.device
    enhanced, first, summed = enhance(network, batch.mixture, live, batch.chances)
    audio, target = istft(enhanced, *framing), batch.target
    spectra = stft(target, *framing)[..., : first.shape[-1]]
    mask, weights = _true_mask(spectra, summed - spectra, _bands(spectra.shape[1], first.shape[1], device)[0])
    if teacher is not None:
        with torch.no_grad():
            taught, odds, _ = enhance(teacher, batch.mixture, False, batch.chances)
        target, mask = istft(taught, *framing), odds.sigmoid()
    heard, wanted = stft(audio, 512, 160), stft(target[:, : audio.shape[1]], 512, 160)
    bands, bins = _compressed_errors(heard, wanted)
    prior = binary_cross_entropy_with_logits(first, mask, weights)
    loss = (bands + bins + 1e-3).sqrt().mean() + _WAVEFORM * _log_distortion(heard, wanted).mean() + 0.1 * prior
    return loss, bands.sqrt().mean()


def _compressed_errors(heard: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Each mixture's error in band powers, and that in the bins' powers and phases, all to the power of 0.15."""
    wanted_power = _power(wanted)
    level = wanted_power.mean((1, 2), keepdim=True) + _FAINT
    heard_power, wanted_power = _power(heard) / level + 1e-5, wanted_power / level + 1e-5
    pool = _bands(heard.shape[1], 64, heard.device)[0]
    tilt = torch.linspace(0.7, 1.5, 64, device=heard.device)[:, None]  # consonants are quiet and matter as much
    gap = tilt * ((pool @ heard_power) ** 0.15 - (pool @ wanted_power) ** 0.15)
    bands = (gap.square() * torch.where(gap < 0, _LOST_SPEECH, 1.0)).mean((1, 2))
    ours, theirs = (torch.exp(0.15 * each.log()) for each in (heard_power, wanted_power))
    products = (heard.real * wanted.real + heard.imag * wanted.imag) / level + 1e-5
    cosines = products * (heard_power * wanted_power).rsqrt()
    return bands, (0.65 * (ours - theirs).square() + 0.3 * ours * theirs * (1 - cosines)).mean((1, 2))


def _log_distortion(heard: Tensor, wanted: Tensor) -> Tensor:
    """The log of each mixture's error against its target in power, with pre-emphasis, and no credit past 20 dB."""
    emphasis = torch.linspace(0.3, 4, heard.shape[1], device=heard.device)[:, None]
    error, speech = ((emphasis * _power(each)).mean((1, 2)) for each in (heard - wanted, wanted))
    return (error / (speech + _FAINT) + 0.01).log()


def presence_loss(network: PresenceNetwork, batch: Batch, live: bool) -> tuple[Tensor, Tensor]:
    framing = network.framing.length, network.framing.shift
    spectra, talkers = stft(batch.mixture, *framing), stft(batch.talkers, *framing)
    pool = _bands(spectra.shape[2], network.settings.num_bands, spectra.device)[0]
    powers = _power(spectra).mean(1)
    if live:
        mean = RunningMean(LEVEL_MEMORY / framing[1] / STEP)
        steps = powers.split(STEP, 2)
        powers = torch.cat([step / (mean.add(step.mean((1, 2), keepdim=True)) + 1e-20) for step in steps], 2)
    levels = LEVEL_SCALE[0] * (pool @ powers + floors.POWER).log() + LEVEL_SCALE[1]
    logits = _run(network.stage, levels[:, None], 0.0, Past(STEP // STACK) if live else WHOLE)[0][:, 0]
    loss = binary_cross_entropy_with_logits(logits, *_true_mask(talkers, spectra[:, 0] - talkers, pool))
    return loss, loss
