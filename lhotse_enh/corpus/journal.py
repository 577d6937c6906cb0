"""What a corpus run has finished, so that a killed run goes on where it stopped."""

import fcntl
import json
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from lhotse_enh.corpus.output import ARCHIVES, INDEXES, PARTS, SCRATCH, STATE, Output, append, relocated, size_of
from lhotse_enh.errors import InputError

_JOURNAL = f"{STATE}/journal.jsonl"

_held: set[tuple[int, Path]] = set()  # by process; a lock on a file does not keep out the process's other threads
_holding = threading.Lock()

Sizes = dict[str, int | None]  # of files, by name; None where a journal does not say


class Done(NamedTuple):
    digest: str
    position: int


class Journal:
    """JSON lines in ``OUT/.lhotse-enh``: the settings, a line for each stored cut, and one for each end of a run.

    A cut's files are named here before they are put in place, so the folder holds none of ours that is not listed.
    A cut is done if its files have the sizes listed. ``finished`` is the digest of the whole input, once all of it
    has been stored. ``edited`` names the files of the whole corpus that somebody has changed since.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.settings: dict | None = None
        self.done: dict[str, Done] = {}
        self.finished: str | None = None
        self.edited: list[str] = []
        self._path = root / _JOURNAL
        self._started = self._path.exists()
        self._end: dict = {}
        self._replaced: list[str] = []
        whole = 0
        for position, whole, line in _lines(root):  # noqa: B007
            if "settings" in line:
                self.settings = line["settings"]
            elif "id" in line:
                self.done[line["id"]], self._end = Done(line["digest"], position), {}
            elif "finished" in line:
                self._end = line
        if self._started:
            os.truncate(self._path, whole)
        changed = self._changed(self._end)
        self.finished = None if changed else self._end.get("finished")
        self.edited = [name for name in changed if size_of(root / name)]
        lost = {line["id"]: names for line in self._read(self.done) if (names := self._changed(line))}
        if any(not name.startswith(PARTS) for names in lost.values() for name in names):
            self.finished = None
        if not self.finished:  # a finished run has removed its parts
            self.done = {name: done for name, done in self.done.items() if name not in lost}

    def restart(self, present: Iterable[str]) -> None:
        """Forgets earlier runs. Their files, and those ``present``, stay until this run has stored something."""
        self.done, self.finished, self._started = {}, None, False
        self._replaced = [name for name in present if name in INDEXES]

    def record(self, settings: dict, item_id: str, digest: str, output: Output, entry: dict) -> None:
        """Puts the files that a worker has staged in their places."""
        if not self._started:
            self._start(settings)
        self.withdraw()
        self._remove(dict.fromkeys(output.files))  # or a kill could leave an older file of the same size
        sizes = [size_of(output.staged[name]) for name in output.files]
        line = {"id": item_id, "digest": digest, "files": output.files, "sizes": sizes, "entry": entry}
        position = self._append(line)
        output.put_in_place()
        self.done[item_id] = Done(digest, position)

    def entries(self, ids: Iterable[str]) -> Iterator[dict]:
        """What was recorded for those of ``ids`` that are done, in their order."""
        for line in self._read(name for name in ids if name in self.done):
            moved = line["root"] != str(self.root)
            yield json.loads(relocated(json.dumps(line["entry"]), line["root"], self.root)) if moved else line["entry"]

    def withdraw(self) -> None:
        """Removes what the last run wrote for the whole corpus, before anything that it describes changes."""
        ended, self._end = _sizes(self._end), {}
        self._remove(dict(sorted(ended.items(), key=lambda item: item[0] not in INDEXES)))

    def end(self, files: list[str], finished: str | None) -> None:
        files = list(dict.fromkeys(files))
        self._append({"finished": finished, "files": files, "sizes": [size_of(self.root / name) for name in files]})
        if stale := _files(self.root, "stale"):
            current = _files(self.root, "files")
            self._remove({name: size for name, size in stale.items() if name not in current})
        if finished:
            shutil.rmtree(self.root / PARTS, ignore_errors=True)

    def follow_move(self) -> bool:
        """Corrects the paths in finished output that has been moved or copied here. Returns whether it had to."""
        if self._end["root"] == str(self.root):
            return False
        output = Output(self.root, deferred=True)
        for name in filter(INDEXES.__contains__, self._end["files"]):
            output.relocate(name, self._end["root"])
        output.put_in_place()
        self.end(self._end["files"], self.finished)
        return True

    def _start(self, settings: dict) -> None:
        stale = _files(self.root, "files", "stale")
        self._remove(dict.fromkeys(self._replaced))
        self.withdraw()
        line = {"settings": settings, "stale": list(stale), "sizes": list(stale.values())}
        Output(self.root).write_lines(_JOURNAL, [json.dumps(line)])
        self.settings, self._started = settings, True

    def _remove(self, files: Sizes) -> None:
        """A file of another size than ours is somebody else's."""
        for name, size in files.items():
            path = self.root / name
            now = size_of(path)
            if now is not None and size in (None, now) and path.parent.resolve().is_relative_to(self.root):
                path.unlink()

    def _changed(self, line: dict) -> list[str]:
        sizes = ((name, size, size_of(self.root / name)) for name, size in _sizes(line).items())
        return [name for name, size, now in sizes if now is None or size not in (None, now)]

    def _append(self, line: dict) -> int:
        return append(self._path, [json.dumps(line | {"root": str(self.root)}).encode() + b"\n"])

    def _read(self, ids: Iterable[str]) -> Iterator[dict]:
        if self.done:
            with self._path.open("rb") as file:
                for name in ids:
                    file.seek(self.done[name].position)
                    yield json.loads(file.readline())


def written_in(root: Path) -> set[str]:
    """The names of the files that runs have written in a folder."""
    return set(_files(root, "files", "stale"))


def written_at(root: Path) -> str:
    """Where a folder was when its last run ended."""
    ends = [line["root"] for _, _, line in _lines(root) if "finished" in line and "root" in line]
    return ends[-1] if ends else str(root)


def _files(root: Path, *kinds: str) -> Sizes:
    """The ``"files"`` that runs have written, and the ``"stale"`` ones that are being replaced."""
    return {name: size for _, _, line in _lines(root) for kind in kinds for name, size in _sizes(line, kind).items()}


def _sizes(line: dict, kind: str = "files") -> Sizes:
    names = line.get(kind, ())
    if "sizes" in line:
        return dict(zip(names, line["sizes"], strict=False))
    # Journals without sizes list every feats.* in the folder, whoever wrote it.
    return dict.fromkeys(name for name in names if not name.startswith("feats.") or name in ARCHIVES)


def _lines(root: Path) -> Iterator[tuple[int, int, dict]]:
    """Where each line begins and ends, and its content, up to the first that is not whole."""
    with suppress(FileNotFoundError, ValueError), (root / _JOURNAL).open("rb") as file:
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
    with _locked(root):
        journal = Journal(root)
        (root / SCRATCH).mkdir(exist_ok=True)
        try:
            yield journal
        finally:
            shutil.rmtree(root / (STATE if journal.settings is None else SCRATCH), ignore_errors=True)
            if not existed and not any(root.iterdir()):
                root.rmdir()


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    taken = InputError(f"{root}: another run is writing here; wait for it, or pick another folder")
    key = os.getpid(), root
    with _holding:
        if key in _held:
            raise taken
        _held.add(key)
    try:
        (root / STATE).mkdir(parents=True, exist_ok=True)
        with (root / STATE / "lock").open("w") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError, PermissionError:
                raise taken from None
            yield
    finally:
        _held.discard(key)
