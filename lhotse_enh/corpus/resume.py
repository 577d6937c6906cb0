"""Lets a run into a used folder only if it resumes the same work, or was told to replace it."""

import hashlib
from collections.abc import Iterable

from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.jobs import Task, digest, input_files
from lhotse_enh.corpus.journal import Journal
from lhotse_enh.errors import InputError

_CURE = "pick another folder, or pass --overwrite (overwrite=True in Python)"


def corpus_digest(digests: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()


def check_resume(journal: Journal, settings: dict, present: list[str], tasks: Iterable[Task | Failure]) -> None:
    """``present`` names the files in the folder that the job could write."""
    root = journal.root
    if journal.settings is None:
        raise InputError(f"{root / present[0]}: this file would be overwritten; {_CURE}")
    if changed := [key for key in settings | journal.settings if settings.get(key) != journal.settings.get(key)]:
        raise InputError(f"{root}: it was made with other settings ({', '.join(changed)}); {_CURE}")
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
    doomed = {journal.root / name for name in (*present, *journal.files("files", "stale"))}
    for task in tasks:
        if not isinstance(task, Failure) and (clash := doomed & {path.resolve() for path in input_files(task)}):
            raise InputError(f"{clash.pop()}: this input would be overwritten; pick another output folder")
