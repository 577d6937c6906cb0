"""Word error rate on a meeting, turn by turn with supervisions, and as a whole without."""

from pathlib import Path

import click

from lhotse_enh import make_extractor, read_cuts
from recipes.common.report import PATH, chosen, judge_option, only_option, recipe, table
from recipes.common.scenes import read_scene
from recipes.common.stages import digest, stage
from recipes.common.systems import METHODS, score
from recipes.common.turns import enhanced_turns
from recipes.meeting.mixing import PAUSE, Room, conversations, mix

ALONE = "each turn heard alone"
_LEGEND = """\
{turns} turns in {meetings} meetings of two speakers, with noise {snr:g} dB below them. Word error rates are in percent
under {judge}, with 95% bootstrap intervals over turns. A turn heard alone has the same noise at the first microphone,
and no other speaker. Speed is the meetings' length over the CPU time of `Enhance`, reading and writing included."""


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
                meetings, key = read_cuts(manifest).to_eager(), digest(mixed.name, manifest.name)
                turns, cpu_time = enhanced_turns(work / "meeting", name, key, meetings, extractor, supervised)
                speed = sum(cut.duration for cut in meetings) / cpu_time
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
