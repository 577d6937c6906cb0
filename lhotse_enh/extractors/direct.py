"""Features with no resynthesis: the log-mel spectrum of the beam, plus the method's band gains."""

from collections.abc import Iterable, Iterator

import numpy as np

from lhotse_enh.audio.reading import Reader, resample_blocks
from lhotse_enh.engine.offline import FADE, Piece, edges, fade_together
from lhotse_enh.extractors.config import FbankOptions
from lhotse_enh.extractors.fbank import FLOOR, apply_band_gains, fbank_blocks


def direct_features(pieces: Iterable[Piece], reader: Reader, shift: int, options: FbankOptions) -> Iterator[np.ndarray]:
    """``shift`` is the step of the gains' frames. Where spans meet or overlap, their band powers add."""
    excerpt = reader.excerpt
    num_samples = (excerpt.stop - excerpt.start) * options.sampling_rate // excerpt.sampling_rate
    ratio = reader.rate / options.sampling_rate
    step, centre = options.hop * ratio, (options.window / 2 - options.lead) * ratio  # frame j is at j * step + centre
    reach = FADE + 2 * options.window * ratio

    def part(piece: Piece) -> tuple[float, float, int, np.ndarray]:
        first = max(0, int((piece.span.start - reach) // step))
        start, stop = round(first * step), min(round(piece.span.stop + reach), reader.length)
        length = num_samples - first * options.hop if stop == reader.length else int((stop - start) / ratio)
        beam = resample_blocks(
            [piece.samples[start - piece.origin : stop - piece.origin]], reader.rate, options.sampling_rate, length
        )
        features = np.concatenate(list(fbank_blocks(beam, options)))
        if piece.band_gains is not None:
            places = (start + centre + step * np.arange(len(features)) - piece.origin) / shift
            features = apply_band_gains(features, piece.band_gains, places, options)
        begin, end = edges(piece.span, reader.length)
        return (begin - centre) / step, (end - centre) / step, first, np.exp(features)

    for powers in fade_together(map(part, pieces), options.num_frames(num_samples), FADE / step):
        yield np.log(np.maximum(powers, FLOOR))
