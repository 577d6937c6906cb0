"""What a corpus run has finished, so that a killed run goes on where it stopped."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from lhotse_enh.corpus.output import PARTS, SCRATCH, STATE, Output, append
from lhotse_enh.errors import InputError

_JOURNAL = f"{STATE}/journal.jsonl"


class Done(NamedTuple):
    digest: str
    position: int


class Journal:
    """JSON lines in ``OUT/.lhotse-enh``: the settings, a line for each stored cut, and one for each end of a run.

    A cut's line is written after its files are in place, so a line that is torn or missing only costs that cut.
    ``finished`` is the digest of the whole input, once all of it has been stored.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.settings: dict | None = None
        self.done: dict[str, Done] = {}
        self.finished: str | None = None
        self._path = root / _JOURNAL
        self._started = self._path.exists()
        self._before_restart: int | None = None
        whole = 0
        for position, whole, line in self._lines():  # noqa: B007
            if "settings" in line:
                self.settings = line["settings"]
            elif "id" in line:
                self.done[line["id"]], self.finished = Done(line["digest"], position), None
            elif "replacing" in line:
                self.done, self.finished = {}, None
            else:
                self.finished = line["finished"] if self._exist(line["files"]) else None
        if self._started:
            os.truncate(self._path, whole)
        for line in self._read(list(self.done)):
            if not self._exist(name for name in line["files"] if not (self.finished and name.startswith(PARTS))):
                del self.done[line["id"]]
                self.finished = None

    def restart(self) -> None:
        """Forgets earlier runs. Their files stay until this run has stored something."""
        if self._started:
            self._before_restart = self._append({"replacing": True})
        self.done, self.finished, self._started = {}, None, False

    def undo_restart(self) -> None:
        """For a run that has ended without replacing anything."""
        if self._before_restart is not None:
            os.truncate(self._path, self._before_restart)

    def record(self, settings: dict, item_id: str, digest: str, files: list[str], entry: dict) -> None:
        if not self._started:
            self._start(settings)
        position = self._append({"id": item_id, "digest": digest, "files": files, "entry": entry})
        self.done[item_id] = Done(digest, position)

    def entries(self, ids: Iterable[str]) -> Iterator[dict]:
        """What was recorded for those of ``ids`` that are done, in their order."""
        return (line["entry"] for line in self._read(name for name in ids if name in self.done))

    def end(self, files: list[str], finished: str | None) -> None:
        self._append({"finished": finished, "files": files})
        if stale := self.files("stale"):
            self._remove(stale - self.files("files"))
        if finished:
            shutil.rmtree(self.root / PARTS, ignore_errors=True)

    def files(self, *kinds: str) -> set[str]:
        """The names of the ``"files"`` that runs here have written, and of the ``"stale"`` ones being replaced."""
        return {name for _, _, line in self._lines() for kind in kinds for name in line.get(kind, ())}

    def _start(self, settings: dict) -> None:
        stale = sorted(self.files("files", "stale"))
        self._remove({name for _, _, line in self._lines() if "finished" in line for name in line["files"]})
        Output(self.root).write_lines(_JOURNAL, [json.dumps({"settings": settings, "stale": stale})])
        self.settings, self._started = settings, True

    def _remove(self, names: Iterable[str]) -> None:
        for path in (self.root / name for name in names):
            if path.parent.resolve().is_relative_to(self.root):
                path.unlink(missing_ok=True)

    def _exist(self, names: Iterable[str]) -> bool:
        return all((self.root / name).exists() for name in names)

    def _append(self, line: dict) -> int:
        return append(self._path, [json.dumps(line).encode() + b"\n"])

    def _read(self, ids: Iterable[str]) -> Iterator[dict]:
        if self.done:
            with self._path.open("rb") as file:
                for name in ids:
                    file.seek(self.done[name].position)
                    yield json.loads(file.readline())

    def _lines(self) -> Iterator[tuple[int, int, dict]]:
        """Where each line begins and ends, and its content, up to the first that is not whole."""
        with suppress(FileNotFoundError, ValueError), self._path.open("rb") as file:
            position = 0
            for line in file:
                if line.endswith(b"\n"):
                    yield position, position + len(line), json.loads(line)
                position += len(line)


@contextmanager
def open_journal(root: Path) -> Iterator[Journal]:
    """Holds the output folder against other runs. A run that stores nothing leaves nothing behind."""
    if root.is_file():
        raise InputError(f"{root}: this is a file; give a folder for the output")
    existed = root.exists()
    (root / STATE).mkdir(parents=True, exist_ok=True)
    with (root / STATE / "lock").open("w") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InputError(f"{root}: another run is writing here; wait for it, or pick another folder") from None
        journal = Journal(root)
        (root / SCRATCH).mkdir(exist_ok=True)
        try:
            yield journal
        finally:
            shutil.rmtree(root / (STATE if journal.settings is None else SCRATCH), ignore_errors=True)
            if not existed and not any(root.iterdir()):
                root.rmdir()
