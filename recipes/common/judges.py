"""Three pretrained recognisers, and word errors under them."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import jiwer
import numpy as np
import torch

RATE = 16000
Judge = Callable[[Sequence[np.ndarray]], list[str]]  # mono waveforms at RATE, to transcripts

WHISPER_SMALL = "whisper-small"

_WHISPER_BATCH, _SMALL_BATCH = 16, 8
_WHISPER_LEVEL = 0.05
_MIN_TOKENS, _TOKENS_A_SECOND = 56, 5  # where a decoding loop is cut off
_SMALL_TOKENS = 140  # the same for a whole pack
_PACK, GAP = 28 * RATE, RATE // 4  # Whisper hears 30 s; the silence after each utterance in a pack
_MIN_SAMPLES = 400  # one frame of wav2vec2


def precision() -> torch.dtype:
    """bfloat16 where the CPU has instructions for it. Emulated, it is many times slower than float32."""
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native else torch.float32


@functools.cache
def _pretrained(name: str, network: str, text: str) -> tuple[Any, Any]:
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")  # or every new length keeps its kernels
    if wait := os.environ.get("HF_HUB_ETAG_TIMEOUT"):  # httpcore2 2.19 overflows on a wait of over 24 days
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(wait), 24 * 86400))
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = getattr(transformers, network).from_pretrained(name)
    return model.to(precision()).eval(), getattr(transformers, text).from_pretrained(name)


def wav2vec2_parts() -> tuple[Any, Any]:
    """The model and its tokenizer."""
    return _pretrained("facebook/wav2vec2-base-960h", "AutoModelForCTC", "AutoTokenizer")


def whisper_small_parts() -> tuple[Any, Any]:
    """The model and its processor."""
    return _pretrained("openai/whisper-small", "AutoModelForSpeechSeq2Seq", "AutoProcessor")


def wav2vec2(waves: Sequence[np.ndarray]) -> list[str]:
    """Trained on clean speech only."""
    model, tokenizer = wav2vec2_parts()
    transcripts = []
    for wave in waves:
        standard = np.pad((wave - wave.mean()) / (wave.std() + 1e-7), (0, max(0, _MIN_SAMPLES - len(wave))))
        with torch.inference_mode():
            (logits,) = model(torch.tensor(standard[None], dtype=precision())).logits
        transcripts.append(tokenizer.decode(logits.argmax(dim=1)))
    return transcripts


def whisper(waves: Sequence[np.ndarray]) -> list[str]:
    """Trained on noisy speech too."""
    model, processor = _pretrained("openai/whisper-tiny.en", "AutoModelForSpeechSeq2Seq", "AutoProcessor")
    transcripts = []
    for first in range(0, len(waves), _WHISPER_BATCH):
        waves_at_level = [levelled(wave) for wave in waves[first : first + _WHISPER_BATCH]]
        spectra = processor(waves_at_level, sampling_rate=RATE, return_tensors="pt").input_features
        limit = max(_MIN_TOKENS, _TOKENS_A_SECOND * max(map(len, waves_at_level)) // RATE)
        with torch.inference_mode():
            tokens = model.generate(spectra.to(precision()), max_new_tokens=limit)
        transcripts.extend(processor.batch_decode(tokens, skip_special_tokens=True))
    return transcripts


def whisper_small(waves: Sequence[np.ndarray]) -> list[str]:
    """Large enough that enhancement tends to harm it."""
    model, processor = whisper_small_parts()
    transcripts = []
    for first in range(0, len(waves), _SMALL_BATCH):
        spectra = processor(list(waves[first : first + _SMALL_BATCH]), sampling_rate=RATE, return_tensors="pt")
        with torch.inference_mode():
            tokens = model.generate(spectra.input_features.to(precision()), language="en", max_new_tokens=_SMALL_TOKENS)
        transcripts.extend(processor.batch_decode(tokens, skip_special_tokens=True))
    return transcripts


def packed(texts: Sequence[str], waves: Sequence[np.ndarray]) -> tuple[list[str], list[np.ndarray]]:
    """Consecutive utterances at one level, joined up to 28 s, since Whisper takes as long for one as for 30 s."""
    said, joined = list[str](), list[np.ndarray]()
    for text, wave in zip(texts, waves, strict=True):
        wave = np.pad(levelled(wave), (0, GAP))
        if joined and len(joined[-1]) + len(wave) <= _PACK:
            said[-1], joined[-1] = f"{said[-1]} {text}", np.concatenate([joined[-1], wave])
        else:
            said.append(text)
            joined.append(wave)
    return said, joined


def levelled[Wave: (np.ndarray, torch.Tensor)](wave: Wave) -> Wave:
    return _WHISPER_LEVEL * wave / (wave.std() + 1e-9)


JUDGES: dict[str, Judge] = {"wav2vec2": wav2vec2, "whisper": whisper, WHISPER_SMALL: whisper_small}
QUICK_JUDGES = ("wav2vec2", "whisper")  # they take each utterance by itself, at any level


def words(text: str) -> list[str]:
    """Lower case, with no punctuation, and titles spelt as LibriSpeech spells them."""
    text = text.lower()
    for short, spelt in (("mr.", "mister"), ("mrs.", "missus")):
        text = text.replace(short, spelt)
    return re.findall(r"[a-z']+", text)


def edit_distance(said: str, heard: str) -> int:
    """Between two texts, in words as they are written."""
    if not said:
        return len(heard.split())
    edits = jiwer.process_words(said, heard)
    return edits.substitutions + edits.insertions + edits.deletions


def word_errors(reference: str, hypothesis: str) -> int:
    """Capped at the reference's length, so that a recogniser stuck in a loop spoils one utterance and no more."""
    said = words(reference)
    return min(len(said), edit_distance(" ".join(said), " ".join(words(hypothesis))))
