"""An ordered map over a stream: in this process, in worker processes, or on any executor."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lhotse_enh.errors import InputError
from lhotse_enh.threads import one_thread

# Python's default would run the user's script again in each worker, and import torch again. macOS cannot fork safely.
_WORKERS = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
_AHEAD_PER_JOB = 8
_AHEAD_ON_EXECUTOR = 512  # its number of workers is not known, and may grow


def map_ordered[T, R](
    function: Callable[[T], R], items: Iterable[T], num_jobs: int = 1, executor: Executor | None = None
) -> Generator[tuple[T, Future[R]]]:
    """Each item with the future of its result. Only a bounded number of items is read ahead."""
    submit: Callable[..., Future[R]]
    with ExitStack() as stack:
        if executor is not None:
            submit, ahead = executor.submit, max(_AHEAD_ON_EXECUTOR, _AHEAD_PER_JOB * num_jobs)
        elif num_jobs > 1:
            pool = stack.enter_context(ProcessPoolExecutor(num_jobs, _WORKERS, _follow_parent))
            submit, ahead = pool.submit, _AHEAD_PER_JOB * num_jobs
        else:
            submit, ahead = _run_now, 1
        pending: deque[tuple[T, Future[R]]] = deque()
        stack.callback(lambda: [future.cancel() for _, future in pending])
        for item in items:
            pending.append((item, submit(_in_folder, function, item, Path.cwd())))
            while pending and (len(pending) >= ahead or pending[0][1].done()):
                yield pending.popleft()
        while pending:
            yield pending.popleft()


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """An executor on the Dask scheduler at ``address``."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask; install lhotse-enh[dask]") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers ({error}); start one, or correct the address") from None
    log = logging.getLogger("distributed.client")  # it prints tracebacks of a lost scheduler, which the runner reports
    level = log.level
    log.setLevel(logging.CRITICAL + 1)
    try:
        with _sure_interrupts(), client:
            yield client.get_executor(pure=False)
    finally:
        log.setLevel(level)


@contextmanager
def _sure_interrupts() -> Iterator[None]:
    """Python drops a Ctrl-C that lands in a finaliser, and Dask's futures each have one. It is raised at the end."""
    pressed = threading.Event()

    def interrupt(*_: object) -> None:
        pressed.set()
        raise KeyboardInterrupt

    in_main = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGINT, interrupt) if in_main else None
    try:
        yield
    finally:
        if previous is not None:
            signal.signal(signal.SIGINT, previous)
    if pressed.is_set():
        raise KeyboardInterrupt


def _run_now[R](function: Callable[..., R], /, *arguments: object) -> Future[R]:
    future: Future[R] = Future()
    future.set_result(function(*arguments))
    return future


def _in_folder[T, R](function: Callable[[T], R], item: T, folder: Path) -> R:
    os.chdir(folder)  # a cluster's workers start elsewhere, and manifests may hold relative paths
    with one_thread():
        return function(item)


def _follow_parent() -> None:
    """Ends this worker quietly on Ctrl-C, and when the parent is killed."""

    def wait() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()
