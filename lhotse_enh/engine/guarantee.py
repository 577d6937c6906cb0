"""The guarantee: what a microphone hears as speech, and no unwanted talker accounts for, is in the output.

The output's band powers are held against the speech that the presence network hears, which needs no direction.
Where speech went missing, the remedies are tried in turn, from the one that enhances most to the one that cannot fail.
"""

import functools
from dataclasses import dataclass, field, replace

import numpy as np

from lhotse_enh.analysis import others
from lhotse_enh.analysis.plan import SAME_PLACE, Plan, Span, distance, same_place
from lhotse_enh.analysis.presence import SPEECH_BANDS
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.audio.block import FRAME
from lhotse_enh.audio.stretches import Stretch, inside, runs
from lhotse_enh.dsp import floors, maps
from lhotse_enh.dsp.channels import delay_and_sum
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.engine.given_target import GivenTarget
from lhotse_enh.engine.loss import MASK_FLOOR, SMEAR, SYLLABLE, clearest_row, is_kept
from lhotse_enh.engine.mixing import complement
from lhotse_enh.engine.piece import Piece
from lhotse_enh.engine.steering import aim
from lhotse_enh.methods.base import Estimate, Method

AIMED_AGAIN, ONE_MICROPHONE, MASKED = "aimed again", "one microphone", "one microphone, lightly cleaned"

_WORTH_A_RUN = 8  # lost frames; fewer give no direction, and go straight to the last remedy
_PAUSE = 16  # frames; lost speech with no more between it is one stretch
_ONSET = 10  # frames either side that come along, since soft sounds are not heard as clear speech
_TURN = 32  # frames: a loss so long is somebody's turn, and as many come along, since it may go on softly
_OVERLAP = 2  # frames by which they may reach into speech that was kept
_SLOPPY = SAMPLING_RATE // 5  # how far an unwanted turn's speech may reach past its labelled times
_ERASED = 1e-3  # of the power of all speech during a turn: its own speaker is never so far below the others
_HELPS = 0.5  # the share of the lost frames that a remedy must bring back to be used


@dataclass(frozen=True)
class Fallback:
    span: Span
    remedy: str
    rows: tuple[int, ...]  # of the audio; none for the whole array


