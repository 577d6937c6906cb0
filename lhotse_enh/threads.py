"""Holding the numerical libraries to one thread."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController


@functools.lru_cache(maxsize=1)
def _pools(_num_modules: int) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only after an import, which may have brought another pool."""
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """The matrices here are too small to share out, and threads in several jobs fight for the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _pools(len(sys.modules)).limit(limits=1):
            yield
    finally:
        torch.set_num_threads(threads)
