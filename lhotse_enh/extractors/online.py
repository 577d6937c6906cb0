"""Extractors for live audio, with the calls of kaldi-native-fbank's ``OnlineFbank``."""

from abc import ABC, abstractmethod
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np

from lhotse_enh.audio.reading import LiveResampler, check_array, check_finite
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.errors import InputError
from lhotse_enh.extractors.fbank import MelPowers
from lhotse_enh.extractors.gmm import DolphinFbank, DolphinFbankConfig
from lhotse_enh.extractors.network import DolphinNetFbank, DolphinNetFbankConfig
from lhotse_enh.extractors.samples import Samples, whole
from lhotse_enh.models.archive import BUNDLED
from lhotse_enh.threads import one_thread

if TYPE_CHECKING:
    from lhotse_enh.engine.live import LiveEngine
    from lhotse_enh.methods.base import LiveMethod

_rehearsed: set[str] = set()


class OnlineFbank(ABC):
    """Feed (channels, samples) chunks of any size, and fetch frames as they are finished.

    With ``keep_audio``, ``take_audio`` gives the enhanced waveform too, at the input's rate.
    """

    config: Any

    def __init__(self, config: Any = None, keep_audio: bool = False) -> None:
        self.config, self._method = self._prepare(config)
        self._keep_audio, self._powers = keep_audio, MelPowers(self.config)
        self._frames: deque[np.ndarray] = deque()
        self._audio: list[np.ndarray] = []
        self._format: tuple[int, int] | None = None  # rate and channels
        self._live: LiveEngine | None = None
        self._popped = self._received = 0
        self._finished = False
        self._rehearse()

    @staticmethod
    @abstractmethod
    def _prepare(config: Any) -> tuple[Any, LiveMethod]:
        """The checked config, and its method."""

    def _rehearse(self) -> None:
        """Load or compile all that a stream needs, so that no chunk has to wait for it."""
        from lhotse_enh.engine.live import rehearse

        if (key := repr(self.config)) not in _rehearsed:
            with one_thread():
                samples = LiveResampler(SAMPLING_RATE, SAMPLING_RATE // 2, 1)(rehearse(self._method)[None])
                MelPowers(self.config).accept(samples[0])
            _rehearsed.add(key)

    @property
    def dim(self) -> int:
        return self.config.num_features

    @property
    def frame_shift_in_seconds(self) -> float:
        return self.config.frame_shift

    @property
    def num_frames_ready(self) -> int:
        """The frames finished so far. Popped ones count too: a frame keeps its index."""
        return self._popped + len(self._frames)

    def is_last_frame(self, frame: int) -> bool:
        return self._finished and frame == self.num_frames_ready - 1

    def get_frame(self, frame: int) -> np.ndarray:
        """A frame's (bins,) features, by its index from the stream's start."""
        if not self._popped <= frame < self.num_frames_ready:
            raise IndexError(f"Frame {frame} is not held: frames {self._popped} to {self.num_frames_ready - 1} are.")
        return self._frames[frame - self._popped]

    def pop(self, n: int) -> None:
        """Free the oldest ``n`` frames."""
        for _ in range(min(n, len(self._frames))):
            self._frames.popleft()
            self._popped += 1

    def take_audio(self) -> np.ndarray:
        """The samples finished since the last call."""
        if not self._keep_audio:
            raise InputError("No audio was kept. Build the extractor with keep_audio=True.")
        blocks, self._audio = self._audio, []
        return np.concatenate([np.empty(0, np.float32), *blocks])

    def accept_waveform(self, sampling_rate: float, waveform: Samples) -> None:
        """The next (channels, samples). The rate and the channels must stay the same."""
        if self._finished:
            raise InputError("The input has been finished. Build a new extractor for more audio.")
        excerpt = whole(waveform, int(sampling_rate))
        samples = np.asarray(excerpt.read(0, excerpt.num_samples), np.float32)
        check_finite(samples, self._received, excerpt.sampling_rate)
        if self._format is None:
            self._start(excerpt.sampling_rate, len(samples))
        if self._format != (sampling_rate, len(samples)):
            raise InputError(
                f"This chunk's rate and channels are {sampling_rate, len(samples)}, and the stream's {self._format}. "
                "Keep them the same, or build a new extractor."
            )
        self._received += samples.shape[1]
        self._push(samples, last=False)

    def input_finished(self) -> None:
        """Ends the stream, which makes its last frames ready."""
        if self._format is not None and not self._finished:
            self._push(np.empty((self._format[1], 0), np.float32), last=True)
            self._frames.extend(np.log(self._powers.finish()))
        self._finished = True

    def _start(self, rate: int, channels: int) -> None:
        from lhotse_enh.engine.live import LiveEngine

        if channels > 1 or self.config.mono != "passthrough":
            check_array(channels)
            self._live = LiveEngine(self._method, self.config.target, channels)
        inner = SAMPLING_RATE if self._live else rate
        self._format = rate, channels
        self._in = LiveResampler(rate, inner, channels)
        self._to_fbank, self._out = LiveResampler(inner, self.config.sampling_rate, 1), LiveResampler(inner, rate, 1)

    def _push(self, samples: np.ndarray, last: bool) -> None:
        def length(resampler: LiveResampler) -> int | None:
            return self._received * resampler.wanted // self._in.rate if last else None

        with one_thread():
            samples = self._in(samples, length(self._in))
            if self._live is not None:
                samples = np.concatenate([self._live.accept(samples), *([self._live.finish()] if last else [])])[None]
            self._frames.extend(np.log(self._powers.accept(self._to_fbank(samples, length(self._to_fbank))[0])))
            if self._keep_audio:
                self._audio.append(self._out(samples, length(self._out))[0])


class OnlineDolphinNetFbank(OnlineFbank):
    """dolphin-net on live audio, at most 250 ms behind it. Takes a ``DolphinNetFbankConfig``."""

    @staticmethod
    def _prepare(config: DolphinNetFbankConfig | None) -> tuple[DolphinNetFbankConfig, LiveMethod]:
        extractor = DolphinNetFbank(config)
        return extractor.config, extractor.replace(
            model=extractor.config.model or BUNDLED / "live-network.npz"
        ).method()


class OnlineDolphinFbank(OnlineFbank):
    """DOLPHIN on live audio, under 200 ms behind it. Takes a ``DolphinFbankConfig``."""

    @staticmethod
    def _prepare(config: DolphinFbankConfig | None) -> tuple[DolphinFbankConfig, LiveMethod]:
        extractor = DolphinFbank(config)
        if extractor.config.variant == "vts":
            raise InputError("The vts baseline takes its noise from a whole recording. Stream with another variant.")
        return extractor.config, extractor.replace(direct=False).method()
