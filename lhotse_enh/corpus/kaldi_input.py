"""A Kaldi data directory, as one cut an utterance."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from lhotse import AudioSource, Recording, SupervisionSegment, get_audio_duration_mismatch_tolerance
from lhotse.cut import Cut
from lhotse.utils import compute_num_samples, fastcopy

from lhotse_enh.corpus.custom import ORIGIN
from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.manifests import refuse_commands
from lhotse_enh.corpus.sources import locate, probe
from lhotse_enh.corpus.text import read_table
from lhotse_enh.errors import InputError

ARRAY_SCP = "array.scp"  # in a directory that we wrote: all the microphones of the recordings in its wav.scp

logger = logging.getLogger(__name__)


class KaldiDataDir:
    """Reads ``wav.scp``, and ``segments``, ``text``, ``utt2spk`` and ``spk2gender`` where they exist.

    Each file is probed for its channels, which ``lhotse kaldi import`` takes to be one.
    """

    def __init__(self, path: Path, allow_commands: bool = False) -> None:
        self._path = path
        audio, arrays = read_table(path / "wav.scp"), self._table(ARRAY_SCP)
        self._sources = {
            key: _sources(value if value.endswith("|") else arrays.get(key, value)) for key, value in audio.items()
        }
        if not allow_commands:
            refuse_commands([vars(each[0]) for each in self._sources.values()], str(path / "wav.scp"))
        self._text, self._speakers, self._genders = map(self._table, ("text", "utt2spk", "spk2gender"))
        if not self._speakers:
            self._speakers = {key: speaker for speaker, own in self._table("spk2utt").items() for key in own.split()}
        self._spans: dict[str, dict[str, list[str]]] = defaultdict(dict)
        listing = path / ("segments" if (path / "segments").exists() else "wav.scp")
        if listing.name == "segments":
            for utterance, value in read_table(listing).items():
                recording_id, *span = value.split() or [""]
                self._spans[recording_id][utterance] = span
        else:
            self._spans.update({key: {key: ["0", "-1"]} for key in self._sources})
        if not self._spans:
            raise InputError(f"{path}: wav.scp or segments is empty; give a directory that lists utterances")
        utterances = {utterance for spans in self._spans.values() for utterance in spans}
        _name_skipped((self._text.keys() | self._speakers.keys()) - utterances, listing)
        _name_skipped(self._sources.keys() - self._spans.keys(), listing)

    def __len__(self) -> int:
        return sum(map(len, self._spans.values()))

    def __iter__(self) -> Iterator[Cut | Failure]:
        for recording_id, spans in self._spans.items():
            try:
                if recording_id not in self._sources:
                    raise InputError(f"{self._path / 'wav.scp'} has no recording {recording_id!r}; add it")
                recording = probe(recording_id, self._sources[recording_id])
            except InputError as error:
                yield from (Failure(f"{utterance}: {error}") for utterance in spans)
            else:
                yield from (self._cut(utterance, recording, span) for utterance, span in spans.items())

    def _table(self, name: str) -> dict[str, str]:
        return read_table(self._path / name) if (self._path / name).exists() else {}

    def _cut(self, utterance: str, recording: Recording, span: list[str]) -> Cut | Failure:
        speaker = self._speakers.get(utterance)
        if self._text and utterance not in self._text:
            return Failure(f"{self._path / 'text'}: {utterance} is missing; add it, or run utils/fix_data_dir.sh")
        if self._speakers and not speaker:
            return Failure(f"{self._path / 'utt2spk'}: {utterance} is missing; add it, or run utils/fix_data_dir.sh")
        try:
            first, last = _samples(span[:2], recording)
            cut = recording.to_cut()
            channel = _channel(span[2:], recording) if span[2:] else cut.channel
        except InputError as error:
            return Failure(f"{self._path / 'segments'}: {utterance} has {error}")
        if span[2:] and recording.num_channels > 1:  # what Kaldi would hear is the reference microphone
            cut = fastcopy(cut, channel=[channel, *(other for other in cut.channel if other != channel)])
        rate = recording.sampling_rate
        supervision = SupervisionSegment(
            id=utterance,
            recording_id=recording.id,
            start=0.0,
            duration=(last - first) / rate,
            channel=channel,
            text=self._text.get(utterance),
            speaker=speaker,
            gender=self._genders.get(speaker or ""),
        )
        times = {"start": first / rate, "duration": supervision.duration}
        return fastcopy(cut, id=utterance, supervisions=[supervision], custom={ORIGIN: str(self._path)}, **times)


def _sources(value: str) -> list[AudioSource]:
    """A command, a file, an entry of an archive, or as in ESPnet several files that are one recording's channels."""
    if value.endswith("|"):
        return [AudioSource("command", [], value[:-1].strip())]
    parts = value.split()
    several = len(parts) > 1 and not _exists(value) and any(map(_exists, parts))
    return [AudioSource("file", [], name) for name in (parts if several else [value])]


def _exists(source: str) -> bool:
    try:
        return locate(source)[0].is_file()
    except OSError, ValueError:  # too long for one name
        return False


def _samples(times: list[str], recording: Recording) -> tuple[int, int]:
    try:
        start, end = map(float, times)
    except ValueError:
        start = end = math.nan
    length = recording.duration
    end = length if end == -1 else end
    if not 0 <= start < min(end, length) <= end <= length + get_audio_duration_mismatch_tolerance():
        raise InputError(f"the times {' '.join(times)!r}; give a start and an end between 0 and {length:g} s")
    rate = recording.sampling_rate
    return compute_num_samples(start, rate), min(compute_num_samples(end, rate), recording.num_samples)


def _channel(fields: list[str], recording: Recording) -> int:
    text = " ".join(fields)
    if text not in map(str, recording.channel_ids):
        raise InputError(f"the channel {text!r}; give a number from 0 to {recording.num_channels - 1}, or none")
    return int(text)


def _name_skipped(keys: Iterable[str], listing: Path) -> None:
    for key in sorted(keys):
        logger.warning("%s: skipped, since %s does not list it", key, listing)
