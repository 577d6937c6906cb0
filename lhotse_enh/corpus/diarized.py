"""Blind diarization as part of a corpus run: a task is a whole cut, and gives an output for each turn found in it."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lhotse import SupervisionSegment
from lhotse.cut import Cut

from lhotse_enh.audio.excerpt import Turn
from lhotse_enh.corpus.audio import channels_of, recording_id_of
from lhotse_enh.corpus.jobs import Job, Skip
from lhotse_enh.corpus.labels import all_channels
from lhotse_enh.corpus.output import Output
from lhotse_enh.corpus.rttm import rttm_line, to_field, turn_id
from lhotse_enh.corpus.segments import Segment, of_turns

SUPERVISIONS, RTTM = "supervisions.jsonl.gz", "turns.rttm"

logger = logging.getLogger("lhotse_enh.diarization")  # whose remarks the runner passes on under the name of the cut


@dataclass(frozen=True)
class Diarizer:
    num_speakers: int | None = None
    context: float | None = None  # seconds heard on each side of a turn
    pass_mono: bool = False  # a mono cut is one turn, and no error

    def supervisions(self, whole: Segment) -> list[SupervisionSegment]:
        """One for each turn, from the cut's start. Speakers are named after the cut, which makes them unique."""
        from lhotse_enh.diarization.diarizer import diarize

        cut, excerpt = whole.cut, whole.excerpt()
        if self.pass_mono and len(channels_of(cut, whole.channels)) == 1:
            turns = [Turn("speaker01", 0.0, whole.duration)]
        else:
            turns = diarize(excerpt, self.num_speakers)
        if not turns:
            logger.warning("no speech was found, so it has no turns")
        supervisions = []
        for turn in turns:
            speaker, start, end = (
                f"{to_field(cut.id)}-{turn.speaker}",
                round(turn.start, 8),
                min(turn.end, cut.duration),
            )
            name, duration = turn_id(speaker, cut.start + start, cut.start + end), round(end - start, 8)
            supervisions.append(
                SupervisionSegment(name, recording_id_of(cut), start, duration, all_channels(cut), speaker=speaker)
            )
        return supervisions

    def each_turn(self, function: Callable[[Segment], Any], whole: Segment) -> list[tuple[SupervisionSegment, Any]]:
        """The turns on their recording's clock, each with what ``function`` makes of its segment."""
        supervisions, results = self.supervisions(whole), []
        for supervision, segment in zip(supervisions, of_turns(whole, supervisions, self.context), strict=True):
            try:
                results.append((supervision.with_offset(whole.cut.start), function(segment)))
            except Skip as reason:
                logger.warning("%s is skipped, since %s", segment.id, reason)
        return results

    def cuts(self, function: Callable[[Segment], Any], whole: Segment) -> list[Cut]:
        return [cut for _, cut in self.each_turn(function, whole)]


@dataclass(frozen=True)
class DiarizedJob:
    """Does a job on each turn of its tasks, and writes the turns beside that job's output."""

    job: Job
    diarizer: Diarizer

    @property
    def products(self) -> tuple[str, ...]:
        return (*self.job.products, SUPERVISIONS, RTTM)

    def settings(self) -> dict[str, Any]:
        return self.job.settings() | {"diarize": vars(self.diarizer)}

    def store(self, whole: Segment, output: Output) -> dict:
        done = self.diarizer.each_turn(lambda segment: self.job.store(segment, output), whole)
        return {"turns": [turn.to_dict() for turn, _ in done], "outputs": [entry for _, entry in done]}

    def finish(self, entries: Iterator[dict], output: Output) -> None:
        turns: list[dict] = []

        def outputs() -> Iterator[dict]:
            for entry in entries:
                turns.extend(entry["turns"])
                yield from entry["outputs"]

        self.job.finish(outputs(), output)
        write_turns(turns, output)


def write_turns(turns: list[dict], output: Output) -> None:
    output.write_manifest(turns, SUPERVISIONS)
    output.write_lines(RTTM, (rttm_line(SupervisionSegment.from_dict(dict(turn))) for turn in turns))
