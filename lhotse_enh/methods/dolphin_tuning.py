"""DOLPHIN's weights on each piece of evidence."""

import functools
from dataclasses import dataclass, replace

from lhotse_enh.methods.base import NOISE_FLOOR


@dataclass(frozen=True)
class Tuning:
    """How far each piece of evidence is believed. The defaults are the paper's: all of it, once."""

    bias: float = 0.0  # added to the location's log odds
    contrast: float = 0.0  # weight of the other talker's direction, where that is known; see channels.add_contrast
    band_location: float = 1.0  # their weight once pooled into bands, where many bins have voted
    softening: float = 1.0  # multiplies the temperature
    speech_lift: float = 0.0  # added to the speech's estimated log level
    noise_colour: float = 0.0  # how far the noise GMM moves to the recording's mean noise spectrum
    bin_spectral: float = 1.0  # weight of the full-resolution Gaussians in a bin's log odds
    band_vote: float = 0.0  # weight of its band's log odds
    stride: int = 1  # frames that share one search, which their overlap allows
    thinning: int = 1  # of a large GMM, one Gaussian in so many is searched; broad posteriors need no more
    prior: float = 1.0  # weight of the log odds that start the fit to the recording
    evidence_weight: float = 1.0  # weight of that fit's evidence
    mmse: float = 1.0  # exponent of the MMSE gain
    mask: float = 0.0  # exponent of the final mask, as a second gain
    noise_floor: float | None = None  # see Estimate.with_floor

    @functools.cached_property
    def in_a_stream(self) -> Tuning:
        """The noise so far is often the talker's own soft sounds, so it is believed less, and taken away less."""
        colour, prior = min(self.noise_colour, 0.4), min(self.prior, 0.9)
        return replace(self, noise_colour=colour, prior=prior, bias=self.bias + 0.15, mmse=0.75 * self.mmse)


PAPER = Tuning()
_MEASURED = Tuning(bias=-0.5, band_location=3.5, noise_colour=0.75, stride=2, prior=1.3, evidence_weight=0.9)
_GENERIC = Tuning(bias=-0.5, band_location=2.5, softening=5.0, noise_colour=1.25, stride=2, evidence_weight=1.5)
TUNINGS = {  # by whether the location model is measured, and whether the gains are direct
    (True, False): replace(_MEASURED, speech_lift=3.0, bin_spectral=0.5, band_vote=0.1, mmse=0.7, mask=0.1),
    (True, True): replace(_MEASURED, speech_lift=1.0, band_vote=0.3, mmse=0.3, mask=0.25, noise_floor=NOISE_FLOOR),
    (False, False): replace(_GENERIC, speech_lift=2.0, bin_spectral=1.5, band_vote=0.2, prior=1.3, mmse=0.4, mask=0.2),
    (False, True): replace(
        _GENERIC, speech_lift=1.0, band_vote=0.8, thinning=2, prior=0.7, mmse=0.3, mask=0.25, noise_floor=NOISE_FLOOR
    ),
}
AGAINST_A_SPEAKER = replace(  # when supervisions say that the noise is another talker, and no model knows the room
    _GENERIC,
    bias=-0.9,
    contrast=2.5,
    softening=3.5,
    speech_lift=1.0,
    noise_colour=0.35,
    bin_spectral=0.5,
    band_vote=0.5,
    prior=2.1,
    mmse=0.2,
    mask=0.2,
    noise_floor=NOISE_FLOOR,
)
