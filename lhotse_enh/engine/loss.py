"""The measure of lost speech that the guarantee rests on, offline and live."""

from typing import NamedTuple

import numpy as np

from lhotse_enh.analysis.presence import SPEECH_BANDS, Presence
from lhotse_enh.dsp import floors, maps
from lhotse_enh.dsp.compiled import f32

SMEAR = 2  # frames either way over which a method's longer frames spread a sound
SYLLABLE = 4  # lost frames that count
MASK_FLOOR = 0.1  # the last remedy's least amplitude gain
_LOST = 0.25  # of a frame's speech, in amplitude; methods keep over twice this of a talker at whom they are aimed
_LOST_IF_QUIET = 0.45  # in a quiet turn a method fails by degrees, and is relieved sooner


class Expected(NamedTuple):
    """The speech that the microphones hear."""

    amplitudes: np.ndarray  # (speech bands, frames)
    needed: np.ndarray  # (frames,) how much of their sum the output must hold

    @classmethod
    def of(cls, presence: Presence) -> Expected:
        amplitudes = np.sqrt(maps.smooth(presence.direct[SPEECH_BANDS], SMEAR) / f32(2 * SMEAR + 1))
        return cls(amplitudes, np.where(presence.quiet, _LOST_IF_QUIET, _LOST) * amplitudes.sum(0))

    def met_by(self, output: np.ndarray, frames: slice = slice(None)) -> np.ndarray:
        """Flags those of the ``frames`` whose speech is in the output's (bands, frames) powers."""
        return np.minimum(np.sqrt(output[SPEECH_BANDS]), self.amplitudes[:, frames]).sum(0) > self.needed[frames]


def clearest_row(band_powers: np.ndarray, mask: np.ndarray, frames: np.ndarray | bool = True) -> int:
    """Of (microphones, bands, frames) powers, the one with most of the flagged frames' speech against its noise."""
    powers, mask = band_powers[:, SPEECH_BANDS], mask[SPEECH_BANDS]
    speech, noise = (powers * (mask * frames)).sum((1, 2)), (powers * (1 - mask)).sum((1, 2))
    return int(np.argmax(speech / np.sqrt(noise + floors.POWER)))
