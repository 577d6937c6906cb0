"""The sizes in Kaldi's binary matrices and vectors."""

import struct
from typing import BinaryIO

BINARY_MARK = b"\0B"
ITEM_TYPES = {"F": "<f4", "D": "<f8"}


def pack_sizes(*sizes: int) -> bytes:
    return b"".join(struct.pack("<bi", 4, size) for size in sizes)


def read_sizes(file: BinaryIO, count: int) -> tuple[int, ...]:
    """Raises ``ValueError`` where the file holds no such sizes."""
    data = file.read(5 * count)
    fields = struct.unpack("<" + "bi" * count, data) if len(data) == 5 * count else (0, 0)
    if set(fields[::2]) != {4} or min(fields[1::2]) < 0:
        raise ValueError("a size is missing")
    return fields[1::2]


def read_token(file: BinaryIO, limit: int = 4096) -> bytes:
    """The next word, past any white space; the one character after it is consumed too. Empty at the end."""
    token = b""
    while (character := file.read(1)) and not (token and character.isspace()):
        token += character.strip()
        if len(token) > limit:
            raise ValueError("a word is too long")
    return token
