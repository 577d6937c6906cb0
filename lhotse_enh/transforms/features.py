"""Array cuts in, MonoCuts with enhanced features out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from lhotse import CutSet, FeatureExtractor, Features, MonoCut
from lhotse.cut import Cut
from lhotse.features.io import FeaturesWriter, MemoryRawWriter, NumpyFilesWriter
from lhotse.utils import compute_num_frames, fastcopy

from lhotse_enh.corpus.audio import recording_id_of
from lhotse_enh.corpus.jobs import Skip
from lhotse_enh.corpus.output import ARCHIVES, MANIFEST, PARTS, Output, file_name, read_manifest
from lhotse_enh.corpus.report import summary
from lhotse_enh.corpus.segment_runner import SegmentRunner
from lhotse_enh.corpus.segments import Segment
from lhotse_enh.engine.record import Record
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor
from lhotse_enh.transforms.mono import mono_cut, stored_custom

_FEATURES = "feats"
_SPARE_FRAMES = 2  # by which an extractor may miss the count that lhotse expects


@dataclass
class EnhanceFeatures(SegmentRunner):
    """Gives MonoCuts that hold enhanced features, and no audio that could be taken for enhanced.

    Takes the keyword options of ``SegmentRunner`` and ``Runner`` too.

    :param storage_path: a folder for the features and ``cuts.jsonl.gz``; without it they stay in memory.
    :param storage_type: a lhotse ``FeaturesWriter``, such as ``LilcomChunkyWriter``.
    :param features: any lhotse extractor, such as ``WhisperFbank``, to run on the enhanced audio in place of fbank.
    """

    extractor: ArrayExtractor
    storage_path: str | Path | None = None
    storage_type: Callable[[Path], FeaturesWriter] = NumpyFilesWriter
    features: FeatureExtractor | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.features is not None and not isinstance(self.features, FeatureExtractor):
            raise InputError(f"features is {self.features!r}; give a lhotse extractor, such as WhisperFbank()")
        if isinstance(self.features, ArrayExtractor):
            raise InputError("features= takes an extractor of mono audio; give an array extractor first")
        if getattr((self.features or self.extractor).config, "snip_edges", False):
            raise InputError("lhotse's manifests cannot describe snip_edges; turn it off, or use the Kaldi format")

    def __call__(self, cuts: Iterable[Cut]) -> CutSet:
        if self.storage_path is None:
            return self.in_memory(partial(_in_memory, self.extractor, self.features), cuts)
        job = FeatureJob(self.extractor, self.storage_type, self.features)
        return read_manifest(self.run(job, cuts, self.storage_path), cuts)


@dataclass(frozen=True)
class FeatureJob:
    """Workers write one ``.npy`` a cut. For any other storage type, these are joined at the end."""

    extractor: ArrayExtractor
    storage_type: Callable[[Path], FeaturesWriter]
    features: FeatureExtractor | None = None
    products = (MANIFEST, _FEATURES, *ARCHIVES)

    def settings(self) -> dict[str, Any]:
        settings = {"command": "extract", "extractor": self.extractor.fingerprint(), "storage": repr(self.storage_type)}
        return settings | {"features": self.features and (self.features.name, repr(self.features.config))}

    def store(self, segment: Segment, output: Output) -> dict:
        folder = _FEATURES if self.storage_type is NumpyFilesWriter else PARTS
        key, record = f"{file_name(segment.id)}.npy", Record()
        features, blocks = _compute(self.extractor, self.features, segment, record)
        output.write_rows(f"{folder}/{key}", (features.num_frames, features.num_features), blocks)
        features = fastcopy(features, storage_path=str(output.root / folder), storage_key=key)
        cut = mono_cut(segment, self.extractor, record)
        return fastcopy(cut, features=features, custom=stored_custom(cut, output)).to_dict()

    def finish(self, entries: Iterator[dict], output: Output) -> None:
        output.write_manifest(entries if self.storage_type is NumpyFilesWriter else self._joined(entries, output))
        output.notes.append(summary(output.root))

    def _joined(self, entries: Iterator[dict], output: Output) -> Iterator[dict]:
        """A writer does not say which files it makes: they are those that change while it is open."""
        (output.root / MANIFEST).unlink(missing_ok=True)
        before = _stamps(output.root)
        try:
            with self.storage_type(output.root / _FEATURES) as storage:
                for entry in entries:
                    features = entry["features"]
                    part = Path(features["storage_path"], features["storage_key"])
                    name = part.stem if part.stem.split() == [part.stem] else file_name(f"{part.stem}/")
                    key = storage.write("_".join(name.split()), np.load(part))
                    features.update(storage_type=storage.name, storage_path=storage.storage_path, storage_key=key)
                    yield entry
        finally:
            output.files += [name for name, stamp in _stamps(output.root).items() if before.get(name) != stamp]


def _stamps(root: Path) -> dict[str, tuple[int, int]]:
    paths = (*root.glob(f"{_FEATURES}.*"), *(root / _FEATURES).rglob("*"))
    found = {str(path.relative_to(root)): path.stat() for path in paths if path.is_file()}
    return {name: (status.st_mtime_ns, status.st_size) for name, status in found.items()}


def _in_memory(extractor: ArrayExtractor, after: FeatureExtractor | None, segment: Segment) -> MonoCut:
    storage, record = MemoryRawWriter(), Record()
    features, blocks = _compute(extractor, after, segment, record)
    key = storage.write(segment.id, np.concatenate(list(blocks)))
    features = fastcopy(features, storage_type=storage.name, storage_key=key)
    return fastcopy(mono_cut(segment, extractor, record), features=features)


def _compute(
    extractor: ArrayExtractor, after: FeatureExtractor | None, segment: Segment, record: Record
) -> tuple[Features, Iterator[np.ndarray]]:
    """The features' manifest, with no place yet, and their blocks of frames.

    They are declared at their extractor's rate, not the audio's: lhotse rejects a 10 ms shift at 22.05 kHz.
    """
    excerpt, last = segment.excerpt(), after or extractor
    rate = getattr(last.config, "sampling_rate", None) or getattr(last, "sampling_rate", extractor.config.sampling_rate)
    count = compute_num_frames(segment.duration, last.frame_shift, rate)
    if count <= 0 or not extractor.num_frames(excerpt.stop - excerpt.start, excerpt.sampling_rate):
        raise Skip("it is too short for one frame")
    if after is None:
        blocks, dim = extractor.feature_blocks(excerpt, record), extractor.feature_dim(rate)
    else:
        audio = np.concatenate(list(extractor.audio_blocks(excerpt, record)))
        audio = audio if rate == excerpt.sampling_rate else soxr.resample(audio, excerpt.sampling_rate, rate)
        values = np.asarray(after.extract(samples=audio[None], sampling_rate=rate), np.float32)
        if values.ndim != 2 or not len(values) or abs(len(values) - count) > _SPARE_FRAMES:
            raise InputError(f"{after.name} gave the shape {values.shape} for {count} frames; check its frame_shift")
        blocks, dim = iter([values]), values.shape[1]
    features = Features(
        type=last.name,
        num_frames=count,
        num_features=dim,
        frame_shift=last.frame_shift,
        sampling_rate=rate,
        start=segment.start,
        duration=segment.duration,
        storage_type=NumpyFilesWriter.name,
        storage_path="",
        storage_key="",
        recording_id=recording_id_of(segment.cut),
        channels=0,
    )
    return features, _exactly(count, blocks)


def _exactly(count: int, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """At other rates than the extractor's, rounding can give it one frame more or fewer."""
    for block in blocks:
        if len(block):
            last = block[-1:]
            yield block[: max(count, 0)]
            count -= len(block)
    if count > 0:
        yield np.repeat(last, count, axis=0)
