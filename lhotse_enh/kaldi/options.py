"""Kaldi's feature conventions, and its ``fbank.conf`` and ``mfcc.conf`` files."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from lhotse_enh.corpus.text import read_lines
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor
from lhotse_enh.extractors.config import KALDI_SCALE

_ENERGY_FLOOR = float(np.finfo(np.float32).eps)


def _boolean(text: str) -> bool:
    return {"true": True, "t": True, "1": True, "": True, "false": False, "f": False, "0": False}[text.lower()]


def _number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def _seconds(milliseconds: str) -> float:
    """Rounded up by a hair, or 9 ms at 16 kHz would be 143.99 samples, and so 143."""
    return math.nextafter(_number(milliseconds) / 1000, math.inf)


_Options = dict[str, tuple[str, Callable[[str], Any]]]  # Kaldi's name: the setting, and how its value is read
_OPTIONS: _Options = {
    "sample-frequency": ("sampling_rate", lambda text: round(_number(text))),
    "frame-length": ("frame_length", _seconds),
    "frame-shift": ("frame_shift", _seconds),
    "round-to-power-of-two": ("round_to_power_of_two", _boolean),
    "remove-dc-offset": ("remove_dc_offset", _boolean),
    "preemphasis-coefficient": ("preemph_coeff", _number),
    "window-type": ("window_type", str),
    "dither": ("dither", _number),
    "snip-edges": ("snip_edges", _boolean),
    "energy-floor": ("energy_floor", lambda text: max(_number(text), _ENERGY_FLOOR)),
    "raw-energy": ("raw_energy", _boolean),
    "use-energy": ("use_energy", _boolean),
    "low-freq": ("low_freq", _number),
    "high-freq": ("high_freq", _number),
    "num-mel-bins": ("num_mel_bins", int),
}
_FBANK_OPTIONS: _Options = _OPTIONS | {"use-power": ("use_fft_mag", lambda text: not _boolean(text))}
_MFCC_OPTIONS: _Options = _OPTIONS | {"num-ceps": ("num_ceps", int), "cepstral-lifter": ("lifter", _number)}
_ONLY_AT = {"htk-compat": False, "subtract-mean": False, "use-log-fbank": True, "vtln-warp": 1, "blackman-coeff": 0.42}
_WITHOUT_EFFECT = ("allow-downsample", "allow-upsample", "max-feature-vectors", "vtln-low", "vtln-high", "debug-mel")


@dataclass(frozen=True)
class KaldiFeatures:
    """An extractor that follows Kaldi's conventions; with ``num_ceps``, its output is turned into MFCCs."""

    extractor: ArrayExtractor
    num_ceps: int | None = None
    lifter: float = 22.0

    @classmethod
    def create(
        cls, extractor: ArrayExtractor, conf: str | Path | None, mfcc: bool, num_mel_bins: int | None
    ) -> KaldiFeatures:
        """Kaldi's defaults replace lhotse's. Settings given to the extractor, then ``conf``, then the bins win."""
        kaldi = {"snip_edges": True, "high_freq": 0.0, "energy_floor": _ENERGY_FLOOR}
        kaldi |= {"num_mel_bins": 23, "use_energy": True} if mfcc else {}
        settings: dict[str, Any] = {key: value for key, value in kaldi.items() if key not in extractor.config.given()}
        settings |= read_conf(Path(conf), mfcc) if conf else {}
        settings |= {} if num_mel_bins is None else {"num_mel_bins": num_mel_bins}
        num_ceps, lifter = settings.pop("num_ceps", 13), settings.pop("lifter", cls.lifter)
        try:
            extractor = extractor.replace(**settings, sample_scale=KALDI_SCALE)
            if mfcc and not 0 < num_ceps <= extractor.config.num_mel_bins:
                raise InputError(f"num-ceps is {num_ceps}; give 1 to {extractor.config.num_mel_bins}, the mel bins")
        except InputError as error:
            raise InputError(f"{conf}: {error}" if conf else str(error)) from None
        return cls(extractor, num_ceps if mfcc else None, lifter)

    @property
    def dim(self) -> int:
        return self.num_ceps or self.extractor.feature_dim(self.extractor.config.sampling_rate)

    def convert(self, fbank: np.ndarray) -> np.ndarray:
        """The extractor's (frames, bins), which begin with the log energy if that is used, as Kaldi's features."""
        if self.num_ceps is None:
            return fbank
        energy = int(self.extractor.config.use_energy)
        cepstra = scipy.fft.dct(fbank[:, energy:].astype(np.float64), norm="ortho")[:, : self.num_ceps]
        if self.lifter:
            cepstra *= 1 + self.lifter / 2 * np.sin(np.pi * np.arange(self.num_ceps) / self.lifter)
        cepstra[:, :energy] = fbank[:, :energy]
        return cepstra.astype(np.float32)


def read_conf(path: Path, mfcc: bool = False) -> dict[str, Any]:
    """The settings that a Kaldi configuration file names. An option that could not be honoured is an error."""
    options, settings = _MFCC_OPTIONS if mfcc else _FBANK_OPTIONS, {}
    for place, line in read_lines(path):
        if not (line := line.partition("#")[0].strip()):
            continue
        name, _, text = map(str.strip, line.partition("="))
        name = name.lower().replace("_", "-").removeprefix("--")
        if not line.startswith("--") or name not in (*options, *_ONLY_AT, *_WITHOUT_EFFECT):
            kind = "MFCC" if mfcc else "fbank"
            raise InputError(
                f"{place}: {line[:60]!r} is not a supported {kind} option; write --name=value, or remove it"
            )
        try:
            if name in options:
                key, parse = options[name]
                settings[key] = parse(text)
            elif name in _ONLY_AT and _ONLY_AT[name] != (
                _boolean(text) if isinstance(_ONLY_AT[name], bool) else float(text)
            ):
                raise KeyError(name)
        except KeyError, ValueError:
            cure = f"only {str(_ONLY_AT[name]).lower()} is supported" if name in _ONLY_AT else "correct it"
            raise InputError(f"{place}: --{name} cannot be {text[:60]!r}; {cure}") from None
    return settings
