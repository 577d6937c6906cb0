"""What the networks learn from: each meeting, and stretches of it as short cuts and poorer recordings would be."""

from dataclasses import replace

import numpy as np
import soxr

from lhotse_enh.audio.excerpt import Excerpt, Turn
from lhotse_enh.audio.reading import Reader
from lhotse_enh.diarization.blocks import surveys
from lhotse_enh.diarization.clusters import STEP
from recipes.common.judges import RATE
from recipes.diarization.fitting import Surveyed
from recipes.diarization.mixing import Meeting

_TRIES = 20  # to find two stretches with no talker in common


def surveyed(audio: np.ndarray, turns: list[Turn], rate: int = RATE) -> Surveyed:
    audio = np.ascontiguousarray(audio if rate == RATE else soxr.resample(audio.T, RATE, rate).T)
    return Surveyed(list(surveys(Reader(Excerpt.whole(audio, rate), RATE))), turns)


def examples(mixed: Meeting, number: int) -> list[Surveyed]:
    """The meeting; a stretch of it; and, if there are such, two stretches of different talkers heard at once.

    Stretches are every other time on two microphones, and now and then on one. Some audio is cut off at 4 kHz.
    """
    rng, count = np.random.default_rng(number), len(mixed.audio)
    rows = [0, 0] if number % 16 == 1 else [0, count // 2] if number % 2 else list(range(count))

    def stretch(length: int) -> tuple[np.ndarray, list[Turn]]:
        start = int(rng.uniform(0, mixed.audio.shape[1] / RATE - length))
        turns = [Turn(turn.speaker, max(turn.start - start, 0), min(turn.end - start, length)) for turn in mixed.turns]
        return mixed.audio[rows, start * RATE : (start + length) * RATE], [
            turn for turn in turns if turn.start < turn.end
        ]

    found = [
        surveyed(mixed.audio, mixed.turns, RATE // 2 if number % 9 == 4 else RATE),
        surveyed(*stretch(rng.integers(3, 20)), RATE // 2 if number % 7 == 0 else RATE),
    ]
    for length in rng.integers(3, 12, _TRIES):
        (audio, turns), (other_audio, other_turns) = stretch(length), stretch(length)
        names, other_names = ({turn.speaker for turn in each} for each in (turns, other_turns))
        if names and other_names and names.isdisjoint(other_names) and len(names | other_names) < 4:
            envelopes = dict.fromkeys(names, _envelope(audio)) | dict.fromkeys(other_names, _envelope(other_audio))
            return [*found, replace(surveyed(audio + other_audio, turns + other_turns), envelopes=envelopes)]
    return found


def _envelope(audio: np.ndarray) -> np.ndarray:
    return np.diff(audio[0], prepend=0).reshape(-1, STEP).std(1)
