"""Speech presence in a stream."""

import math

import numpy as np

from lhotse_enh.analysis.presence import HIGHEST, LOWEST, USUAL_RANGE, Presence, bundled, speech_mask
from lhotse_enh.audio.block import FRAME, FRAMING, NUM_BANDS
from lhotse_enh.dsp import maps
from lhotse_enh.dsp.compiled import f32, kernel
from lhotse_enh.dsp.conditioning import LEVEL_MEMORY
from lhotse_enh.dsp.running import RunningMean
from lhotse_enh.nn.stage import Past

_FORGOTTEN = 0.8  # of a stream's loudest sound, after each frame: 20 dB in half a second
LIVE_FRAMES = 32  # that a stream's result covers: more than a step of any method, and its frames


class LivePresence:
    """``detect`` for a stream. Its result covers the last few frames, at the stream's own scale times ``1 / level``."""

    def __init__(self) -> None:
        self._network, self._past = bundled("live-presence"), Past()
        self._power = RunningMean(LEVEL_MEMORY / FRAME)
        self._maps = np.zeros((NUM_BANDS + 1, LIVE_FRAMES))  # powers, then peaks, at the stream's own scale
        self._mask = np.zeros((NUM_BANDS, LIVE_FRAMES), f32)

    @property
    def level(self) -> float:
        return max(math.sqrt(self._power.value), 1e-15)

    def __call__(self, powers: np.ndarray, rows: np.ndarray, shares: np.ndarray) -> Presence:
        """Takes (channels, bands, frames) powers of an even number of new frames, and hears a weighted sum of rows."""
        count = powers.shape[2]
        if mean := _take_in(powers, rows, shares, maps.mel_bands(FRAMING.num_bins, NUM_BANDS).widths, self._maps):
            self._power.add(mean, count)
        scaled = (self._maps * self.level**-2).astype(f32)
        powers, peaks = scaled[:-1], scaled[-1]
        mask = speech_mask(self._network, powers[:, -count:].copy(), self._past)
        self._mask = np.concatenate([self._mask[:, count:], mask], 1)
        return Presence.of(powers, self._mask, peaks, peaks < 1 / USUAL_RANGE)


@kernel
def _take_in(powers: np.ndarray, rows: np.ndarray, shares: np.ndarray, widths: np.ndarray, held: np.ndarray) -> float:
    """The new frames and their peaks push the oldest out of those ``held``. Returns their mean power."""
    count, mean = powers.shape[2], 0.0
    for band in range(len(held)):
        for t in range(LIVE_FRAMES - count):
            held[band, t] = held[band, t + count]
    for t in range(count):
        now, loudness = LIVE_FRAMES - count + t, 0.0
        for band in range(NUM_BANDS):
            power = 0.0
            for index in range(len(rows)):
                power += shares[index] * powers[rows[index], band, t]
            held[band, now] = power
            mean += widths[band] * power / count
            loudness += power / (HIGHEST - LOWEST) * (LOWEST <= band < HIGHEST)
        held[-1, now] = max(loudness, _FORGOTTEN * held[-1, now - 1])
    return mean
