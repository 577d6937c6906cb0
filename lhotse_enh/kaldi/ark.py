"""Kaldi archives of matrices.

kaldi-native-io encodes and decodes. Files are opened, extended and measured here, because it is silent on a write
that fails and on a truncated archive, and because it would take parts of a path for options or a command.
"""

import errno
import math
import os
import re
import struct
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import kaldi_native_io
import numpy as np
from lhotse.features.io import FeaturesReader, FeaturesWriter, register_reader, register_writer

from lhotse_enh.corpus.output import append, check_plain
from lhotse_enh.corpus.text import read_table
from lhotse_enh.errors import InputError
from lhotse_enh.kaldi.binary import BINARY_MARK, pack_sizes, read_sizes, read_token

ARK_ENCODINGS = ("binary", "text", "compressed", "two-byte")
_STORAGE_TYPE = "kaldi_ark"
_COMPRESSION = {
    "compressed": kaldi_native_io.CompressionMethod.kAutomaticMethod,
    "two-byte": kaldi_native_io.CompressionMethod.kTwoByteAuto,
}
_LOCATION = re.compile(r"(.*?)(?::(\d{1,18}))?(?:\[(?:(\d+):(\d+)|:)(?:,(?:(\d+):(\d+)|:))?\])?")
_BAD_KEY = re.compile(r"[\s\x00-\x1f\x7f]|^$")


@register_writer
class ArkWriter(FeaturesWriter):
    """Writes ``PATH.ark`` and ``PATH.scp``. A write either adds a whole entry to both, or raises.

    It is also a ``storage_type`` for lhotse.

    :param encoding: ``binary``, ``text``, ``compressed`` (a byte a value) or ``two-byte``.
    :param mode: ``w`` starts anew, and ``a`` goes on after the last whole entry.
    """

    name = _STORAGE_TYPE

    def __init__(self, storage_path: str | Path, encoding: str = "binary", mode: str = "w") -> None:
        check_encoding(encoding)
        check_plain(storage_path)
        stem = str(Path(storage_path).absolute()).removesuffix(".ark")
        check_path(stem)
        self._ark, self._scp, self._encoding = Path(f"{stem}.ark"), Path(f"{stem}.scp"), encoding
        self._keys: set[str] = set()
        self._earlier: dict[str, int] = {}
        end = 0
        if mode.startswith("a") and self._ark.exists():
            with self._ark.open("rb") as file:
                try:
                    for key, offset in _entries(file):
                        self._earlier[key], end = offset, file.tell()
                except ValueError:
                    if not self._earlier and not self._scp.exists():
                        raise _damaged(self._ark) from None
        self._ark.parent.mkdir(parents=True, exist_ok=True)
        self._ark.touch()
        os.truncate(self._ark, end)
        self._scp.write_bytes(b"".join(self._line(key, offset) for key, offset in self._earlier.items()))

    @property
    def storage_path(self) -> str:
        return str(self._ark)

    def write(self, key: str, value: np.ndarray) -> str:
        """Adds a matrix, and returns its offset in the archive. Only float64 is stored as double."""
        if value.ndim != 2 or not value.size:
            raise InputError(f"{key}: an archive holds matrices with rows and columns, not the shape {value.shape}")
        data = _encode(_finite(key, value), self._encoding)
        if key in self._earlier:  # lhotse's resumed runs repeat the cuts that had not reached the manifest
            with self._ark.open("rb") as file:
                file.seek(self._earlier[key])
                if file.read(len(data)) == data:
                    return str(self._earlier[key])
        return self._add(key, [data])

    def write_blocks(self, key: str, shape: tuple[int, int], blocks: Iterable[np.ndarray]) -> str:
        """Adds a float32 matrix from consecutive blocks of rows. Only the binary encoding never holds it whole."""
        if self._encoding != "binary":
            return self.write(key, np.concatenate(list(blocks)))
        data = (_finite(key, block).astype("<f4", copy=False).tobytes() for block in blocks)
        return self._add(key, chain([BINARY_MARK + b"FM " + pack_sizes(*shape)], data))

    def _add(self, key: str, chunks: Iterable[bytes]) -> str:
        if _BAD_KEY.search(key):
            raise InputError(f"{key!r}: a Kaldi key cannot be empty or hold white space; rename it")
        if key in self._keys or key in self._earlier:
            raise InputError(f"{key}: {self._ark} already holds this key; make the ids unique")
        prefix = os.fsencode(f"{key} ")
        start = append(self._ark, chain([prefix], chunks))
        try:
            append(self._scp, [self._line(key, start + len(prefix))])
        except OSError:
            os.truncate(self._ark, start)
            raise
        self._keys.add(key)
        return str(start + len(prefix))

    def _line(self, key: str, offset: int) -> bytes:
        return os.fsencode(f"{key} {self._ark}:{offset}\n")


@register_reader
class ArkReader(FeaturesReader):
    """Reads what ``ArkWriter`` stored for lhotse. It holds no open file, so forked loader workers can share it."""

    name = _STORAGE_TYPE

    def __init__(self, storage_path: str | Path) -> None:
        self._path = Path(storage_path)

    def read(self, key: str, left_offset_frames: int = 0, right_offset_frames: int | None = None) -> np.ndarray:
        return _read_matrix(self._path, int(key))[left_offset_frames:right_offset_frames]


