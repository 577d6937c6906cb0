"""Audio files as phones, cameras, pipes and old corpora leave them."""

import io
from pathlib import Path

import av
import numpy as np

from tests.corpora import RATE


class Pipe:
    """A stream in which an encoder cannot go back to its header."""

    def __init__(self):
        self.data = io.BytesIO()
        self.write = self.data.write


def encode(path: Path, samples, codec, container=None, rate=RATE, piped=False, video=False, **options) -> Path:
    """Through FFmpeg. With no codec there is no audio track."""
    pipe = Pipe()
    with av.open(pipe if piped else str(path), "w", format=container) as file:
        picture = file.add_stream("mpeg4", rate=5, width=32, height=32) if video else None
        if codec:
            layout = {1: "mono", 2: "stereo", 8: "7.1"}[len(samples)]
            stream = file.add_stream(codec, rate=rate, layout=layout, options=options)
            frame = av.AudioFrame.from_ndarray(samples.T.reshape(1, -1).copy(), format="flt", layout=layout)
            frame.sample_rate, frame.pts = rate, 0
            file.mux([*stream.encode(frame), *stream.encode(None)])
        if video:
            for _ in range(5 * samples.shape[1] // rate):
                file.mux(picture.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
            file.mux(picture.encode(None))
    if piped:
        path.write_bytes(pipe.data.getvalue())
    return path


def decode(path: Path) -> np.ndarray:
    """FFmpeg's samples, from the start to the end."""
    with av.open(str(path)) as file:
        planar = av.AudioResampler("fltp")
        return np.hstack([out.to_ndarray() for frame in file.decode(audio=0) for out in planar.resample(frame)])


def shorten_sphere(path: Path, samples: np.ndarray) -> Path:
    """A sphere file with embedded shorten, as the LDC ships them. The length must be a multiple of 256."""

    def rice(value, bits):
        return "0" * (value >> bits) + "1" + (format(value % 2**bits, f"0{bits}b") if bits else "")

    def number(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    # Signed 16-bit samples in blocks of 256, with no prediction and no running mean.
    code = [number(value) for value in (5, len(samples), 256, 0, 0, 0)]
    for block in np.rint(samples * 32768).astype(int).reshape(len(samples), -1, 256).swapaxes(0, 1).reshape(-1, 256):
        code += [rice(0, 2), rice(11, 3), *(rice(2 * x if x >= 0 else -2 * x - 1, 12) for x in block.tolist())]
    bits = "".join(code) + rice(4, 2)
    bits += "0" * (-len(bits) % 32)
    header = (
        f"NIST_1A\n   1024\nchannel_count -i {len(samples)}\nsample_count -i {samples.shape[1]}\n"
        f"sample_rate -i {RATE}\nsample_n_bytes -i 2\nsample_byte_format -s2 01\n"
        "sample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    path.write_bytes(header.ljust(1024).encode() + b"ajkg\2" + int(bits, 2).to_bytes(len(bits) // 8))
    return path
