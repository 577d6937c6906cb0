"""Fitting the diarizer's two networks to surveyed meetings whose turns are known."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lhotse_enh.audio.excerpt import Turn
from lhotse_enh.diarization.activity import cues
from lhotse_enh.diarization.clusters import EVIDENCE, LOW, STEP, Cluster, Survey
from lhotse_enh.diarization.linking import Linker
from lhotse_enh.diarization.networks import Deciders
from recipes.common.judges import RATE

NOBODY = -1
_PURE = 0.6  # the share of a place's activity that must fall in one talker's turns, or it is noise
_SHORT = 2.5  # seconds: a shorter turn weighs about as much as one so long, or no back-channel would be worth finding
_CROP = 120  # steps in one example of activity
_LINKED = 0.4  # the probability down to which places are linked for the activity network's examples
_LINKING_DECAY, _ACTIVITY_DECAY = 0.3, 0.1  # of the weights; a few hundred talkers are soon learnt by heart


@dataclass(frozen=True)
class Surveyed:
    blocks: list[Survey]
    turns: list[Turn]
    envelopes: dict[str, np.ndarray] | None = None  # each talker's amplitude in each step, where turns say too little

    @functools.cached_property
    def names(self) -> list[str]:
        return sorted({turn.speaker for turn in self.turns})

    @functools.cached_property
    def talking(self) -> np.ndarray:
        """(talkers, steps) flags."""
        flags = np.zeros((len(self.names), sum(block.context.shape[1] for block in self.blocks)), np.float32)
        for turn in self.turns:
            flags[self.names.index(turn.speaker), _steps(turn)] = 1
        return flags

    @functools.cached_property
    def places(self) -> list[Cluster]:
        return [place for block in self.blocks for place in block.places]

    def talker_of(self, place: Cluster) -> int:
        """In whose turns a place of one block is active; of two who both fit, the one whom it follows better."""
        ((start, track),) = place.tracks.items()
        activity = track[LOW] ** 2 * track[EVIDENCE].clip(1e-4) + 1e-12
        talking = self.talking[:, start : start + len(activity)]
        speech = next(block.context[LOW] for block in self.blocks if block.start == start) + 1e-9
        inside = talking @ activity / activity.sum()
        if inside.max(initial=0) < _PURE:
            return NOBODY
        own = track[LOW] @ talking.T / (talking.sum(1) + 5)
        if self.envelopes:
            shares = np.array([self.envelopes[name][start : start + len(activity)] for name in self.names]) * talking
            shares /= shares.sum(0) + 1e-9
            own = (shares - shares @ speech[:, None] / speech.sum()) @ track[LOW]
        return int(np.where(inside > 0.9 * inside.max(), own, -np.inf).argmax())


def linking_examples(meeting: Surveyed, deciders: Deciders | None, rng: np.random.Generator) -> np.ndarray:
    """(pairs, measures + 1), the last being 1 for one speaker: the pairs met on the way to the true speakers.

    Merges are the right ones only, in the order that ``deciders`` would make them, or with none at random.
    """
    seen: list[np.ndarray] = []

    def judge(measures: np.ndarray) -> np.ndarray:
        seen.extend(measures)
        return deciders.same_speaker(measures) if deciders else rng.random(len(measures))

    linker, talkers = Linker(meeting.places, judge), {place: meeting.talker_of(place) for place in meeting.places}
    labels = {}
    while True:
        labels |= {(a, b): talkers[a] == talkers[b] != NOBODY for a, b in linker.same}
        if not (right := [pair for pair in linker.same if labels[pair]]):
            return np.c_[seen, list(labels.values())]
        pair = max(right, key=linker.same.__getitem__)
        talkers[linker.merge(pair)] = talkers[pair[0]]


def activity_examples(meeting: Surveyed, deciders: Deciders) -> np.ndarray:
    """(clusters, cues + 1, steps), the last row being a turn's weight. The clusters are those that ``deciders`` make.

    Where linking has left a talker in two clusters, a turn belongs to the one that hears it better. The other must
    learn to keep silent, as must a cluster of noise.
    """
    linker = Linker(meeting.places, deciders.same_speaker)
    members = {place: [place] for place in meeting.places}
    while linker.same and linker.same[pair := max(linker.same, key=linker.same.__getitem__)] > _LINKED:
        members[linker.merge(pair)] = members[pair[0]] + members[pair[1]]
    names, heard = meeting.names, np.zeros((len(linker.clusters), *meeting.talking.shape))
    for own, cluster in zip(heard, linker.clusters, strict=True):
        for place in members[cluster]:
            if (talker := meeting.talker_of(place)) != NOBODY:
                ((start, track),) = place.tracks.items()
                own[talker, start : start + track.shape[1]] += track[LOW] * track[EVIDENCE].clip(1e-4)
    wanted = np.zeros((len(heard), 1, heard.shape[2]), np.float32)
    for turn in meeting.turns:
        amounts = heard[:, names.index(turn.speaker), _steps(turn)].sum(1)
        if amounts.any():
            wanted[amounts.argmax(), 0, _steps(turn)] = max(1, _SHORT / (turn.end - turn.start + 0.25))
    rows = np.concatenate([cues(block, [each.tracks for each in linker.clusters]) for block in meeting.blocks], 2)
    return np.concatenate([rows, wanted], 1)


def _steps(turn: Turn) -> slice:
    return slice(round(turn.start * RATE / STEP), round(turn.end * RATE / STEP))


def fit_linking(deciders: Deciders, meetings: Sequence[Surveyed], steps: int) -> None:
    rng, meetings = np.random.default_rng(0), [meeting for meeting in meetings if len(meeting.places) > 1]
    examples: list[np.ndarray] = []
    for guide in (None, deciders):
        examples += [linking_examples(meeting, guide, rng) for meeting in meetings]
        rows = torch.tensor(np.concatenate(examples), dtype=torch.float32)
        # A meeting of many has far more pairs than one of two, and must not drown it.
        odds = np.concatenate([np.full(len(each), len(each) ** -0.5) for each in examples])
        batches = iter(rng.choice(len(rows), (steps, 512), p=odds / odds.sum()))

        def loss(rows: Tensor = rows, batches=batches) -> Tensor:
            batch = rows[next(batches)]
            return binary_cross_entropy_with_logits(deciders.linking(batch[:, :-1])[:, 0], batch[:, -1])

        _descend(deciders, loss, steps, _LINKING_DECAY)


def fit_activity(deciders: Deciders, meetings: Sequence[Surveyed], steps: int) -> None:
    rng = np.random.default_rng(0)
    rows = torch.tensor(
        np.hstack([each for meeting in meetings if meeting.places for each in activity_examples(meeting, deciders)])
    )

    def loss() -> Tensor:
        starts = rng.integers(max(rows.shape[1] - _CROP, 1), size=32)
        batch = torch.stack([rows[:, start : start + _CROP] for start in starts])
        weights = batch[:, -1]
        return binary_cross_entropy_with_logits(deciders(batch[:, :-1]), weights.clip(max=1), weights.clip(1))

    _descend(deciders, loss, steps, _ACTIVITY_DECAY)


def _descend(deciders: Deciders, loss: Callable[[], Tensor], steps: int, decay: float) -> None:
    optimiser = torch.optim.AdamW(deciders.train().parameters(), weight_decay=decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
        schedule.step()
    deciders.eval()
