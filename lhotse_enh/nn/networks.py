"""The two networks and their file. ``recipes/network`` trains them.

``presence`` says where speech from anywhere dominates. ``network`` is dolphin-net's: its stage ``prior`` guesses
the target's mask from the steered microphones, and ``refine`` sets the gains after beamforming. Its file may
also hold a calibration.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from lhotse_enh.dsp.stft import Framing
from lhotse_enh.models import archive
from lhotse_enh.nn import calibration
from lhotse_enh.nn.stage import Stage


@dataclass(frozen=True)
class NetworkSettings:
    """A network's front end, in samples at 16 kHz, and its size."""

    frame_length: int
    frame_shift: int
    num_bands: int
    width: int
    hidden: int
    depth: int


class Network:
    """Stages with their front end."""

    kind: ClassVar[str]  # of the model file
    shapes: ClassVar[dict[str, tuple[int, int]]]  # how many band maps each stage takes and gives

    def __init__(self, settings: NetworkSettings, weights: dict[str, np.ndarray]) -> None:
        """It takes out of ``weights`` what it uses."""
        self.settings, self._weights = settings, weights
        self.framing = Framing(settings.frame_length, settings.frame_shift)
        if not 2 <= settings.num_bands <= self.framing.num_bins // 4:
            raise ValueError(f"it cannot have {settings.num_bands} bands")

    def _take(self, name: str, *shape: int) -> np.ndarray:
        if name not in self._weights or self._weights[name].shape != shape:
            raise ValueError(f"it has no {name} of shape {shape}")
        return self._weights.pop(name)

    def _stage(self, name: str) -> Stage:
        sizes = self.settings.num_bands, self.settings.width, self.settings.hidden, self.settings.depth
        return Stage(lambda part, *shape: self._take(f"{name}.{part}", *shape), *self.shapes[name], *sizes)

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        """Read a file, or the bundled weights."""
        with archive.read(path, cls.kind) as (header, weights):
            network = cls(NetworkSettings(**header), weights)
            if weights:
                raise ValueError(f"its settings have no place for {min(weights)}")
            return network


class PresenceNetwork(Network):
    kind, shapes = "presence", {"stage": (1, 1)}

    def __init__(self, settings: NetworkSettings, weights: dict[str, np.ndarray]) -> None:
        super().__init__(settings, weights)
        self.stage = self._stage("stage")


class MaskNetwork(Network):
    kind, shapes = "network", {"prior": (5, 1), "refine": (4, 3)}

    def __init__(self, settings: NetworkSettings, weights: dict[str, np.ndarray]) -> None:
        super().__init__(settings, weights)
        self.prior, self.refine = self._stage("prior"), self._stage("refine")
        self.trust = math.exp(self._take("log_trust"))  # the weight of the location evidence
        self.tradeoff = math.exp(self._take("log_tradeoff"))  # a stream's beamformer's, of noise against distortion
        calibrated = any(name in weights for name in calibration.SHAPES)
        self.calibration = [self._take(name, *shape) for name, shape in calibration.SHAPES.items() if calibrated]
