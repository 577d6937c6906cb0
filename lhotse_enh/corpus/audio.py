"""A cut's microphones as an ``Excerpt``, with none lost, reordered or made up."""

import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from lhotse import AudioSource, Recording, audio_backend, get_audio_duration_mismatch_tolerance
from lhotse.cut import Cut, MixedCut, PaddingCut
from lhotse.cut.data import DataCut
from lhotse.utils import compute_num_samples, fastcopy

from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.audio.reading import check_rate, check_shape
from lhotse_enh.corpus.sources import DecodedSource, SourceFile, open_sources
from lhotse_enh.errors import InputError

BLOCK_SECONDS = 30

Read = Callable[[int, int], np.ndarray]


def open_audio(
    cut: Cut,
    channels: Sequence[int] | None = None,
    offset: float = 0.0,
    duration: float | None = None,
    context: float = 0.0,
) -> Excerpt:
    """``duration`` seconds from ``offset`` in the cut, with up to ``context`` more seconds readable on each side.

    Rows are the cut's own channels, or ``channels`` of its recording, in the order given. Audio is read a block
    at a time, unless lhotse has to transform it or mix it at an SNR: then it is loaded once.
    """
    check_has_audio(cut)
    audio = cut.recording if isinstance(cut, DataCut) else cut
    rate, available, wanted = audio.sampling_rate, audio.num_samples, channels_of(cut, channels)
    check_rate(rate)
    check_shape((len(wanted), available))
    start = compute_num_samples(cut.start + offset, rate)
    stop = start + compute_num_samples(cut.duration if duration is None else duration, rate)
    if start < 0 or stop < start or stop > available + get_audio_duration_mismatch_tolerance() * rate:
        raise InputError(
            f"{start / rate:g} s to {stop / rate:g} s lies outside its {available / rate:g} s of audio;"
            " correct the times"
        )
    margin = round(min(context * rate, available))
    low, high = max(start - margin, 0), max(min(stop + margin, available), stop)
    if isinstance(cut, PaddingCut):
        read = _from_array(np.zeros((1, high - low), np.float32), low)
    elif isinstance(cut, MixedCut):
        read = _mixture(cut, channels, high)
    elif cut.recording.transforms:
        read = _from_array(_load_transformed(cut.recording, wanted, low, high), low)
    else:
        read = _from_files(cut.recording, wanted)
    return Excerpt(lambda first, last: read(low + first, low + last), rate, high - low, start - low, stop - low)


def check_has_audio(cut: Cut) -> None:
    if not cut.has_recording:
        raise InputError("the cut has no audio; give cuts that have recordings")


def blocks(excerpt: Excerpt) -> Iterator[np.ndarray]:
    """The excerpt without its context, in consecutive (channels, samples) blocks."""
    step = BLOCK_SECONDS * excerpt.sampling_rate
    return (excerpt.read(first, min(first + step, excerpt.stop)) for first in range(excerpt.start, excerpt.stop, step))


def load_audio(cut: Cut, offset: float = 0.0, duration: float | None = None) -> np.ndarray:
    """Like ``cut.load_audio()``, with the checks of ``open_audio``."""
    excerpt = open_audio(cut, None, offset, duration)
    return excerpt.read(excerpt.start, excerpt.stop)


def channels_of(cut: Cut, channels: Sequence[int] | None = None) -> list[int]:
    """The channel numbers of the rows that ``open_audio`` reads. A mono recording leaves nothing to choose."""
    widest = max(data_cuts(cut), key=lambda part: part.num_channels, default=None)
    if channels is not None and not (widest and widest.recording.num_channels == 1):
        return list(channels)
    channel = 0 if widest is None else widest.channel
    return list(channel) if isinstance(channel, list | tuple) else [channel]


def recording_id_of(cut: Cut) -> str:
    """A mixture is a recording of its own."""
    return cut.recording_id if isinstance(cut, DataCut) else cut.id


def data_cuts(cut: Cut) -> Iterator[DataCut]:
    """The cuts with audio of their own that ``cut`` is made of."""
    if isinstance(cut, MixedCut):
        for track in cut.tracks:
            yield from data_cuts(track.cut)
    elif isinstance(cut, DataCut) and cut.has_recording:
        yield cut


def transform_names(transforms: list | None) -> list[str]:
    return [each["name"] if isinstance(each, dict) else type(each).__name__ for each in transforms or ()]


def _from_array(samples: np.ndarray, origin: int) -> Read:
    return lambda first, last: samples[:, first - origin : last - origin]


def _from_files(recording: Recording, wanted: list[int]) -> Read:
    sources = [source for source in recording.sources if set(source.channels) & set(wanted)]
    _rows(recording.channel_ids, wanted)
    files = _open(recording, sources)
    for source, file in zip(sources, files, strict=True):
        if (file.rate, file.channels) != (recording.sampling_rate, len(source.channels)):
            raise InputError(
                f"{file.name}: it has {file.channels} channels at {file.rate} Hz, but its recording declares"
                f" {len(source.channels)} at {recording.sampling_rate} Hz; make the manifest again from the audio"
            )
    for file in _short(files, recording.duration):
        whole = len(_short(open_sources(recording.sources), recording.duration)) < len(recording.sources)
        if not whole:
            raise InputError(
                f"{file.name}: it lasts {file.length / file.rate:.2f} s, but its recording {recording.duration:.2f} s;"
                " copy the file again, or make the manifest again from the audio"
            )
        _warn_of_early_end(file)
    rows = _rows([channel for source in sources for channel in source.channels], wanted)

    def read(first: int, last: int) -> np.ndarray:
        channels = [channel for file in files for channel in file.read(first, last)]
        return np.stack([channels[row] for row in rows])

    return read


