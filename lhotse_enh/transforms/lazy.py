"""A mono recording whose audio is enhanced when it is loaded.

lhotse picks channels before a recording's transforms run, and shows a transform only the stretch being loaded. So
this transform carries the array cut and reads it for itself: lhotse's backward pass tells it which stretch is
wanted, and the forward pass replaces the token sample that lhotse has read.
"""

from contextlib import suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import lhotse.kaldi
import numpy as np
import soundfile
from lhotse import AudioSource, FeatureExtractor, MonoCut, Recording
from lhotse.augmentation import AudioTransform
from lhotse.cut import Cut
from lhotse.cut.data import DataCut
from lhotse.cut.set import deserialize_cut
from lhotse.utils import compute_num_samples, fastcopy

from lhotse_enh.audio.excerpt import Turn
from lhotse_enh.corpus.audio import check_has_audio, data_cuts, recording_id_of, transform_names
from lhotse_enh.corpus.segments import DEFAULT_CONTEXT, Segment
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor
from lhotse_enh.transforms.mono import mono_cut

_WHOLE_SECONDS = 60.0  # a segment up to this long is enhanced whole, so that its parts equal slices of it
_TOKEN = Path(__file__).with_name("token.wav")

_wanted: ContextVar[tuple[float, float | None]] = ContextVar("wanted")


@dataclass
class EnhancedAudio(AudioTransform):
    """The fields of a ``Segment``, and the extractor, in the form that a manifest holds."""

    extractor: dict
    cut: dict
    offset: float
    duration: float
    turns: list
    channels: list[int] | None = None
    context: float = 0.0

    def reverse_timestamps(self, offset: float, duration: float | None, sampling_rate: int) -> tuple[float, float]:
        _wanted.set((offset, duration))
        return 0.0, 0.001

    def __call__(self, samples: np.ndarray, sampling_rate: int) -> np.ndarray:
        start, duration = _wanted.get()
        cut = deserialize_cut(deepcopy(self.cut))
        rate, length = cut.sampling_rate, _num_samples(cut)
        first = min(compute_num_samples(start, rate), length)
        last = length if duration is None else min(first + compute_num_samples(duration, rate), length)
        own_first = compute_num_samples(cut.start + self.offset, rate)
        own_last = own_first + compute_num_samples(self.duration, rate)
        if self.duration <= _WHOLE_SECONDS:
            low, high, context = min(first, own_first), max(last, own_last), self.context
        else:
            low, high = first, last
            context = self.context if (low, high) == (own_first, own_last) else max(self.context, DEFAULT_CONTEXT)
        shift = (own_first - low) / rate
        turns = tuple(Turn(*turn) for turn in self.turns)
        turns = tuple(replace(turn, start=turn.start + shift, end=turn.end + shift) for turn in turns)
        segment = Segment(cut.id, cut, low / rate - cut.start, (high - low) / rate, [], turns, self.channels, context)
        try:
            enhanced = list(FeatureExtractor.from_dict(dict(self.extractor)).audio_blocks(segment.excerpt()))
        except InputError as error:
            raise InputError(f"{cut.id}: {error}") from None
        return np.concatenate(enhanced)[None, first - low : last - low]


def lazy_cut(extractor: ArrayExtractor, segment: Segment) -> MonoCut:
    cut = segment.cut
    check_has_audio(cut)
    transform = EnhancedAudio(
        extractor=extractor.to_dict(),
        cut=(fastcopy(cut, custom=None) if isinstance(cut, DataCut) else cut).to_dict(),
        offset=segment.offset,
        duration=segment.duration,
        turns=[list(astuple(turn)) for turn in segment.turns],
        channels=None if segment.channels is None else list(segment.channels),
        context=segment.context,
    )
    rate, length = cut.sampling_rate, _num_samples(cut)
    recording = Recording(recording_id_of(cut), [_token_source(cut)], rate, length, length / rate, [0], [transform])
    return fastcopy(mono_cut(segment, extractor), recording=recording)


def _num_samples(cut: Cut) -> int:
    return cut.recording.num_samples if isinstance(cut, DataCut) else cut.num_samples


def _token_source(cut: Cut) -> AudioSource:
    """A file that lhotse can read without starting a shell: if possible the cut's own, which outlasts this install."""
    for source in (source for part in data_cuts(cut) for source in part.recording.sources):
        if source.type == "file" and not source.source.lower().endswith(".sph") and _lhotse_reads(source.source):
            return AudioSource("file", [0], source.source)
    return AudioSource("file", [0], str(_TOKEN))


def _lhotse_reads(path: str) -> bool:
    with suppress(soundfile.LibsndfileError, TypeError, UnicodeError), soundfile.SoundFile(path) as file:
        return len(file.read(1)) == 1
    return False


_wav_scp_entries = lhotse.kaldi.make_wavscp_channel_string_map


def _checked_wav_scp_entries(source: AudioSource, sampling_rate: int, transforms: list | None = None) -> dict[int, str]:
    """``export_to_kaldi`` ignores transforms and has no hook, so it would list the token as the enhanced audio."""
    if EnhancedAudio.__name__ in transform_names(transforms):
        raise InputError("Kaldi cannot read cuts that are enhanced when loaded; give Enhance a folder to store them in")
    return _wav_scp_entries(source, sampling_rate, transforms)


lhotse.kaldi.make_wavscp_channel_string_map = _checked_wav_scp_entries
