"""Lets a run into a used folder only if it resumes the same work, or was told to replace it."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.jobs import Task, digest, input_files
from lhotse_enh.corpus.journal import Journal, written_in
from lhotse_enh.corpus.output import Output
from lhotse_enh.errors import InputError

_CURE = "pick another folder, or pass --overwrite (overwrite=True in Python)"


@functools.cache
def version() -> str:
    """A digest of the package's code, which tells apart two installs that carry one version number."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def corpus_digest(digests: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()


def check_resume(journal: Journal, settings: dict, present: list[str], tasks: Iterable[Task | Failure]) -> None:
    """``present`` names the files in the folder that the job could write."""
    root = journal.root
    if journal.settings is None:
        raise InputError(f"{root / present[0]}: this file would be overwritten; {_CURE}")
    if settings["version"] != journal.settings.get("version"):
        raise InputError(f"{root}: it was made by another version of lhotse-enh; {_CURE}")
    if changed := [key for key in settings | journal.settings if settings.get(key) != journal.settings.get(key)]:
        raise InputError(f"{root}: it was made with other settings ({', '.join(changed)}); {_CURE}")
    if journal.edited:
        raise InputError(f"{root / journal.edited[0]}: it has changed since it was written; {_CURE}")
    digests: dict[str, str] = {}
    for task in tasks:
        if isinstance(task, Failure):
            digests[task.message] = "failed"
        else:
            digests.setdefault(task.id, digest(task))
    for name, done in journal.done.items():
        if digests.get(name) != done.digest:
            raise InputError(f"{root}: it was made from other input or options ({name} differs); {_CURE}")
    if journal.finished not in (None, corpus_digest(digests.values())):
        raise InputError(f"{root}: it holds the finished output of other input; {_CURE}")


def check_overwrite(journal: Journal, present: list[str], tasks: Iterable[Task | Failure]) -> None:
    doomed = {journal.root / name for name in (*present, *written_in(journal.root))}
    for task in tasks:
        if not isinstance(task, Failure) and (clash := doomed & {path.resolve() for path in input_files(task)}):
            raise InputError(f"{clash.pop()}: this input would be overwritten; pick another output folder")


def check_free(output: Output, ours: set[str]) -> Failure | None:
    """Discards a cut's staged files if one of them would replace somebody else's."""
    for path in (output.root / name for name in output.files if name not in ours):
        if path.exists():
            output.discard()
            return Failure(f"{path}: this file would be overwritten; move it away, or pass --overwrite")
    return None
