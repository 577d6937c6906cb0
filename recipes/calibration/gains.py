"""dolphin-net's output as a function of its calibration, in torch. All that comes before is the product's own code."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lhotse_enh.dsp import floors, mel
from lhotse_enh.methods.base import Steered
from lhotse_enh.methods.dolphin_net import STEP, DolphinNet, Memory
from lhotse_enh.methods.network_calibration import corrected
from lhotse_enh.methods.network_maps import final_terms
from lhotse_enh.nn.calibration import corrections
from recipes.network.losses import as_heard, istft

_PLAIN_WPE = 0.5  # the chance for which ``as_heard`` dereverberates, and not thoroughly


class Drafted(NamedTuple):
    """One mixture's ``Draft``. Frames are the last axis."""

    beam: Tensor
    evidence: Tensor
    contrast: Tensor
    levels: Tensor
    terms: Tensor
    floors: Tensor
    features: Tensor
    scales: Tensor  # that a stream's frames were divided by


def drafted(method: DolphinNet, mixture: np.ndarray, live: bool) -> Drafted:
    """Of steered (microphones, samples) at unit level."""
    steered, scales = as_heard(method, live, mixture, _PLAIN_WPE)
    memory, parts = method.memory(len(mixture)) if live else Memory(), []
    for stft in np.split(steered.stft, len(scales) // STEP if live else 1, 3):
        draft = method.draft(Steered(np.ascontiguousarray(stft), np.zeros(stft.shape[3], bool)), memory, True)
        beam, evidence, _, levels, _ = draft.located
        padded = np.pad(evidence, ((0, 0), (1, 1)), "edge")
        contrast = evidence - (padded[:, :-2] + padded[:, 2:]) / 2
        terms = np.array(final_terms(draft.first, draft.second, levels))
        parts.append((beam, evidence, contrast, levels, terms, draft.floors, draft.features))
    return Drafted(*map(torch.from_numpy, (*(np.concatenate(each, -1) for each in zip(*parts, strict=True)), scales)))


def spectra(method: DolphinNet, draft: Drafted, weights: Sequence[Tensor]) -> Tensor:
    """Complex (bins, frames). A stream's noise floor is taken from the whole mixture too."""
    offset, trust, peaks = draft.terms
    terms, least = corrected((offset, trust, peaks), draft.floors, draft.levels, corrections(draft.features, *weights))
    spread = torch.from_numpy(mel.spreading(len(draft.beam), len(least)))
    offset, trust, peaks, contrast, least = (spread @ each for each in (*terms, least))
    powers, least = draft.beam.square().sum(1), method.gain_floor + (1 - method.gain_floor) * least
    logits = offset + trust * draft.evidence + peaks * (powers + floors.POWER).log() + contrast * draft.contrast
    gains = least + (1 - least) * logits.sigmoid()
    if method.noise_floor is not None:
        floor = (gains.square() * powers).mean().detach() * 10 ** (-method.noise_floor / 10) + floors.POWER
        gains = (gains.square() + (1 - gains.square()) * floor / (powers + floor)).sqrt()
    return torch.complex(*(draft.beam * (gains * draft.scales)[:, None]).unbind(1))


def waveform(method: DolphinNet, draft: Drafted, weights: Sequence[Tensor]) -> Tensor:
    return istft(spectra(method, draft, weights), method.framing.length, method.framing.shift)
