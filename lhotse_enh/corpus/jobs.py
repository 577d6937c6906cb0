"""What the runner asks of the work that it is given, and how a worker does it."""

import errno
import hashlib
import logging
import shlex
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from lhotse import AudioSource
from lhotse.cut import Cut

from lhotse_enh.corpus.audio import data_cuts
from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.folders import AUDIO_SUFFIX
from lhotse_enh.corpus.output import Output
from lhotse_enh.corpus.sources import begin_run, checksum_of_output, locate
from lhotse_enh.errors import InputError

DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)  # would fail every other cut too


class Task(Protocol):
    """What one output is made from. Its ``repr`` must cover all that the output depends on."""

    @property
    def id(self) -> str: ...
    @property
    def duration(self) -> float: ...
    @property
    def inputs(self) -> Sequence[Cut]: ...


class Job(Protocol):
    """What to make of each task. It is pickled, and sent to the workers."""

    @property
    def products(self) -> tuple[str, ...]:
        """Glob patterns of the files that it writes in the output folder."""

    def settings(self) -> dict[str, Any]:
        """All that must be equal for a run to be resumed."""

    def store(self, task: Any, output: Output) -> dict:
        """Writes one task's files, and returns its entry for ``finish``, which JSON can hold."""

    def finish(self, entries: Iterator[dict], output: Output) -> None:
        """Writes the files that cover the whole corpus."""


class Skip(Exception):
    """Raised by a job for a task that has no output, through nobody's fault."""


def attempt(function: Callable[[Any], Any], run: object, batch: list[Task]) -> list[tuple[Any, list[str]]]:
    """For each task its result, its ``Failure``, or None if it was skipped; and remarks for the user."""
    begin_run(run)
    results = []
    for task in batch:
        with _pipeline_remarks() as remarks:
            try:
                result = function(task)
            except Skip as reason:
                result = None
                remarks.append(f"skipped, since {reason}")
            except Exception as error:
                if isinstance(error, OSError) and error.errno in DISK_ERRORS:
                    raise
                result = Failure.of(error, task.id, input_files(task))
        results.append((result, remarks))
    return results


def input_files(task: Task) -> list[Path]:
    return [path for source in _sources(task) for path in _files(source)]


def digest(task: Task) -> str:
    """Changes when the task does, or the size or time of one of its files, or audio that is in no file.

    A command is known by the audio files that it names, since sox's dither makes its output differ each time.
    """
    marks: list[object] = [task]
    for source in _sources(task):
        if source.type == "memory":
            marks.append(zlib.crc32(source.source))
        elif source.type == "command" and not _files(source):
            with suppress(InputError):
                marks.append(checksum_of_output(source.source))
    for path in input_files(task):
        with suppress(OSError):
            status = path.stat()
            marks += status.st_size, status.st_mtime_ns
    return hashlib.sha256(ascii(marks).encode()).hexdigest()[:16]


def _files(source: AudioSource) -> list[Path]:
    if source.type == "file":
        return [locate(source.source)[0]]
    with suppress(ValueError, OSError):
        words = map(Path, shlex.split(source.source) if source.type == "command" else [])
        return [path for path in words if AUDIO_SUFFIX.fullmatch(path.suffix) and path.is_file()]
    return []


def _sources(task: Task) -> list:
    return [source for cut in task.inputs for part in data_cuts(cut) for source in part.recording.sources]


@contextmanager
def _pipeline_remarks() -> Iterator[list[str]]:
    """Holds back what the pipeline logs, which does not name the cut and may be logged on another machine."""
    remarks: list[str] = []
    loggers = [logging.getLogger(f"lhotse_enh.{name}") for name in ("engine", "diarization")]
    handler, thread = logging.Handler(), threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread)
    handler.emit = lambda record: remarks.append(record.getMessage())  # type: ignore[method-assign]
    for logger in loggers:
        logger.addHandler(handler)
        logger.propagate = False
    try:
        yield remarks
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True
