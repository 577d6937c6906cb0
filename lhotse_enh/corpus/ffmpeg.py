"""Audio that only FFmpeg reads whole, through PyAV: mp3, phone and video files, shorten, and piped FLAC."""

import os
import re
import tempfile
import warnings
import weakref
from array import array
from collections import deque
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from lhotse_enh.corpus.extent import Extent
from lhotse_enh.corpus.failures import NoAudio
from lhotse_enh.corpus.headers import Samples
from lhotse_enh.errors import InputError

# Containers that declare their duration; FFmpeg estimates the others'. Playlists, which open other files, are out.
_TIMED = ("mov", "matroska", "asf", "avi", "flv", "mxf", "nistsphere", "wv", "tta", "ape")
_UNTIMED = ("mp3", "aac", "loas", "ac3", "eac3", "dts", "amr", "flac", "ogg", "shn", "mpeg", "mpegts", "rm", "dss")
_UNCOMPRESSED = ("wav", "w64", "aiff", "au", "caf")
_TIMING_SLACK = 0.2  # seconds by which the packets of a whole file may end before its declared duration
_MP3_RESERVOIR = 8192  # bytes: a frame's bits begin up to 511 bytes of data before it, between other frames' headers
_MP3_OVERLAP = 3  # frames that fill the decoder's filters
_MP3_FRAME_COUNT = re.compile(rb"(?:Xing|Info)\0\0\0[\1\3\5\7\x09\x0b\x0d\x0f](....)|VBRI.{10}(....)", re.DOTALL)
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")

_opened: weakref.WeakValueDictionary[Extent, Mp3 | Decoded] = weakref.WeakValueDictionary()


def open_with_ffmpeg(extent: Extent, samples: Samples | None = None) -> Mp3 | Decoded:
    """A file is gone through once, for as long as somebody holds the result."""
    if (decoder := _opened.get(extent)) is not None:
        return decoder
    options = {"format_whitelist": ",".join(_TIMED + _UNTIMED + _UNCOMPRESSED)}
    if samples is not None and samples.size != samples.declared:
        options["ignore_length"] = "1"
    with extent.open() as file:
        try:
            container = av.open(_Nameless(file), "r", options=options)
        except av.FFmpegError, OSError:
            raise InputError(
                f"{extent.name}: not readable as audio; if it is not truncated, convert it to wav or flac"
            ) from None
        with container:
            streams = [stream for stream in container.streams.audio if stream.codec_context is not None]
            if not container.streams.audio:
                raise NoAudio(f"{extent.name}: it has no audio track; give a file with sound")
            if not streams:
                raise InputError(f"{extent.name}: its codec is not known; convert it to wav or flac")
            if len(container.streams.audio) > 1:
                warnings.warn(f"{extent.name}: only the first of its audio tracks is read", stacklevel=1)
            try:
                decoder = (Mp3 if container.format.name == "mp3" else Decoded)(extent, container, streams[0])
            except av.FFmpegError:
                raise EOFError from None
    _opened[extent] = decoder
    return decoder


class _Nameless:
    """Keeps a file's name from FFmpeg, which would take its suffix for evidence of the format."""

    def __init__(self, file: Any) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


class Decoded:
    """The audio, decoded once into a temporary file. AAC and others give other samples after a seek."""

    is_costly = True

    def __init__(self, extent: Extent, container: Any, stream: Any) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.rate, self.channels, self.length = stream.codec_context.rate, stream.codec_context.channels, 0
        interleave = av.AudioResampler("flt", frame_size=2**15)
        for number, frame in enumerate(_frames(container, stream)):
            if frame is not None:
                shape = frame.sample_rate, frame.layout.nb_channels
                if number and shape != (self.rate, self.channels):
                    raise InputError(f"{extent.name}: its rate or channels change partway; split the file there")
                (self.rate, self.channels), frame.pts = shape, None
            for block in interleave.resample(frame):
                self._file.write(memoryview(block.planes[0])[: 4 * self.channels * block.samples])
                self.length += block.samples
        self._file.flush()
        if container.format.name.startswith("mov") and stream.duration:
            declared = round(stream.duration * stream.time_base * self.rate)
            if 0 < self.length - declared < stream.codec_context.frame_size:  # the last frame is padded
                self.length = declared

    def read_into(self, first: int, out: np.ndarray) -> None:
        view, position = out.data.cast("B"), 4 * self.channels * first
        while view:
            data = os.pread(self._file.fileno(), min(len(view), 2**24), position)
            view[: len(data)] = data
            view, position = view[len(data) :], position + len(data)


