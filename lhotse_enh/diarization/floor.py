"""Who has the floor: the one speaker at a time whom a single stream keeps."""

import numpy as np

from lhotse_enh.analysis.following import best_path
from lhotse_enh.audio.excerpt import Excerpt, Turn
from lhotse_enh.audio.reading import Reader
from lhotse_enh.audio.stretches import Stretch, runs
from lhotse_enh.diarization.activity import company
from lhotse_enh.diarization.blocks import surveys
from lhotse_enh.diarization.clusters import AMPLITUDE
from lhotse_enh.diarization.diarizer import find_speakers, to_turns
from lhotse_enh.diarization.networks import bundled
from lhotse_enh.dsp import floors
from lhotse_enh.dsp.mel import SAMPLING_RATE

_ALONE = 10  # steps that a speaker must talk alone to have taken a turn, and not to be a voice in the background
_SWITCH = 2.5  # the cost of turning to another speaker, in steps of all the speech: more than a back-channel is worth


def floor_turns(excerpt: Excerpt) -> tuple[Turn, ...]:
    """Everybody's turns, with ``keep`` only where they have the floor. There are none unless people take turns."""
    speakers = find_speakers(surveys(Reader(excerpt, SAMPLING_RATE)), bundled())
    if sum((others == 0).sum() >= _ALONE for others in company(list(speakers.values()))) < 2:
        return ()
    tracks = [speaker.all_tracks() for speaker in speakers]
    amplitudes = np.zeros((len(tracks), max(start + track.shape[1] for own in tracks for start, track in own.items())))
    for row, own in zip(amplitudes, tracks, strict=True):
        for start, track in own.items():
            row[start : start + track.shape[1]] = track[AMPLITUDE]
    held, ceded = divide_floor(list(speakers.values()), amplitudes)
    turns = to_turns(held, excerpt) + to_turns(ceded, excerpt, keep=False)
    return tuple(sorted(turns, key=lambda turn: turn.start))


def divide_floor(turns: list[list[Stretch]], amplitudes: np.ndarray) -> tuple[list[list[Stretch]], ...]:
    """Each speaker's stretches with the floor and without it, given their turns and (speakers, steps) amplitudes.

    Of two who talk at once, the louder has it for the whole overlap, so that no sentence is cut to pieces.
    """
    talking = np.zeros((len(turns), max(amplitudes.shape[1], *(stop for own in turns for _, stop in own))), bool)
    for row, own in zip(talking, turns, strict=True):
        for start, stop in own:
            row[start:stop] = True
    scores, changes = np.zeros(talking.shape), 1 + np.flatnonzero(np.diff(talking).any(0))
    for start, stop in zip([0, *changes], [*changes, talking.shape[1]], strict=True):
        sums = amplitudes[:, start:stop].sum(1) * talking[:, start]
        scores[:, start:stop] += (sums / (sums.sum() + floors.WEIGHT))[:, None]
    scores[~talking & talking.any(0)] = -4 * _SWITCH  # nobody holds the floor in silence while another talks
    holds = best_path(scores, _SWITCH, np.zeros(len(turns))) == np.arange(len(turns))[:, None]
    return tuple([runs(row) for row in talking & flags] for flags in (holds, ~holds))
