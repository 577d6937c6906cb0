"""How alike two clusters are in place, in voice and in time: the measures from which the linking network decides.

A talker who shifts 10 cm has new reflections and much the same direct sound. Two people at one angle have the same
direct sound too, but at another strength, in another voice, and at times at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.ndimage import uniform_filter1d

from lhotse_enh.diarization import voice
from lhotse_enh.diarization.clusters import EVIDENCE, HIGH, LOW, SOUND, Cluster
from lhotse_enh.diarization.covariances import NUM_BANDS, in_bands, smooth, whitening
from lhotse_enh.dsp import floors

NUM_MEASURES = 36
_REGIONS = (0, 3, 7)  # the first bands of the low, middle and high frequencies, which are compared apart
_REGION_SIZES = np.diff([*_REGIONS, NUM_BANDS])
_FEW_POINTS = 0.05  # of direct sound in a bin: a covariance of less is shrunk towards white noise
_SYLLABLES = 7  # steps over which activity is smoothed into a talker's being at it
_STRAY = 0.06  # the share of the bins that a place gets by chance while another talks
_LONG = 30.0  # seconds' worth of bins beyond which more speech makes no cluster surer

Pair = tuple[Cluster, Cluster]


@dataclass(frozen=True)
class _Signature:
    """Covariances at unit trace, less white noise, as (bands, values) real."""

    plain: np.ndarray  # averaged over each band
    direct: np.ndarray  # the same once the echoes are made white, which leaves mostly the direct sound
    reflections: np.ndarray  # what that average lost
    steering: np.ndarray  # (bands, microphones) complex: the principal vector of ``direct``
    strengths: list[float]  # the norms of ``direct`` and ``reflections``


class Likeness:
    """Compares clusters of one recording, against the echoes that the given ones were heard in."""

    def __init__(self, clusters: Sequence[Cluster]) -> None:
        self._clusters = list(clusters)
        self._signature, self._whitening = cache(self._signature_of), cache(self._whitening_of)
        self._timing = cache(_timing)

    def __call__(self, pairs: Sequence[Pair]) -> np.ndarray:
        """(pairs, ``NUM_MEASURES``), whichever of a pair comes first."""
        voices = voice.compare(*([cluster.voice for cluster in side] for side in zip(*pairs, strict=True)))
        others = [np.hstack([self._in_place(*pair), self._in_time(*pair), _qualities(*pair)]) for pair in pairs]
        return np.c_[np.stack(list(voices.values()), 1), others].astype(np.float32)

    def _in_place(self, *pair: Cluster) -> np.ndarray:
        shared = tuple(sorted(set(pair[0].channels) & set(pair[1].channels)))
        if len(shared) < 2:
            return np.r_[np.zeros(15), 1]
        a, b = (self._signature(cluster, shared) for cluster in pair)
        aim = np.abs((a.steering.conj() * b.steering).sum(1)) ** 2
        measures = [
            _cosines(a.direct, b.direct, _REGIONS),
            np.log(1.01 - _cosines(a.direct, b.direct, (0,))),
            np.log(1.01 - _cosines(a.plain, b.plain, _REGIONS[1:])),
            _cosines(a.reflections, b.reflections, _REGIONS[:2]),
            np.add.reduceat(aim, _REGIONS) / _REGION_SIZES,
            np.log(np.sort([a.strengths, b.strengths], 0).ravel() + 0.05),
            [1 / len(shared)],
        ]
        return np.concatenate(measures)

    def _whitening_of(self, channels: tuple[int, ...]) -> np.ndarray:
        having = [cluster for cluster in self._clusters if set(channels) <= set(cluster.channels)]
        return whitening(np.sum([_among(cluster.echoes, cluster, channels) for cluster in having], 0))

    def _signature_of(self, cluster: Cluster, channels: tuple[int, ...]) -> _Signature:
        plain, transform = _among(cluster.direct, cluster, channels), self._whitening(channels)
        white = transform @ plain @ transform
        points = np.einsum("fii->f", white).real[:, None, None]
        plain = plain * (points / (np.einsum("fii->f", plain).real[:, None, None] + floors.WEIGHT))
        plain, white = (each - points * np.eye(len(channels)) / len(channels) for each in (plain, white))
        fine = white / (points + _FEW_POINTS) - smooth(white) / (smooth(points) + _FEW_POINTS)
        fine *= np.sqrt(points / (points + 20 * _FEW_POINTS))
        plain, white = (in_bands(each) / in_bands(points + _FEW_POINTS) for each in (plain, white))
        rows = [each.astype(np.complex64).reshape(NUM_BANDS, -1).view(np.float32) for each in (plain, white, fine)]
        strengths = [float(np.linalg.norm(each)) for each in rows[1:]]
        return _Signature(rows[0], rows[1], rows[2], np.linalg.eigh(white)[1][..., -1], strengths)

    def _in_time(self, a: Cluster, b: Cluster) -> np.ndarray:
        """Whether they talk at once, share syllables, and come one after the other, as at a change of seat."""
        (first, middle, spread), (second, other_middle, other_spread) = self._timing(a), self._timing(b)
        common = [(first[start], second[start]) for start in first.keys() & second.keys()]
        x, y = np.concatenate([np.zeros((2, 2, 1)), *common], 2)
        together = np.minimum(x[0], y[0])
        apart = abs(middle - other_middle) / (spread + other_spread + 1)
        syllables = (together * x[1]) @ y[1] / np.sqrt(((together * x[1]) @ x[1]) * ((together * y[1]) @ y[1]) + 1e-4)
        least = min(sum(rows[0].sum() for rows in each.values()) for each in (first, second))
        at_once = together.sum()
        return np.array(
            [bool(common), at_once / (least + 0.3), np.log1p(min(at_once, _LONG)), syllables, np.tanh(apart)]
        )


def _timing(cluster: Cluster) -> tuple[dict[int, np.ndarray], float, float]:
    """Each block's (2, steps) activity and its syllables; and the mean and the deviation of its times, in steps."""
    rows = {}
    for start, track in cluster.tracks.items():
        slow = uniform_filter1d(track[LOW], _SYLLABLES)
        rows[start] = np.stack([(slow - _STRAY).clip(0), track[LOW] - slow])
    times = np.concatenate([start + np.arange(each.shape[1]) for start, each in rows.items()])
    weights = np.concatenate([each[0] for each in rows.values()]) ** 2 + 1e-12
    middle = np.average(times, weights=weights)
    return rows, float(middle), float(np.sqrt(np.average((times - middle) ** 2, weights=weights)))


def _qualities(*pair: Cluster) -> np.ndarray:
    """Of the smaller cluster, then the larger: its size, how much of it is speech, how distinct, and how much alone."""
    rows = []
    for cluster in pair:
        totals = cluster.totals + 1e-3
        speech, alone = totals[LOW] + totals[HIGH], cluster.voice.moments[0, 0]
        size = np.log(min(speech, _LONG))
        rows.append([size, speech / totals[SOUND], np.arcsinh(3 * totals[EVIDENCE] / speech), np.log1p(alone / speech)])
    return np.ravel(sorted(rows))


def _among(covariances: np.ndarray, cluster: Cluster, channels: tuple[int, ...]) -> np.ndarray:
    rows = np.searchsorted(cluster.channels, channels)
    return covariances[:, rows[:, None], rows]


def _cosines(a: np.ndarray, b: np.ndarray, regions: tuple[int, ...]) -> np.ndarray:
    """Between two (bands, values), in each region from one of those bands to the next."""
    ab, aa, bb = np.add.reduceat([np.vecdot(a, b), np.vecdot(a, a), np.vecdot(b, b)], regions, axis=1)
    return ab / np.sqrt(aa * bb + floors.WEIGHT)
