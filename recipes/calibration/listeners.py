"""Losses through the two judges, against what each makes of the target alone. No transcripts are needed."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from recipes.common import judges

PACK, LENGTH = 5, 90112  # so many mixtures of so many samples fill Whisper's 30 s
_LAYERS = slice(3, 10, 2)  # of wav2vec2. Its CTC loss has gradients so wild that a hundred mixtures do not agree
_CLOSE_ENOUGH = 0.05  # in cosine distance
_PROMPT = 4  # tokens
_DYNAMIC_RANGE = 8  # decades of Whisper's input


class Heard(NamedTuple):
    """A waveform, and what wav2vec2 makes of it."""

    wave: Tensor
    states: Tensor
    text: str


def hear(wave: Tensor) -> Heard:
    model, tokenizer = judges.wav2vec2_parts()
    standard = functional.layer_norm(wave, wave.shape)[None].to(model.dtype)
    result = model.requires_grad_(False)(standard, output_hidden_states=True)
    return Heard(wave, torch.stack(result.hidden_states[_LAYERS]).float(), tokenizer.decode(result.logits[0].argmax(1)))


def wav2vec2_loss(outputs: Sequence[Tensor], targets: Sequence[Heard]) -> Tensor:
    """The mean log of the cosine distance between its hidden states for each output and its target."""
    pairs = zip(map(hear, outputs), targets, strict=True)
    cosines = [torch.cosine_similarity(output.states, target.states, -1).mean() for output, target in pairs]
    return (1 + _CLOSE_ENOUGH - torch.stack(cosines)).log().mean()


def whisper_loss(outputs: Sequence[Tensor], targets: Sequence[Heard]) -> Tensor:
    """How far its guess at each next token diverges, for a pack of waveforms.

    The tokens are wav2vec2's reading of the targets, which is quick, and need not be right.
    """
    model, processor = judges.whisper_small_parts()
    model.requires_grad_(False)
    front, tokenizer = processor.feature_extractor, processor.tokenizer
    tokenizer.set_prefix_tokens(language="en", task="transcribe", predict_timestamps=False)
    text = "".join(f" {each.text.capitalize()}." for each in targets)
    tokens = torch.tensor([tokenizer(text).input_ids[:-1]])

    def guesses(waves: Sequence[Tensor]) -> Tensor:
        pack = torch.cat([functional.pad(judges.levelled(wave), (0, judges.GAP)) for wave in waves])
        pack, window = functional.pad(pack, (0, front.n_samples - len(pack))), torch.hann_window(front.n_fft)
        spectra = torch.stft(pack, front.n_fft, front.hop_length, window=window, return_complex=True)[:, :-1]
        powers = torch.tensor(front.mel_filters.T).float() @ torch.view_as_real(spectra).square().sum(-1)
        levels = powers.clamp(min=1e-10).log10()
        levels = levels.maximum(levels.max().detach() - _DYNAMIC_RANGE) / 4 + 1
        logits = model(levels[None].to(model.dtype), decoder_input_ids=tokens, use_cache=False).logits
        return logits[0, _PROMPT - 1 :].float().log_softmax(-1)

    wanted = guesses([each.wave for each in targets])
    divergences = functional.kl_div(guesses(outputs), wanted, reduction="none", log_target=True).sum(1)
    return divergences.clamp(min=0).log1p().mean()
