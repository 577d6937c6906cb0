"""Speech and noise in memory, and the part of them that is held out."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import soxr
from lhotse.cut import Cut

from lhotse_enh import InputError, read_cuts
from lhotse_enh.corpus import load_audio
from recipes.common.report import PATH
from recipes.network.noises import RATE

_HELD_OUT_EVERY = 10
_LONGEST = 600.0  # seconds taken of one cut


class Split(NamedTuple):
    training: list[np.ndarray]
    held_out: list[np.ndarray]


def options[Main: Callable](main: Main) -> Main:
    """``--speech``, ``--noise`` and ``--hours``, for ``splits``."""
    hours = click.option(
        "--hours", type=click.FloatRange(0), default=20.0, help="The most audio to load.  [default: 20]"
    )
    speech, noise = (
        click.option(name, required=True, multiple=True, type=PATH, help=f"{what}: any INPUT. May be repeated.")
        for name, what in (("--speech", "Clean speech"), ("--noise", "Noise"))
    )
    return speech(noise(hours(main)))


def splits(paths: Sequence[Path], hours: float, by_speaker: bool) -> list[Split]:
    """Of each corpus. They share the ``hours`` evenly."""
    return [split(load(path, hours / len(paths), by_speaker), path) for path in paths]


def speaker_of(cut: Cut) -> str:
    """A cut with no supervised speaker belongs to the one named before the first hyphen of its id."""
    return next((each.speaker for each in cut.supervisions if each.speaker), cut.id.partition("-")[0])


def load(path: Path, hours: float, by_speaker: bool) -> dict[str, np.ndarray]:
    """Up to ``hours`` of first channels, an array a speaker or a cut."""
    cuts, groups, total = list(read_cuts(path)), defaultdict(list), 0.0
    for index in np.random.default_rng(0).permutation(len(cuts)):
        cut, duration = cuts[index], min(cuts[index].duration, _LONGEST)
        audio = soxr.resample(load_audio(cut, 0.0, duration)[0], cut.sampling_rate, RATE)
        if not np.isfinite(audio).all():
            raise InputError(f"{cut.id} holds NaN or infinity; leave it out")
        if audio.any():
            groups[speaker_of(cut) if by_speaker else cut.id].append(audio)
        if (total := total + duration) >= 3600 * hours:
            break
    return {name: np.concatenate(parts) for name, parts in groups.items()}


def held_out(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: zlib.crc32(name.encode()))[::_HELD_OUT_EVERY]


def split(audio: Mapping[str, np.ndarray], source: Path) -> Split:
    if len(audio) < 2:
        raise InputError(f"{source}: a tenth of the speakers or noise clips is held out, so give two or more")
    held = held_out(audio)
    return Split([each for name, each in audio.items() if name not in held], [audio[name] for name in held])
