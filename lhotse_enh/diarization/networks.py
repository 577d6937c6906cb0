"""The two small networks that make diarization's decisions, and their file. ``recipes/diarization`` fits them.

Neither hears audio. They take measures that need no geometry, and stand where thresholds on those would: what counts
as alike, or as talking, depends on the array, the room and the amount of speech, and so has to be a probability.
"""

import functools
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from lhotse_enh.diarization.likeness import NUM_MEASURES
from lhotse_enh.models import archive

NUM_CUES = 22
_DILATIONS = (1, 2, 4, 8, 1)
REACH = sum(_DILATIONS)  # steps on either side that the activity network looks at
_KIND = "diarization"
_LINKING_WIDTH, _ACTIVITY_WIDTH = 64, 24


class Deciders(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linking = nn.Sequential(
            nn.BatchNorm1d(NUM_MEASURES, affine=False),
            nn.Linear(NUM_MEASURES, _LINKING_WIDTH),
            nn.SiLU(),
            nn.Dropout(0.3),
            nn.Linear(_LINKING_WIDTH, 1),
        )
        width = _ACTIVITY_WIDTH
        self.stem, self.head = nn.Conv1d(NUM_CUES, width, 1), nn.Conv1d(width, 1, 1)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 3, dilation=step, padding=step) for step in _DILATIONS)

    def forward(self, cues: Tensor) -> Tensor:
        """(speakers, ``NUM_CUES``, steps) to the (speakers, steps) log odds that each is in a turn."""
        state = self.stem(cues)
        for layer in self.layers:
            state = state + layer(state.relu())
        return self.head(state.relu())[:, 0]

    @torch.inference_mode()
    def talking(self, cues: np.ndarray) -> np.ndarray:
        """``forward``, as probabilities."""
        return self(torch.from_numpy(cues)).sigmoid().numpy()

    @torch.inference_mode()
    def same_speaker(self, measures: np.ndarray) -> np.ndarray:
        """(pairs, ``NUM_MEASURES``) to the probability that each pair of clusters is one speaker."""
        return self.linking(torch.from_numpy(measures))[:, 0].sigmoid().numpy()

    def save(self, path: Path) -> None:
        archive.write(path, _KIND, {}, {name: value.float().numpy() for name, value in self.state_dict().items()})

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """Read a file, or the bundled weights."""
        with archive.read(path, _KIND) as (_, weights), torch.random.fork_rng(devices=()):
            deciders = cls().eval()
            deciders.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
            return deciders


bundled = functools.cache(Deciders.load)
