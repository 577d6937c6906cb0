"""Runs a job over a corpus: streamed, in parallel, resumable, and past bad cuts."""

import errno
import json
import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import BrokenExecutor, CancelledError, Executor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from lhotse import CutSet
from lhotse.cut import Cut
from tqdm import tqdm

from lhotse_enh.corpus.failures import CorpusError, Failure
from lhotse_enh.corpus.inputs import items_of
from lhotse_enh.corpus.jobs import DISK_ERRORS, Job, Task, attempt, digest
from lhotse_enh.corpus.journal import Journal, open_journal, written_in
from lhotse_enh.corpus.output import Output, check_plain
from lhotse_enh.corpus.parallel import map_ordered
from lhotse_enh.corpus.resume import check_free, check_overwrite, check_resume, corpus_digest, version
from lhotse_enh.corpus.sources import begin_run
from lhotse_enh.errors import InputError

_BATCH_SECONDS = 20.0  # of audio sent to a worker at once, so that sending costs little beside the work
_BATCH_SIZE = 32
_MAKE_ROOM = "make room, and run again to resume"

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Runner(ABC):
    """
    :param num_jobs: worker processes, of one thread each.
    :param executor: run on this instead: a ``concurrent.futures.Executor`` or a Dask client.
    :param overwrite: replace earlier output, and do not resume.
    :param progress: show a progress bar.
    """

    num_jobs: int = 1
    executor: Executor | None = field(default=None, repr=False)
    overwrite: bool = False
    progress: bool = False

    def __post_init__(self) -> None:
        if self.num_jobs < 1:
            raise InputError(f"num_jobs is {self.num_jobs}; give 1 or more")

    @abstractmethod
    def tasks(self, cuts: Iterable[Cut | Failure]) -> Iterator[Task | Failure]:
        """One task for each output."""

    @abstractmethod
    def num_tasks(self, num_cuts: int) -> int | None:
        """How many tasks so many cuts make, if that can be known."""

    def in_memory(self, function: Callable[[Any], Cut | list[Cut]], cuts: Iterable[Cut]) -> CutSet:
        """The cuts that ``function`` makes of the tasks, lazy if the input is. A bad cut raises at once."""
        mapped = _Mapped(self, function, cuts)
        return CutSet(mapped) if getattr(cuts, "is_lazy", False) else CutSet.from_cuts(mapped)

    def run(self, job: Job, cuts: Iterable[Cut], folder: str | Path) -> Path:
        """Stores the job's output in ``folder``. Raises ``CorpusError`` at the end if any cut failed."""
        check_plain(folder)
        root, items, run = Path(folder).resolve(), items_of(cuts), uuid.uuid4()
        settings = json.loads(json.dumps(job.settings() | {"version": version()}, default=str))
        begin_run(run)
        try:
            with open_journal(root) as journal:
                present = [str(path.relative_to(root)) for pattern in job.products for path in root.glob(pattern)]
                if present or journal.settings is not None:
                    items = list(items) if isinstance(items, Iterator) else items
                    if self.overwrite:
                        check_overwrite(journal, present, self.tasks(items))
                        journal.restart(present)
                    else:
                        check_resume(journal, settings, present, self.tasks(items))
                if journal.finished:
                    moved = "; its paths now follow its move" * journal.follow_move()
                    logger.warning("%s: already finished, with the same input and settings%s", root, moved)
                else:
                    self._store(job, settings, items, journal, run)
        except OSError as error:
            if error.errno not in DISK_ERRORS:
                raise
            cure = "pick a folder that can be written" if error.errno == errno.EROFS else _MAKE_ROOM
            raise OSError(error.errno, f"{error.strerror}; {cure}", str(root)) from error
        except BrokenExecutor:
            raise InputError(f"{root}: a worker died, perhaps out of memory; run again to resume") from None
        except CancelledError:
            raise InputError(f"{root}: the scheduler or executor stopped; start it, and run again to resume") from None
        return root

    def results(
        self, function: Callable[[Any], Any], tasks: Iterable[Task], run: object = None
    ) -> Generator[tuple[Task, Any]]:
        """Each task with its result, its ``Failure``, or None if it was skipped."""
        work = partial(attempt, function, run or uuid.uuid4())
        with closing(map_ordered(work, _batches(tasks), self.num_jobs, self.executor)) as done:
            for batch, future in done:
                try:
                    results = future.result()
                except OSError, BrokenExecutor, CancelledError:
                    raise
                except Exception as error:  # Dask gives up on a batch that has killed several workers
                    results = [(Failure.of(error, task.id), []) for task in batch]
                for task, (result, remarks) in zip(batch, results, strict=True):
                    for remark in remarks:
                        logger.warning("%s: %s", task.id, remark)
                    yield task, result

    def _store(self, job: Job, settings: dict, items: Iterable[Cut | Failure], journal: Journal, run: object) -> None:
        failures: list[Failure] = []
        digests: dict[str, str] = {}
        ours = written_in(journal.root)
        bar = tqdm(total=self._total(items), unit="cut", disable=not self.progress, delay=0.1, mininterval=0.5)

        def pending() -> Iterator[Task]:
            for task in self.tasks(items):
                if isinstance(task, Failure):
                    failures.append(task)
                elif task.id in digests:
                    failures.append(Failure(f"{task.id}: an earlier cut has this id too; make the ids unique"))
                else:
                    digests[task.id] = digest(task)
                    if task.id not in journal.done:
                        yield task
                        continue
                bar.n += 1  # without drawing, so that a run that only fails prints only why

        with bar, closing(self.results(partial(_store_one, job, journal.root), pending(), run)) as results:
            for task, result in results:
                if isinstance(result, tuple) and not self.overwrite:
                    result = check_free(result[1], ours) or result
                if isinstance(result, Failure):
                    failures.append(result)
                elif result is not None:
                    entry, output = result
                    journal.record(settings, task.id, digests[task.id], output, entry)
                    _show_notes(output)
                    bar.update()
                    continue
                bar.n += 1
        if journal.done or not self.overwrite:
            journal.withdraw()
        if not journal.done:
            raise CorpusError(failures) if failures else InputError("no cut gave any output; check the input")
        output, finished = Output(journal.root), None
        try:
            job.finish(journal.entries(digests), output)
            finished = None if failures else corpus_digest(digests.values())
        finally:
            journal.end(output.files, finished)
        _show_notes(output)
        if failures:
            counts = f"{len(failures)} failed, {len(journal.done)} stored in {journal.root}; run again to retry"
            raise CorpusError(failures, counts)

    def _total(self, items: Iterable[Cut | Failure]) -> int | None:
        with suppress(TypeError, NotImplementedError):  # a lazy filter has no length
            if self.progress and isinstance(items, Sized):
                return self.num_tasks(len(items))
        return None


@dataclass(frozen=True)
class _Mapped:
    runner: Runner
    function: Callable[[Any], Cut | list[Cut]]
    cuts: Iterable[Cut]

    def __iter__(self) -> Iterator[Cut]:
        for _, result in self.runner.results(self.function, map(_or_raise, self.runner.tasks(self.cuts))):
            if result is not None:
                yield from result if isinstance(result, list) else [_or_raise(result)]


def _or_raise(item: Any) -> Any:
    if isinstance(item, Failure):
        raise InputError(item.message)
    return item


def _batches(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    batch: list[Task] = []
    for task in tasks:
        batch.append(task)
        if len(batch) == _BATCH_SIZE or sum(each.duration for each in batch) >= _BATCH_SECONDS:
            yield batch
            batch = []
    if batch:
        yield batch


def _store_one(job: Job, root: Path, task: Task) -> tuple[dict, Output]:
    output = Output(root, deferred=True)
    try:
        return job.store(task, output), output
    except BaseException:
        output.discard()
        raise


def _show_notes(output: Output) -> None:
    for note in output.notes:
        logger.warning("%s", note)
