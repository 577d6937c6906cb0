"""What makes a method a lhotse ``FeatureExtractor``.

The engine and numba load on first use, so that importing the package and building an extractor stay cheap.
"""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from lhotse import Fbank, Features
from lhotse.features.base import FEATURE_EXTRACTORS, FeatureExtractor

from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.audio.offsets import synchronised
from lhotse_enh.audio.reading import Reader, length_at
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.engine.record import Record
from lhotse_enh.errors import InputError
from lhotse_enh.extractors.config import ArrayConfig
from lhotse_enh.extractors.fbank import fbank_blocks
from lhotse_enh.extractors.samples import Samples, in_groups, like, stacked, whole
from lhotse_enh.models.archive import BUNDLED
from lhotse_enh.threads import one_thread

if TYPE_CHECKING:
    from lhotse_enh.analysis.planner import Planner
    from lhotse_enh.engine.piece import Piece
    from lhotse_enh.methods.base import Method

_PLAIN_BLOCK = 30  # seconds
_UTTERANCE = 20.0  # seconds at most


class ArrayExtractor(FeatureExtractor):
    """All microphones in, the target's fbank out."""

    key: ClassVar[str]  # in lhotse's registry
    config_type: ClassVar[type[ArrayConfig]]
    config: Any

    # Stored features pad and mix as any fbank does.
    mix = staticmethod(Fbank.mix)
    compute_energy = staticmethod(Fbank.compute_energy)
    scale = staticmethod(Fbank.scale)

    def __init_subclass__(cls) -> None:
        if "key" not in vars(cls):  # or a stored config would bring back the parent
            cls.key = f"{cls.__module__}.{cls.__qualname__}"
            FEATURE_EXTRACTORS[cls.key] = cls
        FEATURE_EXTRACTORS.setdefault(cls.key, cls)

    def __init__(self, config: ArrayConfig | None = None) -> None:
        if config is not None and not isinstance(config, self.config_type):
            raise InputError(
                f"{type(self).__name__} got a {type(config).__name__}. Give a {self.config_type.__name__}."
            )
        super().__init__(config)

    @abstractmethod
    def method(self) -> Method | None:
        """The method with its model loaded, or None for the first microphone as it is."""

    @property
    def name(self) -> str:
        """What manifests call the features. Stock lhotse knows ``kaldi-fbank``, so trainers need no plugin."""
        return Fbank.name if self.config.sample_scale == 1 else self.key

    @property
    def frame_shift(self) -> float:
        return self.config.frame_shift

    def feature_dim(self, sampling_rate: int) -> int:
        return self.config.num_features

    def num_frames(self, num_samples: int, sampling_rate: int) -> int:
        return self.config.num_frames(num_samples * self.config.sampling_rate // sampling_rate)

    def to_dict(self) -> dict[str, Any]:
        return self.config.to_dict() | {"feature_type": self.key}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> FeatureExtractor:
        return super().from_dict({"feature_type": getattr(cls, "key", None), **data})

    def replace(self, **settings: Any) -> Self:
        """A copy with some settings changed."""
        return type(self)(self.config_type.from_dict(self.config.given() | settings))

    def fingerprint(self) -> str:
        """Equal for extractors that give equal output: covers the settings and the models' content."""
        self.method()
        digest = hashlib.sha256(json.dumps(self.to_dict() | {"model": None}, sort_keys=True).encode())
        for path in (*sorted(BUNDLED.glob("*.npz")), *filter(None, [self.config.model])):
            digest.update(Path(path).read_bytes())
        return digest.hexdigest()

    def extract(self, samples: Samples, sampling_rate: int) -> Samples:
        """(channels, samples) to (frames, bins) float32. A tensor gives a tensor."""
        return like(samples, self._joined(self.feature_blocks(synchronised(whole(samples, sampling_rate)))))

    def enhance(self, samples: Samples, sampling_rate: int) -> Samples:
        """(channels, samples) to (samples,) float32 at the same rate, in step with the first microphone."""
        return like(
            samples,
            np.concatenate([np.empty(0, np.float32), *self.audio_blocks(synchronised(whole(samples, sampling_rate)))]),
        )

    def extract_batch(
        self, samples: Samples | Sequence[Samples], sampling_rate: int, lengths: Samples | Sequence[int] | None = None
    ) -> Samples | list[Samples]:
        """A list of (channels, samples) arrays, or a (batch, channels, samples) one with or without ``lengths``.

        As in lhotse, results of one shape are stacked. A lone (channels, samples) array is one recording;
        with ``lengths`` it is a batch of mono cuts.
        """
        if isinstance(samples, np.ndarray | torch.Tensor) and samples.ndim < 3 and lengths is None:
            return self.extract(samples, sampling_rate)
        ends = [None] * len(samples) if lengths is None else [int(length) for length in lengths]
        groups = in_groups(item[..., :end] for item, end in zip(samples, ends, strict=True))
        with one_thread():
            return stacked([each for group in groups for each in self._extract_together(group, sampling_rate)])

    def _extract_together(self, group: list[Samples], sampling_rate: int) -> list[Samples]:
        """Each step for all before the next, while its code and weights are in the cache. The results are the same."""
        kind = type(self)
        overridden = (kind.extract, kind.feature_blocks) != (ArrayExtractor.extract, ArrayExtractor.feature_blocks)
        excerpts = [] if len(group) == 1 or overridden else [whole(each, sampling_rate) for each in group]
        if not excerpts or any(map(self.is_plain, excerpts)):
            return [self.extract(each, sampling_rate) for each in group]
        from lhotse_enh.engine.offline import pieces_together

        planners, method = [self.planner(synchronised(each)) for each in excerpts], self.method()
        assert method is not None
        blocks = map(self._features, pieces_together(planners, method), (each.reader for each in planners), strict=True)
        return list(map(like, group, map(self._joined, blocks), strict=True))

    def _joined(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        with one_thread():
            return np.concatenate([np.empty((0, self.config.num_features), np.float32), *blocks])

    def extract_from_samples_and_store(
        self, samples: np.ndarray, storage: Any, sampling_rate: int, *args: Any, **kwargs: Any
    ) -> Features:
        if round(self.frame_shift * sampling_rate, 9) % 1:  # a cut takes its rate from its features, if it has any
            raise InputError(
                f"lhotse cannot describe a shift of {self.frame_shift:g} s at {sampling_rate} Hz. "
                f"Call cuts.resample({self.config.sampling_rate}) first, or use EnhanceFeatures."
            )
        return super().extract_from_samples_and_store(samples, storage, sampling_rate, *args, **kwargs)

    def audio_blocks(self, excerpt: Excerpt, record: Record | None = None) -> Iterator[np.ndarray]:
        """The enhanced excerpt at its own rate, in consecutive blocks. What was done goes into ``record``."""
        if self.is_plain(excerpt):
            return _on_one_thread(_first_channel(excerpt, excerpt.sampling_rate, record))
        from lhotse_enh.engine.mixing import waveform_at

        planner = self.planner(excerpt)
        return _on_one_thread(waveform_at(self._pieces(planner, record), planner.reader, excerpt.sampling_rate))

    def feature_blocks(self, excerpt: Excerpt, record: Record | None = None) -> Iterator[np.ndarray]:
        """The excerpt's features in consecutive (frames, bins) blocks. What was done goes into ``record``."""
        if self.is_plain(excerpt):
            return _on_one_thread(fbank_blocks(_first_channel(excerpt, self.config.sampling_rate, record), self.config))
        planner = self.planner(excerpt)
        return _on_one_thread(self._features(self._pieces(planner, record), planner.reader))

    def _features(self, pieces: Iterable[Piece], reader: Reader) -> Iterator[np.ndarray]:
        from lhotse_enh.engine.mixing import waveform_at
        from lhotse_enh.extractors.direct import direct_features

        if self._direct:
            return direct_features(pieces, reader, self.config)
        return fbank_blocks(waveform_at(pieces, reader, self.config.sampling_rate), self.config)

    @property
    def _direct(self) -> bool:
        """Whether band gains go straight into the features."""
        return False

    def planner(self, excerpt: Excerpt) -> Planner:
        from lhotse_enh.analysis.planner import Planner

        method = self.method()
        assert method is not None
        if self.config.target == "auto" and not excerpt.turns and _is_meeting(excerpt):
            from lhotse_enh.diarization.floor import floor_turns

            excerpt = replace(excerpt, turns=floor_turns(excerpt))
        return Planner(Reader(excerpt, SAMPLING_RATE), self.config.target, method.needs)

    def is_plain(self, excerpt: Excerpt) -> bool:
        """Whether the excerpt's first channel goes through as it is."""
        if self.config.mono == "passthrough" and excerpt.num_channels == 1:
            return True
        return self.method() is None

    def _pieces(self, planner: Planner, record: Record | None) -> Iterator[Piece]:
        from lhotse_enh.engine.offline import pieces

        method = self.method()
        assert method is not None
        return pieces(planner, method, record)


def _first_channel(excerpt: Excerpt, rate: int, record: Record | None) -> Iterator[np.ndarray]:
    reader, length, step = Reader(excerpt, rate), length_at(excerpt, rate), _PLAIN_BLOCK * rate
    if record is not None:
        record.used.add(0)
    return (reader.read(start, min(start + step, length))[0] for start in range(0, length, step))


def _is_meeting(excerpt: Excerpt) -> bool:
    """Whether ``target="auto"`` diarizes an excerpt, and does not just follow the loudest direction.

    A short one is an utterance, whose second voice is more likely unwanted than a turn. On two microphones,
    diarization would take as long as the enhancement itself.
    """
    long = excerpt.stop - excerpt.start > _UTTERANCE * excerpt.sampling_rate
    return long and excerpt.num_channels > 2


def _on_one_thread(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    iterator = iter(blocks)
    while True:
        with one_thread():
            block = next(iterator, None)
        if block is None:
            return
        if len(block):
            yield block
