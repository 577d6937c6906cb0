"""Exact random access to audio. libsndfile reads the formats that it can seek in, and FFmpeg the rest.

A decoder raises ``EOFError`` if its file is truncated or damaged.
"""

import os
import re
import warnings
from functools import lru_cache
from itertools import pairwise
from typing import Protocol

import numpy as np
import soundfile

from lhotse_enh.corpus.extent import Extent
from lhotse_enh.corpus.headers import Samples, find_samples
from lhotse_enh.errors import InputError

_LONGEST_OGG_PAGE = 2**18  # samples; libsndfile lands in the wrong place when it seeks into the last page
_OGG_TAIL = 2**17  # bytes, which hold the last page whole
_BEGINNINGS = {"OGG": re.compile(rb"OggS\x00\x02\x00{8}"), "FLAC": re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")}
_NEXT_WAV = re.compile(rb"\x00?(RIFF....WAVE)", re.DOTALL)
_MPEG = re.compile(rb"ID3|\xff[\xe0-\xff]")


class Decoder(Protocol):
    """One that takes a pass over its file to open also has ``is_costly``."""

    rate: int
    channels: int
    length: int

    def read_into(self, first: int, out: np.ndarray) -> None:
        """Fills (samples, channels) float32 from sample ``first`` on, all of which lie within ``length``."""


def open_decoder(extent: Extent, expected: float | None = None) -> Decoder:
    """``expected`` is the duration in seconds, if known. A file that has so much is not searched for more."""
    with extent.open() as file:
        head = file.read(42)
        samples = find_samples(file)
    if (tag := _id3_size(head)) and extent.read(tag, 4) in (b"RIFF", b"fLaC", b"OggS"):
        return open_decoder(extent.part(tag, len(extent)), expected)
    if head.startswith(b"OggS"):
        _check_last_page(extent)
    if samples is not None and samples.start + samples.size < len(extent) and len(edges := _wav_edges(extent)) > 2:
        return _Joined(extent, edges)
    try:
        # An mp3 is kept from libsndfile, whose decoder writes complaints to stderr.
        sound = None if _MPEG.match(head) or _is_unfinished_flac(head) else _open(extent)
    except soundfile.LibsndfileError, TypeError:
        sound = None
    if sound is None or sound.subtype.startswith("MPEG") or not _can_seek(sound, samples):
        from lhotse_enh.corpus.ffmpeg import open_with_ffmpeg

        return open_with_ffmpeg(extent, samples)
    if samples is not None:
        return _uncompressed(extent, sound, samples)
    if sound.format in _BEGINNINGS and (expected is None or not expected - 0.001 < sound.frames / sound.samplerate):
        edges = _edges(extent, sound.format)
        if len(edges) > 2:
            return _Joined(extent, edges)
    return _Ogg(sound, extent) if sound.format == "OGG" else _Plain(sound)


def _open(extent: Extent) -> soundfile.SoundFile:
    return soundfile.SoundFile(extent.open() if extent.path is None else os.fsencode(extent.path))


def _id3_size(head: bytes) -> int:
    """Of a tag that was put in front of the file. Its size has seven bits a byte."""
    size = sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10])))
    return 10 + size if head.startswith(b"ID3") else 0


def _check_last_page(extent: Extent) -> None:
    tail = extent.read(max(len(extent) - _OGG_TAIL, 0), _OGG_TAIL)
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise EOFError
    if not page[5] & 4:
        warnings.warn(f"{extent.name}: the stream has no end mark, so it may be truncated", stacklevel=1)


def _is_unfinished_flac(head: bytes) -> bool:
    """An encoder goes back at the end for the length, the least frame size and the checksum, unless it is piped."""
    no_length = not int.from_bytes(head[21:26]) % 2**36
    return head.startswith(b"fLaC") and (no_length or not any(head[12:15] + head[26:42]))


def _can_seek(sound: soundfile.SoundFile, samples: Samples | None) -> bool:
    mended = samples is not None and samples.size != samples.declared
    return sound.seekable() and (not mended or soundfile.check_format("RAW", sound.subtype))


@lru_cache(maxsize=4096)
def _edges_in_file(extent: Extent, kind: str) -> list[int]:
    return [0, *extent.find(_BEGINNINGS[kind])[1:], len(extent)]


def _edges(extent: Extent, kind: str) -> list[int]:
    """Where each of several files that were joined end to end begins, and where the last ends."""
    return (_edges_in_file.__wrapped__ if extent.path is None else _edges_in_file)(extent, kind)


def _wav_edges(extent: Extent) -> list[int]:
    edges = [0]
    while True:
        end = edges[-1] + 8 + int.from_bytes(extent.read(edges[-1] + 4, 4), "little")
        if not (following := _NEXT_WAV.match(extent.read(end, 13))):
            return [*edges, len(extent)]
        edges.append(end + following.start(1))


def _uncompressed(extent: Extent, sound: soundfile.SoundFile, samples: Samples) -> Decoder:
    end = samples.start + samples.size
    if samples.size != samples.declared or (samples.size and not sound.frames):
        endian = samples.endian if sound.endian == "FILE" else sound.endian
        data = extent.part(samples.start, end).open()
        sound = soundfile.SoundFile(data, "r", sound.samplerate, sound.channels, sound.subtype, endian, "RAW")
    return _Plain(sound)


class _Plain:
    def __init__(self, sound: soundfile.SoundFile) -> None:
        self.sound, self.rate, self.channels, self.length = sound, sound.samplerate, sound.channels, sound.frames

    def read_into(self, first: int, out: np.ndarray) -> None:
        try:
            self._seek(first)
            if len(self.sound.read(out=out)) < len(out):
                raise EOFError
        except soundfile.LibsndfileError:
            raise EOFError from None

    def _seek(self, position: int) -> None:
        self.sound.seek(position)


class _Ogg(_Plain):
    def __init__(self, sound: soundfile.SoundFile, extent: Extent) -> None:
        super().__init__(sound)
        self._extent = extent

    def _seek(self, position: int) -> None:
        if position != self.sound.tell():
            self.sound = _open(self._extent)  # only the first seek in an Ogg file is exact
            landing = self.sound.seek(min(position, max(self.length - _LONGEST_OGG_PAGE, 0)))
            self.sound.read(position - landing, dtype="float32")


class _Joined:
    """Files that were joined end to end, as ``cat`` does."""

    def __init__(self, extent: Extent, edges: list[int]) -> None:
        parts = [open_decoder(extent.part(*each)) for each in pairwise(edges)]
        if len({(part.rate, part.channels) for part in parts}) > 1:
            raise InputError(f"{extent.name}: its rate or its number of channels changes partway; split the file there")
        self._parts, self.rate, self.channels = parts, parts[0].rate, parts[0].channels
        self.length = sum(part.length for part in parts)

    def read_into(self, first: int, out: np.ndarray) -> None:
        for part in self._parts:
            low, high = max(first, 0), min(first + len(out), part.length)
            if low < high:
                part.read_into(low, out[low - first : high - first])
            first -= part.length
