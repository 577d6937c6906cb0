"""The clock and the yardstick."""

from collections.abc import Callable
from pathlib import Path
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage

import numpy as np
import pyroomacoustics

from lhotse_enh import read_cuts
from recipes.common.judges import RATE
from recipes.common.scenes import samples_of


def cpu_seconds(function: Callable[..., object], *arguments: object) -> float:
    """Child processes count, once they have ended."""

    def now() -> float:
        return sum(usage.ru_utime + usage.ru_stime for usage in map(getrusage, (RUSAGE_SELF, RUSAGE_CHILDREN)))

    start = now()
    function(*arguments)
    return now() - start


def auxiva(audio: np.ndarray) -> np.ndarray:
    spectra = pyroomacoustics.transform.stft.analysis(audio.T.astype(float), 2048, 512, win=pyroomacoustics.hann(2048))
    return pyroomacoustics.bss.auxiva(spectra, n_iter=30)


def material(source: Path, seconds: float) -> np.ndarray:
    """So much of the input's first two channels end to end, at 16 kHz; a short input is repeated."""
    parts, length = [], round(seconds * RATE)
    for cut in read_cuts(source):
        parts.append(samples_of(cut)[:2].T)
        if sum(map(len, parts)) >= length:
            break
    return np.ascontiguousarray(np.resize(np.concatenate(parts), (length, 2)).T)
