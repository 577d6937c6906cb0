"""One span through one method."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lhotse_enh.analysis.localisation import WINDOW
from lhotse_enh.analysis.plan import Span
from lhotse_enh.analysis.planner import with_context
from lhotse_enh.audio.block import Block
from lhotse_enh.audio.repair import at_unit_level
from lhotse_enh.audio.stretches import inside
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.stft import Framing, channel_groups
from lhotse_enh.engine.piece import Piece
from lhotse_enh.methods.base import Estimate, Method, Steered

TOO_SHORT = 0.6, 1.2  # seconds of sound: with less than the first, a vowel cannot be told from steady noise
_MUTED = 1e-3  # amplitude gain


@dataclass(frozen=True)
class Aimed:
    """A span with its context, ``length`` samples from position ``origin`` on.

    Frames of digital silence would spoil every mean that a method takes, so ``steered`` holds only the others.
    """

    span: Span
    block: Block
    framing: Framing
    steered: Steered
    sounding: np.ndarray  # (frames,) bool
    origin: int
    length: int
    level: float  # that the steered frames had in the block

    @property
    def centres(self) -> np.ndarray:
        return self.origin + self.framing.shift * np.arange(len(self.sounding))

    @cached_property
    def share(self) -> float:
        """The method's share of the output. The rest is the first microphone, so a scrap of speech is never lost."""
        seconds = int(np.count_nonzero(self.sounding)) * self.framing.shift / SAMPLING_RATE
        return min(max((seconds - TOO_SHORT[0]) / (TOO_SHORT[1] - TOO_SHORT[0]), 0.0), 1.0)

    def run(self, method: Method) -> Piece:
        share = f32(self.share)
        first = self.steered.stft[:, 0] * (1 - share) if share < 1 else None
        estimate = method(self.steered)
        if first is not None:
            bin_gains = estimate.gains(with_bands=False)[:, None] * f32(share * estimate.level)
            band_gains = None if estimate.band_gains is None else share * estimate.band_gains + 1 - share
            first += np.multiply(estimate.beam, bin_gains, out=estimate.beam)
            estimate = Estimate(first, None, band_gains)
        if method.needs.silences and estimate.band_gains is not None:
            estimate.band_gains[:, self.steered.silent] *= _MUTED
        return self.piece(estimate)

    def piece(self, estimate: Estimate) -> Piece:
        """Of an estimate for the steered frames."""
        if not self.sounding.all():
            places = (np.cumsum(self.sounding) - 1).clip(0)
            gains = (
                None if each is None else each.take(places, 1) for each in (estimate.bin_gains, estimate.band_gains)
            )
            estimate = Estimate(estimate.beam.take(places, 2) * self.sounding, next(gains), next(gains), estimate.level)
        estimate = replace(estimate, level=estimate.level * self.level)
        return Piece(self.span, self.block, self.framing, estimate, self.origin, self.length)


def aim(
    block: Block, span: Span, framing: Framing, rows: list[int] | None = None, gains: np.ndarray | None = None
) -> Aimed:
    """Steer the block's microphones, or take ``rows`` of them unsteered, after amplitude ``gains`` by frame."""
    thorough = rows is None and len(block.audio) > 2
    first, last = with_context(span.start, span.stop, span.margin, block.origin, block.end)
    audio, level = block.part(first, last), 1.0
    if rows is not None:
        audio = audio[rows]
    if gains is not None:
        audio = audio * np.interp(np.arange(first, last), block.centres, gains).astype(f32)
    if last - first < block.audio.shape[1] or rows is not None or gains is not None:
        audio, level = at_unit_level(audio)
    centres = first + framing.shift * np.arange(framing.num_frames(last - first))
    delays = span.delays if span.track is None else span.track.take((centres - block.origin) // WINDOW, 0, mode="clip")
    delays = delays if rows is None else np.zeros(len(rows))
    stft, sounding = framing.steer(audio, delays), framing.sounding(audio, len(centres))
    if not sounding.any():
        sounding[0] = True
    if not sounding.all():
        share = f32(np.sqrt(sounding.mean()))
        stft, level = stft.compress(sounding, 3) * share, level / float(share)
    silent, groups = inside(centres, span.silent, -framing.length), channel_groups(len(audio))
    interferer = (
        None if span.interferer is None else np.bincount(groups, span.interferer - span.delays) / np.bincount(groups)
    )
    steered = Steered(stft, silent[sounding], interferer, span.speaker, thorough)
    return Aimed(span, block, framing, steered, sounding, first, last - first, level)
