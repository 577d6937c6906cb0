"""The engine: the one loop over an excerpt's plans, and the record of what came of them."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from lhotse_enh.analysis.plan import Plan, Span
from lhotse_enh.analysis.planner import Planned, Planner, plan_together
from lhotse_enh.analysis.presence import SPEECH_BANDS
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.audio.stretches import inside
from lhotse_enh.dsp import floors
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.engine.given_target import GivenTarget
from lhotse_enh.engine.guarantee import AIMED_AGAIN, Guarantee
from lhotse_enh.engine.guiding import aim_guided
from lhotse_enh.engine.mixing import complement
from lhotse_enh.engine.piece import Piece
from lhotse_enh.engine.record import Direction, Event, Record
from lhotse_enh.engine.steering import aim
from lhotse_enh.methods.base import Method

_NO_SPEECH = 0.2  # a mask below this marks a cell from which the noise's attenuation can be read

logger = logging.getLogger(__name__)

# glibc hands memory back to the system, and faults it in again for the next block, until it has seen an array this
# large come and go. That would cost a tenth of the time.
np.empty(30 << 20, np.uint8)


@dataclass(frozen=True)
class Result:
    """Of one stretch of the excerpt. The plan and the scene are those of the array that leads there."""

    plan: Plan
    scene: Scene
    pieces: list[Piece]  # of all arrays, in the order of their starts
    output: np.ndarray  # their (bands, frames) powers, on the scene's frames and at its level


def run(planner: Planner, method: Method, record: Record | None = None) -> Iterator[Result]:
    """Results for consecutive stretches. What was done goes into ``record``."""
    return _run(planner, planner, method, record)


def pieces(planner: Planner, method: Method, record: Record | None = None) -> Iterator[Piece]:
    return (piece for result in run(planner, method, record) for piece in result.pieces)


def pieces_together(planners: list[Planner], method: Method) -> list[list[Piece]]:
    """The ``pieces`` of several short excerpts, which are all planned first."""
    return [
        [piece for result in _run(planner, stretches, method, None) for piece in result.pieces]
        for planner, stretches in zip(planners, plan_together(planners), strict=True)
    ]


def _run(planner: Planner, stretches: Iterable[Planned], method: Method, record: Record | None) -> Iterator[Result]:
    reported, target = set[tuple[int, str]](), GivenTarget(planner, method)
    for stretch in stretches:
        (lead, scene), pieces, output = stretch[0], list[Piece](), None
        for plan, each in stretch:
            guarantee, share = _run_plan(plan, each, method, target, record)
            aimed = replace(plan, spans=tuple(piece.span for piece in guarantee.pieces))
            guarantee.enforce()
            own = [piece if piece.span.talker else _named(piece, planner) for piece in guarantee.pieces]
            if output is None:
                pieces, output = own, guarantee.output
            else:
                ratio = np.float32((each.block.level / max(scene.block.level, 1e-15)) ** 2)
                own = [complement(piece, output / ratio) for piece in own]
                pieces, output = pieces + own, output + ratio * sum(piece.band_powers() for piece in own)
            if record is not None:
                _note_plan(record, aimed, each, share, len(stretch) > 1)
                _note_guarantee(record, guarantee)
        for row, reason in sorted(set(lead.left_out) - reported):
            logger.warning("Leaving out channel %d from %.1f s: %s.", row, lead.start / SAMPLING_RATE, reason)
        reported |= set(lead.left_out)
        assert output is not None
        yield Result(lead, scene, sorted(pieces, key=lambda piece: piece.span.start), output)


def _run_plan(
    plan: Plan, scene: Scene, method: Method, target: GivenTarget, record: Record | None
) -> tuple[Guarantee, float]:
    """The guarantee that watches its pieces, and the method's least share of one.

    Two talkers who are close together show as one direction, to which a given target is then corrected. If that costs
    the speech from the target itself, the correction is taken back.
    """
    pieces, shares = zip(*(_run_span(plan, scene, span, method, record) for span in plan.spans), strict=True)
    guarantee, first = Guarantee(plan, scene, method, list(pieces), target), plan.spans[0]
    if first.stated is not None and guarantee.misses(first.stated):
        as_stated = replace(first, delays=first.stated, track=None, stated=None)
        return _run_plan(replace(plan, spans=(as_stated,)), scene, method, target, record)
    return guarantee, min(shares)


def _run_span(plan: Plan, scene: Scene, span: Span, method: Method, record: Record | None) -> tuple[Piece, float]:
    """Its piece, and the method's share of that."""
    if span.guided:
        aimed, rows = aim_guided(plan, scene, span, method)
        if record is not None:
            record.used.update(rows)
    else:
        aimed = aim(scene.block, span, method.framing)
    return aimed.run(method), aimed.share


def _named(piece: Piece, planner: Planner) -> Piece:
    name = planner.name_of(piece.block.repair.rows, piece.span.delays)
    return replace(piece, span=replace(piece.span, talker=name))


def _event(extent: Plan | Span, what: str, why: str, rows: tuple[int, ...] = ()) -> Event:
    return Event(extent.start / SAMPLING_RATE, extent.stop / SAMPLING_RATE, what, why, rows)


def _direction(plan: Plan, span: Span) -> Direction:
    delays = plan.microphones.on_all_channels(span.delays)
    return Direction(
        span.start / SAMPLING_RATE, span.stop / SAMPLING_RATE, tuple(delays.round(9).tolist()), span.speaker
    )


def _note_plan(record: Record, plan: Plan, scene: Scene, share: float, several: bool) -> None:
    rows = plan.microphones.rows
    record.used.update(rows)
    record.directions += [_direction(plan, span) for span in plan.spans]
    record.left_out += [_event(plan, "left out", reason, (row,)) for row, reason in plan.left_out]
    record.guesses += [_event(span, "the voice is a guess", span.guess) for span in plan.spans if span.guess]
    if several:
        record.fallbacks.append(_event(plan, "cleaned apart", "the channels are no array", rows))
    elif len(rows) == 1 and scene.devices is None:
        record.fallbacks.append(_event(plan, "one microphone", "no other forms an array with it", rows))
    if share < 1 and scene.block.level:
        record.fallbacks.append(_event(plan, "enhanced less", "there is too little sound to learn from"))


def _note_guarantee(record: Record, guarantee: Guarantee) -> None:
    plan, block, presence = guarantee.plan, guarantee.scene.block, guarantee.scene.presence
    for fallback in guarantee.fallbacks:
        record.fallbacks.append(_event(fallback.span, fallback.remedy, "speech went missing", fallback.rows))
        if fallback.remedy == AIMED_AGAIN:
            record.directions.append(_direction(plan, fallback.span))
    record.speech_heard += int(guarantee.speech.sum())
    record.speech_kept += int(guarantee.kept().sum())

    # The noise is taken to fall under the speech by as much as it does beside it.
    frames = inside(block.centres, [(plan.start, plan.stop)])
    before, after, mask = (each[SPEECH_BANDS][:, frames] for each in (presence.powers, guarantee.output, presence.mask))
    quiet, noise = mask < _NO_SPEECH, (before * (1 - mask)).sum(1)
    noise_left = np.minimum(noise * (after * quiet).sum(1) / ((before * quiet).sum(1) + floors.POWER), after.sum(1))
    for energies, total, rest in ((record.before, before, noise), (record.after, after, noise_left)):
        energies.speech += float(total.sum() - rest.sum()) * block.level**2
        energies.noise += float(rest.sum()) * block.level**2
