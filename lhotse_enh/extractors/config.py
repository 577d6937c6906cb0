"""The settings that all extractors share, and their checks."""

import difflib
import math
import numbers
import os
import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, Literal, Self

from lhotse_enh.errors import InputError

TARGETS = ("auto", "front", "first", "last")
KALDI_SCALE = 32768.0  # the sample scale at which Kaldi is followed, where it and lhotse differ
MAX_DELAY = 0.01  # seconds between given arrival times


@dataclass(kw_only=True)
class FbankOptions:
    """lhotse's ``FbankConfig``, with its defaults, at 40 bins. ``sample_scale`` is 32768 for Kaldi's features."""

    sampling_rate: int = 16000
    frame_length: float = 0.025
    frame_shift: float = 0.01
    round_to_power_of_two: bool = True
    remove_dc_offset: bool = True
    preemph_coeff: float = 0.97
    window_type: Literal["povey", "hanning", "hamming", "rectangular", "blackman"] = "povey"
    dither: float = 0.0
    snip_edges: bool = False
    energy_floor: float = 1e-10
    raw_energy: bool = True
    use_energy: bool = False
    use_fft_mag: bool = False
    low_freq: float = 20.0
    high_freq: float = -400.0
    num_mel_bins: int = 40
    norm_filters: bool = False
    torchaudio_compatible_mel_scale: bool = True
    sample_scale: float = 1.0

    RANGES: ClassVar[dict[str, tuple[float, float]]] = {
        "sampling_rate": (4000, 96000),
        "frame_length": (0.002, 0.2),
        "frame_shift": (0.001, 0.1),
        "preemph_coeff": (0, 1),
        "dither": (0, 1000),
        "energy_floor": (0, 1e30),
        "low_freq": (0, 48000),
        "num_mel_bins": (4, 512),
        "sample_scale": (1e-6, 2.0**31),
    }

    _named = frozenset[str]()

    def __new__(cls, **settings: Any) -> Self:
        config = super().__new__(cls)
        config._named = frozenset(settings)
        return config

    def __post_init__(self) -> None:
        for field in fields(self):
            value = _checked(field.name, getattr(self, field.name), field.type)
            low, high = self.RANGES.get(field.name, (None, None))
            if low is not None and value is not None and not low <= value <= high:
                raise InputError(f"{field.name} is {value}. Give a value from {low:g} to {high:g}.")
            setattr(self, field.name, value)
        if not self.low_freq < self.top_freq <= self.sampling_rate / 2:
            raise InputError(
                f"The mel filters would run from {self.low_freq:g} to {self.top_freq:g} Hz. "
                f"Set low_freq below high_freq, and both within {self.sampling_rate / 2:g} Hz."
            )
        if self.hop > self.window:
            raise InputError("frame_shift is longer than frame_length. Both are in seconds; shorten the shift.")

    @property
    def hop(self) -> int:
        return math.floor(self.frame_shift * self.sampling_rate)

    @property
    def window(self) -> int:
        return math.floor(self.frame_length * self.sampling_rate)

    @property
    def lead(self) -> int:
        """How far the first frame starts before the first sample."""
        if self.snip_edges:
            return 0
        return self.window // 2 - self.hop // 2 if self.sample_scale == KALDI_SCALE else (self.window - self.hop) // 2

    @property
    def top_freq(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.sampling_rate / 2 + self.high_freq

    @property
    def num_features(self) -> int:
        return self.num_mel_bins + self.use_energy

    def num_frames(self, num_samples: int) -> int:
        if self.snip_edges:
            return max(0, (num_samples - self.window) // self.hop + 1)
        return (num_samples + self.hop // 2) // self.hop

    def layer_arguments(self) -> dict[str, Any]:
        """For lhotse's ``Wav2LogFilterBank``."""
        ours = ("snip_edges", "num_mel_bins", "sample_scale")
        shared = {field.name: getattr(self, field.name) for field in fields(FbankOptions) if field.name not in ours}
        return shared | {"num_filters": self.num_mel_bins}

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def given(self) -> dict[str, Any]:
        """The settings that were named, even at their defaults, or that have been changed since."""
        default = {field.name: field.default for field in fields(self)}
        return {key: value for key, value in self.to_dict().items() if key in self._named or value != default[key]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        data = {"num_mel_bins" if key == "num_filters" else key: value for key, value in data.items()}  # lhotse's name
        names = [field.name for field in fields(cls)]
        for key in data:
            if key not in names:
                close = difflib.get_close_matches(str(key).lower(), names, 1)
                cure = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(names)}."
                raise InputError(f"{key!r} is not a setting of {cls.__name__}. {cure}")
        return cls(**data)


@dataclass(kw_only=True)
class ArrayConfig(FbankOptions):
    """Whom to keep, with which model, and what mono input means."""

    target: str | Sequence[float] = "auto"
    model: str | None = None
    mono: Literal["error", "passthrough"] = "error"

    def __post_init__(self) -> None:
        self.target = _target(self.target)
        self.model = os.fspath(self.model) if isinstance(self.model, os.PathLike) else self.model
        super().__post_init__()


def _target(target: Any) -> str | list[float]:
    if isinstance(target, str) and target.strip().lower() in TARGETS:
        return target.strip().lower()
    try:
        delays = [float(delay) for delay in (target.strip("[]() ").split(",") if isinstance(target, str) else target)]
    except TypeError, ValueError:
        delays = []
    if len(delays) < 2:
        raise InputError(
            f"target is {target!r}. Give {', '.join(TARGETS)}, or one delay a microphone, as in 0,0.00025."
        )
    if not (all(map(math.isfinite, delays)) and max(delays) - min(delays) <= MAX_DELAY):
        raise InputError(f"The target's delays {delays} are over {MAX_DELAY} s apart. Give them in seconds.")
    return delays


def _checked(name: str, value: Any, kind: Any) -> Any:
    """A setting as a plain Python value of its declared type, which is what YAML can hold."""
    value = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(kind, types.UnionType):
        first, second = typing.get_args(kind)
        return value if value is None or second is not types.NoneType else _checked(name, value, first)
    if typing.get_origin(kind) is Literal:
        if isinstance(value, str) and value.lower() in typing.get_args(kind):
            return value.lower()
        raise InputError(f"{name} is {value!r}. Give one of {', '.join(typing.get_args(kind))}.")
    if kind in (int, float) and isinstance(value, numbers.Real | str) and not isinstance(value, bool):
        try:
            number = float(value)  # YAML reads 1e-3 as text
            if math.isfinite(number) and kind(number) == number:
                return kind(number)
        except ValueError, OverflowError:
            pass
    elif type(value) is kind:
        return value
    wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[kind]
    raise InputError(f"{name} is {value!r}. Give {wanted}.")
