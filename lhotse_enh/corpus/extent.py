"""A stretch of a file or of bytes in memory, which a decoder can open as if it were a file of its own."""

import io
import mmap
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO


@dataclass(frozen=True)
class Extent:
    """Equal extents have equal content, so they can be keys of caches. ``name`` stands for it in messages."""

    name: str
    content: Path | bytes = field(repr=False)
    start: int
    stop: int
    version: tuple[int, ...] = ()  # a file's size, time and inode

    @classmethod
    def of(cls, name: str, content: Path | bytes) -> Extent:
        if isinstance(content, bytes):
            return cls(name, content, 0, len(content))
        status = content.stat()
        return cls(name, content, 0, status.st_size, (status.st_size, status.st_mtime_ns, status.st_ino))

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def path(self) -> Path | None:
        """If the extent is all of a file."""
        return self.content if isinstance(self.content, Path) and len(self) == self.version[0] else None

    def part(self, start: int, stop: int) -> Extent:
        return replace(self, start=min(self.start + start, self.stop), stop=min(self.start + stop, self.stop))

    def open(self) -> BinaryIO:
        if self.path is not None:
            return self.path.open("rb")
        whole = io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb", buffering=0)
        return io.BufferedReader(_Window(whole, self.start, len(self)))

    def read(self, start: int, count: int) -> bytes:
        with self.open() as file:
            file.seek(start)
            return file.read(count)

    def find(self, pattern: re.Pattern[bytes]) -> list[int]:
        """Where each match begins."""
        if isinstance(self.content, bytes):
            return [match.start() - self.start for match in pattern.finditer(self.content, self.start, self.stop)]
        with self.content.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return [match.start() - self.start for match in pattern.finditer(data, self.start, self.stop)]


class _Window(io.RawIOBase):
    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + min(self._position, self._size))
        data = self._file.read(max(min(len(buffer), self._size - self._position), 0))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
