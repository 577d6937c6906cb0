"""The measure of lost speech that the guarantee rests on, offline and live."""

import numpy as np

from lhotse_enh.analysis.presence import SPEECH_BANDS, Presence
from lhotse_enh.dsp import compiled, floors, maps
from lhotse_enh.dsp.arrays import empty, zeros
from lhotse_enh.dsp.compiled import f32, kernel

SMEAR = 2  # frames either way over which a method's longer frames spread a sound
SYLLABLE = 4  # lost frames that count
MASK_FLOOR = 0.1  # the last remedy's least amplitude gain
_LOST = 0.25  # of a frame's speech, in amplitude; methods keep over twice this of a talker at whom they are aimed
_LOST_IF_QUIET = 0.45  # in a quiet turn a method fails by degrees, and is relieved sooner


def is_kept(presence: Presence, output: np.ndarray, first: int = 0) -> np.ndarray:
    """Flags the frames, from ``first`` on, whose speech is in the output's (bands, frames) powers."""
    speech = maps.smooth(presence.direct[SPEECH_BANDS], SMEAR)
    return _surplus(speech, presence.quiet, output[SPEECH_BANDS], first) > 0


@kernel
def _surplus(speech: np.ndarray, quiet: np.ndarray, output: np.ndarray, first: int) -> np.ndarray:
    """The speech's amplitude that the output holds, less what it must hold."""
    frames = output.shape[1]
    needed, surplus = empty(frames), zeros(frames)
    for t in range(frames):
        needed[t] = _LOST_IF_QUIET if quiet[first + t] else _LOST
    for band in range(len(output)):
        heard = speech[band, first:]
        for t in range(frames):
            amplitude = compiled.sqrt(heard[t] * f32(1 / (2 * SMEAR + 1)))
            surplus[t] += min(compiled.sqrt(output[band, t]), amplitude) - needed[t] * amplitude
    return surplus


def clearest_row(band_powers: np.ndarray, mask: np.ndarray, frames: np.ndarray | bool = True) -> int:
    """Of (microphones, bands, frames) powers, the one with most of the flagged frames' speech against its noise."""
    powers, mask = band_powers[:, SPEECH_BANDS], mask[SPEECH_BANDS]
    speech, noise = (powers * (mask * frames)).sum((1, 2)), (powers * (1 - mask)).sum((1, 2))
    return int(np.argmax(speech / np.sqrt(noise + floors.POWER)))
