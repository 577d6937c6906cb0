"""The engine for a stream.

Levels, directions, dereverberation and location models are running sums. They move at fixed frames, so the result
does not depend on how the audio is chunked.
"""

from dataclasses import dataclass, field

import numpy as np

from lhotse_enh.analysis.planner import Target
from lhotse_enh.analysis.presence import Presence
from lhotse_enh.analysis.targets import given_delays
from lhotse_enh.analysis.tracking import Talker, Tracker
from lhotse_enh.audio import watch
from lhotse_enh.audio.block import FRAME, FRAMING, NUM_BANDS, band_powers_of
from lhotse_enh.audio.recent import Recent
from lhotse_enh.audio.repair import at_unit_level, untouched
from lhotse_enh.dsp import maps
from lhotse_enh.dsp.channels import rotate
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.conditioning import Conditioner
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.engine.live_guarantee import LiveGuarantee
from lhotse_enh.engine.loss import is_kept
from lhotse_enh.methods.base import Estimate, LiveMethod, Steered, Stream
from lhotse_enh.nn.stage import STACK

_LISTEN = 4, 8  # the fewest and the most frames that are analysed together
_OVERHANG = (FRAMING.length - FRAME) // 2  # samples by which a frame reaches past its share of the stream


@dataclass
class _Array:
    """What has been learnt of one set of microphones."""

    key: tuple
    condition: Conditioner
    tracker: Tracker
    streams: dict[Talker, Stream] = field(default_factory=dict)
    aimed: tuple[bytes, np.ndarray] | None = None  # the last delays, and their (bins, channels) alignment


