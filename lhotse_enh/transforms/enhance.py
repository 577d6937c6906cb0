"""Array cuts in, MonoCuts with enhanced audio out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lhotse import CutSet
from lhotse.cut import Cut

from lhotse_enh.corpus.jobs import Skip
from lhotse_enh.corpus.output import MANIFEST, WAV_ENCODINGS, Output, file_name, read_manifest
from lhotse_enh.corpus.report import summary
from lhotse_enh.corpus.segment_runner import SegmentRunner
from lhotse_enh.corpus.segments import Segment
from lhotse_enh.engine.record import Record
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor
from lhotse_enh.transforms.lazy import lazy_cut
from lhotse_enh.transforms.mono import mono_cut, on_new_recording


@dataclass
class Enhance(SegmentRunner):
    """Gives MonoCuts whose audio is the enhanced speech, with supervisions and custom fields kept.

    Takes the keyword options of ``SegmentRunner`` and ``Runner`` too.

    :param storage_path: a folder for ``ID.wav`` and ``cuts.jsonl.gz``, which plain lhotse can read. Without it,
        a cut is enhanced whenever its audio is loaded.
    :param encoding: ``pcm16``, ``float32``, or ``auto``: 16 bits unless they would clip or lose the audio.
    """

    extractor: ArrayExtractor
    storage_path: str | Path | None = None
    encoding: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoding not in WAV_ENCODINGS:
            raise InputError(f"the encoding {self.encoding!r} is unknown; pick one of {', '.join(WAV_ENCODINGS)}")

    def __call__(self, cuts: Iterable[Cut]) -> CutSet:
        if self.storage_path is None:
            return self.in_memory(partial(lazy_cut, self.extractor), cuts)
        return read_manifest(self.run(_AudioJob(self.extractor, self.encoding), cuts, self.storage_path), cuts)


@dataclass(frozen=True)
class _AudioJob:
    extractor: ArrayExtractor
    encoding: str
    products = (MANIFEST, "*.wav")

    def settings(self) -> dict[str, Any]:
        return {"command": "enhance", "extractor": self.extractor.fingerprint(), "encoding": self.encoding}

    def store(self, segment: Segment, output: Output) -> dict:
        excerpt, record = segment.excerpt(), Record()
        if excerpt.start == excerpt.stop:
            raise Skip("it has no samples")
        samples = (block[None] for block in self.extractor.audio_blocks(excerpt, record))
        name = f"{file_name(segment.id)}.wav"
        recording = output.write_audio(name, segment.id, samples, excerpt.sampling_rate, self.encoding)
        return on_new_recording(mono_cut(segment, self.extractor, record), recording, output).to_dict()

    def finish(self, entries: Iterator[dict], output: Output) -> None:
        output.write_manifest(entries)
        output.notes.append(summary(output.root))
