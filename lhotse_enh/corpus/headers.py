"""Where the samples lie in a file of uncompressed audio.

libsndfile believes a header that declares too little, and says nothing of one that declares too much. A header can be
stale, wrapped at 4 GiB or never filled in, so the declared size is held against what the file holds.
"""

import os
import re
import struct
from dataclasses import dataclass
from typing import BinaryIO

# What programs declare when they write to a pipe: sox's AIFF, most others' wav, all ones, and the same in 64 bits.
_UNKNOWN_SIZES = (range(0x7EFF0000, 0x7F010000), range(0x7FFF0000, 0x80010000), range(0xFFFF0000, 2**32))
_UNKNOWN_LONG_SIZE = 2**62
_LONGEST_PADDING = 2**16  # bytes of zeros with which a recorder fills its last block
_TAG = re.compile(rb"ID3[\2-\4]\0|TAG[\0 -~]{5}|APETAGEX")
_CHUNK_NAME = re.compile(rb"[ -~]{4}")


@dataclass(frozen=True)
class _Chunks:
    """How a container frames its chunks."""

    first: int
    header: struct.Struct  # a name and a size
    alignment: int
    data_name: bytes
    data_lead: int = 0  # bytes of the data chunk before its samples
    counts_header: bool = False


_WAV = _Chunks(12, struct.Struct("<4sI"), 2, b"data")
_CONTAINERS = {
    b"RIFF": _WAV,
    b"RF64": _WAV,
    b"BW64": _WAV,
    b"RIFX": _Chunks(12, struct.Struct(">4sI"), 2, b"data"),
    b"riff": _Chunks(40, struct.Struct("<4s12xQ"), 8, b"data", counts_header=True),
    b"FORM": _Chunks(12, struct.Struct(">4sI"), 2, b"SSND", data_lead=8),
    b"caff": _Chunks(8, struct.Struct(">4sQ"), 1, b"data", data_lead=4),
}


@dataclass(frozen=True)
class Samples:
    """``size`` bytes from ``start``, of which the header admits to ``declared``."""

    start: int
    size: int
    declared: int
    endian: str


def find_samples(file: BinaryIO) -> Samples | None:
    """None for other formats. Raises ``EOFError`` if the file is truncated."""
    end = file.seek(0, os.SEEK_END)
    head = _bytes_at(file, 0, 1024)
    if head.startswith(b"NIST_1A"):
        return _in_sphere(head, end)
    if head[8:12] == b"AVI " and end < 8 + int.from_bytes(head[4:8], "little") < _UNKNOWN_SIZES[-1].start:
        raise EOFError  # FFmpeg would shorten the declared duration to fit
    if head.startswith(b".snd") and len(head) >= 24:
        start, declared = struct.unpack_from(">II", head, 4)
        return Samples(start, _true_size(file, start, declared, end, _WAV), declared, "BIG")
    if (chunks := _CONTAINERS.get(head[:4])) is None:
        return None
    position, long_size = chunks.first, None
    while position < end and (chunk := _chunk_at(file, position, chunks)) is not None:
        name, size = chunk
        position += chunks.header.size
        if name == b"ds64":
            long_size = int.from_bytes(_bytes_at(file, position + 8, 8), "little")
        elif name == chunks.data_name:
            start, declared = position + chunks.data_lead, size - chunks.data_lead if long_size is None else long_size
            endian = "BIG" if chunks.header.format[0] == ">" else "LITTLE"
            return Samples(start, _true_size(file, start, declared, end, chunks), declared, endian)
        position += max(size, 0) + -size % chunks.alignment
    return None


def _true_size(file: BinaryIO, start: int, declared: int, end: int, chunks: _Chunks) -> int:
    for size in range(max(declared, 0), end - start + 1, 2**32):
        if _is_trailer(file, start + size, end, chunks):
            return size
    unknown = declared >= _UNKNOWN_LONG_SIZE or any(declared in sizes for sizes in _UNKNOWN_SIZES)
    counts_the_header = declared in (end, end - 8)
    if start > end or (declared > end - start and not unknown and not counts_the_header):
        raise EOFError
    return end - start


def _is_trailer(file: BinaryIO, position: int, end: int, chunks: _Chunks) -> bool:
    """Whether what lies from ``position`` on is padding, a tag or another chunk, and so not samples."""
    if end - position < chunks.header.size:
        return True
    rest = _bytes_at(file, position, _LONGEST_PADDING)
    if _TAG.match(rest) or (len(rest) < _LONGEST_PADDING and not rest.strip(b"\0")):
        return True
    for at in (position, position + -position % chunks.alignment):
        chunk = _chunk_at(file, at, chunks)
        if chunk and _CHUNK_NAME.fullmatch(chunk[0]) and 0 <= chunk[1] <= end - at:
            return True
    return False


def _in_sphere(head: bytes, end: int) -> Samples | None:
    fields = dict(re.findall(rb"(sample_count|channel_count|sample_n_bytes) -\w+ (\d+)", head))
    length = re.match(rb"NIST_1A\s+(\d+)", head)
    if length is None or len(fields) < 3 or b"embedded-" in head:
        return None
    start, size = int(length[1]), int(fields[b"sample_count"])
    size *= int(fields[b"channel_count"]) * int(fields[b"sample_n_bytes"])
    if start + size > end:
        raise EOFError
    return Samples(start, end - start, end - start, "FILE")  # libsndfile reads a sphere file to its end


def _chunk_at(file: BinaryIO, position: int, chunks: _Chunks) -> tuple[bytes, int] | None:
    header = _bytes_at(file, position, chunks.header.size)
    if len(header) < chunks.header.size:
        return None
    name, size = chunks.header.unpack(header)
    return name, size - chunks.header.size * chunks.counts_header


def _bytes_at(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)
