"""Array cuts in, MonoCuts with enhanced features out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lhotse import CutSet, Features, MonoCut
from lhotse.cut import Cut
from lhotse.features.io import FeaturesWriter, MemoryRawWriter, NumpyFilesWriter
from lhotse.utils import compute_num_frames, fastcopy

from lhotse_enh.corpus.jobs import Skip
from lhotse_enh.corpus.output import MANIFEST, PARTS, Output, file_name, read_manifest
from lhotse_enh.corpus.report import summary
from lhotse_enh.corpus.runner import SegmentRunner
from lhotse_enh.corpus.segments import Segment
from lhotse_enh.engine.record import Record
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor
from lhotse_enh.transforms.mono import mono_cut, recording_id_of, stored_custom

_FEATURES = "feats"


@dataclass
class EnhanceFeatures(SegmentRunner):
    """Gives MonoCuts that hold enhanced features, and no audio that could be taken for enhanced.

    Takes the keyword options of ``SegmentRunner`` and ``Runner`` too.

    :param storage_path: a folder for the features and ``cuts.jsonl.gz``; without it they stay in memory.
    :param storage_type: a lhotse ``FeaturesWriter``, such as ``LilcomChunkyWriter``.
    """

    extractor: ArrayExtractor
    storage_path: str | Path | None = None
    storage_type: Callable[[Path], FeaturesWriter] = NumpyFilesWriter

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.extractor.config.snip_edges:
            raise InputError("lhotse's manifests cannot describe snip_edges; turn it off, or use the Kaldi format")

    def __call__(self, cuts: Iterable[Cut]) -> CutSet:
        if self.storage_path is None:
            return self.in_memory(partial(_in_memory, self.extractor), cuts)
        return read_manifest(self.run(FeatureJob(self.extractor, self.storage_type), cuts, self.storage_path), cuts)


@dataclass(frozen=True)
class FeatureJob:
    """Workers write one ``.npy`` a cut. For any other storage type, these are joined at the end."""

    extractor: ArrayExtractor
    storage_type: Callable[[Path], FeaturesWriter]
    products = (MANIFEST, _FEATURES, f"{_FEATURES}.*")

    def settings(self) -> dict[str, Any]:
        return {"command": "extract", "extractor": self.extractor.fingerprint(), "storage": repr(self.storage_type)}

    def store(self, segment: Segment, output: Output) -> dict:
        folder = _FEATURES if self.storage_type is NumpyFilesWriter else PARTS
        key, record = f"{file_name(segment.id)}.npy", Record()
        features = _describe(self.extractor, segment, NumpyFilesWriter.name, str(output.root / folder), key)
        shape = features.num_frames, features.num_features
        output.write_rows(f"{folder}/{key}", shape, _frames(self.extractor, segment, shape[0], record))
        cut = mono_cut(segment, self.extractor, record)
        return fastcopy(cut, features=features, custom=stored_custom(cut, output)).to_dict()

    def finish(self, entries: Iterator[dict], output: Output) -> None:
        output.write_manifest(entries if self.storage_type is NumpyFilesWriter else self._joined(entries, output))
        output.notes.append(summary(output.root))

    def _joined(self, entries: Iterator[dict], output: Output) -> Iterator[dict]:
        (output.root / MANIFEST).unlink(missing_ok=True)
        with self.storage_type(output.root / _FEATURES) as storage:
            for entry in entries:
                features = entry["features"]
                part = Path(features["storage_path"], features["storage_key"])
                key = storage.write("_".join(part.stem.split()), np.load(part))
                features.update(storage_type=storage.name, storage_path=storage.storage_path, storage_key=key)
                yield entry
        output.files += [path.name for path in output.root.glob(f"{_FEATURES}.*")]


def _in_memory(extractor: ArrayExtractor, segment: Segment) -> MonoCut:
    storage, record = MemoryRawWriter(), Record()
    features = _describe(extractor, segment, storage.name, "", "")
    values = np.concatenate(list(_frames(extractor, segment, features.num_frames, record)))
    features.storage_key = storage.write(segment.id, values)
    return fastcopy(mono_cut(segment, extractor, record), features=features)


def _describe(extractor: ArrayExtractor, segment: Segment, storage_type: str, path: str, key: str) -> Features:
    """Features are declared at the extractor's rate, not the audio's: lhotse rejects a 10 ms shift at 22.05 kHz."""
    rate = extractor.config.sampling_rate
    return Features(
        type=extractor.name,
        num_frames=compute_num_frames(segment.duration, extractor.frame_shift, rate),
        num_features=extractor.feature_dim(rate),
        frame_shift=extractor.frame_shift,
        sampling_rate=rate,
        start=segment.start,
        duration=segment.duration,
        storage_type=storage_type,
        storage_path=path,
        storage_key=key,
        recording_id=recording_id_of(segment),
        channels=0,
    )


def _frames(extractor: ArrayExtractor, segment: Segment, count: int, record: Record) -> Iterator[np.ndarray]:
    """Exactly ``count`` frames. At other rates than the extractor's, rounding can give it one more or fewer."""
    excerpt = segment.excerpt()
    if count <= 0 or not extractor.num_frames(excerpt.stop - excerpt.start, excerpt.sampling_rate):
        raise Skip("it is too short for one frame")
    for block in extractor.feature_blocks(excerpt, record):
        if len(block):
            last = block[-1:]
            yield block[: max(count, 0)]
            count -= len(block)
    if count > 0:
        yield np.repeat(last, count, axis=0)