def _frames(container: Any, stream: Any) -> Iterator[Any]:
    """The stream's frames, and then None."""
    kind, end, decoded = container.format.name.partition(",")[0], 0.0, 0.0
    for packet in container.demux():
        if packet.pts is not None:
            end = max(end, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
        if packet.stream is stream:
            # FFmpeg marks the last packet of a format without frames, since it is shorter than the others.
            if packet.is_corrupt and kind not in (*_UNCOMPRESSED, "nistsphere", "shn", "mpegts"):
                raise EOFError
            for frame in packet.decode():
                yield frame
                decoded += frame.samples / frame.sample_rate
    end = decoded if kind == "nistsphere" else end  # its packets have no times
    if kind in _TIMED and container.duration and end < container.duration / av.time_base - _TIMING_SLACK:
        raise EOFError
    yield None


class Mp3:
    """An index of the frames. They are counted, since a header with their number is optional."""

    is_costly = True

    def __init__(self, extent: Extent, container: Any, stream: Any) -> None:
        self._extent, self._codec = extent, stream.codec_context.name
        self.rate, self.channels, self._frame_size = (
            stream.codec_context.rate,
            stream.codec_context.channels,
            stream.codec_context.frame_size,
        )
        self._starts, last = array("q"), deque[Any](maxlen=8)
        for packet in container.demux(stream):
            if packet.size:
                self._starts.append(packet.pos)
                last.append(packet)
        if not last or not self._frame_size:
            raise EOFError
        self._starts.append(last[-1].pos + last[-1].size)
        self._check_end(len(self._starts) - 1)
        self._delay = round((stream.start_time or 0) * stream.time_base * self.rate)  # the encoder's
        self.length = max((len(self._starts) - 1) * self._frame_size - self._delay - _padding(last), 0)

    def read_into(self, first: int, out: np.ndarray) -> None:
        first, size = first + self._delay, self._frame_size
        wanted, stop = first // size, -(-(first + len(out)) // size)
        start = primed = max(wanted - _MP3_OVERLAP, 0)
        while start and self._starts[primed] - self._starts[start] < _MP3_RESERVOIR:
            start -= 1
        origin, decoder = self._starts[start], av.CodecContext.create(self._codec, "r")
        data = self._extent.read(origin, self._starts[stop] - origin)
        samples = np.zeros((stop - wanted, size, self.channels), np.float32)
        for index in range(start, stop):
            packet = data[self._starts[index] - origin : self._starts[index + 1] - origin]
            try:
                frames = decoder.decode(av.Packet(packet))
            except av.FFmpegError:
                is_last = index == len(self._starts) - 2
                if index >= wanted and not is_last and not packet.startswith(_TAGS):  # a tag, where files were joined
                    raise EOFError from None
                continue
            for frame in frames[: index >= wanted]:
                if frame.sample_rate != self.rate or frame.layout.nb_channels > self.channels:
                    raise InputError(f"{self._extent.name}: its rate or channels change partway; split the file there")
                values = frame.to_ndarray().T
                samples[index - wanted] = values if values.dtype.kind == "f" else values / 32768
        out[:] = samples.reshape(-1, self.channels)[first - wanted * size :][: len(out)]

    def _check_end(self, count: int) -> None:
        lead = min(self._starts[0], 1500)  # the frame before the first may hold their number in place of audio
        if declared := _MP3_FRAME_COUNT.search(self._extent.read(self._starts[0] - lead, lead)):
            if int.from_bytes(declared[1] or declared[2]) > count + 1:  # some encoders count that frame too
                raise EOFError
            return
        packet = self._extent.read(self._starts[-2], self._starts[-1] - self._starts[-2])
        decoder = av.CodecContext.create(self._codec, "r")
        decoder.bit_rate = 0  # so that it is taken from the frame
        try:
            decoder.decode(av.Packet(packet))
            whole = len(packet) >= self._frame_size * (decoder.bit_rate or 0) // (8 * self.rate)
        except av.FFmpegError:
            whole = packet.startswith(_TAGS)
        if not whole:
            warnings.warn(f"{self._extent.name}: it ends within a frame, so it may be truncated", stacklevel=1)


def _padding(packets: deque) -> int:
    """The samples with which the encoder filled the last frames."""
    marks = (bytes(each.get_sidedata("skip_samples")) for each in packets if each.has_sidedata("skip_samples"))
    return sum(int.from_bytes(mark[4:8], "little") for mark in marks)
