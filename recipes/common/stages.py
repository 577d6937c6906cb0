"""Stages that are done once for the same input, and again when it changes."""

import functools
import hashlib
import json
import re
import shutil
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import click
import numpy as np

import lhotse_enh
from lhotse_enh import ArrayExtractor, DolphinNetFbank

_DONE = "result.json"
_NETWORK_ONLY = ("extractors/network.py", "methods/dolphin_net.py")
may_run = ContextVar("may_run", default=True)  # if not, a stage that has not finished raises Unfinished


class Unfinished(Exception):
    pass


def digest(*parts: object) -> str:
    """A short hash of arrays, files' contents and anything else that has a stable ``repr``."""
    total = hashlib.sha256()
    for part in parts:
        content = (
            part.read_bytes() if isinstance(part, Path) else part.tobytes() if isinstance(part, np.ndarray) else None
        )
        total.update(hashlib.sha256(repr(part).encode() if content is None else content).digest())
    return total.hexdigest()[:16]


@functools.cache
def _package(with_network: bool) -> str:
    """The code alone: an extractor's fingerprint covers the models."""
    root = Path(lhotse_enh.__file__).parent
    files = set(root.rglob("*.py"))
    return digest(*sorted(files if with_network else files - {root / name for name in _NETWORK_ONLY}))


def version_of(extractor: ArrayExtractor) -> str:
    """Changes with the settings, and, unless the extractor enhances nothing, with the package's code and models."""
    return digest(
        extractor.fingerprint(), _package(isinstance(extractor, DolphinNetFbank)) if extractor.method() else None
    )


def stage(parent: Path, name: str, key: str, run: Callable[[Path], Any]) -> tuple[Path, Any]:
    """The stage's folder and the JSON value of ``run(folder)``, which is called unless it has finished for ``key``."""
    folder = parent.absolute() / re.sub(r"[^\w.+-]+", "-", f"{name}.{key}", flags=re.ASCII)
    if not (folder / _DONE).exists():
        if not may_run.get():
            raise Unfinished(name)
        click.echo(f"{parent.name}: {name}", err=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        partial = folder / f"{_DONE}.partial"
        partial.write_text(json.dumps(run(folder)))
        partial.rename(folder / _DONE)
    return folder, json.loads((folder / _DONE).read_text())
