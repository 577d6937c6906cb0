"""Speech presence: how much of each mel band is speech, from anywhere and however quiet."""

import functools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lhotse_enh.audio.block import BAND_HERTZ, FRAME, FRAMING, NUM_BANDS, Block
from lhotse_enh.dsp import compiled, floors, maps, mel
from lhotse_enh.dsp.arrays import empty, zeros
from lhotse_enh.dsp.compiled import f32, kernel
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.models.archive import BUNDLED
from lhotse_enh.nn.networks import PresenceNetwork
from lhotse_enh.nn.stage import Past

LOWEST, HIGHEST = np.searchsorted(BAND_HERTZ, (150, 5000))  # below is hum, and above many recordings are empty
SPEECH_BANDS = slice(LOWEST, HIGHEST)
LEVEL_SCALE = 0.3, 1.0  # the network hears the first times the log power, plus the second
_DIRECTIONAL = 300, 7500  # hertz
_PAUSE = round(0.6 * SAMPLING_RATE / FRAME) | 1  # frames; a dip that lasts longer is a quieter turn, or no speech
USUAL_RANGE = 10.0  # in power: how far below the loudest speech the network still expects speech
_MAX_BOOST = 1000.0  # in power
_ECHO_FRAMES, _ECHO = 3, 0.3  # what a room with an RT60 of 0.85 s leaves of a frame's power so much later
_CLEAR = 0.5  # the share of a frame that is speech
_FAINTEST = 0.01  # of the loudest speech near by, in power


@dataclass(frozen=True, eq=False)
class Presence:
    """Maps are (bands, frames), on a block's frames."""

    powers: np.ndarray  # the mean over the microphones
    mask: np.ndarray  # the speech's share of that
    peaks: np.ndarray  # (frames,) the power of the loudest sound near by, on both sides
    quiet: np.ndarray  # (frames,) bool: that is far below the block's loudest
    direct: np.ndarray  # the power that is surely speech and no echo of earlier speech, which a method may remove
    speaking: np.ndarray  # (frames,) bool: clear speech
    onsets: np.ndarray  # high where speech has just begun, and so comes before its echoes

    @classmethod
    def of(cls, powers: np.ndarray, mask: np.ndarray, peaks: np.ndarray, quiet: np.ndarray) -> Presence:
        direct, onsets, speaking = np.empty_like(powers), np.empty_like(powers), np.empty_like(quiet)
        _describe(powers, mask, peaks, direct, onsets, speaking)
        return cls(powers, mask, peaks, quiet, direct, speaking, onsets)

    @cached_property
    def weights(self) -> np.ndarray:
        """(frames, bins) for localisation."""
        return self.last_weights(len(self.peaks))

    def last_weights(self, frames: int) -> np.ndarray:
        return self.onsets[:, -frames:].T @ _spreading()


@kernel
def _describe(
    powers: np.ndarray,
    mask: np.ndarray,
    peaks: np.ndarray,
    direct: np.ndarray,
    onsets: np.ndarray,
    speaking: np.ndarray,
) -> None:
    frames, floor = len(peaks), f32(floors.POWER)
    speech, heard = zeros(_ECHO_FRAMES + frames), empty(2 + frames)  # each after the frames before the first
    surplus, total = zeros(frames), zeros(frames)
    for band in range(len(powers)):
        heard[0] = heard[1] = powers[band, 0] + floor
        for t in range(frames):
            speech[_ECHO_FRAMES + t] = powers[band, t] * mask[band, t] * mask[band, t]
            heard[2 + t] = powers[band, t] + floor
        for t in range(frames):
            direct[band, t] = max(speech[_ECHO_FRAMES + t] - f32(_ECHO) * speech[t], f32(0))
        for t in range(frames):
            share, rise = mask[band, t], f32(2) * heard[2 + t] / (heard[2 + t] + f32(0.5) * (heard[1 + t] + heard[t]))
            onsets[band, t] = share * share * share * rise * rise * f32(heard[2 + t] > f32(11) * floor)
        for t in range(frames if LOWEST <= band < HIGHEST else 0):
            surplus[t] += compiled.sqrt(direct[band, t]) - f32(_CLEAR) * compiled.sqrt(powers[band, t])
            total[t] += direct[band, t]
    for t in range(frames):
        speaking[t] = surplus[t] > 0 and total[t] / (HIGHEST - LOWEST) > _FAINTEST * peaks[t] + floor


@functools.cache
def _spreading() -> np.ndarray:
    """(bands, bins), over the frequencies that carry direction."""
    used = (FRAMING.frequencies >= _DIRECTIONAL[0]) & (FRAMING.frequencies <= _DIRECTIONAL[1])
    return np.ascontiguousarray((mel.spreading(FRAMING.num_bins, NUM_BANDS) * used[:, None]).T / used.sum(), f32)


@functools.cache
def bundled(name: str = "presence") -> PresenceNetwork:
    return PresenceNetwork.load(BUNDLED / f"{name}.npz")


def detect(block: Block) -> Presence:
    """The network takes what is far quieter than the rest for background, so quiet stretches are turned up first."""
    powers = block.band_powers.sum(0) / len(block.audio)
    mask, peaks, sounding = np.zeros_like(powers), np.zeros(powers.shape[1], f32), block.sounding
    quiet = np.zeros_like(sounding)
    if sounding.any():
        heard = powers.compress(sounding, 1)
        peaks[sounding] = near = _bridge_pauses(heard[SPEECH_BANDS].mean(0)) + f32(floors.POWER)
        loud = np.partition(near, index := len(near) * 9 // 10)[index]
        boost = (loud / f32(USUAL_RANGE) / near).clip(1, _MAX_BOOST)
        quiet[sounding] = boost > 1
        boost *= f32(sounding.mean() * near.sum() / (near @ boost))  # back to unit level, digital silence aside
        mask[:, sounding] = speech_mask(bundled(), heard * boost, None)
    return Presence.of(powers, mask, peaks, quiet)


def detect_in_output(powers: np.ndarray, heard: Presence) -> Presence:
    """In a method's (bands, frames) powers. What is faint is judged by the input, in which ``heard`` was found."""
    level = maps.mel_bands(FRAMING.num_bins, NUM_BANDS).widths @ powers.mean(1) + f32(floors.POWER)
    return Presence.of(powers, speech_mask(bundled(), powers / level, None), heard.peaks, heard.quiet)


def speech_mask(network: PresenceNetwork, powers: np.ndarray, past: Past | None) -> np.ndarray:
    return maps.mask_gains(network.stage(maps.log(powers, *LEVEL_SCALE)[None], past)[0][0], 0.0, 1.0)


def _bridge_pauses(powers: np.ndarray) -> np.ndarray:
    """A morphological closing: it fills the dips between syllables, and keeps the edges of turns where they are."""
    neighbours = np.arange(len(powers)) + np.arange(-(_PAUSE // 2), _PAUSE // 2 + 1)[:, None]
    return powers.take(neighbours, mode="clip").max(0).take(neighbours, mode="clip").min(0)
