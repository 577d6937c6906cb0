"""DOLPHIN on live audio, frame by frame.

What the offline method learns from a whole recording (levels, direction, location models, the beamformer)
is learnt from the last few seconds, at fixed frames, so the result does not depend on how the audio is chunked.
"""

from dataclasses import dataclass, replace

import numpy as np

from lhotse_enh.analysis.planner import Planner, Target
from lhotse_enh.analysis.spans import Block
from lhotse_enh.audio import microphones
from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.audio.reading import Reader
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.engine.steering import aim
from lhotse_enh.methods.base import Steered
from lhotse_enh.methods.dolphin import Calibration, Dolphin

_HISTORY = 6 * SAMPLING_RATE
_INTERVAL = SAMPLING_RATE // 4  # between calibrations; they come sooner while there is little history
_JUMP = 5.0  # a frame so much louder than the history calls for one at once


@dataclass(frozen=True)
class _Learnt:
    repair: microphones.Repair
    level: float
    delays: np.ndarray
    calibration: Calibration
    due: int  # the position of the next calibration


class LiveDolphin:
    """``accept`` (channels, samples) at 16 kHz, then ``finish``. Each returns the samples that it completed."""

    def __init__(self, method: Dolphin, target: Target, num_channels: int) -> None:
        self._method, self._framing = method, method.framing
        self._audio = np.empty((num_channels, 0), f32)
        self._planner = Planner(Reader(Excerpt.whole(self._audio, SAMPLING_RATE), SAMPLING_RATE), target)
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
        if learnt is None or self._centre >= learnt.due or learnt.repair.apply(raw)[1] > _JUMP * learnt.level:
            learnt = self._learnt = self._calibrate(stop)
        audio, level = learnt.repair.apply(raw)
        audio *= f32(level / max(learnt.level, 1e-30))
        stft = self._framing.steer(audio, learnt.delays, 1, min(self._centre, half))
        estimate = self._method.run(Steered(stft, np.zeros(1, bool)), learnt.calibration)[0]
        gains = estimate.gains() * f32(learnt.level * estimate.level)
        self._framing.overlap_add(estimate.beam, gains, self._sums[0], half)

    def _calibrate(self, stop: int) -> _Learnt:
        history = self._between(stop - _HISTORY, stop)
        repair = microphones.inspect(history)
        audio, level = repair.apply(history)
        block = Block(audio, repair, len(history), 0, 0, audio.shape[1])
        span = replace(self._planner.spans(block)[-1], start=0)
        aimed = aim(block, span, self._framing)
        delays, level = span.delays if span.track is None else span.track[-1], level * aimed.level
        calibration = self._method.run(aimed.steered)[1]
        heard = int(aimed.sounding.sum()) * self._framing.shift
        return _Learnt(repair, level, delays, calibration, self._centre + min(_INTERVAL, heard // 12))
