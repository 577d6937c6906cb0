"""Meetings of four who take turns and talk over each other. The order of the random draws is part of each scene."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
from scipy.signal import fftconvolve, lfilter

from lhotse_enh import InputError
from lhotse_enh.corpus.rttm import rttm_line
from recipes.common.judges import RATE
from recipes.scenes import rooms
from recipes.scenes.material import CLIP, Material, Speech, amplitude, noise_stream, read

SCENES = {"table": (rooms.table, 11), "puck": (rooms.puck, 12), "scattered": (rooms.scattered, 13)}  # with seeds

_TURNS = 6, 20  # the fewest and the most in a meeting
_OVERLAPPING = 0.7  # the share of the turns that begin before the last has ended
_BREATH = RATE // 4  # the least pause between two turns of one speaker
_LATE = 0.06 * RATE  # a response is diffuse from this tap on
_SELF_NOISE = 0.01  # of a microphone, against speech at unit level
_DRIFT, _OFFSET = 30e-6, 0.025  # the most by which a device's clock is off, in rate and in seconds

Cast = list[tuple[int, Speech]]  # each turn's seat and utterance, in order


class Meeting(NamedTuple):
    audio: np.ndarray  # (microphones, samples)
    turns: list[tuple[Speech, int, np.ndarray]]  # each with its first sample, and dry


def mix(material: Material, layout: rooms.Layout, seed: int) -> Iterator[Meeting]:
    rng, clips = np.random.default_rng(seed), material.clips("dev")
    casts = _casts(rng, material.speech("speech/dev"))
    if not casts:
        raise InputError(
            f"{material.root / 'speech/dev'}: too little for a meeting of three speakers and {_TURNS[0]} turns; "
            "add utterances, with ids that begin with their speaker and a hyphen"
        )
    for cast in casts:
        room = rooms.simulate(layout, rng)
        audio, turns = _talk(rng, cast, room)
        audio += _background(rng, clips, room.noises, audio.shape[1]) * amplitude(-rng.uniform(10, 20))
        audio *= amplitude(rng.uniform(-1.5, 1.5, (len(audio), 1)))
        audio += rng.standard_normal(audio.shape) * _SELF_NOISE
        for device in range(1, room.devices[-1] + 1):
            audio[room.devices == device] = _on_own_clock(rng, audio[room.devices == device])
        yield Meeting(0.5 * audio / np.abs(audio).max(), turns)


def write(folder: Path, meetings: Iterator[Meeting]) -> None:
    recordings, supervisions = [], []
    for number, (audio, turns) in enumerate(meetings):
        for kind in ("audio", "dry"):
            (folder / kind).mkdir(parents=True, exist_ok=True)
        path, channels = (folder / "audio" / f"meeting{number}.wav").resolve(), list(range(len(audio)))
        soundfile.write(path, audio.T, RATE)
        recordings.append(Recording.from_file(path))
        for speech, start, dry in turns:
            soundfile.write(folder / "dry" / f"{speech.id}.wav", dry, RATE)
            times = start / RATE, len(dry) / RATE
            supervisions.append(
                SupervisionSegment(speech.id, path.stem, *times, channels, speech.text, speaker=speech.speaker)
            )
    (folder / "text").write_text("".join(f"{each.id} {each.text}\n" for each in supervisions), encoding="utf-8")
    (folder / "turns.rttm").write_text("".join(f"{rttm_line(each)}\n" for each in supervisions), encoding="utf-8")
    cuts = CutSet.from_manifests(RecordingSet.from_recordings(recordings), SupervisionSet.from_segments(supervisions))
    cuts.to_file(folder / "cuts.jsonl.gz")


def _casts(rng: np.random.Generator, speech: Sequence[Speech]) -> list[Cast]:
    """Each meeting takes the speakers with most left to say. Nobody speaks twice in a row."""
    left, casts = [list(own) for _, own in groupby(sorted(speech), lambda each: each.speaker)], []
    while sum(map(bool, left)) > 2:
        seated, cast, seat = sorted(left, key=len, reverse=True)[: rooms.SEATS], [], -1
        while len(cast) < _TURNS[1] and (others := [n for n, own in enumerate(seated) if own and n != seat]):
            seat = int(rng.choice(others))
            cast.append((seat, seated[seat].pop()))
        casts.append(cast)
    return [cast for cast in casts if len(cast) >= _TURNS[0]]


def _talk(rng: np.random.Generator, cast: Cast, room: rooms.Room) -> Meeting:
    """The speech alone at unit level, with a second of silence on either side. Talkers are within 3 dB of the mean."""
    levels, free = amplitude(rng.uniform(-3, 3, rooms.SEATS)), [0] * rooms.SEATS
    dries = [read(speech.path)[0] for _, speech in cast]
    audio = np.zeros((len(room.devices), sum(len(dry) + RATE for dry in dries) + 2 * RATE))
    turns, end, last = [], RATE, 0
    for (seat, speech), dry in zip(cast, dries, strict=True):
        if not dry.any():
            raise InputError(f"{speech.path}: it is silent; leave it out")
        overlaps = rng.random() < _OVERLAPPING
        lead = int(rng.uniform(0.1, 0.6) * last) if overlaps else -int(rng.uniform(0.1, 1) * RATE)
        start, response = max(end - lead, free[seat]), room.talkers[seat, rng.integers(rooms.PLACES)]
        image = fftconvolve(dry[None] * levels[seat] / dry.std(), response, axes=1)
        audio[:, start : start + image.shape[1]] += image
        free[seat], end, last = start + len(dry) + _BREATH, max(end, start + len(dry)), len(dry)
        turns.append((speech, start, dry))
    audio = audio[:, : end + RATE]
    return Meeting(audio / audio.std(), turns)


def _background(rng: np.random.Generator, clips: Sequence[Path], responses: np.ndarray, length: int) -> np.ndarray:
    """A fan, air that is heard only by its echoes, and quieter sound events; at unit level."""
    events = noise_stream(rng, clips, length // CLIP + 1)
    fan, air = lfilter([1], [1, -0.9], rng.standard_normal((2, length)))
    echoes = responses[1] * (np.arange(responses.shape[2]) > _LATE)
    total = np.zeros((responses.shape[1], length))
    for sound, response, weight in ((fan, responses[0], 1), (air, echoes, 1), (events, responses[2], 0.6)):
        image = fftconvolve(sound[None, :length], response, axes=1)[:, :length]
        total += weight * image / image.std()
    return total / total.std()


def _on_own_clock(rng: np.random.Generator, audio: np.ndarray) -> np.ndarray:
    """Early or late, fast or slow, and up to 4 dB louder or quieter; by a windowed sinc of 32 taps."""
    places = np.arange(audio.shape[1]) * (1 + rng.uniform(-_DRIFT, _DRIFT)) + rng.uniform(-_OFFSET, _OFFSET) * RATE
    whole, padded = np.floor(places).astype(int), np.pad(audio, ((0, 0), (RATE, RATE)))
    gaps = ((tap, tap - (places - whole)) for tap in range(-15, 17))
    shifted = sum(padded[:, RATE + whole + tap] * np.sinc(gap) * np.cos(np.pi * gap / 33) ** 2 for tap, gap in gaps)
    return shifted * amplitude(rng.uniform(-4, 4))
