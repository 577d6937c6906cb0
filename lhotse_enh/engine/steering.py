"""One span through one method."""

from dataclasses import dataclass, replace

import numpy as np

from lhotse_enh.analysis.localisation import WINDOW
from lhotse_enh.analysis.spans import Block, Span
from lhotse_enh.audio import microphones
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.stft import Framing, channel_groups
from lhotse_enh.methods.base import Estimate, Method, Steered

MARGIN = SAMPLING_RATE  # context for the method, on either side of a span
SUPERVISED_MARGIN = 2 * SAMPLING_RATE  # long enough to hear the neighbouring speakers alone
_LEAST = 3 * SAMPLING_RATE  # a short span gets more context, up to this much audio in all
_TOO_SHORT = 0.6, 1.2  # seconds of sound: with less than the first, a vowel cannot be told from steady noise
_MUTED = 1e-3  # amplitude gain


@dataclass(frozen=True)
class Aimed:
    """A span with its context, ``length`` samples from position ``origin`` on.

    Frames of digital silence would spoil every mean that a method takes, so ``steered`` holds only the others.
    """

    framing: Framing
    steered: Steered
    sounding: np.ndarray  # (frames,) bool
    origin: int
    length: int
    level: float  # that the steered frames had in the block

    @property
    def share(self) -> float:
        """The method's share of the output. The rest is the first microphone, so a scrap of speech is never lost."""
        return float(np.interp(self.sounding.sum() * self.framing.shift / SAMPLING_RATE, _TOO_SHORT, (0, 1)))

    def run(self, method: Method, mute: bool = False) -> Estimate:
        """The estimate for all frames, at the block's level. ``mute`` silences those where only others talk."""
        estimate, share = method(self.steered), f32(self.share)
        if share < 1:
            bin_gains = estimate.gains(with_bands=False)[:, None] * f32(estimate.level)
            beam = share * estimate.beam * bin_gains + (1 - share) * self.steered.stft[:, 0]
            estimate = Estimate(
                beam, None, None if estimate.band_gains is None else share * estimate.band_gains + 1 - share
            )
        if mute and estimate.band_gains is not None:
            estimate.band_gains[:, self.steered.silent] *= _MUTED
        if not self.sounding.all():
            places = (np.cumsum(self.sounding) - 1).clip(0)
            gains = (
                None if each is None else each.take(places, 1) for each in (estimate.bin_gains, estimate.band_gains)
            )
            estimate = Estimate(estimate.beam.take(places, 2) * self.sounding, next(gains), next(gains), estimate.level)
        return replace(estimate, level=estimate.level * self.level)


def aim(block: Block, span: Span, framing: Framing) -> Aimed:
    first, last = with_context(
        span.start, span.stop, SUPERVISED_MARGIN if span.silent else MARGIN, block.origin, block.end
    )
    audio, level = block.audio, 1.0
    if last - first < audio.shape[1]:
        audio, level = microphones.at_unit_level(block.part(first, last))
    centres = first + framing.shift * np.arange(framing.num_frames(last - first))
    delays = span.delays if span.track is None else span.track.take((centres - block.origin) // WINDOW, 0, mode="clip")
    stft, sounding = framing.steer(audio, delays), framing.sounding(audio, len(centres))
    if not sounding.any():
        sounding[0] = True
    if not sounding.all():
        share = f32(np.sqrt(sounding.mean()))
        stft, level = stft.compress(sounding, 3) * share, level / float(share)
    silent = np.zeros(len(centres), bool)
    for start, stop in span.silent:
        silent |= (centres >= start + framing.length) & (centres < stop - framing.length)
    groups = channel_groups(len(audio))
    interferer = (
        None if span.interferer is None else np.bincount(groups, span.interferer - span.delays) / np.bincount(groups)
    )
    return Aimed(
        framing, Steered(stft, silent[sounding], interferer, span.speaker), sounding, first, last - first, level
    )


def with_context(start: int, stop: int, margin: int, first: int, last: int) -> tuple[int, int]:
    margin = max(margin, (_LEAST - stop + start) // 2)
    return max(start - margin, first), min(stop + margin, last)
