"""Whom to keep in a stream, from running sums of the CSP."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lhotse_enh.analysis.delays import LAGS, ZERO_LAG, height, is_direction, pair_csp, peak
from lhotse_enh.analysis.plan import ONE_TALKER, SAME_PLACE, distance, same_place
from lhotse_enh.analysis.targets import SIDES

_RECENT = 0.85  # what is left of the CSP of the moment after a frame: it lasts about a syllable
_PLACE = 3.0  # a talker's own CSP holds about so much weight, a second or two of clear speech
_AUDIBLE = 0.05  # the least recent weight that has a direction
_DISTINCT = 0.22  # phase agreement; in a syllable, the harmonics on a channel out of step reach less by chance
_TAKES_OVER = 2.0  # how much higher another direction's CSP must be than the present talker's
_INSISTS = 8  # frames for which it must be so; the guarantee covers them
_MOST_TALKERS = 8  # that are remembered


@dataclass(eq=False)
class Talker:
    lags: np.ndarray  # (microphones,) indices into LAGS
    csp: np.ndarray | float = 0.0  # (pairs, lags)

    @property
    def delays(self) -> np.ndarray:
        return LAGS[self.lags]


class Tracker:
    """``talker`` is the one to aim at. A given direction stays as it is, and a side admits only its own talkers."""

    def __init__(self, target: str | Sequence[float], given: np.ndarray) -> None:
        self._side = SIDES.get(target, 0) if isinstance(target, str) else 0
        self._fixed = None if self._side or target == "auto" else given
        self.talker = Talker(np.full(len(given), ZERO_LAG))
        self.known: list[Talker] = []
        self._csp: np.ndarray | float = 0.0
        self._weight, self._challenged = 0.0, 0
        self._source: np.ndarray | None = None  # the delays of the speech of the moment
        self._distinct = False

    @property
    def delays(self) -> np.ndarray:
        return self.talker.delays if self._fixed is None else self._fixed

    @property
    def wanted(self) -> bool | None:
        """Whether the speech of the moment comes from where the user wants it, or None if that cannot be told."""
        if self._fixed is None and not self._side:
            return True
        if self._source is not None and same_place(self._source, self.delays, ONE_TALKER / 2):
            return True
        return False if self._source is not None and self._distinct else None

    def update(self, spectra: np.ndarray, weights: np.ndarray) -> None:
        """With the next (microphones, frames, bins), and their (frames, bins) weights as speech."""
        new, weight = pair_csp(spectra, weights, np.zeros(len(weights), int), 1)[:, 0], float(weights.sum())
        kept = _RECENT ** len(weights)
        self._csp, self._weight = (csp := kept * self._csp + new), kept * self._weight + weight
        lags, top = peak(csp, len(spectra))
        self._source = LAGS[lags] if self._weight > _AUDIBLE and is_direction(csp, top, self._weight) else None
        self._distinct = top > _DISTINCT * self._weight
        if self._source is None or self._fixed is not None:
            return
        if self._side and self._source[-1] * self._side <= SAME_PLACE / 2:
            return
        if self.known and same_place(self._source, self.delays, ONE_TALKER):
            self._challenged = 0
        elif not self.known or top > _TAKES_OVER * height(csp, self.talker.lags):
            self._challenged += len(weights)
            if self.known and self._challenged < _INSISTS:
                return
            self._turn_to(lags)
            new = csp
        else:
            return
        self.talker.csp = own = self.talker.csp * max(1 - weight / _PLACE, 0.5) + new
        self.talker.lags = peak(own, len(spectra))[0]

    def _turn_to(self, lags: np.ndarray) -> None:
        near = [each for each in self.known if same_place(each.delays, LAGS[lags], ONE_TALKER / 2)]
        self.talker = min(near, key=lambda each: float(distance(each.delays, LAGS[lags])), default=Talker(lags))
        self.known = [self.talker, *(each for each in self.known if each is not self.talker)][:_MOST_TALKERS]
        self._challenged = 0
