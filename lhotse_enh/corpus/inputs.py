"""Whatever the user gives as input, as a lazy ``CutSet``."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lhotse import CutSet
from lhotse.cut import Cut

from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.folders import AudioFiles
from lhotse_enh.corpus.journal import written_in
from lhotse_enh.corpus.kaldi_input import KaldiDataDir
from lhotse_enh.corpus.labels import Labelled
from lhotse_enh.corpus.manifests import MANIFEST_NAME, Manifest, Shar, shards_in
from lhotse_enh.corpus.output import MANIFEST, STATE
from lhotse_enh.errors import InputError


@dataclass(frozen=True)
class InputCuts:
    """The cuts of an input. Iterating raises at a bad one; the corpus runner reads ``items`` and goes on."""

    items: AudioFiles | KaldiDataDir | Manifest | Shar | Labelled

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Cut]:
        for item in self.items:
            if isinstance(item, Failure):
                raise InputError(item.message)
            yield item


def items_of(cuts: Iterable[Cut]) -> Iterable[Cut | Failure]:
    """The cuts; if ``read_cuts`` gave them, with a ``Failure`` in place of each bad one."""
    items = cuts.data if isinstance(cuts, CutSet) else cuts
    return items.items if isinstance(items, InputCuts) else items


def read_cuts(
    path: str | Path, *, allow_commands: bool = False, join_mics: bool = False, supervisions: str | Path | None = None
) -> CutSet:
    """An audio file, a folder of them, a manifest of recordings or cuts, a Shar folder or a Kaldi data directory.

    :param allow_commands: let the shell commands in a ``wav.scp`` or a manifest run.
    :param join_mics: in a folder, take files such as ``a.CH1.wav`` and ``a.CH2.wav`` as channels 1 and 2 of ``a``.
    :param supervisions: an RTTM file or a lhotse manifest, whose turns replace any supervisions that the input has.
    """
    items = _items_at(Path(path).absolute(), allow_commands, join_mics)
    return CutSet(InputCuts(items if supervisions is None else Labelled(items, Path(supervisions).absolute())))


def _items_at(path: Path, allow_commands: bool, join_mics: bool) -> AudioFiles | KaldiDataDir | Manifest | Shar:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path")
    if (path / STATE).is_dir() and (path / MANIFEST).exists() and MANIFEST in written_in(path):
        path /= MANIFEST
    if path.is_file() and path.name == "wav.scp":
        path = path.parent
    if (path / "wav.scp").exists():
        return KaldiDataDir(path, allow_commands)
    if path.is_dir() and "cuts" in shards_in(path):
        return Shar(path, allow_commands)
    if path.is_file() and MANIFEST_NAME.search(path.name):
        return Manifest(path, allow_commands)
    return AudioFiles(path, join_mics)
