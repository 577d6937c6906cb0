"""Array cuts in, the same cuts with a supervision for each turn out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lhotse import CutSet
from lhotse.cut import Cut
from lhotse.cut.data import DataCut
from lhotse.utils import fastcopy

from lhotse_enh.corpus.audio import blocks, data_cuts, open_audio
from lhotse_enh.corpus.diarized import RTTM, SUPERVISIONS, Diarizer, write_turns
from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.labels import with_supervisions
from lhotse_enh.corpus.output import MANIFEST, Output, file_name, read_manifest
from lhotse_enh.corpus.runner import Runner
from lhotse_enh.corpus.segments import Segment, unlabelled
from lhotse_enh.diarization import check_num_speakers
from lhotse_enh.transforms.mono import stored_custom

_COPIES = "audio"  # for audio that was in no file, which a manifest cannot hold


@dataclass
class Diarize(Runner):
    """Finds who spoke when. Gives the same cuts, with a supervision for each turn in place of any that they had.

    Takes the keyword options of ``Runner`` too.

    :param num_speakers: in each cut, where it is known.
    :param storage_path: a folder for ``cuts.jsonl.gz``, ``supervisions.jsonl.gz`` and ``turns.rttm``.
    :param channels: the microphones to use, by the recording's channel numbers.
    """

    num_speakers: int | None = None
    storage_path: str | Path | None = None
    channels: Sequence[int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_num_speakers(self.num_speakers)

    def __call__(self, cuts: Iterable[Cut]) -> CutSet:
        diarizer = Diarizer(self.num_speakers)
        if self.storage_path is None:
            return self.in_memory(partial(_labelled, diarizer), cuts)
        return read_manifest(self.run(_DiarizeJob(diarizer), cuts, self.storage_path), cuts)

    def tasks(self, cuts: Iterable[Cut | Failure]) -> Iterator[Segment | Failure]:
        return unlabelled(cuts, self.channels)

    def num_tasks(self, num_cuts: int) -> int:
        return num_cuts


def _labelled(diarizer: Diarizer, whole: Segment) -> Cut:
    return with_supervisions(whole.cut, diarizer.supervisions(whole))


@dataclass(frozen=True)
class _DiarizeJob:
    diarizer: Diarizer
    products = (MANIFEST, SUPERVISIONS, RTTM, f"{_COPIES}/*.wav")

    def settings(self) -> dict[str, Any]:
        return {"command": "diarize", "num_speakers": self.diarizer.num_speakers}

    def store(self, whole: Segment, output: Output) -> dict:
        cut, supervisions = whole.cut, self.diarizer.supervisions(whole)
        turns = [each.with_offset(cut.start).to_dict() for each in supervisions]
        if any(part.recording.is_in_memory for part in data_cuts(cut)):
            cut = _on_file(cut, output)
        elif isinstance(cut, DataCut):
            cut = fastcopy(cut, custom=stored_custom(cut, output) or None)
        if isinstance(cut, DataCut) and cut.has_features and cut.features.is_in_memory:
            cut = cut.drop_features()
        return {"turns": turns, "cut": with_supervisions(cut, supervisions).to_dict()}

    def finish(self, entries: Iterator[dict], output: Output) -> None:
        listed = list(entries)
        write_turns([turn for entry in listed for turn in entry["turns"]], output)
        output.write_manifest(entry["cut"] for entry in listed)


def _on_file(cut: Cut, output: Output) -> Cut:
    """The cut over a copy of its recording, or of its mixture."""
    name = f"{_COPIES}/{file_name(cut.id)}.wav"
    if not isinstance(cut, DataCut):
        return output.write_audio(name, cut.id, blocks(open_audio(cut)), cut.sampling_rate).to_cut()
    copy = output.write_audio(name, cut.recording_id, blocks(open_audio(cut.recording.to_cut())), cut.sampling_rate)
    sources = [fastcopy(copy.sources[0], channels=cut.recording.channel_ids)]
    recording = fastcopy(copy, sources=sources, channel_ids=cut.recording.channel_ids)
    return fastcopy(cut, recording=recording, custom=stored_custom(cut, output) or None)
