"""The extractors on Gaussian mixtures: DOLPHIN and the factorial model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.extractors.base import ArrayExtractor
from lhotse_enh.extractors.config import ArrayConfig
from lhotse_enh.extractors.loading import gmm_model
from lhotse_enh.extractors.samples import Samples, whole
from lhotse_enh.threads import one_thread

if TYPE_CHECKING:
    from lhotse_enh.methods.dolphin import Dolphin
    from lhotse_enh.methods.factorial import Factorial

_MODEL_RANGES: dict[str, tuple[float, float]] = {
    "stft_length": (0.016, 0.256),
    "stft_shift": (0.004, 0.064),
    "num_bands": (4, 256),
    "num_gaussians": (1, 4096),
    "num_location_components": (1, 32),
}


@dataclass(kw_only=True)
class GmmConfig(ArrayConfig):
    """These settings belong to the model. Training uses those that are given; a model that differs is an error."""

    stft_length: float | None = None  # seconds
    stft_shift: float | None = None
    num_bands: int | None = None
    num_gaussians: int | None = None
    num_location_components: int | None = None

    RANGES: ClassVar = ArrayConfig.RANGES | _MODEL_RANGES | {"iterations": (1, 100), "temperature": (0, 1000)}

    def model_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _MODEL_RANGES if getattr(self, name) is not None}


@dataclass(kw_only=True)
class DolphinFbankConfig(GmmConfig):
    """
    :param variant: ``fb`` searches on bands and ``hs`` on all bins; ``lmm`` and ``vts`` are the paper's baselines.
    :param direct: take the features from the log-mel estimate, with no resynthesis.
    :param iterations: of EM in each frame.
    :param temperature: divides the Gaussians' log likelihoods; 0 takes the best Gaussian.
    :param additions: the beamformer, location models fitted to the recording, and tuned weights.
    """

    variant: Literal["fb", "hs", "lmm", "vts"] = "fb"
    direct: bool = False
    iterations: int = 2
    temperature: float = 6.0
    additions: bool = True


@dataclass(kw_only=True)
class FactorialFbankConfig(GmmConfig):
    """
    :param front_end: ``mvdr`` and ``zelinski`` are the paper's.
    :param compensation: what restrains VTS; ``aliasing+density`` is the paper's case 6.
    :param num_noise_gaussians: for the residual noise.
    :param temperature: divides the Gaussians' log likelihoods.
    :param mute_other_talker: silence the stretches in which only the other talker speaks.
    """

    front_end: Literal["mvdr", "zelinski", "mixture"] = "mixture"
    compensation: Literal["none", "vts", "aliasing", "aliasing+density"] = "aliasing+density"
    num_noise_gaussians: int = 2
    temperature: float = 4.0
    mute_other_talker: bool = False

    RANGES: ClassVar = GmmConfig.RANGES | {"num_noise_gaussians": (1, 16), "temperature": (0.01, 1000)}


class DolphinFbank(ArrayExtractor):
    """DOLPHIN: location mixtures and spectral GMMs, for one talker in changing noise."""

    key = "dolphin-fbank"
    config_type = DolphinFbankConfig

    def method(self) -> Dolphin:
        from lhotse_enh.methods.dolphin import Dolphin

        config = self.config
        return Dolphin(
            gmm_model(config), config.variant, config.iterations, config.temperature, config.additions, config.direct
        )

    @property
    def _direct(self) -> bool:
        return self.config.direct


class FactorialFbank(ArrayExtractor):
    """The factorial model, for two people who talk across an array."""

    key = "factorial-fbank"
    config_type = FactorialFbankConfig

    def method(self) -> Factorial:
        from lhotse_enh.methods.factorial import Factorial

        config = self.config
        return Factorial(
            gmm_model(config),
            config.front_end,
            config.compensation,
            config.num_noise_gaussians,
            config.temperature,
            config.mute_other_talker,
        )

    def other_talker_alone(self, samples: Samples, sampling_rate: int) -> list[tuple[float, float]]:
        """The (start, end) seconds in which speech comes only from elsewhere than the target. ``auto`` has none."""
        planner = self.replace(mute_other_talker=True).planner(whole(samples, sampling_rate))
        stretches: list[tuple[int, int]] = []
        with one_thread():
            for span in (span for (plan, _), *_ in planner for span in plan.spans):
                for start, stop in ((max(start, span.start), min(stop, span.stop)) for start, stop in span.silent):
                    if start < stop:
                        stretches.append(
                            (stretches.pop()[0] if stretches and stretches[-1][1] == start else start, stop)
                        )
        return [(start / SAMPLING_RATE, stop / SAMPLING_RATE) for start, stop in stretches]

    @property
    def _direct(self) -> bool:
        return True
