"""A scene in which the other talker falls silent now and then."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from lhotse import Recording
from scipy.ndimage import uniform_filter1d

from recipes.common.judges import RATE
from recipes.common.scenes import Scene, samples_of, save
from recipes.common.stages import digest, stage

STRETCH = (1.0, 3.0)  # the shortest and the longest burst or pause, in seconds
_FADE = RATE // 20


def gate(length: int, rng: np.random.Generator) -> np.ndarray:
    """Ones and zeros by turns, with fades between them. Either may come first."""
    ends = np.cumsum(rng.uniform(*STRETCH, size=int(length / RATE / STRETCH[0]) + 1))
    turn = np.searchsorted(ends, np.arange(length) / RATE) + rng.integers(2)
    return uniform_filter1d((turn % 2).astype(np.float32), _FADE)


def with_pauses(work: Path, scene: Scene) -> Scene:
    """Whatever is not the clean target is gated."""

    def write(folder: Path) -> None:
        for index, each in enumerate(scene.utterances):
            target = samples_of(each.clean)
            rest = (samples_of(each.cut) - target) * gate(target.shape[1], np.random.default_rng(index))
            save(folder / f"{index}.wav", target + rest)

    key = digest(scene.key, STRETCH, _FADE)
    folder, _ = stage(work / "factorial", "pauses", key, write)
    cuts = (Recording.from_file(folder / f"{index}.wav").to_cut() for index in range(len(scene.utterances)))
    utterances = [replace(each, cut=cut) for each, cut in zip(scene.utterances, cuts, strict=True)]
    return Scene(f"{scene.name} with pauses", utterances, key)
