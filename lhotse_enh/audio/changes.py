"""When microphones die, drop out, return or change their gain.

Low frequencies reach all microphones of an array at about one level, wherever the source is. So a microphone
whose level there moves against the others' has changed, or is somebody's own, as a headset is. So has one whose
whole spectrum parts from theirs.
"""

from typing import NamedTuple

import numpy as np

from lhotse_enh.audio.block import BAND_HERTZ, FRAME, Block
from lhotse_enh.audio.stretches import runs
from lhotse_enh.dsp import maps
from lhotse_enh.dsp.mel import SAMPLING_RATE

_BANDS = slice(*np.searchsorted(BAND_HERTZ, (100, 5000)))
_LOW = slice(int(np.searchsorted(BAND_HERTZ[_BANDS], 900)))  # of those
_DECIBELS = float(10 / np.log(10))
_UNLIKE = 12.0  # dB, on average over the bands; an array's microphones stay within 8 of each other
STEP = 13.0  # dB; a head's shadow moves the level less
_GAP = 30.0  # dB; so large a step counts even if it lasts one frame
_SILENT = -65.0  # dB at unit level
_LASTING = 5  # frames over which a smaller step must hold
_MARGIN = round(0.8 * SAMPLING_RATE / FRAME)  # round a change: twice this is enough for a method to work on


class Period(NamedTuple):
    start: int  # frames
    stop: int
    unsteady: np.ndarray  # (microphones,) bool: those that change during it


def periods(block: Block) -> list[Period]:
    """Consecutive periods that cover the block. Each change lies well inside one, and marks its microphone."""
    count, _, frames = block.band_powers.shape
    if not (changed := _changes(block)).any():
        return [Period(0, frames, np.zeros(count, bool))]
    near = np.convolve(changed.any(0), np.ones(2 * _MARGIN + 1))[_MARGIN:-_MARGIN] > 0
    found: list[Period] = []
    done = 0
    for start, stop in runs(near, bridge=2 * _MARGIN):
        start, stop = 0 if start < 2 * _MARGIN else start, frames if stop > frames - 2 * _MARGIN else stop
        found += [Period(done, start, np.zeros(count, bool)), Period(start, stop, changed[:, start:stop].max(1))]
        done = stop
    return [period for period in (*found, Period(done, frames, np.zeros(count, bool))) if period.start < period.stop]


def low_levels(band_powers: np.ndarray) -> np.ndarray:
    """(microphones, frames), in dB."""
    return _band_levels(band_powers)[:, _LOW].mean(1)


def stand_out(band_powers: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Flags those of an array's microphones whose few frames are far off in level, or hold another sound altogether."""
    gaps = _against_the_others(_band_levels(band_powers) + 20 * np.log10(abs(gains))[:, None, None])
    low = gaps[:, _LOW]
    return (abs(low.sum((1, 2))) > STEP * low[0].size) | (abs(gaps).sum((1, 2)) > _UNLIKE * gaps[0].size)


def _band_levels(band_powers: np.ndarray) -> np.ndarray:
    levels = maps.log(band_powers.reshape(-1, band_powers.shape[2]), _DECIBELS, 0.0)
    return levels.reshape(band_powers.shape)[:, _BANDS]


def _changes(block: Block) -> np.ndarray:
    """(microphones, frames) bool: where a microphone leaves its usual place among the others, or regains it."""
    sounding = np.flatnonzero(block.sounding)
    changed = np.zeros(block.band_powers.shape[::2], bool)
    if len(sounding) < 2 * _LASTING:
        return changed
    bands = _band_levels(block.band_powers)
    bands = bands.take(sounding, 2) if len(sounding) < bands.shape[2] else bands
    levels = bands[:, _LOW].sum(1) / _LOW.stop
    alive = (levels != levels[:, :1]).any(1).nonzero()[0]  # one that is dead throughout is no measure for the others
    if len(alive) < 2:
        return changed
    bands, levels = (bands[alive], levels[alive]) if len(alive) < len(bands) else (bands, levels)
    if (away := _off_in_level(levels) | _unlike(bands, levels)).any():
        changed[np.ix_(alive, sounding[1:])] = away[:, 1:] != away[:, :-1]
    return changed


def _off_in_level(levels: np.ndarray) -> np.ndarray:
    silent, levels = levels < _SILENT, levels - _middle(levels, 1)
    offsets = _against_the_others(levels)
    offsets -= _middle(offsets, 1)
    if np.abs(offsets).max() < STEP:
        return np.zeros_like(silent)
    away = (np.abs(_lasting(offsets)) > STEP) | (np.abs(offsets) > _GAP)
    if len(levels) > 3:  # microphones that move together are a device that hears the room in its own way
        for index in np.flatnonzero(away.any(1)):
            gaps = np.abs(np.delete(levels, index, 0) - levels[index])[:, away[index]].mean(1)
            away[index] &= silent[index] | (gaps.min() > STEP / 2)
    return away


def _unlike(bands: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Where a microphone's spectrum is like neither of its neighbours', whatever their levels."""
    shapes, previous = bands - levels[:, None], np.arange(-1, len(bands) - 1)
    shapes -= shapes[previous]
    gaps = np.abs(shapes, out=shapes).sum(1) / shapes.shape[1]
    gaps[previous] = np.minimum(gaps[previous], gaps)
    if gaps.max() <= _UNLIKE:
        return np.zeros(gaps.shape, bool)
    return _lasting(gaps) > _UNLIKE


def _against_the_others(levels: np.ndarray) -> np.ndarray:
    return levels - (_middle(levels, 0) if len(levels) > 2 else levels[::-1])


def _lasting(values: np.ndarray) -> np.ndarray:
    """A running median."""
    padded = np.pad(values, ((0, 0), (_LASTING // 2,) * 2), "reflect")
    return np.median(np.lib.stride_tricks.sliding_window_view(padded, _LASTING, 1), axis=2)


def _middle(values: np.ndarray, axis: int) -> np.ndarray:
    """The upper median, which unlike the mean of two is always a level that occurred."""
    index, values = values.shape[axis] // 2, values.copy()
    values.partition(index, axis)
    return values.take([index], axis)
