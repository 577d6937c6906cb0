"""Feeding the live extractors."""

import numpy as np
import pytest

from lhotse_enh import DolphinFbankConfig, DolphinNetFbankConfig, OnlineDolphinFbank, OnlineDolphinNetFbank
from tests.scenes import EXTRACTORS, RATE

CONFIGS = {OnlineDolphinFbank: DolphinFbankConfig, OnlineDolphinNetFbank: DolphinNetFbankConfig}
LAGS = {OnlineDolphinFbank: 0.2, OnlineDolphinNetFbank: 0.25}
OFFLINE = {OnlineDolphinFbank: EXTRACTORS["dolphin"], OnlineDolphinNetFbank: EXTRACTORS["dolphin-net"]}
each_kind = pytest.mark.parametrize("kind", CONFIGS)


def stream(kind, audio, sizes=(1600,), rate=RATE, **settings):
    """The features, the audio, and the most seconds by which either was behind the input."""
    online, blocks, fed, lag = kind(CONFIGS[kind](**settings), keep_audio=True), [], 0, 0
    while fed < audio.shape[1]:
        chunk = audio[:, fed : fed + sizes[len(blocks) % len(sizes)]]
        online.accept_waveform(rate, chunk)
        fed += chunk.shape[1]
        blocks.append(online.take_audio())
        lag = max(lag, fed / rate - min(online.num_frames_ready / 100, sum(map(len, blocks)) / rate))
    online.input_finished()
    frames = [online.get_frame(index) for index in range(online.num_frames_ready)]
    return np.array(frames), np.concatenate([*blocks, online.take_audio()]), lag
