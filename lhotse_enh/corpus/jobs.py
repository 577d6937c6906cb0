"""What the runner asks of the work that it is given, and how a worker does it."""

import errno
import hashlib
import logging
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from lhotse.cut import Cut

from lhotse_enh.corpus.audio import data_cuts
from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.output import Output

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


def attempt(function: Callable[[Any], Any], batch: list[Task]) -> list[tuple[Any, list[str]]]:
    """For each task its result, its ``Failure``, or None if it was skipped; and remarks for the user."""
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
    return [Path(source.source) for source in _sources(task) if source.type == "file"]


def digest(task: Task) -> str:
    """Changes when the task does, or the size or time of one of its files."""
    marks: list[object] = [task, *(zlib.crc32(source.source) for source in _sources(task) if source.type == "memory")]
    for path in input_files(task):
        with suppress(OSError):
            status = path.stat()
            marks += status.st_size, status.st_mtime_ns
    return hashlib.sha256(ascii(marks).encode()).hexdigest()[:16]


def _sources(task: Task) -> list:
    return [source for cut in task.inputs for part in data_cuts(cut) for source in part.recording.sources]


@contextmanager
def _pipeline_remarks() -> Iterator[list[str]]:
    """Holds back what the pipeline logs, which does not name the cut and may be logged on another machine."""
    remarks: list[str] = []
    logger, handler, thread = logging.getLogger("lhotse_enh.engine"), logging.Handler(), threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread)
    handler.emit = lambda record: remarks.append(record.getMessage())  # type: ignore[method-assign]
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield remarks
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