class KaldiMatrices(Mapping[str, np.ndarray]):
    """The matrices of an ``.ark`` or ``.scp`` file by key, in the file's order, each read when it is asked for."""

    def __init__(self, path: str | Path) -> None:
        check_plain(path)
        path = Path(path)
        if path.suffix.lower() == ".scp":
            self._locations = read_table(path)
            for key, location in self._locations.items():
                if location.endswith("|"):
                    raise InputError(f"{path}: {key} is read by a command; run copy-feats to make an archive of it")
        else:
            self._locations = {}
            with _reading(path) as file:
                for key, offset in _entries(file):
                    if key in self._locations:
                        raise InputError(f"{path}: the key {key!r} is there twice; write the archive again")
                    self._locations[key] = f"{path}:{offset}"

    def __getitem__(self, key: str) -> np.ndarray:
        path, offset, *ranges = _LOCATION.fullmatch(self._locations[key]).groups()  # type: ignore[union-attr]
        rows, columns = (slice(int(a), int(b) + 1) if a else slice(None) for a, b in (ranges[:2], ranges[2:]))
        return _read_matrix(Path(path), int(offset or 0))[rows, columns]

    def __iter__(self) -> Iterator[str]:
        return iter(self._locations)

    def __len__(self) -> int:
        return len(self._locations)


def check_encoding(encoding: str) -> None:
    if encoding not in ARK_ENCODINGS:
        raise InputError(f"the encoding {encoding!r} is unknown; pick one of {', '.join(ARK_ENCODINGS)}")


def check_path(path: str | Path) -> None:
    if re.search(r"[\n\r]", str(path)):
        raise InputError(f"{str(path)!r}: Kaldi's tables cannot hold a path with a line break; pick another")


def _finite(key: str, matrix: np.ndarray) -> np.ndarray:
    if not np.isfinite(matrix).all():
        raise InputError(f"{key}: the matrix holds NaN or infinity; check the audio it was made from")
    return matrix


def _encode(matrix: np.ndarray, encoding: str) -> bytes:
    double = matrix.dtype == np.float64
    matrix = np.ascontiguousarray(matrix, "<f8" if double else "<f4")
    if encoding == "binary":
        return BINARY_MARK + (b"DM " if double else b"FM ") + pack_sizes(*matrix.shape) + matrix.tobytes()
    with tempfile.TemporaryFile() as file:
        try:
            if encoding == "text":
                with kaldi_native_io.DoubleMatrixWriter(f"ark,t:/dev/fd/{file.fileno()}") as writer:
                    writer.write("key", matrix.astype(np.float64))
            else:
                with kaldi_native_io.CompressedMatrixWriter(f"ark:/dev/fd/{file.fileno()}") as writer:
                    writer.write("key", matrix, _COMPRESSION[encoding])
            file.seek(0)
            ((_, offset),) = _entries(file)
        except ValueError, RuntimeError:
            raise OSError(errno.ENOSPC, "No space left for temporary files", tempfile.gettempdir()) from None
        file.seek(offset)
        return file.read()


def _read_matrix(path: Path, offset: int) -> np.ndarray:
    with _reading(path) as file:
        file.seek(offset)
        kind = kaldi_native_io.DoubleMatrix if _skip_matrix(file) == b"DM" else kaldi_native_io.FloatMatrix
        matrix = kind.read(f"/dev/fd/{file.fileno()}:{offset}")
        return np.array(matrix.numpy())


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except ValueError, RuntimeError:
        raise _damaged(path) from None


def _damaged(path: Path) -> InputError:
    return InputError(f"{path}: the archive is truncated, or not one of matrices; write it again")


def _entries(file: BinaryIO) -> Iterator[tuple[str, int]]:
    """Each key, with the offset of its matrix. Raises ``ValueError`` at an entry that is not whole."""
    while key := read_token(file):
        offset = file.tell()
        _skip_matrix(file)
        yield os.fsdecode(key), offset


def _skip_matrix(file: BinaryIO) -> bytes:
    """Moves past a matrix without reading its values, and returns its type."""
    start = file.tell()
    if file.read(2) != BINARY_MARK:
        file.seek(start)
        if read_token(file) != b"[" or not any(b"]" in line for line in file):
            raise ValueError("not a text matrix")
        return b"text"
    kind = read_token(file)
    if kind in (b"FM", b"DM"):
        size = math.prod(read_sizes(file, 2)) * (4 if kind == b"FM" else 8)
    elif kind in (b"CM", b"CM2", b"CM3") and len(header := file.read(16)) == 16:
        rows, columns = struct.unpack("<8xII", header)
        size = {b"CM": columns * (rows + 8), b"CM2": 2 * rows * columns, b"CM3": rows * columns}[kind]
    else:
        raise ValueError("not a binary matrix")
    if file.tell() + size > os.fstat(file.fileno()).st_size:
        raise ValueError("the matrix is cut short")
    file.seek(size, os.SEEK_CUR)
    return kind
