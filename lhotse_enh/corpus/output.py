"""Files in an output folder, each of which appears whole or not at all."""

import errno
import gzip
import hashlib
import json
import math
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import soundfile
from lhotse import AudioSource, CutSet, Recording

from lhotse_enh.corpus.text import read_lines
from lhotse_enh.errors import InputError

MANIFEST = "cuts.jsonl.gz"
STATE = ".lhotse-enh"  # the journal, and files that are not yet in their place
SCRATCH = f"{STATE}/scratch"
PARTS = f"{STATE}/parts"  # one file a cut, kept until a run has joined them all
ARCHIVES = ("feats.ark", "feats.scp", "feats.lca", "feats.h5")  # what lhotse's and our writers make of OUT/feats
INDEXES = (MANIFEST, "feats.scp", "cmvn.scp", "wav.scp")  # the files that hold the paths of others
WAV_ENCODINGS = ("auto", "pcm16", "float32")

_UNSAFE = re.compile(r"[/\\\x00-\x1f\ud800-\udfff]|^\.")
_SPECIFIER = re.compile(r"(?:\w+,)*(?:ark|scp)(?:,\w+)*:")
_MAX_NAME_BYTES = 200
_FULL_SCALE = 32768
_QUIETEST_PCM16_PEAK = 0.003  # -50 dBFS, below which 16 bits leave speech too few
_MAX_WAV_BYTES = 2**32 - 2**16
_BLOCK = 2**18


def file_name(item_id: str) -> str:
    """The id itself; if that is not a plain file name, a plain one with a hash of the id."""
    encoded = item_id.encode(errors="backslashreplace")
    if 0 < len(encoded) <= _MAX_NAME_BYTES and not _UNSAFE.search(item_id):
        return item_id
    return f"{_UNSAFE.sub('_', item_id)[:40]}-{hashlib.sha256(encoded).hexdigest()[:12]}"


def check_plain(path: str | Path) -> None:
    if _SPECIFIER.match(str(path)):
        raise InputError(f"{path}: this is a Kaldi specifier; give a plain path")


