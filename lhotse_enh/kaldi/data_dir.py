"""Array cuts in, a Kaldi data directory of enhanced features out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from lhotse import CutSet
from lhotse.cut import Cut

from lhotse_enh.corpus.custom import ORIGIN
from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.folders import AudioFiles
from lhotse_enh.corpus.inputs import items_of
from lhotse_enh.corpus.jobs import Skip
from lhotse_enh.corpus.kaldi_input import ARRAY_SCP
from lhotse_enh.corpus.manifests import Manifest
from lhotse_enh.corpus.output import PARTS, Output, file_name, read_rows
from lhotse_enh.corpus.report import summary
from lhotse_enh.corpus.segment_runner import SegmentRunner
from lhotse_enh.corpus.segments import Segment
from lhotse_enh.engine.record import Record
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor
from lhotse_enh.kaldi.ark import ArkWriter, check_encoding, check_path
from lhotse_enh.kaldi.carried import carry_over
from lhotse_enh.kaldi.options import KaldiFeatures
from lhotse_enh.kaldi.tables import Keys, Utterance, in_kaldi_order, to_key, utterance_tables, write_table
from lhotse_enh.kaldi.wav_scp import COPIES, audio_tables, place_of
from lhotse_enh.transforms.mono import provenance

_OPTIONAL = ("segments", "utt2cut", ARRAY_SCP)
_PRODUCTS = ("wav.scp", "text", "utt2*", "spk2*", "reco2*", "stm", "glm", "frame_shift", *_OPTIONAL, f"{COPIES}/*.wav")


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
    runner = _KaldiRunner(extractor=extractor, out=Path(path).resolve(), **options)
    runner.check_keys(cuts)
    return runner.run(job, cuts, path)


@dataclass(kw_only=True)
class _KaldiRunner(SegmentRunner):
    out: Path

    def check_keys(self, cuts: Iterable[Cut]) -> None:
        """Before any work, where the ids can be had without reading audio. Otherwise the second of two cuts fails."""
        items, keys = items_of(cuts), Keys()
        if isinstance(items, AudioFiles):
            keys.add(items.recordings)
        elif self.diarize:  # which does not look at supervisions
            return
        elif isinstance(items, Manifest | list | tuple) or (isinstance(cuts, CutSet) and not cuts.is_lazy):
            for cut in (item for item in items if not isinstance(item, Failure)):
                keys.add([each.id for each in (cut.supervisions if self.per_supervision else [cut])], _speakers(cut))

    def tasks(self, cuts: Iterable[Cut | Failure]) -> Iterator[Segment | Failure]:
        keys = Keys()
        for task in super().tasks(cuts):
            if isinstance(task, Segment):
                if (origin := _origin(task)) and Path(origin).resolve() == self.out:
                    raise InputError(f"{origin}: the output would replace this input; pick another output folder")
                try:
                    keys.add([task.id], _speakers(task))
                except InputError as error:
                    task = Failure(str(error))
            yield task


@dataclass(frozen=True)
class _KaldiJob:
    features: KaldiFeatures
    encoding: str
    products = (*_PRODUCTS, "feats.scp", "feats.ark", "cmvn.scp", "cmvn.ark")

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
        sole = supervisions[0] if len({supervision.speaker for supervision in supervisions}) == 1 else None
        utterance = Utterance(
            cut=segment.id,
            key=to_key(segment.id),
            speaker=to_key(segment.id if sole is None or sole.speaker is None else str(sole.speaker)),
            gender=sole and sole.gender,
            text=" ".join(word for supervision in supervisions for word in (supervision.text or "").split()),
            frames=frames,
            duration=length / excerpt.sampling_rate,
            enhancement=provenance(segment, extractor, record),
            origin=_origin(segment),
            **place_of(segment, excerpt, output),
        )
        return vars(utterance)

    def finish(self, entries: Iterator[dict], output: Output) -> None:
        utterances = in_kaldi_order([Utterance(**entry) for entry in entries], output)
        for name in ("feats.scp", "cmvn.scp"):
            (output.root / name).unlink(missing_ok=True)
        audio, recordings = audio_tables(utterances, output)
        tables = utterance_tables(utterances) | audio
        tables |= carry_over(utterances, recordings, output)
        for name in _OPTIONAL:
            if name not in tables and (output.root / name).exists():  # it would contradict the others
                (output.root / ".backup").mkdir(exist_ok=True)
                (output.root / name).replace(output.root / ".backup" / name)
                output.notes.append(f"{output.root / name}: moved to .backup, since it is not about these utterances")
        for name, table in tables.items():
            write_table(output, name, table)
        output.write_lines("frame_shift", [f"{self.features.extractor.frame_shift:g}"])
        self._write_archives(utterances, output)
        output.notes.append(summary(output.root))

    def _write_archives(self, utterances: list[Utterance], output: Output) -> None:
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
            write_table(output, f"{name}.scp", {key: f"{output.root / name}.ark:{at}" for key, at in offsets.items()})


def _part(cut_id: str) -> str:
    return f"{PARTS}/{file_name(cut_id)}.npy"


def _origin(segment: Segment) -> str | None:
    return (segment.cut.custom or {}).get(ORIGIN)


def _speakers(item: Cut | Segment) -> list[str]:
    return [str(each.speaker) for each in item.supervisions if each.speaker is not None]


def _accumulating(stats: np.ndarray, rows: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Passes blocks on, and adds them to CMVN statistics: sums and the count, above sums of squares."""
    for block in rows:
        stats[0] += [*block.sum(axis=0, dtype=np.float64), len(block)]
        stats[1, :-1] += np.square(block, dtype=np.float64).sum(axis=0)
        yield block
