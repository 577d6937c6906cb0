"""Text files as people save them: gzipped or not, with byte-order marks, any line ends and blank lines."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from lhotse_enh.errors import InputError

MAX_LINE_LENGTH = 64 * 2**20


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, without its line end, after its place as ``PATH:NUMBER``."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), start=1):
                if len(line) == MAX_LINE_LENGTH:
                    raise InputError(f"{path}:{number}: the line is over 64 MiB long; write one item a line")
                if "\0" in line:  # UTF-16 with no mark passes for UTF-8
                    raise InputError(f"{path}: this is not UTF-8 text; save it as UTF-8")
                if line := line.lstrip("\ufeff").rstrip():  # files that were joined keep their marks
                    yield f"{path}:{number}", line
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text; save it as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is damaged ({error}); copy or make the file again") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None


def read_table(path: Path) -> dict[str, str]:
    """A Kaldi table: on each line a key, white space, and a value that may be empty."""
    table: dict[str, str] = {}
    for place, line in read_lines(path):
        key, *value = line.split(maxsplit=1)
        if key in table:
            raise InputError(f"{place}: the key {key!r} is there twice; remove one of the lines")
        table[key] = "".join(value)
    return table
