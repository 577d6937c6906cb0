"""What every method takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from lhotse_enh.dsp import maps, mel
from lhotse_enh.dsp.running import RunningMean
from lhotse_enh.dsp.stft import Framing

NOISE_FLOOR = 30.0  # dB; see Estimate.with_floor
MEMORY = 200  # frames over which a method that streams takes its means
RULED_OUT = -8.0  # the log odds of the target in frames where it is known to be silent


@dataclass(frozen=True)
class Steered:
    """A stretch of audio at unit level, steered so that the target reaches all channels at once."""

    stft: np.ndarray  # (bins, channels, 2, frames); a method may dereverberate it in place
    silent: np.ndarray  # (frames,) bool: supervisions say that only others talk
    interferer: np.ndarray | None = None  # (channels,) the delays left for the strongest other talker, in seconds
    speaker: str | None = None
    thorough: bool = False  # a recording on enough microphones for more work to pay
    guide: np.ndarray | None = None  # (bins, frames) log odds of the target, if the engine has dereverberated for them


@dataclass(frozen=True)
class Estimate:
    """The target is ``beam`` times amplitude gains by bin and by mel band. A method gives either or both.

    Features take the band gains directly, with no resynthesis.
    """

    beam: np.ndarray  # (bins, 2, frames)
    bin_gains: np.ndarray | None = None  # (bins, frames)
    band_gains: np.ndarray | None = None  # (bands, frames)
    level: float = 1.0  # one more gain, for everything

    def with_floor(self, decibels: float | None, running: RunningMean | None = None) -> Self:
        """Raise the gains, to keep enough of the noise for a flat floor so far below the target's mean power.

        Recognisers have never heard holes or the flicker around them, and do better when those are filled.
        A stream gives its ``running`` mean power.
        """
        if decibels is None:
            return self

        def lift(gains: np.ndarray, powers: np.ndarray, bands: maps.Bands) -> None:
            mean = maps.kept_power(gains, powers, bands)
            mean = mean if running is None else running.add(mean, gains.shape[1])
            maps.lift_gains(gains, powers, mean * 10 ** (-decibels / 10))

        if self.bin_gains is not None:
            lift(self.bin_gains, maps.power(self.beam), maps.single_bins(len(self.beam)))
        if self.band_gains is not None:
            bands = maps.mel_bands(len(self.beam), len(self.band_gains))
            lift(self.band_gains, maps.pool_power(self.beam, self.gains(with_bands=False), bands), bands)
        return self

    def band_powers(self, num_bands: int) -> np.ndarray:
        """The target's (bands, frames) power, without ``level``."""
        powers = maps.pool_power(self.beam, self.gains(with_bands=False), maps.mel_bands(len(self.beam), num_bands))
        if self.band_gains is not None:
            powers *= np.square(mel.between_bands(len(self.band_gains), num_bands) @ self.band_gains)
        return powers

    def gains(self, with_bands: bool = True) -> np.ndarray:
        """(bins, frames), without ``level``."""
        if self.band_gains is None or not with_bands:
            return np.ones(self.beam.shape[::2], np.float32) if self.bin_gains is None else self.bin_gains
        gains = maps.spread(self.band_gains, maps.mel_bands(len(self.beam), len(self.band_gains)))
        return gains if self.bin_gains is None else np.multiply(gains, self.bin_gains, out=gains)


class Listener(Protocol):
    @property
    def framing(self) -> Framing: ...
    @property
    def speech_floor(self) -> float:
        """The amplitude gain that noise gets at least, while the target talks."""

    def speech_levels(self, stfts: np.ndarray) -> np.ndarray:
        """The amplitude of the speech that comes from where each STFT is steered, on a scale of its own."""


@dataclass(frozen=True)
class Needs:
    """What a method asks of a plan, beyond the target's direction."""

    interferer: bool = False  # the other talker's direction, even where the target's is given
    silences: bool = False  # the stretches in which only others talk, to mute them
    exact_direction: bool = False  # its beam is so narrow that even a given direction must be corrected
    dereverberation: bool = False  # where the engine has to look at the STFT first, it should do that for the method
    listener: Listener | None = None  # it can tell who the main talker is


class Method(Protocol):
    @property
    def framing(self) -> Framing: ...
    @property
    def needs(self) -> Needs: ...

    def __call__(self, steered: Steered) -> Estimate: ...


Stream = Callable[[Steered], Estimate]  # takes one talker's frames a step at a time, and remembers what it has heard


class LiveMethod(Method, Protocol):
    @property
    def step(self) -> int:
        """The frames in a step."""

    def stream(self, num_channels: int) -> Stream:
        """It leaves dereverberation to the engine, which shares that among talkers."""
