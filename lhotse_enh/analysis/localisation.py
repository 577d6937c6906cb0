"""Where speech comes from: CSP (GCC-PHAT) over the bins that a small network takes for speech.

A direction is one delay a microphone, so no geometry is needed.
"""

from dataclasses import dataclass

import numpy as np

from lhotse_enh.analysis.delays import LAG_STEP, LAGS, ZERO_LAG, locate, skirts, to_lags
from lhotse_enh.analysis.plan import ONE_TALKER, SAME_PLACE, same_place
from lhotse_enh.analysis.presence import Presence
from lhotse_enh.audio.block import FRAME, Block
from lhotse_enh.dsp import coherence, floors
from lhotse_enh.dsp.compiled import f32

WINDOW = 3200  # samples in one step of a track
BRIEF = 10  # windows; in so few, neither following a talker's sway nor listening to each direction gains anything
_MAX_TALKERS = 8
_SWAY = 6  # lags either way in which a talker's peak is sought
_APART = 2.5  # lags; a direction that is nearer to a talker's is that talker's
_MEMORY = 0.4  # a neighbouring window's weight in a track
_STEADY = 4.0  # how much more a peak must drift than jitter, in variance, to count as movement
_NOTABLE = 0.1  # the share of the speech from which a direction counts as another talker
_FRONT_BONUS = 2.5  # in amplitude: a chance second voice is seldom in front, and whoever addresses a device mostly is
_SAME = 0.7  # two directions whose peaks overlap by more are one talker
_RIDGE = 0.1  # keeps the least squares between close directions stable
_NEW_TALKER = 0.5  # what one more direction must explain, in windows of the loudest talker's typical speech
_FEWEST = 3  # windows that a main talker counts as having at least
ACTIVE = 0.35  # the activity from which a talker is surely speaking
_CONTESTED = 0.3  # of the main talker's windows in which another is active too: the wrong one may be leading


@dataclass(frozen=True)
class Talkers:
    """The directions that speech came from, the main talker's first."""

    delays: np.ndarray  # (talkers, microphones) seconds, 0 at the first microphone
    activity: np.ndarray  # (talkers, windows): about 1 in clear speech from there, and 0 with none
    shares: np.ndarray  # (talkers,) of the speech, by loudness
    csp: np.ndarray  # (microphones - 1, windows, lags)
    loudness: np.ndarray  # (windows,) of the speech from anywhere
    strength: float = 1.0  # the CSP of clear speech

    def activity_at(self, delays: np.ndarray) -> np.ndarray:
        """(windows,) for any direction, with what the talkers' peaks add there."""
        lags = np.rint((delays[1:] - delays[0]) / LAG_STEP + ZERO_LAG).astype(int).clip(0, len(LAGS) - 1)
        return np.maximum(_heights(self.csp, lags), 0) / self.strength

    def track(self, places: np.ndarray, alone: np.ndarray | None = None, wary: bool = False) -> np.ndarray | None:
        """(windows, microphones): the delays of one talker near (places, microphones), or None if they sit still.

        Each window's own CSP peak wanders in noise too, but from one window to the next. Movement is slower.
        If ``alone`` flags the windows in which only this talker speaks, only they count. A ``wary`` search
        stays clear of the other directions, lest it turn to somebody who is not wanted.
        """
        if len(places) == 1 and len(self.loudness) <= BRIEF:
            return None
        pairs, windows = np.arange(len(self.csp))[:, None], np.arange(self.csp.shape[1])
        places = places - places[:, :1]
        sway = self._room(places) if wary else _SWAY
        lags = np.searchsorted(LAGS, places[:, 1:] - 1e-9).clip(sway, len(LAGS) - sway - 1)
        near = self.csp[pairs, :, lags[..., None] + np.arange(-sway, sway + 1)]  # (places, pairs, lags, windows)
        heights = near.max(2).sum(1) / len(pairs)
        nearest = heights.argmax(0)
        weights = heights.max(0, initial=0).astype(float) ** 3 * (True if alone is None else alone) + 1e-100
        peaks = LAGS[lags[nearest] + near.argmax(2)[nearest, :, windows] - sway]
        smoothing = weights * _MEMORY ** np.abs(windows[:, None] - windows)
        slow = smoothing / smoothing.sum(1, keepdims=True) @ peaks
        shares = weights / weights.sum()
        drift, jitter = ((shares @ gap**2).max() for gap in (slow - shares @ slow, peaks - slow))
        moves = drift > max(_STEADY * jitter, (SAME_PLACE / 4) ** 2) or (len(places) > 1 and alone is None)
        return np.hstack([0 * slow[:, :1], slow]) if moves and weights.max() > 1e-50 else None

    def _room(self, places: np.ndarray) -> int:
        """The lags either way that stay clear of the other directions."""
        gaps = np.abs(self.delays[:, None] - places).max(2).min(1) / LAG_STEP
        return int(np.min(gaps[(gaps > _APART) & (self.shares > _NOTABLE)] / 2 - 1, initial=_SWAY))

    @property
    def contested(self) -> bool:
        """Whether somebody else talks through much of what the main talker says."""
        main = self.activity[0] > ACTIVE
        others = [not same_place(each, self.delays[0], ONE_TALKER) for each in self.delays]
        rest = self.activity[others].max(0, initial=0)
        least = _CONTESTED * max(main.sum(), _FEWEST)  # a reflection is as active as a voice, but never the louder
        return bool(
            (rest > ACTIVE)[main].sum() > least and (rest > np.maximum(self.activity[0], ACTIVE)).sum() > least / 2
        )

    def near(self, delays: np.ndarray) -> np.ndarray:
        """``delays``, and the directions that may be the same talker after moving."""
        others = [
            each for each in self.delays if same_place(each, delays, ONE_TALKER) and not same_place(each, delays, 0.1)
        ]
        return np.array([delays, *others])

    def interferer_of(self, delays: np.ndarray) -> np.ndarray | None:
        others = (other for other, share in zip(self.delays, self.shares, strict=True) if share > _NOTABLE)
        return next((other for other in others if not same_place(other, delays, ONE_TALKER)), None)


