"""Other people's front ends. Each turns (channels, samples) into (outputs, samples), with the target among them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from lhotse_enh import InputError
from recipes.common.stages import digest
from recipes.gss.separation import wpe

_WPE_BINS = 32  # at once
_LOADING = 1e-6  # of the noise covariance's trace, added to its diagonal


@dataclass(frozen=True)
class Stft:
    """Between (..., samples) and (..., bins, frames), with a square-root Hann window."""

    size: int
    hop: int

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        waves = torch.tensor(samples, dtype=torch.float64)
        return torch.stft(waves, **self._options(), pad_mode="constant", return_complex=True).contiguous().numpy()

    def inverse(self, spectra: np.ndarray, length: int) -> np.ndarray:
        return torch.istft(torch.tensor(spectra), **self._options(), length=length).float().numpy()

    def _options(self) -> dict[str, Any]:
        return {"n_fft": self.size, "hop_length": self.hop, "window": torch.hann_window(self.size).double().sqrt()}


@dataclass(frozen=True)
class AuxIva:
    """Independent vector analysis from pyroomacoustics, projected back to the first microphone."""

    stft: Stft = Stft(2048, 512)
    iterations: int = 30
    prior: str = "gauss"

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        from pyroomacoustics.bss import auxiva

        sources = auxiva(self.stft(samples).T, n_iter=self.iterations, model=self.prior)
        return self.stft.inverse(sources.T, samples.shape[1])


@dataclass(frozen=True)
class AfterWpe:
    """A separator after the dereverberation that GSS uses."""

    separator: Callable[[np.ndarray], np.ndarray]
    stft: Stft = Stft(1024, 256)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        spectra = torch.from_numpy(self.stft(samples)).cfloat().transpose(0, 1).contiguous()
        spectra = torch.cat([wpe(bins) for bins in spectra.split(_WPE_BINS)]).transpose(0, 1)
        try:
            return self.separator(self.stft.inverse(spectra.cdouble().numpy(), samples.shape[1]))
        except np.linalg.LinAlgError:  # WPE can leave a bin with less than full rank, on which AuxIVA stops
            return self.separator(samples)


@dataclass(frozen=True)
class MaskBeamformer:
    """ssspy's cACGMM. Each class's mask steers a Souden MVDR, and its square root then weights the beam."""

    stft: Stft = Stft(1024, 256)
    iterations: int = 10
    classes: int = 2  # with two microphones; each further one adds a class
    alignment: str = "posterior_score"
    rounds: int = 3  # of matching the classes across frequencies

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        from ssspy.bss.cacgmm import CACGMM

        spectra = self.stft(samples)
        mixture = CACGMM(
            self.classes + len(samples) - 2,
            permutation_alignment=self.alignment,
            global_iter=self.rounds,
            record_loss=False,
            rng=np.random.default_rng(0),
        )
        mixture(spectra, n_iter=self.iterations)
        beams = [np.sqrt(mask) * _mvdr(spectra.swapaxes(0, 1), mask) for mask in mixture.posterior]
        return self.stft.inverse(np.stack(beams), samples.shape[1])


def _mvdr(spectra: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(bins, channels, frames) and a (bins, frames) mask to the masked source at the first microphone."""
    source, rest = ((spectra * weight[:, None]) @ spectra.conj().swapaxes(1, 2) for weight in (mask, 1 - mask))
    loading = _LOADING * np.einsum("fcc->f", source + rest).real + np.finfo(np.float32).tiny
    ratio = np.linalg.solve(rest + loading[:, None, None] * np.eye(spectra.shape[1]), source)
    weights = ratio[..., 0] / (np.einsum("fcc->f", ratio)[:, None] + np.finfo(np.float32).tiny)
    return np.einsum("fc,fct->ft", weights.conj(), spectra)


@dataclass(frozen=True)
class Gtcrn:
    """The GTCRN denoiser on the mean of its input's rows. ``model`` is its authors' streaming ONNX export."""

    model: Path = field(repr=False)
    weights: str  # their digest
    kept: float = 0.15  # of the input, mixed back in: recognisers mind noise less than holes in the speech
    stft: Stft = Stft(512, 256)

    @classmethod
    def checked(cls, model: Path) -> Self:
        denoiser = cls(model, digest(model))
        try:
            denoiser(np.zeros((1, denoiser.stft.size), np.float32))
        except Exception as error:  # onnxruntime's errors share no other base
            cause = " ".join(str(error).split())
            raise InputError(
                f"{model}: cannot be run ({cause}); install onnxruntime, and give gtcrn_simple.onnx"
            ) from None
        return denoiser

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        session, mean = _session(self.model), samples.mean(axis=0)
        frame_input, *memories = session.get_inputs()
        state = {memory.name: np.zeros(memory.shape, np.float32) for memory in memories}
        frames = np.ascontiguousarray(self.stft(mean).T, np.complex64)
        for frame in frames.view(np.float32).reshape(-1, *frame_input.shape):
            frame[:], *values = session.run(None, {frame_input.name: frame, **state})
            state = dict(zip(state, values, strict=True))
        return (1 - self.kept) * self.stft.inverse(frames.T[None], len(mean)) + self.kept * mean


@functools.cache
def _session(model: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(model), options)
