"""DOLPHIN on live audio, frame by frame.

What the offline method learns from a whole recording (levels, direction, location models, the beamformer)
is learnt from the last few seconds, at fixed frames, so the result does not depend on how the audio is chunked.
Each time, the guarantee is checked on those seconds. If speech went missing just now, a microphone passes as it is.
"""

from dataclasses import dataclass, replace

import numpy as np

from lhotse_enh.analysis.planner import Planner, Target
from lhotse_enh.audio.block import FRAME
from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.audio.reading import Reader
from lhotse_enh.audio.repair import Repair
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.engine.guarantee import Guarantee
from lhotse_enh.engine.steering import aim
from lhotse_enh.methods.base import Steered
from lhotse_enh.methods.dolphin import Calibration, Dolphin

_HISTORY = 6 * SAMPLING_RATE
_INTERVAL = SAMPLING_RATE // 4  # between calibrations; they come sooner while there is little history
_JUMP = 5.0  # a frame so much louder than the history calls for one at once
_IMBALANCE = 30.0  # so does one in which a microphone's power is so far below the loudest's
_LATELY = SAMPLING_RATE // 2  # speech that was lost so recently may well go on


@dataclass(frozen=True)
class _Learnt:
    repair: Repair
    level: float
    delays: np.ndarray
    calibration: Calibration
    passed: tuple[int, ...]  # rows whose sum is the output while the method cannot be relied on
    due: int  # the position of the next calibration


class LiveDolphin:
    """``accept`` (channels, samples) at 16 kHz, then ``finish``. Each returns the samples that it completed."""

    def __init__(self, method: Dolphin, target: Target, num_channels: int) -> None:
        self._method, self._framing = method, method.framing
        self._audio = np.empty((num_channels, 0), f32)
        self._planner = Planner(_reader(self._audio), target)
        self._target_spoke = False
        self._received = self._centre = 0  # the end of the audio, and the next frame's centre
        self._sums = np.zeros((2, self._framing.length), f32)  # the output and its windows, under the next frame
        self._learnt: _Learnt | None = None

    def accept(self, samples: np.ndarray) -> np.ndarray:
        self._audio = np.hstack([self._audio, samples])
        self._received += samples.shape[1]
        done = self._run(self._received - self._framing.length // 2)
        self._audio = self._audio[:, -_HISTORY - self._framing.length :]
        return done

    def finish(self) -> np.ndarray:
        if not self._received:
            return np.empty(0, f32)
        done = self._run(self._received)
        return np.concatenate([done, self._take(self._received - self._centre + self._framing.length // 2)])

    def _run(self, last_centre: int) -> np.ndarray:
        done, shift = [np.empty(0, f32)], self._framing.shift
        while self._centre <= last_centre:
            self._add_frame()
            done.append(self._take(shift))
            self._sums = np.hstack([self._sums[:, shift:], np.zeros((2, shift), f32)])
            self._centre += shift
        return np.concatenate(done)

    def _take(self, count: int) -> np.ndarray:
        """The first finished samples under the current frame, less any that lie before the audio's start."""
        output, windows = self._sums[:, max(self._framing.length // 2 - self._centre, 0) : count]
        return output / windows

    def _between(self, start: int, stop: int) -> np.ndarray:
        origin = self._received - self._audio.shape[1]
        return np.ascontiguousarray(self._audio[:, max(start, 0) - origin : stop - origin])

    def _add_frame(self) -> None:
        half, learnt = self._framing.length // 2, self._learnt
        stop = min(self._centre + half, self._received)
        raw = self._between(self._centre - half, stop)
        self._sums[1] += self._framing.window**2
        if not np.ptp(raw, axis=1).any():  # digital silence
            return
        if learnt is None or self._centre >= learnt.due or _surprises(learnt, raw):
            learnt = self._learnt = self._calibrate(stop)
        if learnt.passed:
            start, samples = max(half - self._centre, 0), raw[list(learnt.passed)].sum(0)
            self._sums[0, start : start + len(samples)] += (
                samples * self._framing.window[start : start + len(samples)] ** 2
            )
            return
        audio, level = learnt.repair.apply(raw)
        audio *= f32(level / max(learnt.level, 1e-30))
        stft = self._framing.steer(audio, learnt.delays, 1, min(self._centre, half))
        estimate = self._method.run(Steered(stft, np.zeros(1, bool)), learnt.calibration)[0]
        gains = estimate.gains() * f32(learnt.level * estimate.level)
        self._framing.overlap_add(estimate.beam, gains, self._sums[0], half)

    def _calibrate(self, stop: int) -> _Learnt:
        self._planner = planner = replace(self._planner, reader=_reader(self._between(stop - _HISTORY, stop)))
        (plan, scene), *others = list(planner)[-1]
        block, span = scene.block, replace(plan.spans[-1], start=plan.start)
        aimed = aim(block, span, self._framing)
        estimate, calibration = self._method.run(aimed.steered)

        def target_speaks() -> bool:
            self._target_spoke = self._target_spoke or planner.target_speaks
            return self._target_spoke

        lately = replace(plan, start=max(plan.start, plan.stop - _LATELY), spans=(span,))
        guarantee = Guarantee(lately, scene, self._method, [aimed.piece(estimate)], target_speaks)
        self._target_spoke = self._target_spoke or bool(guarantee.kept().sum() * FRAME > _LATELY / 2)
        lost = guarantee.missing()
        passed = tuple(each.microphones.rows[0] for each in (plan, *(other for other, _ in others))) if others else ()
        if lost.any() and not others:
            passed = (int(plan.microphones.channels[guarantee.best_microphone(lost)]),)
        delays, heard = (
            span.delays if span.track is None else span.track[-1],
            int(aimed.sounding.sum()) * self._framing.shift,
        )
        due = self._centre + min(_INTERVAL, heard // 12)
        return _Learnt(plan.microphones, block.level * aimed.level, delays, calibration, passed, due)


def _reader(audio: np.ndarray) -> Reader:
    return Reader(Excerpt.whole(audio, SAMPLING_RATE), SAMPLING_RATE)


def _surprises(learnt: _Learnt, raw: np.ndarray) -> bool:
    """Whether a frame is far louder than the history, or a microphone in use has fallen away."""
    powers = raw[learnt.repair.channels].var(1) * learnt.repair.gains**2
    unbalanced = not learnt.passed and _IMBALANCE * powers.min() < max(
        powers.max(), raw.var(1).max() * (len(learnt.repair.rows) == 1)
    )
    return bool(powers.mean() > (_JUMP * learnt.level) ** 2 or unbalanced)
