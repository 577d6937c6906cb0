"""Stretches of time, as (start, stop) in samples or frames."""

from collections.abc import Iterable

import numpy as np

Stretch = tuple[int, int]


def runs(flags: np.ndarray, bridge: int = 0) -> list[Stretch]:
    """Each run of true values. Runs with at most ``bridge`` false values between them are one."""
    true = np.flatnonzero(flags)
    if not len(true):
        return []
    breaks = np.flatnonzero(true[1:] - true[:-1] > bridge + 1)
    return list(
        zip([int(true[0]), *true[breaks + 1].tolist()], [*(true[breaks] + 1).tolist(), int(true[-1]) + 1], strict=True)
    )


def inside(positions: np.ndarray, stretches: Iterable[Stretch], margin: int = 0) -> np.ndarray:
    """Flags the positions that lie in a stretch or within ``margin`` of one."""
    flags = np.zeros(len(positions), bool)
    for start, stop in stretches:
        flags |= (positions >= start - margin) & (positions < stop + margin)
    return flags
