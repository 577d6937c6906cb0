"""Which of a stream's microphones to use now."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lhotse_enh.audio import changes, microphones
from lhotse_enh.audio.block import FRAME, Block
from lhotse_enh.audio.repair import Repair, at_unit_level, untouched
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.stft import MAX_CHANNELS

WINDOW = 60 * FRAME  # samples by which microphones are judged, and for which one that jumped is left out
_SPEECH = 16  # frames of it between two verdicts; on noise alone, even an array's microphones may seem unrelated
_OPPOSED = -0.5  # the correlation below which a channel joins a sum inverted, lest it cancel the others
_SOONEST, _LATEST = SAMPLING_RATE // 4, SAMPLING_RATE  # samples between two verdicts

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    array: Repair  # the microphones that a method gets
    summed: bool  # they are no array, so it gets their sum
    heeded: tuple[Repair, ...]  # whose speech must come out: the array or the sum's first row, then any other rows

    @property
    def key(self) -> tuple:
        """Equal where what has been learnt of the array still holds."""
        return () if self.summed else self.array.rows


class Watch:
    """Judges the microphones as speech comes in, and leaves one out at once if its sound stands out."""

    def __init__(self, num_channels: int) -> None:
        self._verdict = microphones.Verdict([untouched(num_channels)], {})
        self._doubted = np.zeros(num_channels, int)  # until which position
        self._speech, self._judged = _SPEECH // 2, 0
        self._troubled = True  # since the last verdict; if not, the next can wait
        self._reported: set[tuple[int, str]] = set()
        self.choice = self._choose(0, lambda: np.zeros((num_channels, 1), np.float32))

    def heard_speech(self, frames: int, missed: bool) -> None:
        """``missed`` says that speech is going missing from the output."""
        self._speech += frames
        self._troubled |= missed or len(self._lead.rows) < len(self._doubted)

    def update(self, powers: np.ndarray, now: int, recent: Callable[[], np.ndarray]) -> None:
        """With all channels' band powers up to position ``now``. ``recent`` reads the last ``WINDOW`` samples."""
        sure = self._speech >= _SPEECH or self._revived(powers, now)
        if judged := (sure and self._troubled) or now >= self._judged + min(_LATEST, self._judged + _SOONEST):
            block = Block.of(recent())
            verdict = microphones.inspect(block, slice(0, len(block.centres)), np.arange(len(powers)))
            self._verdict = verdict if sure or len(verdict.arrays) == 1 else self._verdict
            self._speech, self._judged, self._troubled = 0, now, bool(verdict.faults)
            for row, reason in sorted(self._verdict.faults.items() - self._reported):
                logger.warning("Leaving out channel %d from %.1f s: %s.", row, now / SAMPLING_RATE, reason)
                self._reported.add((row, reason))
        lead = self._lead
        self._doubted[lead.channels[changes.stand_out(powers[lead.channels], lead.gains)]] = now + WINDOW
        doubting = bool(self._doubted.max() >= now - FRAME * powers.shape[2])
        self._troubled |= doubting
        if judged or self.choice.summed or doubting:
            self.choice = self._choose(now, recent)

    def _revived(self, powers: np.ndarray, now: int) -> bool:
        """Whether a microphone that was left out has become far louder than those in use."""
        if not (faults := self._verdict.faults):
            return False
        levels = changes.low_levels(powers).mean(1)
        risen = levels[list(faults)].max() > np.delete(levels, list(faults)).max() + changes.STEP
        return risen and (now >= self._judged + _SOONEST or faults[int(levels.argmax())] == microphones.DEAD)

    @property
    def _lead(self) -> Repair:
        return max(self._verdict.arrays, key=lambda array: len(array.rows))

    def _choose(self, now: int, recent: Callable[[], np.ndarray]) -> Choice:
        lead, count, faults = self._lead, len(self._doubted), self._verdict.faults
        steady = np.flatnonzero(self._doubted[lead.channels] <= now)
        if len(lead.rows) > 1 and len(steady) > 1:
            used = steady[np.arange(size := min(len(steady), MAX_CHANNELS)) * len(steady) // size]
            array = Repair(count, lead.channels[used], lead.gains[used])
            unfit = [row for row, reason in faults.items() if reason != microphones.DEAD]  # a dead one may be back soon
            others = np.array([row for row in range(count) if row not in lead.rows and row not in unfit], int)
            return Choice(array, False, (array, *_plain(count, others)))
        working = np.setdiff1d(np.arange(count), list(faults))
        audio = at_unit_level(np.ascontiguousarray(recent()[working, -_SOONEST:]))[0]
        products = audio @ audio.T
        cancels = products[0] < _OPPOSED * np.sqrt(products[0, 0] * products.diagonal())
        heeded = *_plain(count, working[:1]), *_plain(count, working[1:])
        return Choice(Repair(count, working, np.where(cancels, -1.0, 1.0)), True, heeded)


def _plain(num_channels: int, rows: np.ndarray) -> list[Repair]:
    return [Repair(num_channels, rows, np.ones(len(rows)))] if len(rows) else []
