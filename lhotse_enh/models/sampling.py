"""Training frames that need not fit in memory."""

import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np


class Sample:
    """A uniform sample of bounded size from a stream of rows: those that drew the least random keys."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.size, self.seen, self._rng = size, 0, rng
        self._rows, self._keys = np.empty(0, np.float32), np.full(size, np.inf)

    def add(self, rows: np.ndarray) -> None:
        if not self.seen:
            self._rows = np.empty((self.size, *rows.shape[1:]), np.float32)
        self.seen += len(rows)
        keys = self._rng.random(len(rows))
        best, worst = np.argsort(keys)[: self.size], np.argsort(-self._keys, kind="stable")[: len(rows)]
        better = keys[best] < self._keys[worst]
        self._rows[worst[better]], self._keys[worst[better]] = rows[best[better]], keys[best[better]]

    @property
    def rows(self) -> np.ndarray:
        """In random order."""
        return self._rows[np.argsort(self._keys)[: self.seen]]


class Spool:
    """Rows of one width in a temporary file, which any number of spools may share, to be read again and again."""

    def __init__(self, width: int, shared: Spool | None = None) -> None:
        self.width, self.count = width, 0
        self._file: IO[bytes] = shared._file if shared else tempfile.TemporaryFile()  # noqa: SIM115
        self._extents: list[tuple[int, int]] = []

    def add(self, rows: np.ndarray) -> None:
        self._extents.append((self._file.seek(0, 2), len(rows)))
        self._file.write(rows.astype(np.float16).tobytes())
        self.count += len(rows)

    def stretches(self) -> Iterator[np.ndarray]:
        """The rows as they were added."""
        for offset, count in self._extents:
            self._file.seek(offset)
            yield (
                np.frombuffer(self._file.read(2 * count * self.width), np.float16)
                .reshape(-1, self.width)
                .astype(np.float32)
            )
