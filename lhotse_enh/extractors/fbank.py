"""lhotse's fbank over a stream of samples, for any length down to nothing."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from lhotse.features.kaldi.layers import Wav2LogFilterBank

from lhotse_enh.extractors.config import FbankOptions

FLOOR = np.finfo(np.float32).eps  # lhotse's floor on a band's power
_BATCH = 512  # frames at once, few enough to stay in the cache


@functools.lru_cache(maxsize=16)
def _layer(**options: Any) -> Wav2LogFilterBank:
    with warnings.catch_warnings(action="ignore"):  # lhotse warns of snip_edges; the padding is done here
        layer = Wav2LogFilterBank(**options, snip_edges=True)
    if not options["use_fft_mag"]:  # lhotse squares a magnitude, and the root in that is a third of the layer's time
        layer._to_spec = lambda spectra: torch.addcmul(spectra.real.square(), spectra.imag, spectra.imag)
    return layer


class FbankStream:
    """``accept`` samples in chunks of any size, then ``finish``. Each returns the frames that it completed."""

    def __init__(self, options: FbankOptions) -> None:
        self.options = options
        self._layer = _layer(**options.layer_arguments())
        self._buffer = np.empty(0, np.float32)
        self._unpadded = options.lead > 0
        self._num_samples = self._num_frames = 0

    def accept(self, samples: np.ndarray) -> np.ndarray:
        self._num_samples += len(samples)
        self._buffer = np.concatenate([self._buffer, samples * np.float32(self.options.sample_scale)])
        if self._unpadded and len(self._buffer) >= self.options.window:
            self._buffer, self._unpadded = (
                np.concatenate([self._buffer[: self.options.lead][::-1], self._buffer]),
                False,
            )
        return self._frames((len(self._buffer) - self.options.window) // self.options.hop + 1)

    def finish(self) -> np.ndarray:
        count = self.options.num_frames(self._num_samples) - self._num_frames
        if count > 0:  # Kaldi and lhotse mirror the signal at both ends
            self._buffer = np.pad(
                self._buffer, (self.options.lead * self._unpadded, self.options.window), mode="symmetric"
            )
        return self._frames(count)

    @torch.inference_mode()
    def _frames(self, count: int) -> np.ndarray:
        count, hop = max(count, 0), self.options.hop
        out, samples = np.empty((count, self.options.num_features), np.float32), torch.from_numpy(self._buffer)
        for first in range(0, count, _BATCH):
            last = min(first + _BATCH, count)
            out[first:last] = self._layer(samples[None, first * hop : (last - 1) * hop + self.options.window])[
                0
            ].numpy()
        self._buffer = self._buffer[count * hop :]
        self._num_frames += count
        return out


def fbank_blocks(blocks: Iterable[np.ndarray], options: FbankOptions) -> Iterator[np.ndarray]:
    stream = FbankStream(options)
    yield from map(stream.accept, blocks)
    yield stream.finish()