def _open(recording: Recording, sources: Sequence[AudioSource]) -> list[SourceFile]:
    return open_sources(sources, recording.duration, recording.sampling_rate if len(recording.sources) > 1 else None)


def _short(files: list[SourceFile], duration: float) -> list[SourceFile]:
    least = duration - get_audio_duration_mismatch_tolerance()
    return [file for file in files if not file.length or file.length / file.rate < least]


def _warn_of_early_end(file: SourceFile) -> None:
    seconds = file.length / file.rate
    warnings.warn(f"{file.name}: it ends at {seconds:.2f} s, and is a dead microphone from there", stacklevel=1)


def _load_transformed(recording: Recording, wanted: list[int], first: int, last: int) -> np.ndarray:
    if "ReverbWithImpulseResponse" in transform_names(recording.transforms) and len(wanted) > 1:
        warnings.warn(
            "reverb_rir removes the delays and level differences between microphones; use SimulateArray", stacklevel=1
        )
    _rows(recording.channel_ids, wanted)
    rate, stored = recording.sampling_rate, _stored_order(recording)
    with audio_backend("LibsndfileBackend"):  # for responses: the default puts a sphere file's path into a shell
        samples = _decoded(recording, wanted).load_audio(wanted, first / rate, (last - first) / rate)
    # A transform that makes channels returns all of them, whichever were asked for.
    loaded = recording.channel_ids if len(stored) < recording.num_channels else [c for c in stored if c in wanted]
    return samples[_rows(loaded, wanted)].astype(np.float32, copy=False)


def _mixture(cut: MixedCut, channels: Sequence[int] | None, length: int) -> Read:
    parts, wanted = list(data_cuts(cut)), channels_of(cut, channels)
    if len(wanted) > 1 and any(part.num_channels < cut.num_channels for part in parts):
        warnings.warn(
            "mono audio mixed into an array cut sounds like a source in front; use SimulateArray", stacklevel=1
        )
    if cut.transforms or any(track.snr is not None or track.mute for track in cut.tracks):
        widest = max(parts, key=lambda part: part.num_channels)
        own = channels_of(widest)
        rows = _rows([channel for channel in _stored_order(widest.recording) if channel in own], wanted)
        with audio_backend("LibsndfileBackend"):
            mixed = _decoded_cut(cut).load_audio()[rows].astype(np.float32, copy=False)
        return _from_array(np.pad(mixed, ((0, 0), (0, max(length - mixed.shape[1], 0)))), 0)

    tracks = [
        (
            compute_num_samples(track.offset, cut.sampling_rate),
            open_audio(track.cut, channels if track.cut.num_channels == cut.num_channels else None),
        )
        for track in cut.tracks
        if not isinstance(track.cut, PaddingCut)
    ]

    def read(first: int, last: int) -> np.ndarray:
        samples = np.zeros((len(wanted), last - first), np.float32)
        for offset, track in tracks:
            low, high = max(first, offset), min(last, offset + track.num_samples)
            if low < high:
                samples[:, low - first : high - first] += track.read(low - offset, high - offset)
        return samples

    return read


def _decoded(recording: Recording, wanted: Sequence[int]) -> Recording:
    """For lhotse to load. By itself it reads fewer formats, and mirrors what is left of a truncated file."""
    ours = [each for each in recording.sources if each.type != "url" and set(each.channels) & set(wanted)]
    files = _open(recording, ours)
    for file in _short(files, max((file.length / file.rate for file in files), default=0)):
        _warn_of_early_end(file)
    sources = [
        DecodedSource(each.type, each.channels, each.source) if each in ours else each for each in recording.sources
    ]
    for source in sources:
        if isinstance(source, DecodedSource):
            source.length = max((file.length for file in files), default=0)
            source.rate = files[0].rate
    return fastcopy(recording, sources=sources)


def _decoded_cut(cut: Cut) -> Cut:
    if isinstance(cut, MixedCut):
        return fastcopy(cut, tracks=[fastcopy(track, cut=_decoded_cut(track.cut)) for track in cut.tracks])
    return fastcopy(cut, recording=_decoded(cut.recording, channels_of(cut))) if isinstance(cut, DataCut) else cut


def _stored_order(recording: Recording) -> list[int]:
    """lhotse returns rows in this order, whatever order was asked for."""
    return [channel for source in recording.sources for channel in source.channels]


def _rows(loaded: list[int], wanted: list[int]) -> list[int]:
    if not wanted or not set(wanted) <= set(loaded) or len(set(wanted)) < len(wanted):
        raise InputError(f"channels {wanted} were asked for; pick distinct ones among {sorted(loaded)}")
    return [loaded.index(channel) for channel in wanted]
