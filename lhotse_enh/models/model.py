"""The model of the dolphin and factorial methods, and its file."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from lhotse_enh.dsp import maps
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.models import archive
from lhotse_enh.models.gmm import Gmm
from lhotse_enh.models.watson import Location, LocationChoice, Watson

MAX_GAUSSIANS = 4096


@dataclass(frozen=True, eq=False)
class Spectral:
    """One source's log power at unit level, in mel bands and in bins. The two GMMs share indices and weights."""

    bands: Gmm
    bins: Gmm


@dataclass(frozen=True, eq=False)
class Model:
    """``speech.bands`` is also the factorial model's clean-speech GMM. Each recording takes its likeliest location."""

    framing: Framing
    speech: Spectral
    noise: Spectral
    locations: tuple[Location, ...]
    speakers: Mapping[str, Spectral] = field(default_factory=dict)

    def __post_init__(self) -> None:
        bins = self.framing.num_bins
        for source in (self.speech, self.noise, *self.speakers.values()):
            size = len(source.bands.weights)
            if (
                source.bands.means.shape[1] != self.num_bands
                or source.bins.means.shape != (size, bins)
                or size > MAX_GAUSSIANS
            ):
                raise ValueError("its GMMs do not fit its front end")
        mixtures = [mixture for location in self.locations for mixture in (location.speech, location.noise)]
        for weights, centres, concentrations in mixtures:
            shape = (bins, weights.shape[-1])
            if not (
                weights.shape == concentrations.shape == shape
                and centres.shape == (*shape, 3)
                and (concentrations > 0).all()
            ):
                raise ValueError("its location models do not fit its front end")
        if not mixtures or not 2 <= self.num_bands <= bins // 4 or 2 * self.framing.shift > self.framing.length:
            raise ValueError("it lacks a location model, or has an impossible front end")

    @property
    def num_bands(self) -> int:
        return self.speech.bands.means.shape[1]

    @property
    def settings(self) -> dict[str, float]:
        """Under the names of the extractors' settings."""
        return {
            "stft_length": self.framing.length / SAMPLING_RATE,
            "stft_shift": self.framing.shift / SAMPLING_RATE,
            "num_bands": self.num_bands,
            "num_gaussians": len(self.speech.bands.weights),
            "num_location_components": self.locations[0].speech.weights.shape[1],
        }

    @functools.cached_property
    def bands(self) -> maps.Bands:
        return maps.mel_bands(self.framing.num_bins, self.num_bands)

    @functools.cached_property
    def choice(self) -> LocationChoice:
        return LocationChoice(self.locations)

    def likeliest_location(self, stft: np.ndarray) -> int:
        return int(self.choice.log_likelihoods(stft).argmax()) if len(self.locations) > 1 else 0

    def save(self, path: str | Path) -> None:
        """Writes the file that the setting ``model`` takes."""
        arrays = {}
        sources = {"speech": self.speech, "noise": self.noise}
        sources |= {f"speaker{index}": source for index, source in enumerate(self.speakers.values())}
        for name, source in sources.items():
            arrays[f"{name}.weights"] = source.bands.weights
            arrays[f"{name}.bands"] = np.stack([source.bands.means, source.bands.variances])
            arrays[f"{name}.bins"] = np.stack([source.bins.means, source.bins.variances]).astype(np.float16)
        for name in ("speech", "noise"):
            for part in Watson._fields:
                arrays[f"location.{name}.{part}"] = np.stack(
                    [getattr(getattr(each, name), part) for each in self.locations]
                )
        arrays["location.measured"] = np.array([location.measured for location in self.locations])
        settings = {
            "frame_length": self.framing.length,
            "frame_shift": self.framing.shift,
            "speakers": list(self.speakers),
        }
        archive.write(Path(path), "gmm", settings, arrays)

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        """Read a file, or the bundled model."""
        with archive.read(path, "gmm") as (settings, arrays):

            def source(name: str) -> Spectral:
                return Spectral(
                    *(Gmm(arrays[f"{name}.weights"], *arrays[f"{name}.{part}"]) for part in ("bands", "bins"))
                )

            mixtures = [
                map(Watson, *(arrays[f"location.{name}.{part}"] for part in Watson._fields), strict=True)
                for name in ("speech", "noise")
            ]
            return cls(
                Framing(int(settings["frame_length"]), int(settings["frame_shift"])),
                source("speech"),
                source("noise"),
                tuple(map(Location, *mixtures, map(bool, arrays["location.measured"]), strict=True)),
                {name: source(f"speaker{index}") for index, name in enumerate(settings["speakers"])},
            )
