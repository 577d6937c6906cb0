"""From audio to turns, in one pass and a block at a time."""

import math
from collections.abc import Iterable
from dataclasses import replace

from lhotse_enh.audio.excerpt import Excerpt, Turn
from lhotse_enh.audio.reading import Reader
from lhotse_enh.audio.stretches import Stretch
from lhotse_enh.diarization import MAX_SPEAKERS, activity, check_num_speakers
from lhotse_enh.diarization.blocks import surveys
from lhotse_enh.diarization.clusters import EVIDENCE, STEP, Cluster, Survey
from lhotse_enh.diarization.likeness import Pair
from lhotse_enh.diarization.linking import Linker
from lhotse_enh.diarization.networks import Deciders, bundled
from lhotse_enh.dsp.mel import SAMPLING_RATE

_ROUND = 5  # blocks whose places are linked at once
_SURE = 0.7  # the probability of being one speaker at which clusters are merged while more audio may still tell
_LIKELY = 0.3  # the same at the end; a half for two clusters, and less where their chances are divided among many
_BRIEF, _BRIEF_SHARE = 30, 0.1  # a speaker is brief with fewer steps of talk, if they are less than this share of all
_CROWDED = 0.8  # of a cluster's talk, during which two others talk too, for it to be no speaker
_CONCEIVABLE = 0.05  # the probability at which so brief a speaker is taken for another


def diarize(excerpt: Excerpt, num_speakers: int | None = None) -> list[Turn]:
    """The turns in the order of their starts, on the clock of the excerpt's own turns, which are not looked at.

    Speakers are named ``speaker01``, ``speaker02``... in the order in which they first talk. There are no more than
    ``num_speakers``, and fewer only if no more can be told apart.
    """
    check_num_speakers(num_speakers)
    return to_turns(find_speakers(surveys(Reader(excerpt, SAMPLING_RATE)), bundled(), num_speakers).values(), excerpt)


def to_turns(found: Iterable[list[Stretch]], excerpt: Excerpt | None = None, keep: bool = True) -> list[Turn]:
    """Of each speaker's stretches, in steps from the excerpt's start."""
    origin, end = 0.0, math.inf
    if excerpt is not None:
        origin, end = excerpt.start / excerpt.sampling_rate, excerpt.stop / excerpt.sampling_rate
    rate = SAMPLING_RATE / STEP
    turns = [
        Turn(f"speaker{number:02}", origin + start / rate, min(origin + stop / rate, end), keep)
        for number, stretches in enumerate(found, 1)
        for start, stop in stretches
    ]
    return sorted(turns, key=lambda turn: turn.start)


def find_speakers(
    surveyed: Iterable[Survey], deciders: Deciders, num_speakers: int | None = None
) -> dict[Cluster, list[Stretch]]:
    """Each speaker with their turns in steps, the first to talk first."""
    blocks: list[Survey] = []
    clusters: list[Cluster] = []
    for block in surveyed:
        if blocks and len(blocks) % _ROUND == 0:
            linker = Linker(clusters, deciders.same_speaker)
            linker.link(_SURE, at_most=MAX_SPEAKERS, at_least=num_speakers or 1)
            clusters = [cluster.shelve(_ROUND) for cluster in linker.clusters]
        clusters += block.places
        blocks.append(replace(block, places=[]))
    linker = Linker(clusters, deciders.same_speaker)
    likely = max(_LIKELY, 1 / max(len(clusters), 2))
    linker.link(_SURE if num_speakers else likely, at_most=MAX_SPEAKERS, at_least=num_speakers or 1)
    while linker.clusters:
        found = activity.turns(activity.talking(blocks, linker.clusters, deciders))
        turns = {cluster: own for cluster, own in zip(linker.clusters, found, strict=True) if own}  # the rest is noise
        if len(turns) > (num_speakers or 0) and (overlap := _overlap_of_others(turns)):
            linker.drop(overlap)
        elif pair := _next_merge(linker, turns, num_speakers):
            linker.merge(pair)
        else:
            return dict(sorted(turns.items(), key=lambda item: item[1]))
    return {}


def _overlap_of_others(turns: dict[Cluster, list[Stretch]]) -> Cluster | None:
    """A cluster that talks only while two others do is what the two sound like at once."""
    company = activity.company(list(turns.values()))
    suspects = [cluster for cluster, others in zip(turns, company, strict=True) if (others > 1).mean() > _CROWDED]
    return min(suspects, key=lambda cluster: cluster.totals[EVIDENCE], default=None)


def _next_merge(linker: Linker, turns: dict[Cluster, list[Stretch]], num_speakers: int | None) -> Pair | None:
    """While there are too many speakers or a very brief one: the pair that puts least speech under a wrong name."""
    talk = {cluster: sum(stop - start for start, stop in own) for cluster, own in turns.items()}
    if len(talk) <= (num_speakers or 1):
        return None
    brief, costs = min(_BRIEF, _BRIEF_SHARE * sum(talk.values())), {}
    for pair, same in linker.same.items():
        less = min(talk.get(cluster, 0) for cluster in pair)
        if less and (num_speakers or (less < brief and same > _CONCEIVABLE)):
            costs[pair] = less * (1 - same) / max(same, _CONCEIVABLE**2)
    return min(costs, key=costs.__getitem__, default=None)
