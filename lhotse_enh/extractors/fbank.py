"""lhotse's fbank, and its powers before the log, over a stream of samples of any length down to nothing."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from lhotse.features.kaldi.layers import Wav2LogFilterBank

from lhotse_enh.extractors.config import KALDI_SCALE, FbankOptions

FLOOR = np.finfo(np.float32).eps  # lhotse's floor on a band's power
_NOTHING = np.empty(0, np.float32)
_BATCH = 384  # frames at once, few enough to stay in the cache


@functools.lru_cache(maxsize=16)
def _layer(as_kaldi: bool, **options: Any) -> tuple[Wav2LogFilterBank, np.ndarray, np.ndarray]:
    """With its window and its filters."""
    with warnings.catch_warnings(action="ignore"):  # lhotse warns of snip_edges; the padding is done here
        layer = Wav2LogFilterBank(**options, snip_edges=True)
    if as_kaldi and options["window_type"] == "blackman":  # lhotse's is periodic
        layer.wav2win._window.data = torch.blackman_window(len(layer.wav2win._window), periodic=False)
    return layer, layer.wav2win._window.numpy(), layer._fb.numpy()


class MelPowers:
    """``accept`` samples in chunks of any size, then ``finish``. Each returns the frames that it completed."""

    def __init__(self, options: FbankOptions) -> None:
        self.options = options
        as_kaldi = options.sample_scale == KALDI_SCALE
        self._layer, self._window, self._filters = _layer(as_kaldi, **options.layer_arguments())
        self._buffer = _NOTHING
        self._unpadded = options.lead > 0
        self._num_samples = self._num_frames = 0

    def accept(self, samples: np.ndarray) -> np.ndarray:
        self._append(samples)
        return self._frames((len(self._buffer) - self.options.window) // self.options.hop + 1)

    def finish(self, samples: np.ndarray = _NOTHING) -> np.ndarray:
        """With the last samples, if there are more."""
        self._append(samples)
        count, window = self.options.num_frames(self._num_samples) - self._num_frames, self.options.window
        if count > 0 and len(self._buffer) >= window:  # Kaldi and lhotse mirror the signal at both ends
            self._buffer = np.concatenate([self._buffer, self._buffer[::-1][:window]])
        elif count > 0:  # and again, if it is short
            self._buffer = np.pad(self._buffer, (self.options.lead * self._unpadded, window), mode="symmetric")
        return self._frames(count)

    def _append(self, samples: np.ndarray) -> None:
        self._num_samples += len(samples)
        self._buffer = np.concatenate([self._buffer, samples * np.float32(self.options.sample_scale)])
        if self._unpadded and len(self._buffer) >= self.options.window:
            self._buffer = np.concatenate([self._buffer[: self.options.lead][::-1], self._buffer])
            self._unpadded = False

    def _frames(self, count: int) -> np.ndarray:
        count, hop = max(count, 0), self.options.hop
        out = np.empty((count, self.options.num_features), np.float32)
        for first in range(0, count, _BATCH):
            last = min(first + _BATCH, count)
            out[first:last] = self._powers(
                self._buffer[first * hop : (last - 1) * hop + self.options.window], last - first
            )
        self._buffer = self._buffer[count * hop :]
        self._num_frames += count
        return out

    def _powers(self, samples: np.ndarray, count: int) -> np.ndarray:
        """With the usual options, the layer's window and filters are applied here, in a third of its time."""
        options, layer = self.options, self._layer
        if options.dither or options.use_energy or options.use_fft_mag:
            with torch.inference_mode():
                return layer(torch.from_numpy(samples)[None])[0].exp().numpy()
        from lhotse_enh.dsp.coherence import powers
        from lhotse_enh.dsp.fourier import rfft
        from lhotse_enh.dsp.frames import windowed_frames

        frames = windowed_frames(
            samples, self._window, options.hop, count, layer.fft_length, options.remove_dc_offset, options.preemph_coeff
        )
        return np.maximum(powers(rfft(frames)[None])[0] @ self._filters, FLOOR)


def fbank_blocks(blocks: Iterable[np.ndarray], options: FbankOptions) -> Iterator[np.ndarray]:
    return map(np.log, power_blocks(blocks, options))


def power_blocks(blocks: Iterable[np.ndarray], options: FbankOptions) -> Iterator[np.ndarray]:
    stream, blocks = MelPowers(options), iter(blocks)
    held = next(blocks, _NOTHING)
    for block in blocks:
        yield stream.accept(held)
        held = block
    yield stream.finish(held)
