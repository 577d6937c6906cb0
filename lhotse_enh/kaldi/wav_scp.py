"""``wav.scp`` and ``segments``. Kaldi's scripts need mono 16-bit wav files, so they get the first microphone."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import soundfile
from lhotse import Recording
from lhotse.cut import Cut

from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.corpus.audio import blocks, channels_of, open_audio
from lhotse_enh.corpus.kaldi_input import ARRAY_SCP
from lhotse_enh.corpus.output import Output, file_name
from lhotse_enh.corpus.segments import Segment
from lhotse_enh.corpus.supervisions import has_clock
from lhotse_enh.errors import InputError
from lhotse_enh.kaldi.tables import Tables, Utterance, to_key

COPIES = "mono"


def place_of(segment: Segment, excerpt: Excerpt, output: Output) -> dict[str, Any]:
    """The fields of an ``Utterance`` that say where its audio is. A part of a recording waits for a copy of it all."""
    cut = segment.cut
    if not has_clock(cut) or cut.recording.transforms:
        return {"recording": segment.id, "wav": _copy(excerpt, file_name(segment.id), output)}
    channel = channels_of(cut, segment.channels)[0]
    whole = segment.start == 0 and excerpt.stop - excerpt.start == cut.recording.num_samples
    wav = _own_file(cut.recording, channel) or (_copy(excerpt, file_name(segment.id), output) if whole else None)
    start, source = None if whole else segment.start, cut.recording.to_dict()
    return {"recording": cut.recording_id, "wav": wav, "start": start, "channel": channel, "source": source}


def audio_tables(utterances: list[Utterance], output: Output) -> tuple[Tables, dict[str, Utterance]]:
    """The tables, and for each key of ``wav.scp`` one of its utterances."""
    by_audio: dict[object, list[Utterance]] = defaultdict(list)
    for each in utterances:
        by_audio[(json.dumps(each.source), each.channel) if each.source else each.key].append(each)
    groups = [group for own in by_audio.values() for group in _with_wav(own, output)]
    origins = {each.origin for each in utterances if each.origin}
    segmented = any(each.start is not None for group in groups for each in group)
    recordings, segments = {}, {}
    if segmented or any(Path(origin, "segments").exists() for origin in origins):
        for group in groups:
            key = to_key(group[0].recording)
            while key in recordings:  # another channel, or equal ids for different audio
                key += "_"
            recordings[key] = group[0]
            for each in group:
                segments[each.key] = f"{key} {each.start or 0:.6f} {(each.start or 0) + each.duration:.6f}"
    else:
        recordings = {each.key: each for group in groups for each in group}
    arrays = {key: line for key, each in recordings.items() if (line := _all_microphones(each.source))}
    tables: Tables = {"wav.scp": {key: each.wav for key, each in recordings.items()}, "segments": segments}
    return {name: table for name, table in (tables | {ARRAY_SCP: arrays}).items() if table}, recordings


def _with_wav(own: list[Utterance], output: Output) -> list[list[Utterance]]:
    """The utterances of one recording and channel, in groups that share a file."""
    first, wav = own[0], next((each.wav for each in own if each.wav), None)
    if wav is None:
        cut = Recording.from_dict(dict(first.source or {})).to_cut()
        try:
            name = file_name(f"{first.recording}.ch{first.channel}")
            while f"{COPIES}/{name}.wav" in output.files:
                name += "_"
            wav = _copy(open_audio(cut, [first.channel]), name, output)
        except InputError as error:  # damage that no utterance touches
            output.notes.append(f"{error}; until then, wav.scp lists its utterances one by one")
            return [[_alone(each, cut, output)] for each in own]
    return [[replace(each, wav=wav) for each in own]]


def _alone(utterance: Utterance, cut: Cut, output: Output) -> Utterance:
    excerpt = open_audio(cut, [utterance.channel], utterance.start or 0, utterance.duration)
    wav = _copy(excerpt, file_name(utterance.cut), output)
    return replace(utterance, recording=utterance.key, wav=wav, start=None, source=None)


def _copy(excerpt: Excerpt, name: str, output: Output) -> str:
    samples = (block[:1] for block in blocks(excerpt))
    return output.write_audio(f"{COPIES}/{name}.wav", name, samples, excerpt.sampling_rate, "pcm16").sources[0].source


def _own_file(recording: Recording, channel: int) -> str | None:
    """The channel's file, if Kaldi can read it as it is."""
    source = next(source for source in recording.sources if channel in source.channels)
    if source.type != "file" or len(source.channels) > 1:
        return None
    path = str(Path(source.source).absolute())
    if not re.fullmatch(r"[^|\n\r]+\.wav", path, re.IGNORECASE):
        return None
    try:
        info = soundfile.info(path)
    except soundfile.LibsndfileError, UnicodeError:
        return None
    plain = info.format in ("WAV", "WAVEX") and info.subtype == "PCM_16"
    return path if plain and info.frames == recording.num_samples else None


def _all_microphones(recording: dict | None) -> str | None:
    """A line from which ``read_cuts`` gets the array back."""
    sources = recording["sources"] if recording and len(recording["channel_ids"]) > 1 else []
    if [source["type"] for source in sources] == ["command"]:
        parts = [f"{sources[0]['source']} |"]
    else:
        parts = [str(Path(source["source"]).absolute()) for source in sources if source["type"] == "file"]
    if len(parts) < len(sources) or any(re.search(r"\s" if len(parts) > 1 else r"[\n\r]", part) for part in parts):
        return None
    return " ".join(parts)
