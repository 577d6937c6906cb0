"""Audio files and folders of them, as cuts."""

import logging
import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lhotse import AudioSource
from lhotse.cut import Cut

from lhotse_enh.corpus.failures import Failure, NoAudio
from lhotse_enh.corpus.journal import written_in
from lhotse_enh.corpus.output import STATE
from lhotse_enh.corpus.sources import probe
from lhotse_enh.errors import InputError

# A file with one of these suffixes is input even if it is damaged, so that it is reported.
AUDIO_SUFFIX = re.compile(
    r"\.(wave?|bwf|rf64|w64|aif[fc]?|au|snd|caf|sph|nist|wv[12]?|shn|flac|ape|tta|og[gav]|opus|spx|mp[234]|m4[abv]|aac"
    r"|e?ac3|dts|amr|3g[pa2]|wm[av]|asf|mov|mk[av]|web[am]|avi|flv|mpe?g|m2?ts|mxf)",
    re.IGNORECASE,
)
_AUDIO_HEADER = re.compile(
    rb"(RIFF|RIFX|RF64|BW64)....(WAVE|AVI )|riff\x2e\x91|FORM....AIF|\.snd|caff\0|NIST_1A|ajkg|fLaC|wvpk|OggS|#!AMR"
    rb"|ID3[\2-\4]|\xff[\xe2\xe3\xf1-\xf3\xf9-\xfb]"  # mp3 and aac
    rb"|\x30\x26\xb2\x75|\x1a\x45\xdf\xa3|\x47\x40.\x10"  # wma, Matroska, MPEG transport streams
    rb"|....ftyp(?!hei|avi|mif|crx)",  # mp4 and its kin, less the pictures
    re.DOTALL,
)
_HEADERLESS = (".raw", ".pcm")
_WORD = r"(?:channel|chan|ch|microphone|mic)[._ -]?"
# The last number that fits is the microphone's: a.CH1, ch1_a, a.Array1-01_take2, a-1.
_MICROPHONES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<before>.*)(?<![a-z]){_WORD}(?P<number>\d{{1,3}})(?!\d)(?P<after>.*)",
        r"(?P<before>.*array\d*)[._-](?P<number>\d{1,3})(?!\d)(?P<after>.*)",
        r"(?P<before>.+)[._ -](?P<number>\d{1,3})(?P<after>)",
    )
]
_SEPARATORS = "._- "

logger = logging.getLogger(__name__)


class AudioFiles:
    """One cut a file, or with ``join_mics`` one for all the files whose names differ only in a microphone's number."""

    def __init__(self, path: Path, join_mics: bool = False) -> None:
        root = path if path.is_dir() else path.parent
        groups: dict[Path, list[AudioSource]] = defaultdict(list)
        for file in _walk(path) if path.is_dir() else [path]:
            name, channels = _microphone(file) if join_mics else (file, [])
            groups[name.relative_to(root)].append(AudioSource("file", channels, str(file)))
        if not groups:
            raise InputError(f"{path}: the folder holds no audio files, wav.scp or Shar shards; check the path")
        self._join_mics = join_mics
        self.recordings = dict(zip(_distinct_ids(list(groups)), groups.values(), strict=True))

    def __len__(self) -> int:
        return len(self.recordings)

    def __iter__(self) -> Iterator[Cut | Failure]:
        for recording_id, sources in self.recordings.items():
            try:
                yield self._cut(recording_id, sorted(sources, key=lambda source: source.channels))
            except NoAudio as error:
                if len(self.recordings) == 1:
                    yield Failure(str(error))
                else:
                    logger.warning("%s: skipped, since it has no audio track", sources[0].source)
            except InputError as error:
                yield Failure(str(error))

    def _cut(self, recording_id: str, sources: list[AudioSource]) -> Cut:
        if len(sources) == 1:  # a file with no partner keeps all its channels
            whole = probe(recording_id, [AudioSource("file", [], sources[0].source)])
            if whole.num_channels > 1 or not self._join_mics:
                return whole.to_cut()
            logger.warning(
                "%s: no other file's name matched, so it stays mono; name them like a.CH1.wav", sources[0].source
            )
        elif len({tuple(source.channels) for source in sources}) < len(sources) or not sources[0].channels:
            names = ", ".join(Path(source.source).name for source in sources)
            raise InputError(f"{sources[0].source}: {names} do not each have a microphone's number; rename them")
        return probe(recording_id, sources).to_cut()


def _microphone(file: Path) -> tuple[Path, list[int]]:
    """The name without the microphone's number, and that number. ``day1/ch0.wav`` is named after its folder."""
    for pattern in _MICROPHONES:
        if match := pattern.fullmatch(file.stem):
            stem = (match["before"].rstrip(_SEPARATORS) + match["after"]).strip(_SEPARATORS)
            return file.with_name((stem or file.parent.name or "audio") + file.suffix), [int(match["number"])]
    return file, []


def _walk(root: Path) -> list[Path]:
    """Audio files at any depth, each once: under its own name if it has one here, or else under its first link's."""
    found: dict[Path, Path] = {}
    visited: set[Path] = set()
    written: set[Path] = set()
    queue, links = deque([(root, root.resolve())]), deque[tuple[Path, Path]]()
    while queue or links:
        path, real = (queue or links).popleft()
        if real in found:
            logger.warning("%s: skipped, since it is the same file as %s", path, found[real])
        elif not path.is_dir():
            if real not in written and _is_input(path):
                found[real] = path
        elif real not in visited:
            visited.add(real)
            if (real / STATE).is_dir():
                written |= {real / name for name in written_in(real)}
            for entry in _entries(path):
                child = Path(entry.path)
                if entry.name[0] == ".":
                    _name_if_audio(child)
                elif entry.is_symlink():
                    links.append((child, Path(os.path.realpath(child))))
                else:
                    queue.append((child, real / entry.name))
    return sorted(found.values(), key=lambda path: (path.parent.parts, path.name))


def _entries(folder: Path) -> list[os.DirEntry]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}; make the folder readable") from None


def _is_input(path: Path) -> bool:
    if path.suffix.lower() in _HEADERLESS and not _has_audio_header(path):
        logger.warning("%s: skipped, since it has no header; convert it to wav", path)
    elif not path.exists() and not AUDIO_SUFFIX.fullmatch(path.suffix):
        logger.warning("%s: skipped, since it is a link to nothing", path)
    return bool(AUDIO_SUFFIX.fullmatch(path.suffix)) or _has_audio_header(path)


def _has_audio_header(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(_AUDIO_HEADER.match(file.read(16)))
    return False


def _name_if_audio(hidden: Path) -> None:
    inside = (each for each in hidden.rglob("*") if AUDIO_SUFFIX.fullmatch(each.suffix))
    if hidden.name != STATE and any(map(_has_audio_header, inside if hidden.is_dir() else [hidden])):
        logger.warning("%s: skipped, since it is hidden", hidden)


def _distinct_ids(paths: list[Path]) -> list[str]:
    """Stems; where they are equal, with their folders in front, then with their suffixes, and then as paths."""
    ids = [path.stem for path in paths]
    for longer in (
        lambda path: "-".join(path.with_suffix("").parts),
        lambda path: "-".join((*path.with_suffix("").parts, path.suffix[1:])),
        str,
    ):
        counts = Counter(ids)
        ids = [longer(path) if counts[name] > 1 else name for name, path in zip(ids, paths, strict=True)]
    return ids
