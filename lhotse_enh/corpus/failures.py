"""Cuts that could not be processed, which do not cost the rest of a corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lhotse_enh.errors import InputError


@dataclass(frozen=True)
class Failure:
    """One bad cut, file or manifest line. ``message`` is a line that names it and gives the cause."""

    message: str

    @classmethod
    def of(cls, error: BaseException, name: str, files: Sequence[Path] = ()) -> Failure:
        """Names the first of the cut's ``files`` too, unless the error has named one."""
        cause = str(error) if isinstance(error, InputError) else describe(error)
        named = not files or any(str(path) in cause for path in files)
        return cls(f"{name}: {cause}" if named else f"{name} ({files[0]}): {cause}")


class NoAudio(InputError):
    """A video file without sound."""


class CorpusError(InputError):
    """Raised at the end of a run in which some cuts failed. The others are stored."""

    def __init__(self, failures: Sequence[Failure], summary: str = "") -> None:
        super().__init__("\n".join([*(failure.message for failure in failures), summary]).strip())
        self.failures = list(failures)
        self.summary = summary

    def __reduce__(self) -> tuple[type, tuple[list[Failure], str]]:
        return type(self), (self.failures, self.summary)


def describe(error: BaseException) -> str:
    """Somebody else's exception in one line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"
