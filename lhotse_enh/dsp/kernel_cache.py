"""numba's cache of compiled kernels, made safe across upgrades and optional.

numba notices a change to a kernel's own file only, though it compiles helpers and constants from other files into it.
It also raises if the cache cannot be written or read.
"""

import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, NullCache
from tqdm import tqdm

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (lhotse_enh[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def cache_for(function: Callable[..., Any]) -> Any:
    try:
        return _Cache(function)
    except RuntimeError, OSError:  # no folder can be written
        return _NoCache()


@functools.cache
def _announce() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        tqdm.write("lhotse-enh is compiling for this machine, which takes about ten seconds.", sys.stderr)


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce()


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _stamp(Path(inspect.getfile(function)))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = None
        try:
            found = super().load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
        if found is None:
            _announce()
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


@functools.cache
def _stamp(path: Path) -> bytes:
    """Of a module, and of all that it imports from this package at any remove."""
    found, queue = {path}, [path]
    while queue:
        new = set(_imported(queue.pop())) - found
        found |= new
        queue += new
    return hashlib.sha256(b"".join(each.read_bytes() for each in sorted(found))).digest()


def _imported(path: Path) -> Iterator[Path]:
    for module, names in _IMPORT.findall(path.read_text(encoding="utf-8")):
        stem = _ROOT.joinpath(*module.split("."))
        files = [stem / f"{name}.py" for name in re.findall(r"\w+", names)] if stem.is_dir() else [Path(f"{stem}.py")]
        yield from filter(Path.is_file, files)
