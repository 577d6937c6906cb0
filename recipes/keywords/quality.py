"""The paper's Figure 3: cepstral distortion and segmental SNR against the clean target."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.signal import get_window

MEASURES = ("Cepstral distortion, dB", "Segmental SNR, dB", "The paper's segmental SNR, dB")
ORDER = 12
ACTIVE_RANGE = 30.0  # dB below the target's loudest frame, beyond which frames are not counted
_FRAME, _HOP = 400, 160
_SPECTRAL_FLOOR = 1e-6  # of the mean power
_SNR_LIMITS = (-10, 35)


def measure(wave: np.ndarray, target: np.ndarray) -> tuple[float, ...]:
    """The ``MEASURES`` of (samples,). Noise is the difference from the target; the paper takes the output as signal."""
    frames, clean = _frames(wave), _frames(target)
    active = _power(clean) >= _power(clean).max() * 10 ** (-ACTIVE_RANGE / 10)
    frames, clean = frames[active], clean[active]
    distortion = 10 / np.log(10) * np.sqrt(2 * np.sum((_cepstra(frames) - _cepstra(clean)) ** 2, axis=1))
    snrs = 10 * np.log10(np.stack([_power(clean), _power(frames)]) / _power(frames - clean))
    return distortion.mean(), *snrs.clip(*_SNR_LIMITS).mean(axis=1)


def draw(path: Path, snrs: Sequence[float], curves: Mapping[str, np.ndarray]) -> None:
    """Each curve is (snrs, measures)."""
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for column, (panel, title) in enumerate(zip(figure.subplots(1, len(MEASURES)), MEASURES, strict=True)):
        for name, values in curves.items():
            panel.plot(snrs, values[:, column], marker=".", label=name)
        panel.set(title=title, xlabel="SNR of the mixture, dB", xticks=snrs)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def _frames(wave: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(wave.astype(float), _FRAME)[::_HOP] * get_window("hann", _FRAME)


def _power(frames: np.ndarray) -> np.ndarray:
    return np.mean(frames**2, axis=1) + 1e-20


def _cepstra(frames: np.ndarray) -> np.ndarray:
    """Coefficients 1 to ``ORDER`` of the log amplitude spectrum."""
    power = np.abs(np.fft.rfft(frames)) ** 2
    return np.fft.irfft(0.5 * np.log(power + _SPECTRAL_FLOOR * power.mean() + 1e-30))[:, 1 : ORDER + 1]
