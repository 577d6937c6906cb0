"""Running a method over an excerpt of any length: a block at a time, a span at a time, faded together."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lhotse_enh.analysis.planner import Planner
from lhotse_enh.analysis.spans import Block, Span
from lhotse_enh.audio import microphones
from lhotse_enh.audio.reading import Reader, check_array
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.engine.record import Direction
from lhotse_enh.engine.steering import MARGIN, SUPERVISED_MARGIN, aim, with_context
from lhotse_enh.methods.base import Method

BLOCK = 16 * SAMPLING_RATE  # the longest stretch over which a room and its noise count as unchanged
FADE = 320  # samples on either side of a span's edge

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Piece:
    """One span's share of the output: ``samples`` from position ``origin`` on, reaching past the span where it can."""

    span: Span
    origin: int
    samples: np.ndarray
    band_gains: np.ndarray | None  # (bands, frames), still to be applied; frame 0 is centred on ``origin``


def bounds(length: int) -> Iterator[tuple[int, int]]:
    """Of blocks of about equal length."""
    count = -(-length // BLOCK)
    return ((index * length // count, (index + 1) * length // count) for index in range(count))


def blocks(reader: Reader) -> Iterator[tuple[Block, float]]:
    """Mended blocks with their context, each with the level that it had."""
    margin = SUPERVISED_MARGIN if reader.excerpt.turns else MARGIN
    reported: set[int] = set()
    for start, stop in bounds(reader.length):
        first, last = with_context(start, stop, margin, reader.first, reader.last)
        audio = reader.read(first, last)
        check_array(len(audio))
        repair = microphones.inspect(audio)
        if faulty := set(range(len(audio))) - set(repair.channels.tolist()) - reported:
            logger.warning(
                "Leaving out channels %s while they are dead, or much noisier than the others.", sorted(faulty)
            )
            reported |= faulty
        mended, level = repair.apply(audio)
        yield Block(mended, repair, len(audio), first, start, stop), level


def enhance(
    planner: Planner, method: Method, direct: bool, directions: list[Direction] | None = None
) -> Iterator[Piece]:
    """Pieces in the order of their starts. Unless ``direct``, their samples have the band gains in them."""
    for block, block_level in blocks(planner.reader):
        for span in planner.spans(block):
            aimed = aim(block, span, method.framing)
            estimate = aimed.run(method, planner.mark_silence)
            band_gains = estimate.band_gains if direct else None
            samples = method.framing.synthesise(estimate.beam, estimate.gains(with_bands=not direct), aimed.length)
            samples *= np.float32(block_level * estimate.level)
            if directions is not None:
                directions.append(_direction(block, span))
            yield Piece(span, aimed.origin, samples, band_gains)


def waveform(pieces: Iterable[Piece], length: int) -> Iterator[np.ndarray]:
    return fade_together(((*edges(piece.span, length), piece.origin, piece.samples) for piece in pieces), length, FADE)


def fade_together(
    parts: Iterable[tuple[float, float, int, np.ndarray]], length: int, fade: float
) -> Iterator[np.ndarray]:
    """Sum parts along their first axis into consecutive blocks, ``length`` rows in all.

    A part is (start, stop, origin, rows): it counts from ``start`` to ``stop``, and its first row lies at ``origin``.
    Each edge is a ramp of ``2 * fade`` rows, so that parts which abut add up to one. Starts never go back.
    """
    done, pending = 0, None
    for start, stop, origin, rows in parts:
        first = max(int(max(start - fade, 0)), origin, done)
        last = max(min(int(min(stop + fade + 1, length)), origin + len(rows)), first)
        rows = rows[first - origin : last - origin].copy()
        inner = [int(np.clip(bound, first, last)) for bound in (start + fade + 2, stop - fade - 1)]
        for low, high in ((first, inner[0]), (max(inner), last)):
            rise, fall = ((0.5 + (np.arange(low, high) - edge) / (2 * fade)).clip(0, 1) for edge in (start, stop))
            rows[low - first : high - first].T[...] *= rise - fall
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


def _direction(block: Block, span: Span) -> Direction:
    delays = np.zeros(block.num_microphones)
    delays[block.repair.channels] = span.delays - span.delays[0]
    return Direction(
        span.start / SAMPLING_RATE, span.stop / SAMPLING_RATE, tuple(delays.round(9).tolist()), span.speaker
    )
