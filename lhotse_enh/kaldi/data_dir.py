"""Array cuts in, a Kaldi data directory of enhanced features out."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from lhotse.cut import Cut
from lhotse.cut.data import DataCut

from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.corpus.audio import blocks, channels_of
from lhotse_enh.corpus.jobs import Skip
from lhotse_enh.corpus.output import PARTS, Output, file_name, read_rows
from lhotse_enh.corpus.report import KALDI_TABLE, summary
from lhotse_enh.corpus.runner import SegmentRunner
from lhotse_enh.corpus.segments import Segment
from lhotse_enh.engine.record import Record
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor
from lhotse_enh.kaldi.ark import ArkWriter, check_encoding, check_path
from lhotse_enh.kaldi.options import KaldiFeatures
from lhotse_enh.transforms.mono import provenance

_TABLES = ("wav.scp", "segments", "text", "utt2spk", "spk2utt", "utt2dur", "utt2num_frames", "utt2cut", "frame_shift")
_SEPARATORS = ("-", "!")  # between speaker and utterance; the second sorts before any other printing character


def write_kaldi_data_dir(
    cuts: Iterable[Cut],
    path: str | Path,
    extractor: ArrayExtractor,
    *,
    conf: str | Path | None = None,
    mfcc: bool = False,
    num_mel_bins: int | None = None,
    encoding: str = "binary",
    **options: Any,
) -> Path:
    """Writes a sorted data directory with ``feats.scp`` and ``cmvn.scp``, and returns its path.

    Features are at Kaldi's sample scale, with its mel range and ``snip_edges``, and no dither.

    :param conf: a ``fbank.conf``, or with ``mfcc`` a ``mfcc.conf``, whose options override those.
    :param encoding: of the archive: ``binary``, ``text``, ``compressed`` or ``two-byte``.
    :param options: those of ``SegmentRunner`` and ``Runner``, such as ``per_supervision`` and ``num_jobs``.
    """
    check_encoding(encoding)
    check_path(Path(path).resolve())
    job = _KaldiJob(KaldiFeatures.create(extractor, conf, mfcc, num_mel_bins), encoding)
    return SegmentRunner(**options).run(job, cuts, path)


@dataclass
class _Utterance:
    cut: str
    key: str
    speaker: str
    text: str
    frames: int
    duration: float
    enhancement: dict
    recording: str
    wav: str
    start: float | None  # in the wav, unless the utterance is all of it


@dataclass(frozen=True)
class _KaldiJob:
    features: KaldiFeatures
    encoding: str
    products = (*_TABLES, KALDI_TABLE, "feats.scp", "feats.ark", "cmvn.scp", "cmvn.ark", "wav/*.wav")

    def settings(self) -> dict[str, Any]:
        extractor, cepstra = self.features.extractor.fingerprint(), (self.features.num_ceps, self.features.lifter)
        return {"command": "extract --format kaldi", "extractor": extractor, "mfcc": cepstra, "encoding": self.encoding}

    def store(self, segment: Segment, output: Output) -> dict:
        extractor, excerpt, record = self.features.extractor, segment.excerpt(), Record()
        length = excerpt.stop - excerpt.start
        if not (frames := extractor.num_frames(length, excerpt.sampling_rate)):
            raise Skip("it is too short for one frame")
        values = map(self.features.convert, extractor.feature_blocks(excerpt, record))
        output.write_rows(_part(segment.id), (frames, self.features.dim), values)
        supervisions = sorted(segment.supervisions, key=lambda supervision: supervision.start)
        speakers = {supervision.speaker for supervision in supervisions}
        speaker = speakers.pop() if len(speakers) == 1 else None
        utterance = _Utterance(
            segment.id,
            _key(segment.id),
            _key(segment.id if speaker is None else str(speaker)),
            " ".join(word for supervision in supervisions for word in (supervision.text or "").split()),
            frames,
            length / excerpt.sampling_rate,
            provenance(segment, extractor, record),
            *_original_audio(segment, excerpt, output),
        )
        return vars(utterance)

    def finish(self, entries: Iterator[dict], output: Output) -> None:
        utterances = _in_kaldi_order([_Utterance(**entry) for entry in entries], output)
        for name in ("feats.scp", KALDI_TABLE, *_TABLES):
            (output.root / name).unlink(missing_ok=True)
        for name, table in _tables(utterances).items():
            output.write_lines(name, (f"{key} {value}".rstrip() for key, value in sorted(table.items())))
        output.write_lines("frame_shift", [f"{self.features.extractor.frame_shift:g}"])
        feats, cmvn = {}, {}
        with output.create("feats.ark") as feats_path, output.create("cmvn.ark") as cmvn_path:
            feats_ark, cmvn_ark = ArkWriter(feats_path, self.encoding), ArkWriter(cmvn_path)
            for speaker, own in groupby(utterances, key=lambda utterance: utterance.speaker):
                stats = np.zeros((2, self.features.dim + 1))
                for each in own:
                    rows = _accumulating(stats, read_rows(output.root / _part(each.cut)))
                    feats[each.key] = feats_ark.write_blocks(each.key, (each.frames, self.features.dim), rows)
                cmvn[speaker] = cmvn_ark.write(speaker, stats)
        for name, offsets in (("cmvn", cmvn), ("feats", feats)):
            output.write_lines(f"{name}.scp", (f"{key} {output.root / name}.ark:{at}" for key, at in offsets.items()))
        output.notes.append(summary(output.root))


def _part(cut_id: str) -> str:
    return f"{PARTS}/{file_name(cut_id)}.npy"


def _key(name: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]", "_", name) or "_"


def _original_audio(segment: Segment, excerpt: Excerpt, output: Output) -> tuple[str, str, float | None]:
    """The recording, file and start for ``wav.scp``. Audio that Kaldi cannot read is copied: the first microphone."""
    cut = segment.cut
    if isinstance(cut, DataCut) and not cut.recording.transforms:
        first = channels_of(cut, segment.channels)[0]
        source = next(source for source in cut.recording.sources if first in source.channels)
        if source.type == "file" and re.fullmatch(r"[^|\n\r]+\.wav", path := str(Path(source.source).absolute()), re.I):
            info = soundfile.info(path)
            if info.format in ("WAV", "WAVEX") and info.subtype == "PCM_16":
                whole = segment.start == 0 and excerpt.stop - excerpt.start == info.frames
                return _key(cut.recording_id), path, None if whole else segment.start
    samples = (block[:1] for block in blocks(excerpt))
    copy = output.write_audio(f"wav/{file_name(segment.id)}.wav", segment.id, samples, excerpt.sampling_rate, "pcm16")
    return _key(segment.id), copy.sources[0].source, None


def _in_kaldi_order(utterances: list[_Utterance], output: Output) -> list[_Utterance]:
    """Sorted by key and by speaker at once. If the ids do not allow that, each gets its speaker in front."""
    for separator in (None, *_SEPARATORS):
        keyed = [
            replace(each, key=f"{each.speaker}{separator}{each.key}") if separator else each for each in utterances
        ]
        keyed.sort(key=lambda each: each.key)
        wrong = next(((a, b) for a, b in pairwise(keyed) if a.key == b.key or a.speaker > b.speaker), None)
        if wrong is None:
            if any(each.key != each.cut for each in keyed):
                output.notes.append(f"{output.root / 'utt2cut'}: some ids were changed to fit Kaldi's rules; see here")
            return keyed
        clash = wrong
    raise InputError(f"{clash[0].cut!r} and {clash[1].cut!r} cannot both be Kaldi keys; rename one, or its speaker")


def _tables(utterances: list[_Utterance]) -> dict[str, dict[str, object]]:
    tables: dict[str, dict[str, object]] = {
        "text": {each.key: each.text for each in utterances},
        "utt2spk": {each.key: each.speaker for each in utterances},
        "utt2dur": {each.key: round(each.duration, 6) for each in utterances},
        "utt2num_frames": {each.key: each.frames for each in utterances},
        KALDI_TABLE: {each.key: json.dumps({"duration": each.duration} | each.enhancement) for each in utterances},
        "spk2utt": {
            speaker: " ".join(each.key for each in own) for speaker, own in groupby(utterances, lambda u: u.speaker)
        },
        "wav.scp": {each.key: each.wav for each in utterances},
    }
    if any(each.key != each.cut for each in utterances):
        tables["utt2cut"] = {each.key: " ".join(each.cut.splitlines()) for each in utterances}
    if any(each.start is not None for each in utterances):
        tables |= {"wav.scp": {}, "segments": {}}
        for each in utterances:
            recording, start = each.recording, each.start or 0.0
            while tables["wav.scp"].setdefault(recording, each.wav) != each.wav:  # equal ids for different audio
                recording += "_"
            tables["segments"][each.key] = f"{recording} {start:.6f} {start + each.duration:.6f}"
    return tables


def _accumulating(stats: np.ndarray, rows: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Passes blocks on, and adds them to CMVN statistics: sums and the count, above sums of squares."""
    for block in rows:
        stats[0] += [*block.sum(axis=0, dtype=np.float64), len(block)]
        stats[1, :-1] += np.square(block, dtype=np.float64).sum(axis=0)
        yield block
