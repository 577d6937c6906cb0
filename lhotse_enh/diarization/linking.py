"""Agglomerative clustering of places into speakers, the surest pair first."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from lhotse_enh.diarization.clusters import Cluster
from lhotse_enh.diarization.likeness import Likeness, Pair

Judge = Callable[[np.ndarray], np.ndarray]  # from the measures of pairs to the probability that each is one speaker


class Linker:
    """Clusters, and for each pair of them the probability of being one speaker."""

    def __init__(self, clusters: Sequence[Cluster], judge: Judge) -> None:
        self.clusters, self._judge, self.likeness = list(clusters), judge, Likeness(clusters)
        self.same: dict[Pair, float] = {}
        self._score(list(combinations(clusters, 2)))

    def merge(self, pair: Pair) -> Cluster:
        merged = pair[0] + pair[1]
        self.drop(*pair)
        self._score([(other, merged) for other in self.clusters])
        self.clusters.append(merged)
        return merged

    def drop(self, *gone: Cluster) -> None:
        self.clusters = [cluster for cluster in self.clusters if cluster not in gone]
        self.same = {pair: value for pair, value in self.same.items() if pair[0] not in gone and pair[1] not in gone}

    def link(self, surer_than: float, at_most: int, at_least: int = 1) -> None:
        """Merge while a pair is that sure or there are too many clusters."""
        while len(self.clusters) > at_least:
            pair = max(self.same, key=self.same.__getitem__)
            if self.same[pair] <= surer_than and len(self.clusters) <= at_most:
                return
            self.merge(pair)

    def _score(self, pairs: list[Pair]) -> None:
        if pairs:
            self.same.update(zip(pairs, self._judge(self.likeness(pairs)).tolist(), strict=True))
