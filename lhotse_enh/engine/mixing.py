"""From pieces to one stream, or to one a talker."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from lhotse_enh.analysis.plan import Span
from lhotse_enh.audio.reading import Reader, length_at, resample_blocks
from lhotse_enh.dsp import floors, maps
from lhotse_enh.engine.high_band import HighBand
from lhotse_enh.engine.piece import Piece

FADE = 320  # samples on either side of a span's edge
_SAME_SOUND = 0.8, 0.9  # the cosine between two frames' band amplitudes, over which they become one sound


def waveform(pieces: Iterable[Piece], length: int) -> Iterator[np.ndarray]:
    """All talkers in one stream, in consecutive blocks."""
    parts = ((*edges(piece.span, length), piece.origin, piece.samples()) for piece in pieces)
    return fade_together(parts, length, FADE)


def waveform_at(pieces: Iterable[Piece], reader: Reader, rate: int) -> Iterator[np.ndarray]:
    """``waveform`` at any rate, with what the recording has above the methods' band."""
    length, high_band = length_at(reader.excerpt, rate), HighBand.of(reader, rate)
    if high_band is None:
        return resample_blocks(waveform(pieces, reader.length), reader.rate, rate, length)
    fade = FADE * high_band.ratio

    def part(piece: Piece) -> tuple[float, float, int, np.ndarray]:
        start, stop = (edge * high_band.ratio for edge in edges(piece.span, reader.length))
        first, last = int(max(start - fade, 0)), int(min(stop + fade + 1, length))
        return start, stop, first, high_band.samples(piece, first, last)

    return fade_together(map(part, pieces), length, fade)


def by_talker(pieces: Iterable[Piece], length: int) -> dict[str, np.ndarray]:
    """A stream for each talker, silent where they are not kept. The streams add up to ``waveform``."""
    streams: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(length, np.float32))
    for piece in pieces:
        first, samples = _faded(*edges(piece.span, length), piece.origin, piece.samples(), 0, length, FADE)
        streams[piece.span.talker][first : first + len(samples)] += samples
    return dict(streams)


def complement(piece: Piece, present: np.ndarray) -> Piece:
    """The piece less what the output has of it already. ``present`` holds the output's band powers.

    Another sound is added whole. The same sound, heard from two places, would otherwise come out twice.
    """
    new, old = np.sqrt(piece.band_powers()), np.sqrt(present)
    if not (new * old).any():
        return piece
    products = maps.smooth(np.stack([(a * b).sum(0) for a, b in ((new, old), (new, new), (old, old))]), 2)
    cosines = products[0] / (np.sqrt(products[1]) * np.sqrt(products[2]) + floors.POWER)
    same = np.interp(cosines, _SAME_SOUND, (0, 1)).astype(np.float32)
    return piece.scaled(1 - same * np.minimum(old / (new + np.float32(floors.POWER)), 1))


def fade_together(
    parts: Iterable[tuple[float, float, int, np.ndarray]], length: int, fade: float
) -> Iterator[np.ndarray]:
    """Sum parts along their first axis into consecutive blocks, ``length`` rows in all.

    A part is (start, stop, origin, rows): it counts from ``start`` to ``stop``, and its first row lies at ``origin``.
    Each edge is a ramp of ``2 * fade`` rows, so that parts which abut add up to one. Starts never go back.
    """
    done, pending = 0, None
    for part in parts:
        first, rows = _faded(*part, done, length, fade)
        if pending is not None:
            if first > done:
                yield pending[: first - done]
            tail, done = pending[first - done :], min(first, done + len(pending))
            rows, tail = (rows, tail) if len(rows) >= len(tail) else (tail, rows)
            rows[: len(tail)] += tail
        pending = rows
    if pending is not None:
        yield pending


def edges(span: Span, length: int) -> tuple[float, float]:
    """A span's edges for ``fade_together``: nothing fades at the ends of the excerpt."""
    return span.start if span.start > 0 else -np.inf, span.stop if span.stop < length else np.inf


def _faded(
    start: float, stop: float, origin: int, rows: np.ndarray, done: int, length: int, fade: float
) -> tuple[int, np.ndarray]:
    """A part's rows between ``done`` and ``length``, with their ramps, and the position of the first."""
    first = max(int(max(start - fade, 0)), origin, done)
    last = max(min(int(min(stop + fade + 1, length)), origin + len(rows)), first)
    rows = rows[first - origin : last - origin].copy()
    inner = [int(min(max(bound, first), last)) for bound in (start + fade + 2, stop - fade - 1)]
    for low, high in ((first, inner[0]), (max(inner), last)):
        if low < high:
            rise, fall = ((0.5 + (np.arange(low, high) - edge) / (2 * fade)).clip(0, 1) for edge in (start, stop))
            rows[low - first : high - first].T[...] *= rise - fall
    return first, rows
