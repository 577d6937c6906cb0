"""Speech presence: how much of each mel band is speech, from anywhere and however quiet."""

import functools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lhotse_enh.audio.block import BAND_HERTZ, FRAME, FRAMING, NUM_BANDS, Block
from lhotse_enh.dsp import floors, maps, mel
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.conditioning import LEVEL_MEMORY
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.running import RunningMean
from lhotse_enh.models.archive import BUNDLED
from lhotse_enh.nn.networks import PresenceNetwork
from lhotse_enh.nn.stage import Past

SPEECH_BANDS = slice(*np.searchsorted(BAND_HERTZ, (150, 5000)))  # below is hum, and above many recordings are empty
_DIRECTIONAL = 300, 7500  # hertz
_PAUSE = round(0.6 * SAMPLING_RATE / FRAME) | 1  # frames; a dip that lasts longer is a quieter turn, or no speech
_USUAL_RANGE = 10.0  # in power: how far below the loudest speech the network still expects speech
_MAX_BOOST = 1000.0  # in power
_ECHO_FRAMES, _ECHO = 3, 0.3  # what a room with an RT60 of 0.85 s leaves of a frame's power so much later
_CLEAR = 0.5  # the share of a frame that is speech
_FAINTEST = 0.01  # of the loudest speech near by, in power
_FORGOTTEN = 0.8  # of a stream's loudest sound, after each frame: 20 dB in half a second
LIVE_FRAMES = 32  # that a stream's result covers: more than a step of any method, and its frames


@dataclass(frozen=True, eq=False)
class Presence:
    """Maps are (bands, frames), on a block's frames."""

    powers: np.ndarray  # the mean over the microphones
    mask: np.ndarray  # the speech's share of that
    peaks: np.ndarray  # (frames,) the power of the loudest sound near by, on both sides
    quiet: np.ndarray  # (frames,) bool: that is far below the block's loudest

    @cached_property
    def direct(self) -> np.ndarray:
        """The power that is surely speech and no echo of earlier speech, which a method may rightly remove."""
        speech = self.powers * self.mask * self.mask
        speech[:, _ECHO_FRAMES:] -= f32(_ECHO) * speech[:, :-_ECHO_FRAMES]
        return np.maximum(speech, 0, out=speech)

    @cached_property
    def speaking(self) -> np.ndarray:
        """Flags the frames of clear speech."""
        speech, total = (np.sqrt(each[SPEECH_BANDS]).sum(0) for each in (self.direct, self.powers))
        return (speech > _CLEAR * total) & (self.direct[SPEECH_BANDS].mean(0) > _FAINTEST * self.peaks + floors.POWER)

    @cached_property
    def weights(self) -> np.ndarray:
        """(frames, bins) for localisation: high where speech has just begun, since onsets come before their echoes."""
        powers, mask = self.powers, self.mask
        padded = np.hstack([powers[:, :1], powers[:, :1], powers]) + floors.POWER
        onsets = 2 * padded[:, 2:] / (padded[:, 2:] + 0.5 * (padded[:, 1:-1] + padded[:, :-2]))
        return (mask * mask * mask * onsets * onsets * (powers > 10 * floors.POWER)).T @ _spreading()


@functools.cache
def _spreading() -> np.ndarray:
    """(bands, bins), over the frequencies that carry direction."""
    used = (FRAMING.frequencies >= _DIRECTIONAL[0]) & (FRAMING.frequencies <= _DIRECTIONAL[1])
    return np.ascontiguousarray((mel.spreading(FRAMING.num_bins, NUM_BANDS) * used[:, None]).T / used.sum(), f32)


@functools.cache
def _network(name: str = "presence") -> PresenceNetwork:
    return PresenceNetwork.load(BUNDLED / f"{name}.npz")


def detect(block: Block) -> Presence:
    """The network takes what is far quieter than the rest for background, so quiet stretches are turned up first."""
    powers = block.band_powers.mean(0)
    mask, peaks, sounding = np.zeros_like(powers), np.zeros(powers.shape[1], f32), block.sounding
    quiet = np.zeros_like(sounding)
    if sounding.any():
        heard = powers.compress(sounding, 1)
        peaks[sounding] = near = _bridge_pauses(heard[SPEECH_BANDS].mean(0)) + f32(floors.POWER)
        loud = np.partition(near, index := len(near) * 9 // 10)[index]
        boost = (loud / f32(_USUAL_RANGE) / near).clip(1, _MAX_BOOST)
        quiet[sounding] = boost > 1
        boost *= f32(sounding.mean() * near.sum() / (near @ boost))  # back to unit level, digital silence aside
        mask[:, sounding] = _mask(_network(), heard * boost, None)
    return Presence(powers, mask, peaks, quiet)


class LivePresence:
    """The same for a stream. Its result covers the last few frames, at the stream's own scale times ``1 / level``."""

    def __init__(self) -> None:
        self._network, self._past = _network("live-presence"), Past()
        self._power, self._peak = RunningMean(LEVEL_MEMORY / FRAME), 0.0
        self._maps = np.zeros((2 * NUM_BANDS + 1, LIVE_FRAMES))  # powers, mask and peaks

    @property
    def level(self) -> float:
        return max(math.sqrt(self._power.value), 1e-15)

    def __call__(self, powers: np.ndarray) -> Presence:
        """Takes the (bands, frames) powers of an even number of new frames."""
        count = powers.shape[1]
        if mean := float(maps.mel_bands(FRAMING.num_bins, NUM_BANDS).widths @ powers.sum(1)) / count:
            self._power.add(mean, count)
        scale, peaks = self.level**-2, powers[SPEECH_BANDS].mean(0)
        for frame in range(count):
            peaks[frame] = self._peak = max(peaks[frame], _FORGOTTEN * self._peak)
        mask = _mask(self._network, (powers * scale).astype(f32), self._past)
        self._maps = np.hstack([self._maps[:, count:], np.vstack([powers, mask, peaks])])
        powers, peaks = ((each * scale).astype(f32) for each in (self._maps[:NUM_BANDS], self._maps[-1]))
        return Presence(powers, self._maps[NUM_BANDS:-1].astype(f32), peaks, peaks * _USUAL_RANGE < 1)


def scaled_levels(log_powers: Any) -> Any:
    """The network's input, from an array or a tensor."""
    return 0.3 * log_powers + 1


def _mask(network: PresenceNetwork, powers: np.ndarray, past: Past | None) -> np.ndarray:
    levels = scaled_levels(np.log(powers + f32(floors.POWER)))
    return maps.mask_gains(network.stage(levels[None], past)[0][0], 0.0, 1.0)


def _bridge_pauses(powers: np.ndarray) -> np.ndarray:
    """A morphological closing: it fills the dips between syllables, and keeps the edges of turns where they are."""
    neighbours = (np.arange(len(powers)) + np.arange(-(_PAUSE // 2), _PAUSE // 2 + 1)[:, None]).clip(0, len(powers) - 1)
    return powers[neighbours].max(0)[neighbours].min(0)