def find_talkers(block: Block, presence: Presence) -> Talkers:
    count, weights = len(block.audio), presence.weights
    windows = window_of(len(weights))
    against_first = np.array([(0, other) for other in range(1, count)])
    csp = to_lags(coherence.phase_agreement(block.spectra, weights, against_first, windows, windows[-1] + 1))
    loudness = np.bincount(windows, np.sqrt(presence.mask * presence.powers).sum(0))
    owners, strength = _owners(csp)
    if strength < floors.WEIGHT:
        return Talkers(np.zeros((1, count)), np.zeros((1, csp.shape[1])), np.zeros(1), csp, loudness)
    found = np.bincount(owners).nonzero()[0]
    owners = found.searchsorted(owners)
    if count == 2:  # the one pair has been summed already
        lags = ((owners == np.arange(len(found))[:, None]).astype(f32) @ csp).argmax(2).T
    else:
        lags = locate(block.spectra, weights, owners[windows], len(found))[0][:, 1:]
    heights = _heights(csp, lags)
    if len(lags) > 1:
        lags, heights = _without_skirts(lags, heights, weights.sum(0))
    activity = np.maximum(heights, 0, dtype=float) / strength
    shares = (activity**2 / ((activity**2).sum(0) + 0.02)) @ loudness
    delays = np.zeros((len(lags), count))
    delays[:, 1:] = LAGS[lags]
    order = (-shares * front_bonus(delays)).argsort(kind="stable")
    return Talkers(
        delays[order], activity[order], shares[order] / (shares.sum() + floors.WEIGHT), csp, loudness, strength
    )


def window_of(num_frames: int) -> np.ndarray:
    """The window that each of a block's frames lies in."""
    return np.arange(num_frames) // (WINDOW // FRAME)


def _heights(csp: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """(directions, windows): the pairs' mean CSP at (directions, pairs) ``lags``."""
    return csp[np.arange(len(csp)), :, lags].sum(-2) / len(csp)


def _owners(csp: np.ndarray) -> tuple[np.ndarray, float]:
    """A number for each window's direction, and the CSP of clear speech.

    Directions are added one at a time, each the one that best explains the windows that the others do not.
    The whole block proposes one, as does each window but the first with its neighbours, and the last alone.
    """
    threes = csp[:, :-1] + csp[:, 1:]
    threes[:, :-1] += csp[:, 2:]
    proposals = np.concatenate([csp.sum(1, keepdims=True), threes, csp[:, -1:]], 1)
    offers = _heights(csp, proposals.argmax(2).T)
    peaks = offers.max(0, initial=0)
    strength = float(peaks @ peaks / (peaks.sum() + floors.WEIGHT))
    chosen, explained = list[int](), np.zeros(csp.shape[1], f32)
    while len(chosen) < _MAX_TALKERS:
        gains = np.maximum(offers - explained, 0).sum(1)
        if gains[best := int(gains.argmax())] < _NEW_TALKER * strength and chosen:
            break
        chosen.append(best)
        explained = np.maximum(explained, offers[best])
    return offers[chosen].argmax(0), strength


def _without_skirts(lags: np.ndarray, heights: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One talker's peak has skirts that reach the others' delays. Least squares takes them off the distinct ones."""
    overlap = skirts(weights, lags[:, None] - lags).sum(-1) / lags.shape[1]
    distinct = [index for index, row in enumerate(overlap.tolist()) if max(row[:index], default=0) < _SAME]
    system = overlap[distinct][:, distinct] + _RIDGE * np.eye(len(distinct))
    return lags[distinct], (1 + _RIDGE) * np.linalg.solve(system, heights[distinct])


def front_bonus(delays: np.ndarray) -> np.ndarray:
    """A factor on each direction's loudness: of two who talk at once, the one in front is more likely meant."""
    return np.where(np.abs(delays).max(1) <= SAME_PLACE, _FRONT_BONUS, 1)
