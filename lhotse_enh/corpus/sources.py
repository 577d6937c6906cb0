"""One audio file, entry of an archive, command or block of bytes, opened and checked for damage."""

import errno
import os
import re
import subprocess
import tempfile
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile
from lhotse import AudioSource, Recording
from lhotse.utils import compute_num_samples

from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.audio.reading import Reader
from lhotse_enh.corpus.decoders import Decoder, open_decoder
from lhotse_enh.corpus.extent import Extent
from lhotse_enh.errors import InputError

_IN_ARCHIVE = re.compile(r"(.+):(\d{1,18})")

# The segments of one recording come one after another, and some formats take a pass over the file to open.
_recent: deque[list[Decoder]] = deque(maxlen=4)
_run: object = None


class SourceFile:
    """An open audio source. ``name`` stands for it in errors, and ``expected`` is its duration if that is known."""

    def __init__(self, source: AudioSource, expected: float | None = None) -> None:
        self.name = "audio in memory" if source.type == "memory" else source.source
        with self._errors():
            self.decoder = open_decoder(self._extent(source), expected)
        self.rate, self.channels, self.length = self.decoder.rate, self.decoder.channels, self.decoder.length

    def resample(self, rate: int) -> None:
        """From now on, positions and samples are at this rate."""
        self.rate, self.length = rate, self.decoder.length * rate // self.decoder.rate

    def read(self, first: int, last: int) -> np.ndarray:
        """(channels, last - first) float32, with zeros past the end of the file."""
        if self.rate == self.decoder.rate:
            return self._decode(first, last)
        length = self.decoder.length
        reader = Reader(Excerpt(self._decode, self.decoder.rate, length, 0, length), self.rate)
        return reader.read_padded(first, last)

    def _decode(self, first: int, last: int) -> np.ndarray:
        samples = np.zeros((last - first, self.channels), np.float32)
        if first < min(last, self.decoder.length):
            with self._errors():
                self.decoder.read_into(first, samples[: self.decoder.length - first])
        return samples.T

    def _extent(self, source: AudioSource) -> Extent:
        if source.type == "memory":
            return Extent.of(self.name, source.source)
        if source.type == "command":
            return Extent.of(self.name, _output_of(source.source))
        if source.type != "file":
            raise InputError(f"{self.name}: audio of type {source.type!r} cannot be read; give a file or a Shar folder")
        path, offset = locate(source.source)
        if not path.is_file():
            raise InputError(f"{path}: no such file; check the path")
        whole = Extent.of(self.name, path.absolute())
        return whole if offset is None else _entry(whole, offset)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except EOFError:
            raise InputError(f"{self.name}: the audio is truncated or damaged; copy or make the file again") from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                cure = f"make room in {tempfile.gettempdir()}, where it is decoded, or set TMPDIR"
                raise InputError(f"{self.name}: {error.strerror}; {cure}") from None
            raise InputError(f"{self.name}: {error.strerror}; check that the file can be read") from None


class DecodedSource(AudioSource):
    """A source that lhotse's ``load_audio`` reads through this package. It is saved as a plain one."""

    length = 0  # samples; a shorter file ends in zeros
    rate: int | None = None  # the recording's, if the file may have another

    def load_audio(self, offset: float = 0.0, duration: float | None = None, **_: object) -> np.ndarray:
        (file,) = open_sources([self], offset + (duration or 0.0) or None, self.rate)
        first, length = compute_num_samples(offset, file.rate), max(file.length, self.length)
        last = length if duration is None else min(first + compute_num_samples(duration, file.rate), length)
        return file.read(first, max(first, last))


def open_sources(
    sources: Sequence[AudioSource], expected: float | None = None, rate: int | None = None
) -> list[SourceFile]:
    """With a ``rate``, files at any other are resampled: the devices of one recording need not agree."""
    files = [SourceFile(source, expected) for source in sources]
    for file in files:
        file.resample(rate or file.rate)
    costly = [file.decoder for file in files if getattr(file.decoder, "is_costly", False)]
    if costly and costly not in list(_recent):
        _recent.append(costly)
    return files


def locate(source: str) -> tuple[Path, int | None]:
    """The file, and for ``wav.ark:OFFSET`` the offset in it."""
    if (entry := _IN_ARCHIVE.fullmatch(source)) and not os.path.exists(source):  # noqa: PTH110 (never raises)
        return Path(entry[1]), int(entry[2])
    return Path(source), None


def probe(recording_id: str, sources: Sequence[AudioSource]) -> Recording:
    """The recording that ``sources`` hold. Those that list no channels get the next numbers, from 0.

    It has the sampling rate of the first.
    """
    files, numbered = open_sources(sources), list[AudioSource]()
    rate = files[0].rate
    for file in files:
        file.resample(rate)
    length = max(file.length for file in files)
    for source, file in zip(sources, files, strict=True):
        if not file.length:
            raise InputError(f"{file.name}: the file holds no samples; record it again or remove it")
        if len(source.channels) not in (0, file.channels):
            raise InputError(f"{file.name}: it has {file.channels} channels; join only files of one microphone each")
        first = sum(len(each.channels) for each in numbered)
        channels = source.channels or list(range(first, first + file.channels))
        numbered.append(decoded := DecodedSource(source.type, channels, source.source))
        if file.decoder.rate != rate:
            decoded.rate, decoded.length = rate, length
    return Recording(recording_id, numbered, rate, length, length / rate)


def in_memory(recording_id: str, samples: np.ndarray, sampling_rate: int) -> Recording:
    """A recording that holds (channels, samples) exactly, as a float wav."""
    stream, (channels, length) = BytesIO(), samples.shape
    soundfile.write(stream, samples.T, sampling_rate, subtype="FLOAT", format="WAV")
    source = AudioSource("memory", list(range(channels)), stream.getvalue())
    return Recording(recording_id, [source], sampling_rate, length, length / sampling_rate)


def begin_run(run: object) -> None:
    """Forgets what commands gave in any other run."""
    global _run
    if run != _run:
        _run = run
        _output_of.cache_clear()
        checksum_of_output.cache_clear()


@lru_cache(maxsize=64)
def checksum_of_output(command: str) -> int:
    return zlib.crc32(_output_of(command))


def _entry(archive: Extent, offset: int) -> Extent:
    """Kaldi stores a wav file as it is. ESPnet puts ``AUDIO``, the width of the size and the size before any other."""
    head = archive.read(offset, 16)
    if head.startswith(b"RIFF"):
        size = 8 + int.from_bytes(head[4:8], "little")
    elif head.startswith(b"AUDIO") and len(head) == 16:
        offset, size = offset + 6 + head[5], int.from_bytes(head[6 : 6 + head[5]], "little")
    else:
        raise InputError(f"{archive.name}: no audio begins at this offset; write the archive and its scp again")
    return archive.part(offset, offset + size)


@lru_cache(maxsize=2)  # the next recording is opened before the last segment of this one is read
def _output_of(command: str) -> bytes:
    done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"{command}: the command ended with status {done.returncode} ({last_words}); correct it")
    return done.stdout
