"""Diarization error on simulated meetings of many kinds, and the fit of the diarizer's networks to others like them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path

import click
import numpy as np
import torch
from lhotse.cut import Cut
from tqdm import tqdm

from lhotse_enh import InputError, read_cuts
from lhotse_enh.audio.excerpt import Turn
from lhotse_enh.diarization.diarizer import find_speakers, to_turns
from lhotse_enh.diarization.networks import Deciders
from lhotse_enh.threads import one_thread
from recipes.common.report import PATH, recipe, table
from recipes.common.speakers import COLLAR, DiarizationErrors, diarization_errors
from recipes.diarization.examples import examples, surveyed
from recipes.diarization.fitting import Surveyed, fit_activity, fit_linking
from recipes.diarization.mixing import BACK_CHANNEL, Meeting, meeting

_ENOUGH = 25.0  # seconds of speech that make a speaker fit for a meeting
_HELD_OUT = 99  # the first meetings are never fitted to
_LEGEND = f"""\
Errors are in percent of speaker time, overlap included, with a collar of {COLLAR} s. The networks were fitted to other
meetings in other rooms, but of the same pool of speakers. Of {{count}} back-channels of {BACK_CHANNEL} s, {{found}}
lie in a found turn of their own speaker."""


def _kind(number: int) -> tuple[int, bool]:
    """Every third meeting is a small one. Returns its number among its kind, and whether it is."""
    return (number // 3, True) if number % 3 == 2 else (number - number // 3, False)


def fit(meetings: Sequence[Surveyed], steps: int) -> Deciders:
    torch.manual_seed(0)
    deciders = Deciders().eval()
    fit_linking(deciders, meetings, steps // 2)
    fit_activity(deciders, meetings, steps)
    return deciders


def groups(mixed: Meeting) -> list[str]:
    mics, talkers = len(mixed.audio), len({turn.speaker for turn in mixed.turns})
    return [
        "All",
        f"Microphones: {'2' if mics == 2 else '3 to 5' if mics < 6 else '6 to 16'}",
        f"Talkers: {'1' if talkers == 1 else '2 to 4' if talkers < 5 else '5 to 8'}",
        *(remark.capitalize() for remark in ("two at one angle", "one changes seats") if remark in mixed.description),
    ]


def back_channels(true: list[Turn], found: list[Turn]) -> list[bool]:
    """Whether each lies in a turn of the found speaker who has most of its speaker's time."""
    shared = np.array([[max(min(a.end, b.end) - max(a.start, b.start), 0) for b in found] for a in true])
    names, hits = np.array([turn.speaker for turn in found]), []
    for turn, row in zip(true, shared, strict=True):
        if turn.end - turn.start <= BACK_CHANNEL + 1e-3:
            own = shared[[each.speaker == turn.speaker for each in true]].sum(0)
            hits.append(bool(row[names == max(names, key=lambda name: own[names == name].sum(), default="")].any()))
    return hits


def check(mix: Callable[[int], Meeting], count: int, deciders: Deciders) -> list[str]:
    errors: dict[str, DiarizationErrors] = defaultdict(DiarizationErrors)
    hits, worst = [], []
    for mixed in map(mix, tqdm(range(count), "checking")):
        blocks = surveyed(mixed.audio, mixed.turns).blocks
        found = to_turns(find_speakers(blocks, deciders).values())
        own = diarization_errors(mixed.turns, found)
        for group in groups(mixed):
            errors[group] += own
        told = to_turns(find_speakers(blocks, deciders, len({turn.speaker for turn in mixed.turns})).values())
        errors["All, with `--num-speakers`"] += diarization_errors(mixed.turns, told)
        hits += back_channels(mixed.turns, found)
        worst.append((sum(astuple(own)[:3]) / own.total, [mixed.description, *own.cells()]))
    return [
        _LEGEND.format(count=len(hits), found=sum(hits)),
        table(["", *DiarizationErrors.HEADERS], [[name, *errors[name].cells()] for name in sorted(errors)]),
        "## The worst meetings",
        table(["", *DiarizationErrors.HEADERS], [cells for _, cells in sorted(worst, reverse=True)[:5]]),
    ]


@recipe("diarization")
@click.option("--speech", type=PATH, multiple=True, required=True, help="Clean speech, as SPEAKER-... files.")
@click.option("--noise", type=PATH, multiple=True, required=True, help="Noise and music.")
@click.option(
    "--meetings", type=click.IntRange(1, _HELD_OUT), default=45, show_default=True, help="How many are scored."
)
@click.option(
    "--fit", "more", type=click.IntRange(0), default=0, help="Fit the networks to so many more, and use those."
)
@click.option("--steps", type=click.IntRange(20), default=3000, show_default=True, help="Of the fit.")
def main(
    speech: tuple[Path, ...], noise: tuple[Path, ...], meetings: int, more: int, steps: int, work: Path
) -> list[str]:
    """Mixes meetings and diarizes them. With --fit, it writes WORK/diarization.npz."""
    by_speaker: dict[str, list[Cut]] = defaultdict(list)
    for cut in (cut for path in speech for cut in read_cuts(path)):
        by_speaker[cut.id.split("-")[0]].append(cut)
    speakers = [cuts for cuts in by_speaker.values() if sum(cut.duration for cut in cuts) >= _ENOUGH]
    if len(speakers) < 2:
        raise InputError(f"{speech[0]}: fewer than two speakers have {_ENOUGH:g} s of speech; give more")
    noises = [cut for path in noise for cut in read_cuts(path)]

    def mix(number: int) -> Meeting:
        index, small = _kind(number)
        return meeting(index, speakers, noises, small)

    with one_thread():
        if more:
            numbers = tqdm(range(_HELD_OUT, _HELD_OUT + more), "mixing")
            fit([each for number in numbers for each in examples(mix(number), _kind(number)[0])], steps).save(
                work / "diarization.npz"
            )
        deciders = Deciders.load(work / "diarization.npz" if more else None)
        return ["Diarization of simulated meetings", *check(mix, meetings, deciders)]


if __name__ == "__main__":
    main()