@dataclass
class Guarantee:
    """Watches one plan's output."""

    plan: Plan
    scene: Scene
    method: Method
    pieces: list[Piece]
    target: GivenTarget
    fallbacks: list[Fallback] = field(default_factory=list)

    def __post_init__(self) -> None:
        plan, centres = self.plan, self.scene.block.centres
        self.output = functools.reduce(np.add, (piece.band_powers() for piece in self.pieces))  # (bands, frames)
        self._planned = self.output  # before any remedy
        self._shared = inside(centres, plan.unwanted, _SLOPPY)
        self._open = ~self._shared
        for turn in plan.turns if plan.unwanted else ():
            frames, direct = inside(centres, [turn]), self.scene.presence.direct
            if self.output[SPEECH_BANDS, frames].sum() < _ERASED * direct[SPEECH_BANDS, frames].sum():
                self._open |= frames  # under another talker, only the loss of a whole turn can be told
        self._open &= inside(centres, [(plan.start, plan.stop)])
        self.speech = self.scene.presence.speaking & self._open  # the frames that are watched
        self._accounted = np.zeros(len(centres), bool)

    def kept(self, output: np.ndarray | None = None) -> np.ndarray:
        """Flags the watched frames whose speech is in the output."""
        return self.speech & is_kept(self.scene.presence, self.output if output is None else output)

    def enforce(self) -> None:
        """Add pieces until no wanted speech is missing. Aiming comes twice, as a stretch may hold two talkers."""
        for remedy in (self._aim_again, self._aim_again, self._one_microphone, self._masked):
            if not (losses := self._losses()):
                return
            for frames, span in losses:
                if found := remedy(frames, span):
                    self._try(*found, frames)

    def misses(self, direction: np.ndarray) -> bool:
        """Whether a syllable is missing that comes from there rather than from where the plan aims."""
        for frames, span in self._missing(self.kept()):
            if (source := others.source_of(self.scene, frames, self.output)) is None:
                continue
            if distance(source, direction) < min(SAME_PLACE, float(distance(source, span.delays))):
                return True
        return False

    def _missing(self, kept: np.ndarray) -> list[tuple[np.ndarray, Span]]:
        """Each stretch of speech that is missing and not accounted for: its frames, and a span around them."""
        lost = self.speech & ~kept & ~self._accounted
        stretches = _lost_stretches(lost, kept)
        return [(lost & inside(np.arange(len(lost)), [each]), self._widened(each, kept)) for each in stretches]

    def _losses(self) -> list[tuple[np.ndarray, Span]]:
        """Each stretch of wanted speech that is missing: its frames, and a span to bring them back."""
        kept, losses = self.kept(), []
        for frames, span in self._missing(kept):
            planned = [each for each in self.plan.spans if each.start < span.stop and each.stop > span.start]
            findable = len(self.plan.microphones.rows) > 1 and not self._shared[frames].any()
            source = others.source_of(self.scene, frames, self.output) if findable else None
            if source is None:
                losses.append((frames, span))
            elif not others.is_elsewhere(self.scene, source, planned):
                losses.append((frames, replace(span, delays=source)))
            elif self._unwanted(source, frames, kept):
                self._accounted |= frames
            else:
                losses.append((frames, replace(span, delays=source, talker="")))
        return losses

    def _widened(self, stretch: Stretch, kept: np.ndarray) -> Span:
        """The span of some lost frames, out to the speech that was kept. It has the direction that was planned."""
        (start, stop), origin = stretch, self.scene.block.origin
        taken = np.flatnonzero(kept | (~self._open & self.scene.presence.speaking))
        reach = _TURN if stop - start >= _TURN else _ONSET
        first = max(start - reach, int(taken[taken < start].max(initial=-reach)) + 1 - _OVERLAP)
        last = min(stop + reach, int(taken[taken >= stop].min(initial=stop + reach)) + _OVERLAP)
        begin, end = max(origin + FRAME * first, self.plan.start), min(origin + FRAME * last, self.plan.stop)
        planned = max(self.plan.spans, key=lambda span: min(span.stop, end) - max(span.start, begin))
        return Span(begin, end, planned.delays, speaker=planned.speaker, talker=planned.talker)

    def _try(self, piece: Piece, fallback: Fallback, frames: np.ndarray) -> None:
        piece = complement(piece, self.output)
        output = self.output + piece.band_powers()
        if fallback.remedy == MASKED or self.kept(output)[frames].mean() >= _HELPS:
            self.output = output
            self.pieces.append(piece)
            self.fallbacks.append(fallback)

    def _aim_again(self, frames: np.ndarray, span: Span) -> tuple[Piece, Fallback] | None:
        if frames.sum() < _WORTH_A_RUN or len(self.plan.microphones.rows) == 1:
            return None
        piece = aim(self.scene.block, span, self.method.framing, gains=self._levelling(frames, span)).run(self.method)
        return piece, Fallback(span, AIMED_AGAIN, ())

    def _unwanted(self, source: np.ndarray, frames: np.ndarray, kept: np.ndarray) -> bool:
        """Whether the user's wish accounts for another talker's lost speech."""
        if self.plan.given:
            return self._target_speaks
        if any(
            each.remedy == AIMED_AGAIN
            and same_place(each.span.delays, source)
            and each.span.stop - each.span.start > 2 * _TURN * FRAME
            for each in self.fallbacks
        ):
            return False  # this talker has taken a turn
        return others.runs_on_behind(self.scene, source, frames, kept, self.speech)

    @functools.cached_property
    def _target_speaks(self) -> bool:
        return self.target.speaks(self.plan, self.scene, self._planned)

    def _one_microphone(self, frames: np.ndarray, span: Span) -> tuple[Piece, Fallback] | None:
        if frames.sum() < _WORTH_A_RUN:
            return None
        row = self.best_microphone(frames)
        aimed = aim(self.scene.block, span, self.method.framing, [row, row], self._levelling(frames, span))
        return aimed.run(self.method), Fallback(span, ONE_MICROPHONE, (int(self.plan.microphones.channels[row]),))

    def _masked(self, frames: np.ndarray, span: Span) -> tuple[Piece, Fallback]:
        """The presence network's own mask, which by its nature keeps what that network hears."""
        row = self.best_microphone(frames)
        aimed = aim(self.scene.block, span, self.method.framing, [row])
        mask = maps.smooth(self.scene.presence.mask, 1).clip(MASK_FLOOR, 1)
        piece = aimed.piece(Estimate(delay_and_sum(aimed.steered.stft))).scaled(mask)
        return piece, Fallback(span, MASKED, (int(self.plan.microphones.channels[row]),))

    def best_microphone(self, frames: np.ndarray) -> int:
        return clearest_row(self.scene.block.band_powers, self.scene.presence.mask, frames)

    def _levelling(self, frames: np.ndarray, span: Span) -> np.ndarray:
        """Gains that turn louder context down to the lost speech, which a method would else take for background."""
        peaks, centres = self.scene.presence.peaks + floors.POWER, self.scene.block.centres
        gains = np.sqrt(np.median(peaks[frames]) / peaks).clip(max=1)
        return np.where(inside(centres, [(span.start, span.stop)], -FRAME * _OVERLAP), 1.0, gains)


def _lost_stretches(lost: np.ndarray, kept: np.ndarray) -> list[Stretch]:
    """Runs of lost frames that hold a syllable. They reach over pauses, but not over a syllable that was kept."""

    def syllables(flags: np.ndarray) -> list[Stretch]:
        return [(start, stop) for start, stop in runs(flags, SMEAR) if flags[start:stop].sum() >= SYLLABLE]

    if not (missing := syllables(lost)):
        return []
    between = runs(~inside(np.arange(len(kept)), syllables(kept)) | lost)
    found = [(first + start, first + stop) for first, last in between for start, stop in runs(lost[first:last], _PAUSE)]
    return [(start, stop) for start, stop in found if any(start < b and a < stop for a, b in missing)]
