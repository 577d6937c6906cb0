"""Features with no resynthesis: the log-mel spectrum of the beam, plus the method's band gains."""

from collections.abc import Iterable, Iterator

import numpy as np

from lhotse_enh.audio.reading import Reader, length_at, resample_blocks
from lhotse_enh.dsp import maps, mel
from lhotse_enh.engine.high_band import HighBand
from lhotse_enh.engine.mixing import FADE, edges, fade_together
from lhotse_enh.engine.piece import Piece
from lhotse_enh.extractors.config import FbankOptions
from lhotse_enh.extractors.fbank import FLOOR, power_blocks


def direct_features(pieces: Iterable[Piece], reader: Reader, options: FbankOptions) -> Iterator[np.ndarray]:
    """Where spans meet or overlap, their band powers add."""
    num_samples = length_at(reader.excerpt, options.sampling_rate)
    high_band = HighBand.of(reader, options.sampling_rate)
    ratio = reader.rate / options.sampling_rate
    step, centre = options.hop * ratio, (options.window / 2 - options.lead) * ratio  # frame j is at j * step + centre
    reach = FADE + 2 * options.window * ratio

    def part(piece: Piece) -> tuple[float, float, int, np.ndarray]:
        first = max(0, int((piece.span.start - reach) // step))
        start, stop = round(first * step), min(round(piece.span.stop + reach), reader.length)
        length = num_samples - first * options.hop if stop == reader.length else int((stop - start) / ratio)
        if high_band is None:
            samples = piece.samples(with_bands=False)[start - piece.origin : stop - piece.origin]
            beam = list(resample_blocks([samples], reader.rate, options.sampling_rate, length))
        else:
            beam = [high_band.samples(piece, first * options.hop, first * options.hop + length, with_bands=False)]
        powers = np.concatenate(list(power_blocks(beam, options)))
        if piece.estimate.band_gains is not None:
            places = (start + centre + step * np.arange(len(powers)) - piece.origin) / piece.framing.shift
            powers *= _feature_gains(powers, piece.estimate.band_gains, places, options)
        begin, end = edges(piece.span, reader.length)
        return (begin - centre) / step, (end - centre) / step, first, powers

    for powers in fade_together(map(part, pieces), options.num_frames(num_samples), FADE / step):
        yield np.log(np.maximum(powers, FLOOR))


def _feature_gains(powers: np.ndarray, gains: np.ndarray, places: np.ndarray, options: FbankOptions) -> np.ndarray:
    """From (bands, frames) amplitude gains to those on mel ``powers``, whose frames lie at ``places`` among theirs.

    Bins above the method's bands get the gain of the last one.
    """
    gains = maps.at_frames(
        mel.between_bands(len(gains), options.num_mel_bins, options.low_freq, options.top_freq) @ gains, places
    )
    on_bands = gains.T if options.use_fft_mag else np.square(gains.T)
    if options.use_energy:
        return np.c_[(powers[:, 1:] * gains.T**2).sum(1) / powers[:, 1:].sum(1), on_bands]
    return on_bands
