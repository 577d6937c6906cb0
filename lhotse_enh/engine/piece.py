"""One span's share of the output."""

from dataclasses import dataclass, replace

import numpy as np

from lhotse_enh.analysis.plan import Span
from lhotse_enh.audio.block import NUM_BANDS, Block
from lhotse_enh.dsp import maps
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.methods.base import Estimate


@dataclass(frozen=True)
class Piece:
    """An estimate of ``length`` samples from position ``origin`` on, which reach past the span where they can."""

    span: Span
    block: Block  # that it was made from, and whose level the estimate has
    framing: Framing
    estimate: Estimate
    origin: int
    length: int

    @property
    def centres(self) -> np.ndarray:
        return self.origin + self.framing.shift * np.arange(self.estimate.beam.shape[2])

    def samples(self, with_bands: bool = True) -> np.ndarray:
        """At the recording's level. Without the band gains, those are still to be applied."""
        samples = self.framing.synthesise(self.estimate.beam, self.estimate.gains(with_bands), self.length)
        return np.multiply(samples, f32(self.block.level * self.estimate.level), out=samples)

    def band_powers(self) -> np.ndarray:
        """(bands, frames) on the block's own frames and at its level, with zeros outside the span."""
        estimate, centres = self.estimate, self.block.centres
        powers = estimate.band_powers(NUM_BANDS)
        within = (centres >= self.span.start) & (centres < self.span.stop)
        return maps.at_frames(powers, (centres - self.origin) / self.framing.shift) * (within * f32(estimate.level**2))

    def scaled(self, gains: np.ndarray) -> Piece:
        """With (bands, frames) amplitude gains that are given on the block's frames."""
        block, estimate = self.block, self.estimate
        places = np.interp(self.centres, block.centres, np.arange(len(block.centres)))
        gains = maps.spread(maps.at_frames(gains, places), maps.mel_bands(self.framing.num_bins, NUM_BANDS))
        return replace(self, estimate=replace(estimate, bin_gains=gains * estimate.gains(with_bands=False)))