class LiveEngine:
    """``accept`` (channels, samples) at 16 kHz, then ``finish``. Each returns the samples that it completed."""

    def __init__(self, method: LiveMethod, target: Target, num_channels: int) -> None:
        given_delays(target, untouched(num_channels))  # a wrong number of them is an error at once
        self._method, self._target, framing = method, target, method.framing
        self._framing, self._hop = framing, method.step * framing.shift
        self._listened = 0  # the end of what has been analysed
        self._start = -framing.length // 2  # of the next step's first frame
        self._windows = np.zeros(self._hop - framing.shift + framing.length, f32)  # of a step's frames, squared
        for frame in range(method.step):
            self._windows[frame * framing.shift :][: framing.length] += framing.window**2
        self._sums = np.zeros((2, len(self._windows)), f32)  # the output and its windows, under the next step
        self._audio = Recent(num_channels, watch.WINDOW + 2 * len(self._windows))
        self._watch, self._guarantees = watch.Watch(num_channels), (LiveGuarantee(), LiveGuarantee())
        self._arrays: dict[bool, _Array] = {}  # the last array, and the sum that stands in while there is none

    def accept(self, samples: np.ndarray) -> np.ndarray:
        self._audio.append(samples)
        return self._run(self._audio.end - len(self._windows))

    def finish(self) -> np.ndarray:
        wanted = self._audio.end - max(self._start, 0)
        return self._run(self._audio.end - 1)[:wanted]

    def _run(self, last_start: int) -> np.ndarray:
        done, hop = [np.empty(0, f32)], self._hop
        while self._start <= last_start:
            self._step()
            output, windows = self._sums[:, max(-self._start, 0) : hop]
            done.append(output / windows)
            self._sums[:, :-hop] = self._sums[:, hop:]
            self._sums[:, -hop:] = 0
            self._start += hop
        return np.concatenate(done)

    def _step(self) -> None:
        framing, step, half = self._framing, self._method.step, self._framing.length // 2
        stop = min(self._start + len(self._windows), self._audio.end)
        while (count := min((stop - _OVERHANG - self._listened) // FRAME // STACK * STACK, _LISTEN[1])) >= _LISTEN[0]:
            self._listen(count)
        self._sums[1] += self._windows
        raw, origin = self._audio.between(self._start, stop), half + min(self._start, 0)
        choice, array = self._watch.choice, self._array()
        audio, scale = choice.array.apply(raw)
        if not scale:  # digital silence
            return
        audio = np.repeat(audio.sum(0)[None], 2, 0) if choice.summed else audio
        stft = framing.unsteered(audio * f32(scale), step, origin)
        level = array.condition(stft)
        estimate = self._stream(array)(self._steered(array, stft))
        level *= estimate.level
        framing.overlap_add(estimate.beam, estimate.gains() * f32(level), self._sums[0], half)
        centres = self._start + half + framing.shift * np.arange(step)
        for guarantee in self._guarantees[: len(choice.heeded)]:
            wanted = array.tracker.wanted if guarantee is self._guarantees[0] else True
            if (gains := guarantee.missing(estimate, level, centres, wanted)) is not None:
                microphone, scale = at_unit_level(raw[guarantee.clearest][None])
                gains = maps.spread(gains * f32(scale), maps.mel_bands(framing.num_bins, NUM_BANDS))
                framing.overlap_add(framing.unsteered(microphone, step, origin)[:, 0], gains, self._sums[0], half)

    def _listen(self, count: int) -> None:
        """Judge the microphones, find the speech and follow its direction in the next ``count`` frames."""
        start, stop = self._listened, self._listened + count * FRAME
        self._listened = stop
        audio, level = at_unit_level(self._audio.between(start - _OVERHANG, stop + _OVERHANG))
        spectra = FRAMING.spectra(audio, 0, count, min(start, _OVERHANG) + FRAME // 2)
        powers = band_powers_of(spectra)
        self._watch.update(powers, stop, lambda: self._audio.between(stop - watch.WINDOW, stop))
        choice = self._watch.choice
        heard = [
            each.hear(powers, level, rows, stop) for each, rows in zip(self._guarantees, choice.heeded, strict=False)
        ]
        spoken = max(np.count_nonzero(presence.speaking[-count:]) for presence in heard)
        self._watch.heard_speech(int(spoken), self._guarantees[0].rescuing)
        if choice.key:
            if not choice.array.changes_nothing:
                spectra = spectra[choice.array.channels] * np.sign(choice.array.gains).astype(f32)[:, None, None]
            self._array().tracker.update(spectra, heard[0].last_weights(count))

    def _array(self) -> _Array:
        choice, method = self._watch.choice, self._method
        array = self._arrays.get(choice.summed)
        if array is None or array.key != choice.key:
            given = given_delays(self._target, choice.array) if choice.key else np.zeros(2)
            condition = Conditioner(self._framing, len(given), method.needs.dereverberation)
            array = _Array(choice.key, condition, Tracker(self._target if choice.key else "auto", given))
            self._arrays[choice.summed] = array
        return array

    def _stream(self, array: _Array) -> Stream:
        """Each talker has their own, which waits for their next turn."""
        talker = array.tracker.talker
        if talker not in array.streams:
            array.streams = {each: array.streams[each] for each in array.tracker.known if each in array.streams}
            array.streams[talker] = self._method.stream(len(array.tracker.delays))
        return array.streams[talker]

    def _steered(self, array: _Array, stft: np.ndarray) -> Steered:
        delays = array.tracker.delays
        if array.aimed is None or array.aimed[0] != delays.tobytes():
            array.aimed = delays.tobytes(), np.ascontiguousarray(self._framing.alignment(delays).T)
        rotate(stft, array.aimed[1])
        return Steered(stft, np.zeros(stft.shape[3], bool))


def rehearse(method: LiveMethod) -> np.ndarray:
    """Go once through every kernel that a stream can need. Returns some samples."""
    noise = np.random.default_rng(0).standard_normal((3, SAMPLING_RATE * 3 // 4), f32)
    noise += 4 * noise[0]
    engine, framing = LiveEngine(method, "auto", len(noise)), method.framing
    # The guarantee's kernels, which noise does not call for.
    bands = maps.mel_bands(framing.num_bins, NUM_BANDS)
    beam = framing.unsteered(noise, method.step, 0)[:, 0].copy()
    powers = maps.at_frames(Estimate(beam).band_powers(NUM_BANDS), np.zeros(1))
    is_kept(Presence.of(powers, powers, powers[0], powers[0] > 0), powers)
    maps.spread(powers, bands)
    return np.concatenate([engine.accept(noise), engine.finish()])
