"""The parts of an enhanced MonoCut that come from its array cut."""

import warnings
from typing import Any

import numpy as np
from lhotse import MonoCut, Recording, SupervisionSegment
from lhotse.array import Array, TemporalArray
from lhotse.cut.data import DataCut
from lhotse.utils import fastcopy

from lhotse_enh.corpus.audio import blocks, channels_of, data_cuts, open_audio, recording_id_of
from lhotse_enh.corpus.custom import own_fields
from lhotse_enh.corpus.output import Output, file_name
from lhotse_enh.corpus.segments import Segment
from lhotse_enh.engine.record import Record
from lhotse_enh.extractors import METHODS, ArrayExtractor


def mono_cut(segment: Segment, extractor: ArrayExtractor, record: Record | None = None) -> MonoCut:
    """The segment on its recording's clock, so that times in custom fields and alignments still hold.

    It has neither audio nor features yet. ``custom["enhancement"]`` says where it came from.
    """
    source, recording_id = segment.cut, recording_id_of(segment.cut)
    custom = own_fields(source)
    if not isinstance(source, DataCut):
        custom = _on_mixture_clock(custom, segment)
    return MonoCut(
        id=segment.id,
        start=segment.start,
        duration=segment.duration,
        channel=0,
        supervisions=[fastcopy(each, recording_id=recording_id, channel=0) for each in segment.supervisions],
        custom={**custom, "enhancement": provenance(segment, extractor, record)},
    )


def provenance(segment: Segment, extractor: ArrayExtractor, record: Record | None = None) -> dict[str, Any]:
    """Where an output came from, and what was done to it."""
    channels = channels_of(segment.cut, segment.channels)
    return {
        "method": next((name for name, kind in METHODS.items() if isinstance(extractor, kind)), extractor.key),
        "recording_id": recording_id_of(segment.cut),
        "start": segment.start,
        "channels": channels,
        **(record or Record()).to_dict(channels),
    }


def on_new_recording(cut: DataCut, recording: Recording, output: Output | None = None) -> DataCut:
    """The cut over a recording of just its own stretch. With ``output``, all its custom data ends up on disk."""
    moved = recording.to_cut()
    supervisions = [_moved(each, cut.start, recording.id, moved.channel) for each in cut.supervisions]
    custom = cut.custom if output is None else stored_custom(cut, output, from_zero=True)
    return fastcopy(moved, id=cut.id, supervisions=supervisions, custom=custom)


def stored_custom(cut: DataCut, output: Output, from_zero: bool = False) -> dict[str, Any]:
    """Custom fields that a manifest can hold: audio and arrays in memory are written to ``OUT/custom/NAME``.

    With ``from_zero``, those that follow the cut's clock are cut out to begin with it.
    """
    custom = dict(cut.custom or {})
    shift = from_zero and cut.start > 0
    for key, value in custom.items():
        name = f"custom/{file_name(key)}/{file_name(cut.id)}"
        if isinstance(value, Recording):
            trim = shift and not custom.get(f"{key}_unaligned")
            if trim or value.is_in_memory:
                excerpt = open_audio(value.to_cut(), None, *((cut.start, cut.duration) if trim else ()))
                custom[key] = output.write_audio(f"{name}.wav", value.id, blocks(excerpt), value.sampling_rate)
        elif isinstance(value, TemporalArray) and shift:
            array = _store_array(value.load(cut.start, cut.duration), name, output)
            custom[key] = fastcopy(value, array=array, start=0.0)
        elif isinstance(value, TemporalArray) and value.is_in_memory:
            custom[key] = fastcopy(value, array=_store_array(value.load(), name, output))
        elif isinstance(value, Array) and value.is_in_memory:
            custom[key] = _store_array(value.load(), name, output)
    return custom


def _store_array(values: np.ndarray, name: str, output: Output) -> Array:
    with output.create(f"{name}.npy") as path:
        np.save(path, values)
    return Array("numpy_files", str(output.root), f"{name}.npy", list(values.shape))


def _on_mixture_clock(custom: dict[str, Any], segment: Segment) -> dict[str, Any]:
    """A track's timed fields are kept only where its clock is the mixture's, as in a cut padded at its end."""
    aligned = {id(track.cut) for track in getattr(segment.cut, "tracks", ()) if track.offset == track.cut.start}
    for part in data_cuts(segment.cut):
        for key, value in (part.custom or {}).items():
            if isinstance(value, Recording | TemporalArray) and custom.get(key) is value and id(part) not in aligned:
                warnings.warn(f"the custom field {key!r} of a track is left out: the mixture shifts it", stacklevel=1)
                del custom[key]
    return custom


def _moved(
    supervision: SupervisionSegment, start: float, recording_id: str, channel: int | list[int]
) -> SupervisionSegment:
    alignment = supervision.alignment and {
        kind: [item.with_offset(-start) for item in items] for kind, items in supervision.alignment.items()
    }
    return fastcopy(supervision, recording_id=recording_id, channel=channel, alignment=alignment)
