"""What lies above the methods' 8 kHz: steered as a piece was, and given the gain that its top bands got."""

import math
from dataclasses import dataclass

import numpy as np
import soxr

from lhotse_enh.analysis.localisation import WINDOW
from lhotse_enh.audio.block import BAND_HERTZ, NUM_BANDS
from lhotse_enh.audio.reading import Reader
from lhotse_enh.dsp import coherence, floors, mel
from lhotse_enh.dsp.channels import delay_and_sum
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.engine.piece import Piece

_TOP_BANDS = (BAND_HERTZ > 6000) & (BAND_HERTZ < 7300)  # the last that the resampler passes whole
_GAINS = Framing(512, 128)  # short enough to follow a plosive, long enough for some 40 bins in those bands
_STEERING = Framing(768, 256)  # at the output's rate; whole samples of a delay are taken out before it
_MARGIN = SAMPLING_RATE // 20  # in which those frames and the resampler settle


@dataclass(frozen=True)
class HighBand:
    """Brings pieces to the rate of ``reader``, with all the band that the recording has there."""

    reader: Reader

    @classmethod
    def of(cls, reader: Reader, rate: int) -> HighBand | None:
        """None unless both the recording and an output at ``rate`` reach above the methods' band."""
        return cls(Reader(reader.excerpt, rate)) if min(rate, reader.excerpt.sampling_rate) > SAMPLING_RATE else None

    @property
    def ratio(self) -> float:
        """Output samples to a position."""
        return self.reader.rate / SAMPLING_RATE

    def samples(self, piece: Piece, start: int, stop: int, with_bands: bool = True) -> np.ndarray:
        """``piece.samples`` with the high band, from output sample ``start`` to ``stop``.

        The high band is what a round trip through the methods' rate takes from the steered microphones. The piece
        has made the same trip, so the two add up to a flat response across the resampler's transition band.
        """
        rate = self.reader.rate
        common = math.gcd(rate, SAMPLING_RATE)
        ours, theirs = SAMPLING_RATE // common, rate // common  # the two grids meet once a period
        margin = math.ceil(_MARGIN / ours)
        first, last = start // theirs - margin, math.ceil(stop / theirs) + margin
        enhanced = _between(piece.samples(with_bands), first * ours - piece.origin, last * ours - piece.origin)
        steered = self._delay_and_sum(piece, first * theirs, last * theirs)
        low = soxr.resample(steered, rate, SAMPLING_RATE)
        # A sum of microphones that do not agree is fainter than each by the root of their number, and no more.
        gains = _top_gains(enhanced, low).clip(max=math.sqrt(len(piece.block.repair.channels)))
        gains = np.interp(np.arange(len(steered)) / (self.ratio * _GAINS.shift), np.arange(len(gains)), gains)
        enhanced, low = soxr.resample(np.stack([enhanced, low], 1), SAMPLING_RATE, rate).T
        return (enhanced + gains.astype(f32) * (steered - low))[start - first * theirs : stop - first * theirs]

    def _delay_and_sum(self, piece: Piece, start: int, stop: int) -> np.ndarray:
        span, rate = piece.span, self.reader.rate
        shifts = np.rint((span.delays - span.delays[0]) * rate).astype(int)
        delays = span.delays
        if span.track is not None:
            centres = (start + _STEERING.shift * np.arange(_STEERING.num_frames(stop - start))) / self.ratio
            delays = span.track.take((centres.astype(int) - piece.block.origin) // WINDOW, 0, mode="clip")
        audio = self._repaired(piece, start, stop, shifts)
        beam = delay_and_sum(_STEERING.steer(audio, (delays - shifts / rate) * self.ratio))
        return _STEERING.synthesise(beam, np.ones(beam.shape[::2], f32), stop - start)

    def _repaired(self, piece: Piece, start: int, stop: int, shifts: np.ndarray) -> np.ndarray:
        """The microphones of the piece's block at the recording's level, each so many samples earlier."""
        reader, repair = self.reader, piece.block.repair
        shifts = shifts + round(repair.lag * self.ratio)
        first = min(max(start + int(shifts.min()), reader.first), reader.last - 1)
        last = max(min(stop + int(shifts.max()), reader.last), first + 1)
        audio, level = repair.apply(reader.read(first, last))
        rows = [_between(row, start + by - first, stop + by - first) for row, by in zip(audio, shifts, strict=True)]
        return np.stack(rows) * f32(level)


def _between(samples: np.ndarray, start: int, stop: int) -> np.ndarray:
    """``samples[start:stop]``, with zeros for what lies outside them."""
    out = np.zeros(stop - start, f32)
    within = samples[max(start, 0) : max(stop, 0)]
    out[max(-start, 0) :][: len(within)] = within
    return out


def _top_gains(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """The amplitude gain of the top bands, in each frame of ``_GAINS``."""
    pair = np.stack([after, before]) / f32(np.abs(before).max() or 1)  # so that the floor holds at any level
    powers = coherence.powers(_GAINS.spectra(pair, 0, _GAINS.num_frames(len(before))))
    kept, heard = powers @ mel.pooling(_GAINS.num_bins, NUM_BANDS)[_TOP_BANDS].sum(0)
    return np.sqrt(kept / (heard + floors.POWER))
