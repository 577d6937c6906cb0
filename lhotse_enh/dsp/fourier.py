"""Real FFTs of float32 frames, along the last axis.

torch's is the faster on lengths that are a power of two, but plans each call anew. scipy keeps its plans.
"""

import numpy as np
import scipy.fft
import torch

_WORTH_A_PLAN = 1 << 18  # samples


def _by_torch(length: int, total: int) -> bool:
    return length.bit_count() == 1 and total >= _WORTH_A_PLAN


def rfft(frames: np.ndarray) -> np.ndarray:
    if _by_torch(frames.shape[-1], frames.size):
        return torch.fft.rfft(torch.from_numpy(frames)).numpy()
    return scipy.fft.rfft(frames)


def irfft(spectra: np.ndarray) -> np.ndarray:
    if _by_torch(2 * spectra.shape[-1] - 2, 2 * spectra.size):
        return torch.fft.irfft(torch.from_numpy(spectra)).numpy()
    return scipy.fft.irfft(spectra)
