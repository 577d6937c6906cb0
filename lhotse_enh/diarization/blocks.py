"""A recording, surveyed a block at a time."""

import logging
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lhotse_enh.audio import microphones
from lhotse_enh.audio.block import Block
from lhotse_enh.audio.reading import Reader
from lhotse_enh.audio.repair import Repair
from lhotse_enh.diarization.clusters import STEP, Survey, survey
from lhotse_enh.dsp import floors
from lhotse_enh.errors import InputError

_BLOCK = 500  # steps at most: long enough that whoever interjects in it has most likely had a turn in it too
_MARGIN = 15  # steps of context on either side
_PROBES = 8  # steps on which the microphones are judged at once, spread over a part of the block
_PART = 100  # steps at most
_STEADY = 0.3  # of the liveliest microphone's deviation in log power: one that varies less hears only hiss or hum
_MOST_MICROPHONES = 8  # time grows with their square, and more tell places apart little better

logger = logging.getLogger(__name__)


def surveys(reader: Reader) -> Iterator[Survey]:
    """Of consecutive blocks of about equal length. Their steps count from the excerpt's start."""
    length, reported = -(-reader.length // STEP), set[int]()
    count = -(-length // _BLOCK)
    for start, stop in pairwise(index * length // max(count, 1) for index in range(count + 1)):
        first = max(start - _MARGIN, -(-reader.first // STEP))
        audio = reader.read(first * STEP, min((stop + _MARGIN) * STEP, reader.last))
        if len(audio) < 2:
            raise InputError(
                "The audio is mono, and diarization tells speakers apart by their places. Give two or more microphones."
            )
        working = _working(audio)
        if faulty := sorted(set(range(len(audio))) - set(working.tolist()) - reported):
            logger.warning("Diarizing without channels %s while they are dead, faulty or copies.", faulty)
            reported.update(faulty)
        repair = Repair.of(len(audio), _spread(working, len(audio)))
        audio, level = repair.apply(audio)
        channels, wanted = tuple(repair.channels.tolist()), slice(start - first, stop - first)
        yield survey(audio, max(level, 1e-30), channels, wanted, start)


def _working(audio: np.ndarray) -> np.ndarray:
    """The microphones that work all through, or failing that the two that work for longest.

    They need be no array, and no gain is corrected: places are told apart by whatever the channels make of them.
    """
    votes, deviations = np.zeros((2, len(audio)))
    distinct = np.sort(list({row[:: _PROBES**2].tobytes(): n for n, row in reversed(list(enumerate(audio)))}.values()))
    for part in np.array_split(audio, -(-audio.shape[1] // (_PART * STEP)), axis=1):
        if part.shape[1] > 2 * _PROBES * STEP:
            part = np.hstack([each[:, : 2 * STEP] for each in np.array_split(part, _PROBES, axis=1)])
        block = Block.of(np.ascontiguousarray(part))
        votes[distinct] += ~np.isin(
            distinct, list(microphones.inspect(block, slice(0, len(block.centres)), distinct).faults)
        )
        if block.sounding.any():
            deviations += np.log(block.band_powers.mean(1)[:, block.sounding] + floors.POWER).std(1)
    votes *= deviations >= _STEADY * deviations.max()
    return np.flatnonzero(votes >= min(max(np.sort(votes)[-2], 1), votes.max()))


def _spread(working: np.ndarray, num_channels: int) -> np.ndarray:
    """Of too many microphones, those spread evenly over the channels: the same in every block that has them."""
    even = np.linspace(0, num_channels - 1, _MOST_MICROPHONES).round()
    return np.sort(working[np.argsort(~np.isin(working, even), kind="stable")[:_MOST_MICROPHONES]])
