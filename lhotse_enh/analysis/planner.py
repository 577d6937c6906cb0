"""Whom to keep: from a ``target`` setting and any supervisions to spans."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lhotse_enh.analysis.following import follow
from lhotse_enh.analysis.localisation import WINDOW, Talkers, find_talkers
from lhotse_enh.analysis.main_talker import rank
from lhotse_enh.analysis.spans import ONE_TALKER, SAME_PLACE, Block, Span, Stretch, runs, same_place
from lhotse_enh.analysis.speakers import Speakers, Timeline
from lhotse_enh.audio.reading import Reader
from lhotse_enh.errors import InputError
from lhotse_enh.methods.base import Listener

Target = str | Sequence[float]


@dataclass
class Planner:
    """Plans one excerpt's blocks, in order."""

    reader: Reader
    target: Target
    needs_interferer: bool = False  # track the other talker even where the target's direction is given
    mark_silence: bool = False  # also say where only others talk
    fine: bool = False  # the method's beam is so narrow that even a given direction must be corrected by tracking
    listener: Listener | None = None  # settles who the main talker is
    _held: dict[bytes, np.ndarray] = field(default_factory=dict)  # the side's talker, for each set of microphones

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.reader)

    def spans(self, block: Block) -> list[Span]:
        speaker = self.timeline.main_speaker(block.start, block.stop)
        if self.target == "auto":
            talkers = find_talkers(block.audio)
            if speaker is None:
                return follow(block, talkers if self.listener is None else rank(talkers, block.audio, self.listener))
            return Speakers(self.timeline, self.reader, block, talkers).spans()
        delays = given_delays(self.target, block.num_microphones)[block.repair.channels]
        span, sided = Span(block.start, block.stop, delays, speaker=speaker), self.target in ("first", "last")
        if not (sided or self.fine or self.needs_interferer or self.mark_silence):
            return [span]
        talkers = find_talkers(block.audio)
        if sided:
            delays = self._on_side(block, talkers)
            places = talkers.near(delays)
            span = replace(
                span,
                delays=delays,
                track=talkers.track(places[places[:, -1] * delays[-1] >= delays[-1] ** 2 / 2], wary=True),
            )
        elif self.fine:
            delays = _corrected(delays, talkers)
            span = replace(span, delays=delays, track=talkers.track(delays[None], wary=True))
        silent = _only_others(talkers, delays, block.origin) if self.mark_silence else ()
        return [replace(span, interferer=talkers.interferer_of(delays), silent=silent)]

    def _on_side(self, block: Block, talkers: Talkers) -> np.ndarray:
        """The side's direction, which changes only when speech shows there."""
        lean = talkers.delays[:, -1] * (1 if self.target == "first" else -1)
        middle = (
            min(SAME_PLACE, np.ptp(lean) / 4) if len(lean) > 1 else SAME_PLACE / 2
        )  # a small array has small delays
        key = block.repair.channels.tobytes()
        ours = np.flatnonzero((lean > middle) & (talkers.presence.max(1) > 0.5) & (talkers.shares > 0.03))
        if len(ours):
            self._held[key] = talkers.delays[ours[0]]
        if key in self._held:
            return self._held[key]
        rest = np.flatnonzero(lean >= -middle)  # nobody has spoken on that side yet
        return talkers.delays[rest[0]] if len(rest) else -talkers.delays[0]


def given_delays(target: Target, num_microphones: int) -> np.ndarray:
    """The delays that a target states, or zeros."""
    if isinstance(target, str):
        return np.zeros(num_microphones)
    if len(target) != num_microphones:
        raise InputError(
            f"The target has {len(target)} delays and the audio {num_microphones} microphones. "
            "Give one delay for each microphone."
        )
    return np.array(target)


def _corrected(given: np.ndarray, talkers: Talkers) -> np.ndarray:
    """The main talker's direction, if it is a little off ``given`` and nobody else is as near to that."""
    main, *others = (same_place(each, given, ONE_TALKER) for each in talkers.delays)
    return talkers.delays[0] if main and not any(others) and not same_place(talkers.delays[0], given, 0.8) else given


def _only_others(talkers: Talkers, delays: np.ndarray, origin: int) -> tuple[Stretch, ...]:
    """Stretches with speech from elsewhere and none from ``delays`` for 0.4 s either way."""
    ours = np.array([same_place(other, delays, ONE_TALKER) for other in talkers.delays])
    near = np.convolve(talkers.presence[ours].sum(0) > 0.15, np.ones(5))[2:-2] > 0
    others = talkers.presence[~ours].sum(0) > 0.3
    return tuple((origin + a * WINDOW, origin + b * WINDOW) for a, b in runs(~near) if others[a:b].any())
