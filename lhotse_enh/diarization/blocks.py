"""A recording, surveyed a block at a time."""

import logging
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.sparse.csgraph import connected_components

from lhotse_enh.audio import clocks, microphones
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
_LINKED = 0.3  # of the parts, in which two microphones must form an array to be one device
_NEAR = 160  # samples: a smaller lag leaves a sound in the same frames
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
        working, devices = _working(audio)
        if faulty := sorted(set(range(len(audio))) - set(working.tolist()) - reported):
            logger.warning("Diarizing without channels %s while they are dead, faulty or copies.", faulty)
            reported.update(faulty)
        repair = Repair.of(len(audio), _chosen(working, devices))
        devices = devices[repair.channels]
        audio, level = repair.apply(_in_step(reader, audio, first * STEP, repair.channels, devices))
        channels, wanted = tuple(repair.channels.tolist()), slice(start - first, stop - first)
        yield survey(audio, max(level, 1e-30), channels, wanted, start, devices)


def _working(audio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The microphones that work all through, or failing that the two that work for longest. And each one's device.

    They need be no array, and no gain is corrected: places are told apart by whatever the channels make of them.
    """
    (votes, deviations), links = np.zeros((2, len(audio))), []
    distinct = np.sort(list({row[:: _PROBES**2].tobytes(): n for n, row in reversed(list(enumerate(audio)))}.values()))
    for part in np.array_split(audio, -(-audio.shape[1] // (_PART * STEP)), axis=1):
        if part.shape[1] > 2 * _PROBES * STEP:
            part = np.hstack([each[:, : 2 * STEP] for each in np.array_split(part, _PROBES, axis=1)])
        block = Block.of(np.ascontiguousarray(part))
        verdict = microphones.inspect(block, slice(0, len(block.centres)), distinct)
        votes[distinct] += ~np.isin(distinct, list(verdict.faults))
        members = np.array([np.isin(np.arange(len(audio)), array.channels) for array in verdict.arrays])
        links.append(members.T @ members)
        if block.sounding.any():
            deviations += np.log(block.band_powers.mean(1)[:, block.sounding] + floors.POWER).std(1)
    votes *= deviations >= _STEADY * deviations.max()
    devices = connected_components(np.mean(links, 0) > _LINKED, directed=False)[1]
    return np.flatnonzero(votes >= min(max(np.sort(votes)[-2], 1), votes.max())), devices


def _chosen(working: np.ndarray, devices: np.ndarray) -> np.ndarray:
    """At most eight microphones. Of several arrays each gives two or more, since a lone one has no direction."""
    arrays = [rows for device in np.unique(devices) if len(rows := working[devices[working] == device]) > 1]
    if len(arrays) < 2 or len(working) <= _MOST_MICROPHONES:
        return _spread(working, np.arange(len(devices)), _MOST_MICROPHONES)
    taken = np.linspace(0, len(arrays) - 1, min(len(arrays), _MOST_MICROPHONES // 2)).round().astype(int)
    return np.sort(np.hstack([_spread(arrays[n], arrays[n], _MOST_MICROPHONES // len(taken)) for n in taken]))


def _spread(working: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Of too many microphones, those spread evenly over the ``rows``: the same in every block that has them."""
    even = rows[np.linspace(0, len(rows) - 1, count).round().astype(int)]
    return np.sort(working[np.argsort(~np.isin(working, even), kind="stable")[:count]])


def _in_step(reader: Reader, audio: np.ndarray, origin: int, channels: np.ndarray, devices: np.ndarray) -> np.ndarray:
    """The audio, with each further array moved to the first channel's time."""
    for device in set(devices.tolist()) - {devices[0]}:
        rows = channels[devices == device]
        if len(rows) > 1 and abs(lag := clocks.lag(audio[channels[0]], audio[rows[0]])) > _NEAR:
            audio = audio.copy()
            audio[rows] = reader.read_beside(audio, origin, rows, origin + lag, origin + lag + audio.shape[1])
    return audio
