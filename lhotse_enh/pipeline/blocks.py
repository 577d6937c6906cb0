"""Running a method over an excerpt of any length: a block at a time, a span at a time, faded together."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lhotse_enh.dsp import maps
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.stft import channel_groups
from lhotse_enh.errors import InputError
from lhotse_enh.methods.base import Method, Steered
from lhotse_enh.pipeline import microphones
from lhotse_enh.pipeline.audio import Reader
from lhotse_enh.pipeline.excerpt import Direction
from lhotse_enh.pipeline.targets import Block, Planner, Span

BLOCK = 16 * SAMPLING_RATE  # the longest stretch over which a room and its noise count as unchanged
FADE = 320  # samples on either side of a span's edge
_MARGIN = SAMPLING_RATE  # context for the method, on either side of a span
_SUPERVISED_MARGIN = 2 * SAMPLING_RATE  # long enough to hear the neighbouring speakers alone
_LEAST = 4 * SAMPLING_RATE  # a short span gets more context, up to this much audio in all

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Piece:
    """One span's share of the output: ``samples`` from position ``origin`` on, reaching past the span where it can."""

    span: Span
    origin: int
    samples: np.ndarray
    band_gains: np.ndarray | None  # (bands, frames), still to be applied; frame 0 is centred on ``origin``


def blocks(reader: Reader) -> Iterator[tuple[Block, float]]:
    """Mended blocks of about equal length, each with the level that it had."""
    count = -(-reader.length // BLOCK)
    margin = _SUPERVISED_MARGIN if reader.excerpt.turns else _MARGIN
    reported: set[int] = set()
    for index in range(count):
        start, stop = index * reader.length // count, (index + 1) * reader.length // count
        first, last = _with_context(start, stop, margin, reader.first, reader.last)
        audio = reader.read(first, last)
        check_array(len(audio))
        repair = microphones.inspect(audio)
        if faulty := set(range(len(audio))) - set(repair.channels.tolist()) - reported:
            logger.warning("Leaving out channels %s while they carry none of the others' sound.", sorted(faulty))
            reported |= faulty
        mended, level = repair.apply(audio)
        yield Block(mended, repair, len(audio), first, start, stop), level


def check_array(num_channels: int) -> None:
    if num_channels < 2:
        raise InputError(
            "The audio is mono, and enhancement needs two or more microphones. If channels were lost on the way, "
            "keep them (in lhotse, trim_to_supervisions needs keep_all_channels=True, and one mono cut makes a "
            "collated batch mono). For plain fbank of close-talk audio, set mono: passthrough."
        )


def steer(block: Block, span: Span, method: Method) -> tuple[Steered, int, int, float]:
    """A span with its context, as the method takes it, and that audio's start, length and level within the block."""
    margin = _SUPERVISED_MARGIN if span.silent else _MARGIN
    first, last = _with_context(span.start, span.stop, margin, block.origin, block.origin + block.audio.shape[1])
    audio, level = block.audio, 1.0
    if last - first < audio.shape[1]:
        excerpt = np.ascontiguousarray(audio[:, first - block.origin : last - block.origin])
        audio, level = microphones.Repair(np.arange(len(audio)), np.ones(len(audio))).apply(excerpt)
    planes = method.framing.steer(audio, span.delays)
    centres = first + method.framing.shift * np.arange(planes.shape[3])
    silent = np.zeros(len(centres), bool)
    for start, stop in span.silent:
        silent |= (centres >= start + method.framing.length) & (centres < stop - method.framing.length)
    rival = None
    if span.rival is not None:
        groups = channel_groups(len(audio))
        rival = np.bincount(groups, span.rival - span.delays) / np.bincount(groups)
    return Steered(planes, silent, rival, span.speaker), first, last - first, level


def enhance(
    planner: Planner, method: Method, direct: bool, directions: list[Direction] | None = None
) -> Iterator[Piece]:
    """Pieces in the order of their starts. Unless ``direct``, their samples have the band gains in them."""
    for block, block_level in blocks(planner.reader):
        for span in planner.spans(block):
            steered, origin, length, level = steer(block, span, method)
            estimate = method(steered)
            bin_gains, band_gains = estimate.bin_gains, estimate.band_gains
            if planner.mark_silence:
                band_gains = np.ones((2, len(steered.silent)), np.float32) if band_gains is None else band_gains
                band_gains[:, steered.silent] *= 1e-3
            if band_gains is not None and not direct:
                spread = maps.spread(band_gains, maps.mel_bands(len(estimate.beam), len(band_gains)))
                bin_gains, band_gains = (
                    spread if bin_gains is None else np.multiply(spread, bin_gains, out=spread),
                    None,
                )
            if bin_gains is None:
                bin_gains = np.ones(estimate.beam.shape[::2], np.float32)
            samples = method.framing.synthesise(estimate.beam, bin_gains, length)
            samples *= np.float32(block_level * level * estimate.level)
            if directions is not None:
                directions.append(_direction(block, span))
            yield Piece(span, origin, samples, band_gains)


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
        for edge, sign in ((start, 1), (stop, -1)):
            if np.isfinite(edge):
                low, high = (int(np.clip(bound, first, last)) for bound in (edge - fade - 1, edge + fade + 2))
                ramp = (0.5 + sign * (np.arange(low, high) - edge) / (2 * fade)).clip(0, 1).astype(np.float32)
                rows[low - first : high - first].T[...] *= ramp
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


def _with_context(start: int, stop: int, margin: int, first: int, last: int) -> tuple[int, int]:
    margin = max(margin, (_LEAST - stop + start) // 2)
    return max(start - margin, first), min(stop + margin, last)


def _direction(block: Block, span: Span) -> Direction:
    delays = np.zeros(block.num_microphones)
    delays[block.repair.channels] = span.delays - span.delays[0]
    return Direction(
        span.start / SAMPLING_RATE, span.stop / SAMPLING_RATE, tuple(delays.round(9).tolist()), span.speaker
    )
