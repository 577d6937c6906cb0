"""Word error rate and CPU time of one microphone, GSS and our methods, on meetings with their true turns."""

import time
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np

from lhotse_enh import ArrayExtractor, make_extractor
from lhotse_enh.threads import one_thread
from recipes.common.judges import JUDGES
from recipes.common.report import PATH, chosen, only_option, recipe, table
from recipes.common.scenes import samples_of
from recipes.common.stages import digest, stage, version_of
from recipes.common.systems import METHODS, score
from recipes.common.turns import enhanced_turns, extent, timed_enhance
from recipes.gss import separation
from recipes.gss.meetings import Meetings

DRY, ONE_MICROPHONE, GSS = "dry speech", "one microphone", "GSS"
_LEGEND = """\
Word error rates are in percent, with 95% bootstrap intervals. GSS and our methods (`--per-supervision`) get the true
turns. Speeds are CPU time on one thread for each scene's first meeting, taken one after another in one process; ours
include writing the files. Solo speech lost is the percentage of the half seconds in which one person talks alone that
come out 20 dB below the microphones, when a method gets the whole meeting with no turns and no flags."""
_COSTS = ["Times real time", "Times GSS's speed", "Solo speech lost"]
_GSS_CODE = Path(separation.__file__)


def separated_turns(work: Path, meetings: Meetings) -> list[np.ndarray]:
    def run(folder: Path) -> None:
        for number, cut in enumerate(meetings.cuts):
            with one_thread():
                waves = separation.separate(samples_of(cut), cut.supervisions)
            np.savez(folder / f"{number}.npz", *(waves[turn.id][None] for turn in cut.supervisions))

    folder, _ = stage(work / "gss", f"{meetings.name} {GSS}", digest(meetings.key, _GSS_CODE), run)
    turns: list[np.ndarray] = []
    for number in range(len(meetings.cuts)):
        with np.load(folder / f"{number}.npz") as waves:
            turns += waves.values()
    return turns


def cpu_times(work: Path, meetings: Meetings, extractors: dict[str, ArrayExtractor]) -> dict[str, float]:
    """On the first meeting. They are one stage, so that no ratio is of two runs, under two loads."""
    first = meetings.cuts.subset(first=1)

    def run(folder: Path) -> dict[str, float]:
        seconds = {name: timed_enhance(folder / name, first, each, True) for name, each in extractors.items()}
        with one_thread():
            start = time.process_time()
            separation.separate(samples_of(first[0]), first[0].supervisions)
            return seconds | {GSS: time.process_time() - start}

    key = digest(meetings.key, _GSS_CODE, *map(version_of, extractors.values()))
    return stage(work / "gss", f"{meetings.name} speeds", key, run)[1]


def section(work: Path, meetings: Meetings, names: Sequence[str], judges: Sequence[str]) -> str:
    extractors = {name: make_extractor(name) for name in names if name in METHODS}
    seconds = cpu_times(work, meetings, extractors) if extractors or GSS in names else {}

    def ours(name: str, supervised: bool) -> list[np.ndarray]:
        label = f"{meetings.name} {name}{'' if supervised else ' with no turns'}"
        return enhanced_turns(work / "gss", label, meetings.key, meetings.cuts, extractors[name], supervised)[0]

    def turns_of(name: str) -> list[np.ndarray]:
        if name == ONE_MICROPHONE:
            firsts = ((cut, samples_of(cut)[:1].copy()) for cut in meetings.cuts)
            return [first[:, extent(turn)] for cut, first in firsts for turn in cut.supervisions]
        if name == DRY:
            return meetings.dry
        return separated_turns(work, meetings) if name == GSS else ours(name, supervised=True)

    rows = []
    for name in (name for name in names if name != DRY or meetings.dry):
        turns = turns_of(name)
        row = [name, *(score(work, judge, [turn.text for turn in meetings.turns], turns) for judge in judges)]
        if name in seconds:
            row += [meetings.cuts[0].duration / seconds[name], seconds[GSS] / seconds[name]]
        if name in extractors:
            row.append(meetings.solo_speech_lost(ours(name, supervised=False)))
        rows.append(row)
    return f"## {meetings.name}\n\n{meetings.summary}\n\n{table(['', *judges, *_COSTS], rows)}"


@recipe("gss")
@click.option("--scene", "scenes", type=PATH, multiple=True, required=True, help="Meetings. Repeat it for more.")
@click.option("--judge", "judges", type=click.Choice(list(JUDGES)), multiple=True, help="The recogniser [all].")
@only_option
def main(scenes: tuple[Path, ...], judges: tuple[str, ...], only: list[str], work: Path) -> list[str]:
    """Scores one microphone, GSS and every method on each turn of some meetings."""
    names = list(chosen(dict.fromkeys((DRY, ONE_MICROPHONE, GSS, *METHODS)), only))
    checked = [Meetings.read(path) for path in scenes]
    return ["Meetings, against GSS", _LEGEND, *(section(work, each, names, judges or list(JUDGES)) for each in checked)]


if __name__ == "__main__":
    main()
