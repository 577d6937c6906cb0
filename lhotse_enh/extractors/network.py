"""The extractor on a network."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from lhotse_enh.extractors.base import ArrayExtractor
from lhotse_enh.extractors.config import ArrayConfig
from lhotse_enh.extractors.loading import cached

if TYPE_CHECKING:
    from lhotse_enh.methods.dolphin_net import DolphinNet


@dataclass(kw_only=True)
class DolphinNetFbankConfig(ArrayConfig):
    """
    :param gain_floor: the least amplitude gain after the beamformer; 1 leaves only the beamformer.
    :param noise_floor: dB below the target's mean power; noise is not taken further down.
    :param dereverberate: remove late reverberation first.
    :param speech_floor: the least gain while the target talks, if that is more than ``gain_floor``. The model's
        calibration moves it by band and frame.
    """

    gain_floor: float = 0.02
    noise_floor: float | None = 32.0
    dereverberate: bool = True
    speech_floor: float = 0.1

    RANGES: ClassVar = ArrayConfig.RANGES | {"gain_floor": (0, 1), "speech_floor": (0, 1), "noise_floor": (0, 100)}


class DolphinNetFbank(ArrayExtractor):
    """DOLPHIN with a small network as its spectral prior. It needs no training for the room."""

    key = "dolphin-net-fbank"
    config_type = DolphinNetFbankConfig

    def method(self) -> DolphinNet:
        from lhotse_enh.methods.dolphin_net import DolphinNet
        from lhotse_enh.nn.networks import MaskNetwork

        config = self.config
        network = cached(MaskNetwork.load, config.model)
        return DolphinNet(network, config.gain_floor, config.noise_floor, config.dereverberate, config.speech_floor)
