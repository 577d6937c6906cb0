"""lhotse manifests and Shar folders, as cuts."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from lhotse import CutSet, Recording
from lhotse.cut import Cut
from lhotse.cut.set import deserialize_cut

from lhotse_enh.corpus.audio import data_cuts
from lhotse_enh.corpus.failures import Failure, describe
from lhotse_enh.corpus.journal import written_at
from lhotse_enh.corpus.output import MANIFEST, relocated
from lhotse_enh.corpus.text import read_lines
from lhotse_enh.errors import InputError

MANIFEST_NAME = re.compile(r"\.(jsonl|json|yaml|yml)(\.gz)?$", re.IGNORECASE)
_SHARD_NAME = re.compile(r"(\w+)\.\d+\.(tar|jsonl|jsonl\.gz)")
_ONLY_SHARD_NAME = re.compile(r"(\w+)\.(tar|jsonl|jsonl\.gz)")


class Manifest:
    """A manifest of recordings or cuts. JSON lines are read one at a time."""

    def __init__(self, path: Path, allow_commands: bool = False) -> None:
        self._path, self._allow_commands = path, allow_commands
        self._listed = None if ".jsonl" in path.name.lower() else list(items_in(path))
        self._folder = path.parent.resolve()
        self._written_at = written_at(self._folder) if path.name == MANIFEST else str(self._folder)
        first = next(iter(self), None)
        if first is None:
            raise InputError(f"{path}: the manifest is empty; give one that lists recordings or cuts")
        if isinstance(first, Failure) and all(isinstance(item, Failure) for item in self):
            raise InputError(first.message)

    def __len__(self) -> int:
        return sum(1 for _ in self._items())

    def __iter__(self) -> Iterator[Cut | Failure]:
        for place, item in self._items():
            try:
                line = item if isinstance(item, str) else json.dumps(item)
                moved = self._written_at != str(self._folder)
                data = json.loads(relocated(line, self._written_at, self._folder) if moved else line)
                if not self._allow_commands:
                    refuse_commands(data, place)
                yield _deserialize(data, place)
            except InputError:
                raise
            except Exception as error:  # lhotse raises whatever a wrong field leads to
                yield Failure(f"{place}: not a lhotse recording or cut ({describe(error)}); correct or remove it")

    def _items(self) -> Iterable[tuple[str, Any]]:
        return items_in(self._path) if self._listed is None else self._listed


def items_in(path: Path) -> Iterator[tuple[str, Any]]:
    """Each item of a manifest after its place: a line of JSON, or what a list in JSON or YAML held."""
    if ".jsonl" in path.name.lower():
        return read_lines(path)
    text = "\n".join(line for _, line in read_lines(path))
    try:
        items = json.loads(text) if ".json" in path.name.lower() else yaml.safe_load(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path}: not a lhotse manifest ({describe(error)}); make it again") from None
    if not isinstance(items, list):
        raise InputError(f"{path}: not a lhotse manifest; give a list of recordings, cuts or supervisions")
    return ((f"{path}, item {number}", item) for number, item in enumerate(items, start=1))


class Shar:
    """A folder of Shar shards."""

    def __init__(self, path: Path, allow_commands: bool = False) -> None:
        self._path, self._allow_commands = path, allow_commands
        self._fields = shards_in(path)

    def __len__(self) -> int:
        return sum(1 for shard in self._fields["cuts"] for _ in read_lines(shard))

    def __iter__(self) -> Iterator[Cut | Failure]:
        if len({len(shards) for shards in self._fields.values()}) > 1:
            raise InputError(f"{self._path}: its fields have different numbers of shards; copy the folder again")
        for index, shard in enumerate(self._fields["cuts"]):
            remaining = sum(1 for _ in read_lines(shard))
            cause = "its audio ends early"
            try:
                for cut in CutSet.from_shar(fields={name: [str(paths[index])] for name, paths in self._fields.items()}):
                    if not self._allow_commands:
                        refuse_commands(cut.to_dict(), str(shard))
                    remaining -= 1
                    yield cut
            except InputError:
                raise
            except Exception as error:
                cause = describe(error)
            if remaining:
                yield Failure(f"{shard}: {remaining} cuts cannot be read ({cause}); copy the shard again")


def shards_in(folder: Path) -> dict[str, list[Path]]:
    """The Shar shards in a folder, by field."""
    fields = defaultdict(list)
    name = _ONLY_SHARD_NAME if (folder / "recording.tar").exists() else _SHARD_NAME  # as shard_size=None leaves them
    for path in sorted(folder.iterdir()):
        if match := name.fullmatch(path.name):
            fields[match[1]].append(path)
    return dict(fields)


def refuse_commands(data: Any, place: str) -> None:
    """Raises if loading any audio in a manifest's item would start a shell."""
    if isinstance(data, dict):
        source = data.get("source")
        if isinstance(source, str) and (data.get("type") == "command" or source.startswith("pipe:")):
            raise InputError(
                f"{place}: the audio comes from a shell command ({source[:100]!r}); if you trust it,"
                " pass --allow-commands (allow_commands=True in Python)"
            )
        data = list(data.values())
    if isinstance(data, list):
        for value in data:
            if isinstance(value, dict | list):
                refuse_commands(value, place)


def _deserialize(data: dict, place: str) -> Cut | Failure:
    if "recording_id" in data:
        return Failure(f"{place}: these are supervisions or features, without audio; give recordings or cuts")
    cut = Recording.from_dict(data).to_cut() if "sources" in data else deserialize_cut(data)
    times = [cut.start, cut.duration, *(time for each in cut.supervisions for time in (each.start, each.duration))]
    names = [cut.id, *(each.id for each in cut.supervisions)]
    for part in data_cuts(cut):
        times.append(part.recording.duration)
        names += [source.source for source in part.recording.sources]
    if not (all(map(math.isfinite, times)) and all(isinstance(name, str) and "\0" not in name for name in names)):
        return Failure(f"{place}: ids and paths must be text, and times numbers of seconds; correct them")
    return cut
