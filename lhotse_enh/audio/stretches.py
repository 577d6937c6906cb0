"""Stretches of time, as (start, stop) in samples or frames."""

from collections.abc import Iterable

import numpy as np

Stretch = tuple[int, int]


def runs(flags: np.ndarray, bridge: int = 0) -> list[Stretch]:
    """Each run of true values. Runs with at most ``bridge`` false values between them are one."""
    padded = np.zeros(len(flags) + 2, bool)
    padded[1:-1] = flags
    edges, found = (padded[1:] != padded[:-1]).nonzero()[0].tolist(), list[Stretch]()
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        found.append((found.pop()[0] if found and start - found[-1][1] <= bridge else start, stop))
    return found


def inside(positions: np.ndarray, stretches: Iterable[Stretch], margin: int = 0) -> np.ndarray:
    """Flags the positions that lie in a stretch or within ``margin`` of one."""
    flags = np.zeros(len(positions), bool)
    for start, stop in stretches:
        flags |= (positions >= start - margin) & (positions < stop + margin)
    return flags
