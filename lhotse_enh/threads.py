"""Holding the numerical libraries to one thread."""

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import LibController, ThreadpoolController


@functools.lru_cache(maxsize=1)
def _pools(_num_modules: int) -> tuple[list[LibController], list[LibController]]:
    """The search takes milliseconds, so it is repeated only after an import, which may have brought another pool."""
    pools = ThreadpoolController()
    return pools.select(user_api="blas").lib_controllers, pools.select(user_api="openmp").lib_controllers


def _limit(pools: list[LibController]) -> dict[LibController, int]:
    """Set each to one thread. Returns what those had that had more."""
    limits = {pool: threads for pool in pools if (threads := pool.num_threads) != 1}
    _set(dict.fromkeys(limits, 1))
    return limits


def _set(limits: dict[LibController, int]) -> None:
    for pool, threads in limits.items():
        pool.set_num_threads(threads)


class _Shared:
    """BLAS's limit and torch's default are the whole process's.

    A thread that comes in while another holds them would note the limit of one as the one to restore. So the first
    thread in notes them, and each restores those as it leaves.
    """

    def __init__(self) -> None:
        self.lock, self.holders, self.torch_threads = threading.Lock(), 0, 1
        self.blas_limits: dict[LibController, int] = {}


_shared = _Shared()
_own = threading.local()
os.register_at_fork(after_in_child=lambda: setattr(_shared, "lock", threading.Lock()))


@contextmanager
def one_thread() -> Iterator[None]:
    """The matrices here are too small to share out, and threads in several jobs fight for the cores."""
    outer, _own.modules = getattr(_own, "modules", 0), len(sys.modules)  # 0 outside any
    if outer == _own.modules:
        yield
        return
    blas, openmp = _pools(_own.modules)
    with _shared.lock:
        threads = torch.get_num_threads()  # a thread's first call also takes the default for its own
        if not _shared.holders:
            _shared.torch_threads, _shared.blas_limits = threads, {}
        _shared.holders += 1
        _shared.blas_limits = _limit(blas) | _shared.blas_limits
        torch.set_num_threads(1)
    openmp_limits = _limit(openmp)
    try:
        yield
    finally:
        _set(openmp_limits)
        with _shared.lock:
            _own.modules = outer
            _shared.holders -= 1
            if not outer:
                torch.set_num_threads(_shared.torch_threads)
                _set(_shared.blas_limits)
