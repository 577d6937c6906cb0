"""Audio files and folders of them, as cuts."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from lhotse import AudioSource
from lhotse.cut import Cut

from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.sources import probe
from lhotse_enh.errors import InputError

# Formats that libsndfile cannot read are listed too, so that they are reported and not passed over.
AUDIO_SUFFIXES = frozenset(
    f".{name}"
    for name in (
        "wav",
        "flac",
        "ogg",
        "oga",
        "opus",
        "mp3",
        "sph",
        "aif",
        "aiff",
        "au",
        "caf",
        "w64",
        "m4a",
        "aac",
        "wma",
    )
)
_MICROPHONE = re.compile(r"(.+?)[._-](?:ch|chan|channel|mic)?(\d{1,3})", re.IGNORECASE)


class AudioFiles:
    """One cut a file, or with ``join_mics`` one for all the files whose names differ only in a last number."""

    def __init__(self, path: Path, join_mics: bool = False, exclude: Path | None = None) -> None:
        root = path if path.is_dir() else path.parent
        groups: dict[Path, list[AudioSource]] = defaultdict(list)
        for file in _walk(path, exclude) if path.is_dir() else [path]:
            microphone = _MICROPHONE.fullmatch(file.stem) if join_mics else None
            name = file.with_stem(microphone[1]) if microphone else file
            groups[name.relative_to(root)].append(
                AudioSource("file", [int(microphone[2])] if microphone else [], str(file))
            )
        if not groups:
            raise InputError(f"{path}: the folder holds no audio files, wav.scp or Shar shards; check the path")
        self._recordings = list(zip(_distinct_ids(list(groups)), groups.values(), strict=True))

    def __len__(self) -> int:
        return len(self._recordings)

    def __iter__(self) -> Iterator[Cut | Failure]:
        for recording_id, sources in self._recordings:
            try:
                yield probe(recording_id, sorted(sources, key=lambda source: source.channels)).to_cut()
            except InputError as error:
                yield Failure(str(error))


def _walk(folder: Path, exclude: Path | None) -> Iterator[Path]:
    """Audio files at any depth, through links, hidden ones aside."""
    visited = set() if exclude is None else {exclude.resolve()}

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}; make the folder readable")

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() not in visited)
        paths = (Path(parent, name) for name in sorted(files) if name[0] != ".")
        yield from (path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES)


def _distinct_ids(paths: list[Path]) -> list[str]:
    """Stems; where they are equal, with their folders in front, and then with their suffixes too."""
    ids = [path.stem for path in paths]
    for longer in (
        lambda path: "-".join(path.with_suffix("").parts),
        lambda path: "-".join((*path.with_suffix("").parts, path.suffix[1:])),
    ):
        counts = Counter(ids)
        ids = [longer(path) if counts[name] > 1 else name for name, path in zip(ids, paths, strict=True)]
    return ids
