"""Word error rate on a meeting, turn by turn with supervisions, and as a whole without."""

import time
from pathlib import Path

import click
import numpy as np

from lhotse_enh import ArrayExtractor, Enhance, make_extractor, read_cuts
from lhotse_enh.threads import one_thread
from recipes.common.judges import RATE
from recipes.common.report import PATH, chosen, judge_option, only_option, recipe, table
from recipes.common.scenes import read_scene, samples_of
from recipes.common.stages import digest, stage, version_of
from recipes.common.systems import METHODS, score
from recipes.meeting.mixing import PAUSE, Room, conversations, mix

ALONE = "each turn heard alone"
_LEGEND = """\
{turns} turns in {meetings} meetings of two speakers, with noise {snr:g} dB below them. Word error rates are in percent
under {judge}, with 95% bootstrap intervals over turns. A turn heard alone has the same noise at the first microphone,
and no other speaker. Speed is the meetings' length over the CPU time of `Enhance`, reading and writing included."""


def turns_of(
    work: Path, manifest: Path, name: str, extractor: ArrayExtractor, supervised: bool
) -> tuple[list[np.ndarray], float]:
    """Every turn's enhanced (1, samples), and the speed. Unless ``supervised``, the extractor learns of no turns."""
    meetings = read_cuts(manifest).to_eager()
    given = meetings if supervised else meetings.drop_supervisions()

    def run(folder: Path) -> float:
        with one_thread():
            Enhance(extractor, folder / "warm-up", per_supervision=supervised)(given.subset(first=1))
            start = time.process_time()
            Enhance(extractor, folder / "audio", per_supervision=supervised)(given)
            return sum(cut.duration for cut in meetings) / (time.process_time() - start)

    key = digest(manifest.parent.name, manifest.name, supervised, version_of(extractor))
    folder, speed = stage(work / "meeting", name, key, run)
    audio = {cut.id: samples_of(cut) for cut in read_cuts(folder / "audio")}
    return [
        audio[turn.id] if supervised else audio[cut.id][:, round(turn.start * RATE) : round(turn.end * RATE)]
        for cut in meetings
        for turn in cut.supervisions
    ], speed


@recipe("meeting")
@click.option("--speech", type=PATH, required=True, help="Transcribed clean speech of two or more speakers.")
@click.option("--rirs", type=PATH, required=True, help="Responses of one array in one room, a file for each position.")
@click.option("--seats", nargs=2, required=True, metavar="ID ID", help="The positions at which the two speakers sit.")
@click.option("--mics", type=click.IntRange(0), nargs=2, default=(0, 1), help="Two channels of the responses [0 1].")
@click.option("--noise", type=PATH, required=True, help="Noise, played from the other positions.")
@click.option("--snr", type=click.FloatRange(-20, 100), default=20.0, show_default=True, help="In dB.")
@click.option("--overlap", type=click.FloatRange(0, 60), default=1.5, show_default=True, help="In seconds.")
@judge_option
@only_option
def main(
    speech: Path,
    rirs: Path,
    seats: tuple[str, str],
    mics: tuple[int, int],
    noise: Path,
    snr: float,
    overlap: float,
    judge: str,
    only: list[str],
    work: Path,
) -> list[str]:
    """Mixes meetings, with and without overlap, and scores every method on them."""
    methods = {"one microphone": "none", ALONE: "none"} | {method: method for method in METHODS}
    extractors = {name: make_extractor(method) for name, method in chosen(methods, only).items()}
    corpus, room = read_scene(speech, array=False), Room.read(rirs, seats, mics, noise)
    talks = list(conversations(corpus))
    texts = [turn.text for talk in talks for turn in talk]
    inputs = digest(corpus.key, texts, snr, *room.seats, *room.elsewhere, *room.noises)

    def section(seconds: float, supervised: bool) -> str:
        mixed, _ = stage(
            work / "meeting", "mixed", digest(inputs, seconds), lambda to: mix(to, talks, room, seconds, snr)
        )
        rows = []
        for name, extractor in extractors.items():
            if supervised or name != ALONE:
                manifest = mixed / ("alone.jsonl.gz" if name == ALONE else "cuts.jsonl.gz")
                turns, speed = turns_of(work, manifest, name, extractor, supervised)
                rows.append([name, score(work, judge, texts, turns), f"{speed:.0f}" if name in METHODS else ""])
        return table(["", "WER", "Times real time"], rows)

    return [
        "A meeting across a desk",
        _LEGEND.format(turns=len(texts), meetings=len(talks), snr=snr, judge=judge),
        f"## Turns overlap by {overlap:g} s: `--per-supervision`",
        section(overlap, supervised=True),
        f"## Turns {PAUSE:g} s apart, no supervisions: target `auto` on the whole recording, cut up afterwards",
        section(-PAUSE, supervised=False),
    ]


if __name__ == "__main__":
    main()
