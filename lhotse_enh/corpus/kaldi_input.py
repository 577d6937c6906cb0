"""A Kaldi data directory, as one cut an utterance."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lhotse import AudioSource, Recording, SupervisionSegment, get_audio_duration_mismatch_tolerance
from lhotse.cut import Cut
from lhotse.utils import compute_num_samples, fastcopy

from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.manifests import refuse_commands
from lhotse_enh.corpus.sources import probe
from lhotse_enh.corpus.text import read_table
from lhotse_enh.errors import InputError


class KaldiDataDir:
    """Reads ``wav.scp``, and ``segments``, ``text``, ``utt2spk`` and ``spk2gender`` where they exist.

    Each file is probed for its channels, which ``lhotse kaldi import`` takes to be one.
    """

    def __init__(self, path: Path, allow_commands: bool = False) -> None:
        self._path = path
        self._sources = {key: _source(value) for key, value in read_table(path / "wav.scp").items()}
        if not allow_commands:
            refuse_commands([vars(source) for source in self._sources.values()], str(path / "wav.scp"))
        self._text, self._speakers, self._genders = (
            read_table(path / name) if (path / name).exists() else {} for name in ("text", "utt2spk", "spk2gender")
        )
        self._spans: dict[str, dict[str, list[str]]] = defaultdict(dict)
        if (path / "segments").exists():
            for utterance, value in read_table(path / "segments").items():
                recording_id, *span = value.split() or [""]
                self._spans[recording_id][utterance] = span
        else:
            self._spans.update({key: {key: ["0", "-1"]} for key in self._sources})
        if not self._spans:
            raise InputError(f"{path}: wav.scp or segments is empty; give a directory that lists utterances")

    def __len__(self) -> int:
        return sum(map(len, self._spans.values()))

    def __iter__(self) -> Iterator[Cut | Failure]:
        for recording_id, spans in self._spans.items():
            try:
                if recording_id not in self._sources:
                    raise InputError(f"{self._path / 'wav.scp'} has no recording {recording_id!r}; add it")
                recording = probe(recording_id, [self._sources[recording_id]])
            except InputError as error:
                yield from (Failure(f"{utterance}: {error}") for utterance in spans)
            else:
                yield from (self._cut(utterance, recording, span) for utterance, span in spans.items())

    def _cut(self, utterance: str, recording: Recording, span: list[str]) -> Cut | Failure:
        try:
            start, end = map(float, span)
        except ValueError:
            start = end = math.nan
        end = recording.duration if end == -1 else end
        if (
            not 0
            <= start
            < min(end, recording.duration)
            <= end
            <= recording.duration + get_audio_duration_mismatch_tolerance()
        ):
            return Failure(
                f"{self._path / 'segments'}: {utterance} has the times {' '.join(span)!r};"
                f" give a start and an end between 0 and {recording.duration:g} s"
            )
        rate = recording.sampling_rate
        first, last = (min(compute_num_samples(time, rate), recording.num_samples) for time in (start, end))
        cut, speaker = recording.to_cut(), self._speakers.get(utterance)
        supervision = SupervisionSegment(
            id=utterance,
            recording_id=recording.id,
            start=0.0,
            duration=(last - first) / rate,
            channel=cut.channel,
            text=self._text.get(utterance),
            speaker=speaker,
            gender=self._genders.get(speaker or ""),
        )
        return fastcopy(
            cut, id=utterance, start=first / rate, duration=supervision.duration, supervisions=[supervision]
        )


def _source(value: str) -> AudioSource:
    return AudioSource("command", [], value[:-1].strip()) if value.endswith("|") else AudioSource("file", [], value)
