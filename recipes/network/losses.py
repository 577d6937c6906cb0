"""The networks' losses. Maps are (batch, bins or bands, frames)."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lhotse_enh.analysis.presence import scaled_levels
from lhotse_enh.dsp import floors
from lhotse_enh.dsp.stft import Framing
from recipes.network import method
from recipes.network.front import analyse, parts, power, running_power, synthesise
from recipes.network.mixer import Batch
from recipes.network.modules import MaskNetwork, PresenceNetwork

_LOST_SPEECH = 2.5  # how much more it costs than noise that is left: large recognisers mind artefacts most
_WITH_WPE = 0.9  # the share of the mixtures that are dereverberated, as by default
_RECOGNISER = Framing(512, 160)


def true_mask(wanted: Tensor, rest: Tensor, pool: Tensor) -> tuple[Tensor, Tensor]:
    """The wanted share of each band, and the band's weight in a loss."""
    wanted, rest = pool @ power(wanted), pool @ power(rest)
    total = wanted + rest + floors.POWER
    return wanted / total, total**0.15


def mask_loss(
    network: MaskNetwork, batches: list[Batch], live: bool, teacher: MaskNetwork | None = None
) -> tuple[Tensor, Tensor]:
    """The loss to train on, and its part that compares designs: compressed band power at a recogniser's resolution.

    A ``teacher`` hears each mixture whole, and its output stands in for the target. That leaves out what no network
    can know, which is most of the gradient's noise.
    """

    def enhance(network: MaskNetwork, live: bool) -> method.Enhanced:
        heard = [method.hear(each.mixture, framing, live, each.chances < _WITH_WPE) for each in batches]
        return method.enhance(network, heard, live)

    framing, target = network.framing, torch.cat([each.target for each in batches])
    enhanced, first, summed = enhance(network, live)
    if teacher is None:
        spectra, pool = analyse(target, framing), method.bands(framing.num_bins, first.shape[1], target.device)[0]
        mask, weights = true_mask(spectra, summed - spectra, pool)
    else:
        with torch.no_grad():
            taught, odds, _ = enhance(teacher, False)
            pool = method.bands(framing.num_bins, first.shape[1], target.device)[0]
            target, mask, weights = synthesise(taught, framing), odds.sigmoid(), (pool @ power(summed)) ** 0.15
    error, bands = _spectral_errors(synthesise(enhanced, framing), target)
    return (error + 1e-3).sqrt().mean() + 0.1 * binary_cross_entropy_with_logits(
        first, mask, weights
    ), bands.sqrt().mean()


def _compressed(powers: Tensor) -> Tensor:
    """To the power of 0.15, which ``pow`` takes five times as long for."""
    return (0.15 * powers.log()).exp()


def _spectral_errors(audio: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Each mixture's error in compressed bands, bins and phases together, and that in the bands alone."""
    level = (target.square().mean(1, keepdim=True) + 0.02).sqrt()
    (a, b), (c, d) = (parts(analyse(each / level, _RECOGNISER).mT) for each in (audio, target))
    heard, wanted = (a * a).addcmul(b, b) + 1e-5, (c * c).addcmul(d, d) + 1e-5
    pool = method.bands(_RECOGNISER.num_bins, 64, audio.device)[0].T
    tilt = torch.linspace(0.7, 1.5, 64, device=audio.device)  # consonants are quiet and matter as much
    gap = tilt * (_compressed(heard @ pool) - _compressed(wanted @ pool))
    bands = (gap.square() * torch.where(gap < 0, _LOST_SPEECH, 1.0)).mean((1, 2))
    ours, theirs = _compressed(heard), _compressed(wanted)
    cosines = ((a * c).addcmul(b, d) + 1e-5) / (heard * wanted).sqrt()
    bins, phases = (ours - theirs).square().mean((1, 2)), (ours * theirs * (1 - cosines)).mean((1, 2))
    return bands + 0.65 * bins + 0.3 * phases, bands


def presence_loss(network: PresenceNetwork, batches: list[Batch], live: bool) -> tuple[Tensor, Tensor]:
    framing = network.framing
    spectra = [analyse(each.mixture, framing) for each in batches]
    talkers = analyse(torch.cat([each.talkers for each in batches]), framing)
    pool = method.bands(framing.num_bins, network.settings.num_bands, talkers.device)[0]
    powers, first = torch.cat([power(each).mean(1) for each in spectra]), torch.cat([each[:, 0] for each in spectra])
    if live:
        powers = powers / running_power(powers.mean(1, keepdim=True), framing)
    levels = scaled_levels((pool @ powers + floors.POWER).log())
    logits = method.run(network.stage, levels[:, None], 0.0, method.context_for(live))[0][:, 0]
    loss = binary_cross_entropy_with_logits(logits, *true_mask(talkers, first - talkers, pool))
    return loss, loss
