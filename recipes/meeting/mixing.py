"""Meetings of two speakers, mixed from single utterances and measured room responses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from lhotse import CutSet, SupervisionSegment
from lhotse.cut import Cut
from scipy.signal import oaconvolve

from lhotse_enh import InputError, read_cuts
from recipes.common.judges import RATE
from recipes.common.scenes import Scene, Utterance, samples_of, save

PAUSE = 0.3  # seconds between turns that do not overlap
LEVEL_SPREAD = 2.0  # dB either way
_LEVEL = 0.03
_NUM_NOISES = 3


@dataclass(frozen=True)
class Room:
    """(microphones, taps) responses from the two seats and from everywhere else, and mono noise to play there."""

    seats: list[np.ndarray]
    elsewhere: list[np.ndarray]
    noises: list[np.ndarray]

    @classmethod
    def read(cls, rirs: Path, seats: Sequence[str], mics: Sequence[int], noise: Path) -> Self:
        responses = {cut.id: samples_of(cut) for cut in read_cuts(rirs)}
        if not set(seats) < set(responses) or len(set(seats)) < 2:
            raise InputError(
                f"{rirs}: holds {', '.join(responses)}; name two of them with --seats, and leave one more for the noise"
            )
        count = min(map(len, responses.values()))
        if max(mics) >= count or len(set(mics)) < 2:
            raise InputError(f"{rirs}: has {count} microphones; give --mics two of 0 to {count - 1}")
        noises = [clip for cut in read_cuts(noise) if (clip := samples_of(cut)[0]).any()]
        if not noises:
            raise InputError(f"{noise}: is all silence; give some noise")
        heard = {name: response[list(mics)] for name, response in responses.items()}
        return cls([heard.pop(seat) for seat in seats], list(heard.values()), noises)

    def noise(self, length: int, rng: np.random.Generator) -> np.ndarray:
        """Clips end to end, from a few places at once, at unit level."""
        total = 0
        for place in rng.integers(len(self.elsewhere), size=_NUM_NOISES):
            clips = [_unit(self.noises[index]) for index in rng.permutation(len(self.noises))]
            total += _heard(np.resize(np.concatenate(clips), length), self.elsewhere[place])
        return _unit(total)


def conversations(speech: Scene) -> Iterator[list[Utterance]]:
    """Speakers with about as many utterances are paired, and alternate until one of them runs out."""
    by_speaker: dict[str, list[Utterance]] = {}
    for each in speech.utterances:
        by_speaker.setdefault(each.speaker, []).append(each)
    if len(by_speaker) < 2:
        raise InputError(f"{speech.name}: has one speaker; give two or more, in supervisions or as SPEAKER-... ids")
    ranked = sorted(by_speaker.values(), key=len, reverse=True)
    for first, second in zip(ranked[::2], ranked[1::2], strict=False):
        yield [each for pair in zip(first, second, strict=False) for each in pair] + first[len(second) :][:1]


def mix(folder: Path, talks: Sequence[Sequence[Utterance]], room: Room, overlap: float, snr: float) -> None:
    """Writes ``cuts.jsonl.gz``, and ``alone.jsonl.gz``: every turn in the same noise, without the other speaker.

    A negative ``overlap`` is a pause. No turn is overlapped for more than half its length from either side.
    """
    meetings, alone = [], []
    for number, turns in enumerate(talks):
        rng = np.random.default_rng(number)
        gains = 10 ** (rng.uniform(-LEVEL_SPREAD, LEVEL_SPREAD, len(turns)) / 20)
        voices = [gains[n] * _heard(samples_of(each.cut)[0], room.seats[n % 2]) for n, each in enumerate(turns)]
        lengths = np.array([voice.shape[1] for voice in voices])
        shared = np.minimum(round(overlap * RATE), np.minimum(lengths[:-1], lengths[1:]) // 2)
        starts = np.cumsum([0, *(lengths[:-1] - shared)])
        noise = 10 ** (-snr / 20) * room.noise(starts[-1] + lengths[-1], rng)
        total, supervisions, name = noise.copy(), [], f"meeting{number}"
        for n, (each, voice, start, length) in enumerate(zip(turns, voices, starts, lengths, strict=True)):
            total[:, start : start + length] += voice
            turn = f"{name}-{n:03}"
            own = save(folder / "alone" / f"{turn}.wav", _LEVEL * (voice + noise[:, start : start + length]))
            alone.append(_supervised(own, [_supervision(turn, turn, 0, length, each)]))
            supervisions.append(_supervision(turn, name, start, length, each))
        meetings.append(_supervised(save(folder / "audio" / f"{name}.wav", _LEVEL * total), supervisions))
    CutSet.from_cuts(meetings).to_file(folder / "cuts.jsonl.gz")
    CutSet.from_cuts(alone).to_file(folder / "alone.jsonl.gz")


def _supervision(name: str, recording: str, start: int, length: int, said: Utterance) -> SupervisionSegment:
    return SupervisionSegment(
        name, recording, int(start) / RATE, int(length) / RATE, [0, 1], said.text, speaker=said.speaker
    )


def _supervised(cut: Cut, supervisions: list[SupervisionSegment]) -> Cut:
    cut.supervisions = supervisions
    return cut


def _heard(source: np.ndarray, response: np.ndarray) -> np.ndarray:
    return _unit(oaconvolve(source[None], response, axes=1)[:, : len(source)])


def _unit(samples: np.ndarray) -> np.ndarray:
    return samples / (samples.std() + 1e-12)