def size_of(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except FileNotFoundError, NotADirectoryError:
        return None


def relocated(line: str, old: str, new: Path) -> str:
    """A line of JSON, with the paths in the folder ``old`` moved to ``new``."""
    before, after = (json.dumps(str(folder))[:-1] for folder in (old, new))
    return re.sub(f'{re.escape(before)}(?=[/"])', lambda _: after, line)


def append(path: Path, chunks: Iterable[bytes]) -> int:
    """Adds all the chunks to a file, or none of them. Returns where they begin."""
    start = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab") as file:
            file.writelines(chunks)
    except BaseException:
        with suppress(OSError):
            os.truncate(path, start)
        raise
    return start


def read_rows(path: Path) -> Iterator[np.ndarray]:
    """The matrix that ``Output.write_rows`` stored, a block of rows at a time."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        (_, columns), _, dtype = np.lib.format.read_array_header_1_0(file)
        while data := file.read(_BLOCK // columns * columns * dtype.itemsize):
            yield np.frombuffer(data, dtype).reshape(-1, columns)


@dataclass
class Output:
    """Writes files under ``root``, and lists them in ``files``. ``notes`` are lines for the user.

    If ``deferred``, the files wait in ``staged`` for ``put_in_place``.
    """

    root: Path
    files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    deferred: bool = False
    staged: dict[str, Path] = field(default_factory=dict)

    @contextmanager
    def create(self, name: str) -> Iterator[Path]:
        """A path to write to, which becomes ``root / name`` if the block succeeds."""
        scratch = self.root / SCRATCH / f"{uuid.uuid4().hex}{Path(name).suffix}"
        try:
            yield scratch
        except BaseException:
            scratch.unlink(missing_ok=True)
            raise
        self.staged[name] = scratch
        self.files.append(name)
        if not self.deferred:
            self.put_in_place()

    def put_in_place(self) -> None:
        for name in list(self.staged):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            self.staged.pop(name).replace(self.root / name)

    def discard(self) -> None:
        while self.staged:
            self.staged.popitem()[1].unlink(missing_ok=True)

    def relocate(self, name: str, old: str) -> None:
        """Writes one of the ``INDEXES`` again, with its paths in the folder ``old`` moved to ``root``."""
        if name == MANIFEST:
            self.write_manifest(json.loads(relocated(line, old, self.root)) for _, line in read_lines(self.root / name))
        else:
            with self.create(name) as path:
                lines = (self.root / name).read_bytes()
                path.write_bytes(lines.replace(os.fsencode(f" {old}/"), os.fsencode(f" {self.root}/")))

    def write_lines(self, name: str, lines: Iterable[str]) -> None:
        with self.create(name) as path, path.open("w", encoding="utf-8", errors="surrogateescape") as file:
            file.writelines(f"{line}\n" for line in lines)

    def write_manifest(self, items: Iterable[dict], name: str = MANIFEST) -> None:
        with self.create(name) as path, gzip.open(path, "wt", compresslevel=4, encoding="utf-8") as file:
            file.writelines(f"{json.dumps(item)}\n" for item in items)

    def write_rows(self, name: str, shape: tuple[int, int], blocks: Iterable[np.ndarray]) -> None:
        """A float32 ``.npy`` matrix, from consecutive blocks of its rows."""
        with self.create(name) as path, path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
            size = sum(file.write(block.astype("<f4", copy=False).tobytes()) for block in blocks)
            if size != 4 * math.prod(shape):
                raise RuntimeError(f"{size // 4} values were made for a matrix of shape {shape}")

    def write_audio(
        self, name: str, recording_id: str, blocks: Iterable[np.ndarray], sampling_rate: int, encoding: str = "auto"
    ) -> Recording:
        """A wav file, from consecutive (channels, samples) blocks.

        ``auto`` is 16-bit, which Kaldi can read, unless that would clip the audio or lose it in rounding.
        """
        with tempfile.SpooledTemporaryFile(max_size=2**24, dir=str(self.root / SCRATCH)) as spool:
            peak, length, channels = 0.0, 0, 1
            for block in blocks:
                peak, length, channels = max(peak, np.abs(block).max(initial=0)), length + block.shape[1], len(block)
                spool.write(block.T.astype(np.float32, copy=False).tobytes())
            if encoding == "auto":
                encoding = "float32" if peak > 1 or 0 < peak < _QUIETEST_PCM16_PEAK else "pcm16"
                if encoding == "float32":
                    self.notes.append(f"{name}: stored as float, since 16 bits cannot hold its peak of {peak:.3g}")
            elif encoding == "pcm16" and peak > 1:
                self.notes.append(f"{name}: clipped to 16 bits from a peak of {peak:.3g}")
            size = spool.tell() // (2 if encoding == "pcm16" else 1)
            spool.seek(0)
            stored = (
                np.frombuffer(data, np.float32).reshape(-1, channels)
                for data in iter(lambda: spool.read(_BLOCK * channels * 4), b"")
            )
            with self.create(name) as path:
                _write_wav(path, stored, sampling_rate, channels, encoding, "WAV" if size < _MAX_WAV_BYTES else "RF64")
        source = AudioSource("file", list(range(channels)), str(self.root / name))
        return Recording(recording_id, [source], sampling_rate, length, length / sampling_rate)


def _write_wav(
    path: Path, blocks: Iterable[np.ndarray], sampling_rate: int, channels: int, encoding: str, container: str
) -> None:
    subtype = "PCM_16" if encoding == "pcm16" else "FLOAT"
    try:
        with soundfile.SoundFile(path, "w", sampling_rate, channels, subtype, format=container) as file:
            for block in blocks:
                if encoding == "pcm16":
                    block = np.rint(block * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16)
                file.write(block)
    except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile asserts that all frames were written
        raise OSError(errno.EIO, "the audio could not be written in full") from error


def read_manifest(root: Path, like: object) -> CutSet:
    """The cuts that a run stored, lazy if the ``CutSet`` ``like`` is."""
    cuts = CutSet.from_jsonl_lazy(root / MANIFEST)
    return cuts if getattr(like, "is_lazy", False) else cuts.to_eager()
