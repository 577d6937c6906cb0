"""The talker of the moment, when no supervisions say who that is."""

from itertools import pairwise

import numpy as np

from lhotse_enh.analysis.localisation import WINDOW, Talkers
from lhotse_enh.analysis.plan import ONE_TALKER, Span, same_place
from lhotse_enh.audio.block import Block
from lhotse_enh.dsp import compiled
from lhotse_enh.dsp.arrays import empty, integers
from lhotse_enh.dsp.compiled import kernel

# Scores count windows of clear speech.
_CLEAR, _FAINT = 0.55, 0.35
_SWITCH = 2.0  # the cost of turning to another talker; high, since the guarantee brings back a turn that was missed
_HANDICAP, _BACKGROUND_HANDICAP = 0.12, 0.2  # a window's cost for all but the main talker
_OVERLAP = 1600  # samples on either side of a change in which both talkers are kept


def _choose(activity: np.ndarray) -> np.ndarray:
    """Whoever talks mostly while a stronger talker does is background, and hard to turn to. The others take turns."""
    stronger = np.zeros((len(activity), activity.shape[1] + 4))
    stronger[1:, 2:-2] = np.maximum.accumulate(activity[:-1], axis=0)
    before, after = np.maximum(stronger[:, :-4], stronger[:, 1:-3]), np.maximum(stronger[:, 3:-1], stronger[:, 4:])
    stronger = stronger[:, 2:-2]
    busy = np.maximum(np.minimum(before, after), stronger) > _FAINT  # a short pause counts too
    clear = activity > _CLEAR
    background = 2 * (clear & busy).sum(1) > clear.sum(1)
    scores = activity - 0.2 * stronger
    never_alone = (clear & busy).sum(1) > np.maximum(0.6 * clear.sum(1), 7)
    always_there = ((stronger > _CLEAR) & (activity > 0.4)).sum(1) > np.maximum(0.3 * (stronger > _CLEAR).sum(1), 3)
    scores[never_alone | always_there] -= 1
    scores[1:] -= np.where(background, _BACKGROUND_HANDICAP, _HANDICAP)[1:, None]
    return best_path(scores, _SWITCH, np.where(background, _SWITCH, 0.0))


def follow(block: Block, talkers: Talkers, begin: int, end: int) -> list[Span]:
    """A span for each turn from ``begin`` to ``end``. A change to a direction close by is movement within a turn."""
    if len(talkers.delays) == 1:
        return [Span(begin, end, talkers.delays[0], track=talkers.track(talkers.delays))]
    activity = (talkers.activity / np.maximum(0.4 * talkers.activity.max(1, keepdims=True), 0.7)).clip(max=1)
    path = _choose(activity)
    places = talkers.delays[path]
    jumps = [at for at in np.flatnonzero(np.diff(path)) + 1 if not same_place(places[at - 1], places[at], ONE_TALKER)]
    heard = np.concatenate([[-1], np.flatnonzero(activity[path, np.arange(len(path))] > _FAINT), [len(path)]])
    following = np.searchsorted(heard, jumps)
    middles = (heard[following - 1] + 1 + heard[following]) * WINDOW // 2  # of the pause between them
    edges = [block.origin - _OVERLAP, *(block.origin + middles).tolist(), block.end + _OVERLAP]
    spans = []
    for (start, stop), turn in zip(pairwise(edges), np.split(path, jumps), strict=True):
        if start < end and stop > begin:
            delays, visited = talkers.delays[np.bincount(turn).argmax()], np.unique(turn)
            track = talkers.track(talkers.delays[visited])
            first, last = max(start - _OVERLAP, begin), min(stop + _OVERLAP, end)
            spans.append(
                Span(first, last, delays, talkers.interferer_of(delays) if len(visited) == 1 else None, track=track)
            )
    return spans


@kernel
def best_path(scores: np.ndarray, switch: float, ends: np.ndarray) -> np.ndarray:
    """Viterbi through (talkers, windows) scores, at a cost for each switch and for starting or ending there."""
    talkers, windows = scores.shape
    totals, back, path = empty(talkers), integers(windows, talkers), integers(windows)
    for talker in range(talkers):
        totals[talker] = -ends[talker]
    for window in range(windows):
        leader = compiled.argmax(totals)
        best = totals[leader] - switch
        for talker in range(talkers):
            back[window, talker] = talker if totals[talker] >= best else leader
            totals[talker] = max(totals[talker], best) + scores[talker, window]
    for talker in range(talkers):
        totals[talker] -= ends[talker]
    path[-1] = compiled.argmax(totals)
    for window in range(windows - 1, 0, -1):
        path[window - 1] = back[window, path[window]]
    return path
