"""The extractor on a network."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from lhotse_enh.extractors.base import ArrayExtractor
from lhotse_enh.extractors.config import ArrayConfig
from lhotse_enh.extractors.loading import cached
from lhotse_enh.pipeline.excerpt import Excerpt

if TYPE_CHECKING:
    from lhotse_enh.methods.dolphin_net import DolphinNet
    from lhotse_enh.pipeline.targets import Planner


@dataclass(kw_only=True)
class DolphinNetFbankConfig(ArrayConfig):
    gain_floor: float = 0.02  # the least amplitude gain after the beamformer; 1 leaves only the beamformer
    noise_floor: float | None = 32.0  # dB below the target's mean power; noise is not taken further down
    dereverberate: bool = True

    RANGES: ClassVar = ArrayConfig.RANGES | {"gain_floor": (0, 1), "noise_floor": (0, 100)}


class DolphinNetFbank(ArrayExtractor):
    """DOLPHIN with a small network as its spectral prior. It needs no training for the room."""

    key = "dolphin-net-fbank"
    config_type = DolphinNetFbankConfig

    def method(self) -> "DolphinNet":
        from lhotse_enh.methods.dolphin_net import DolphinNet
        from lhotse_enh.models.network import Network

        config = self.config
        network = cached(Network.load, config.model, "network")
        return DolphinNet(network, config.gain_floor, config.noise_floor, config.dereverberate)

    def planner(self, excerpt: Excerpt) -> "Planner":
        return replace(super().planner(excerpt), fine=True, listener=self.method())
