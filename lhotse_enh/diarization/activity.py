"""When each speaker talks: the cues that the activity network takes, and the turns that it finds."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from lhotse_enh.audio.stretches import Stretch, runs
from lhotse_enh.diarization.clusters import AMPLITUDE, EVIDENCE, HIGH, LOW, SOUND, Cluster, Survey
from lhotse_enh.diarization.networks import REACH, Deciders
from lhotse_enh.dsp import floors
from lhotse_enh.dsp.compiled import f32

_TALKING = 0.45  # under a half, since missed speech is lost and a false alarm only wastes time
_PAUSE = 5  # steps; with no more between them, two stretches are one turn
_SHORTEST = 3  # steps in a turn
_LONGEST = 300  # steps, the 30 s that Whisper takes at once


def cues(block: Survey, speakers: Sequence[dict[int, np.ndarray]]) -> np.ndarray:
    """(speakers, ``NUM_CUES``, steps): a speaker's own track, the others', all the speech, and the speaker's norm."""
    low, high, amplitude, inverse_microphones = block.context
    absent = np.zeros((EVIDENCE + 1, len(low)), f32)
    tracks = np.stack([speaker.get(block.start, absent) for speaker in speakers])
    loud = np.quantile(amplitude, 0.9) + f32(floors.WEIGHT)
    tracks[:, AMPLITUDE] /= loud
    ranked = np.sort(np.r_[tracks, absent[None]], 0)
    strongest_other = np.where(tracks == ranked[-1], ranked[-2], ranked[-1])[:, [LOW, HIGH, EVIDENCE]]
    all_others = (tracks.sum(0) - tracks)[:, [LOW, HIGH, SOUND]]
    share = tracks[:, [AMPLITUDE]] / (amplitude / loud + f32(0.01))
    everything = np.stack([low, high, amplitude / loud, inverse_microphones])[None]
    # What the speaker's track looks like at its height: in a noise's, or a stray class's, little is speech or evident.
    weights = tracks[:, LOW] ** 3
    norm = np.einsum("krt,kt->kr", tracks, weights) / (weights.sum(1, keepdims=True) + f32(floors.WEIGHT))
    speech = tracks[:, LOW].sum(1) / (tracks[:, SOUND].sum(1) + f32(floors.WEIGHT))
    parts = tracks, strongest_other, all_others, share, everything, np.c_[norm, speech][..., None]
    rows = np.concatenate([np.broadcast_to(part, (len(tracks), part.shape[1], len(low))) for part in parts], 1)
    return np.arcsinh(10 * rows, dtype=f32)


def talking(blocks: Sequence[Survey], speakers: Sequence[Cluster], deciders: Deciders) -> np.ndarray:
    """(speakers, steps): the probability that each is in a turn."""
    tracks, parts = [speaker.all_tracks() for speaker in speakers], []
    each = (cues(block, tracks) for block in blocks)
    now = next(each)
    before = now[..., :0]
    for after in chain(each, [before]):
        odds = deciders.talking(np.concatenate([before, now, after[..., :REACH]], 2))
        parts.append(odds[:, before.shape[2] :][:, : now.shape[2]])
        before, now = now[..., -REACH:], after
    return np.concatenate(parts, 1)


def turns(probabilities: np.ndarray) -> list[list[Stretch]]:
    """Each speaker's turns in steps. Speech that is surely somebody's goes to the likeliest, however unlikely."""
    flags = probabilities > _TALKING
    flags[probabilities.argmax(0), np.arange(flags.shape[1])] |= probabilities.sum(0) > _TALKING
    shortest = min(_SHORTEST, flags.shape[1])
    return [
        [part for run in runs(row, _PAUSE) if run[1] - run[0] >= shortest for part in _divided(*run, own)]
        for row, own in zip(flags, probabilities, strict=True)
    ]


def company(speakers: Sequence[list[Stretch]]) -> list[np.ndarray]:
    """For each step of each speaker's turns, how many others talk."""
    talkers = np.zeros(max((own[-1][1] for own in speakers), default=0), int)
    for start, stop in chain(*speakers):
        talkers[start:stop] += 1
    return [np.hstack([talkers[start:stop] - 1 for start, stop in own]) for own in speakers]


def _divided(start: int, stop: int, probabilities: np.ndarray) -> Iterator[Stretch]:
    """A long turn, cut where it comes nearest to a pause."""
    while stop - start > _LONGEST:
        earliest = start + _LONGEST // 3
        cut = earliest + int(probabilities[earliest : min(start + _LONGEST, stop - _LONGEST // 3)].argmin())
        yield start, cut
        start = cut
    yield start, stop
