"""Runs an extractor over a corpus: on each cut, on each supervision, or on each turn that diarization finds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lhotse import CutSet
from lhotse.cut import Cut

from lhotse_enh.corpus.diarized import DiarizedJob, Diarizer
from lhotse_enh.corpus.failures import Failure
from lhotse_enh.corpus.jobs import Job
from lhotse_enh.corpus.runner import Runner
from lhotse_enh.corpus.segments import Segment, segments, unlabelled
from lhotse_enh.diarization import check_num_speakers
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor


def check_extractor(extractor: object) -> None:
    if not isinstance(extractor, ArrayExtractor):
        raise InputError(
            f"{type(extractor).__name__} is not an array extractor; give one such as DolphinNetFbank(). To compute"
            " other features of the enhanced audio, pass their extractor to EnhanceFeatures as features="
        )


@dataclass(kw_only=True)
class SegmentRunner(Runner):
    """
    :param per_supervision: one output a supervision, under its id, in place of one a cut.
    :param diarize: find who spoke when, without a look at any supervisions, and give one output a turn.
    :param num_speakers: in each cut, for ``diarize``, where it is known.
    :param context: seconds on each side that are heard but not output: 10 for a turn or a short cut, else 0.
    :param channels: the microphones to use, by the recording's channel numbers, in this order.
    """

    extractor: ArrayExtractor
    per_supervision: bool = False
    diarize: bool = False
    num_speakers: int | None = None
    context: float | None = None
    channels: Sequence[int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_extractor(self.extractor)
        if self.context is not None and not self.context >= 0:
            raise InputError(f"context is {self.context}; give 0 or more seconds")
        check_num_speakers(self.num_speakers)
        if self.num_speakers is not None and not self.diarize:
            raise InputError("the number of speakers is for diarization; add --diarize (diarize=True in Python)")
        if self.diarize and self.extractor.config.target != "auto":
            raise InputError("diarization keeps every speaker, and a target keeps one; leave out one of the two")

    def tasks(self, cuts: Iterable[Cut | Failure]) -> Iterator[Segment | Failure]:
        if self.diarize:
            return unlabelled(cuts, self.channels)
        channels = None if self.channels is None else [int(channel) for channel in self.channels]
        return segments(cuts, self.per_supervision, channels, self._context)

    def num_tasks(self, num_cuts: int) -> int | None:
        return None if self.per_supervision and not self.diarize else num_cuts

    def in_memory(self, function: Callable[[Any], Cut | list[Cut]], cuts: Iterable[Cut]) -> CutSet:
        return super().in_memory(partial(self._diarizer.cuts, function) if self.diarize else function, cuts)

    def run(self, job: Job, cuts: Iterable[Cut], folder: str | Path) -> Path:
        return super().run(DiarizedJob(job, self._diarizer) if self.diarize else job, cuts, folder)

    @property
    def _context(self) -> float | None:
        return None if self.context is None else float(self.context)

    @property
    def _diarizer(self) -> Diarizer:
        return Diarizer(self.num_speakers, self._context, self.extractor.config.mono == "passthrough")
