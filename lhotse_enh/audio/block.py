"""A few seconds of audio from microphones that work together, and the spectra on which they are analysed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lhotse_enh.audio.repair import Repair, untouched
from lhotse_enh.dsp import coherence, mel
from lhotse_enh.dsp.stft import Framing

FRAMING = Framing(640, 400)  # the presence network's
FRAME = FRAMING.shift
NUM_BANDS = 48
BAND_HERTZ = mel.hertz(mel.band_centres(NUM_BANDS))


def band_powers_of(spectra: np.ndarray) -> np.ndarray:
    return mel.pooling(FRAMING.num_bins, NUM_BANDS) @ coherence.powers(spectra).transpose(0, 2, 1)


@dataclass(frozen=True, eq=False)
class Block:
    """Repaired audio at unit level from position ``origin`` on. Positions count samples from the excerpt's start."""

    audio: np.ndarray  # (working microphones, samples)
    repair: Repair
    level: float  # that it had
    origin: int

    @classmethod
    def of(cls, audio: np.ndarray, origin: int = 0, repair: Repair | None = None) -> Block:
        repair = repair or untouched(len(audio))
        repaired, level = repair.apply(audio)
        return cls(repaired, repair, level, origin)

    @property
    def end(self) -> int:
        return self.origin + self.audio.shape[1]

    def part(self, start: int, stop: int) -> np.ndarray:
        return np.ascontiguousarray(self.audio[:, start - self.origin : stop - self.origin])

    @cached_property
    def centres(self) -> np.ndarray:
        """The position of each frame's middle."""
        return self.origin + FRAME // 2 + FRAME * np.arange(max(1, self.audio.shape[1] // FRAME))

    @cached_property
    def spectra(self) -> np.ndarray:
        """(microphones, frames, bins)."""
        return FRAMING.spectra(self.audio, 0, len(self.centres), FRAME // 2)

    @cached_property
    def band_powers(self) -> np.ndarray:
        """(microphones, bands, frames)."""
        return band_powers_of(self.spectra)

    @cached_property
    def first_powers(self) -> np.ndarray:
        """The first microphone's ``band_powers``, without the work for the others."""
        return replace(self, audio=self.audio[:1]).band_powers[0]

    @cached_property
    def sounding(self) -> np.ndarray:
        """Flags the frames that are not digital silence."""
        return FRAMING.sounding(self.audio, len(self.centres), FRAME // 2)
