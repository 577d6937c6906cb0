"""One audio file, command or block of bytes, read through libsndfile and checked for damage."""

import re
import subprocess
from collections.abc import Sequence
from functools import lru_cache
from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile
from lhotse import AudioSource, Recording

from lhotse_enh.errors import InputError

_UNKNOWN_SIZE = 0x7FFF0000  # a program that writes a wav to a pipe declares at least this many bytes
_LONGEST_OGG_PAGE = 2**18  # samples; libsndfile lands in the wrong place when it seeks into the last page
_CHUNK_SIZES = re.compile(r"^ ?(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_CUT_SHORT = re.compile(r"lacks an end-of-stream bit|Calculated frame count \d+ does not match")


class SourceFile:
    """An open audio source. ``name`` stands for it in errors."""

    def __init__(self, source: AudioSource) -> None:
        self._source = source
        self.name = "audio in memory" if source.type == "memory" else source.source
        self.file = self._open()
        if self._is_truncated():
            raise self._damaged()

    def read(self, first: int, last: int) -> np.ndarray:
        """(channels, last - first) float32, with zeros past the end of the file."""
        samples = np.zeros((last - first, self.file.channels), np.float32)
        count = min(last, self.file.frames) - first
        if count > 0:
            try:
                self._seek(first)
                complete = len(self.file.read(out=samples[:count])) == count
            except soundfile.LibsndfileError:
                complete = False
            if not complete:
                raise self._damaged()
        return samples.T

    def _seek(self, position: int) -> None:
        if self.file.format != "OGG":
            self.file.seek(position)
        elif position != self.file.tell():
            self.file = self._open()  # only the first seek in an Ogg file is exact
            landing = self.file.seek(min(position, max(self.file.frames - _LONGEST_OGG_PAGE, 0)))
            self.file.read(position - landing, dtype="float32")

    def _open(self) -> soundfile.SoundFile:
        kind, source = self._source.type, self._source.source
        stream: Path | BytesIO
        if kind == "file":
            if not Path(source).is_file():
                raise InputError(f"{source}: no such file; check the path")
            stream = Path(source).absolute()
        elif kind == "memory":
            stream = BytesIO(source)
        elif kind == "command":
            stream = BytesIO(_output_of(source))
        else:
            raise InputError(f"{self.name}: audio of type {kind!r} cannot be read; give a local file or a Shar folder")
        try:
            return soundfile.SoundFile(stream)
        except (soundfile.LibsndfileError, TypeError) as error:
            cause = getattr(error, "error_string", "no header").rstrip(".")
            raise InputError(f"{self.name}: not readable as audio ({cause}); convert it to wav or flac") from None

    def _is_truncated(self) -> bool:
        """libsndfile reads what is left of a truncated file, and says so only in its log."""
        if self.file.format == "NIST" and self._source.type == "file":
            with Path(self.name).open("rb") as file:
                count = re.search(rb"sample_count -i (\d+)", file.read(1024))
            return count is not None and int(count[1]) > self.file.frames
        log = self.file.extra_info
        sizes = _CHUNK_SIZES.search(log)
        return bool(_CUT_SHORT.search(log) or (sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_SIZE))

    def _damaged(self) -> InputError:
        return InputError(f"{self.name}: the audio is truncated or damaged; copy or make the file again")


def probe(recording_id: str, sources: Sequence[AudioSource]) -> Recording:
    """The recording that ``sources`` hold. Those that list no channels get theirs numbered from 0."""
    files = [SourceFile(source) for source in sources]
    for opened in files:
        if not opened.file.frames:
            raise InputError(f"{opened.name}: the file holds no samples; record it again or remove it")
    rate, length = files[0].file.samplerate, max(opened.file.frames for opened in files)
    numbered = [
        AudioSource(source.type, source.channels or list(range(opened.file.channels)), source.source)
        for source, opened in zip(sources, files, strict=True)
    ]
    return Recording(recording_id, numbered, rate, length, length / rate)


def in_memory(recording_id: str, samples: np.ndarray, sampling_rate: int) -> Recording:
    """A recording that holds (channels, samples) exactly, as a float wav."""
    stream = BytesIO()
    soundfile.write(stream, samples.T, sampling_rate, subtype="FLOAT", format="WAV")
    return probe(recording_id, [AudioSource("memory", [], stream.getvalue())])


@lru_cache(maxsize=1)  # the segments of one recording come one after another
def _output_of(command: str) -> bytes:
    done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"{command}: the command ended with status {done.returncode} ({last_words}); correct it")
    return done.stdout
