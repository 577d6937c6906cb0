"""Scenes of single utterances, in measured rooms. The order of the random draws is part of each scene."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from scipy.signal import butter, fftconvolve, sosfilt

from lhotse_enh import InputError
from recipes.common.judges import RATE
from recipes.scenes.material import CLIP, Material, Speech, amplitude, at_unit_level, noise_stream, read

SNRS = (-6, -3, 0, 3, 6, 9)  # dB, as in the DOLPHIN paper
_HIGH_PASS = butter(4, 80, "highpass", fs=RATE, output="sos")  # rumble does not count towards an SNR
_ACTIVE = 0.1  # of its peak: an utterance lasts from the first to the last sample above this
_PADDING = RATE // 4  # of noise alone, on either side
_SELF_NOISE = 3e-3  # of a microphone, against a target at unit level
_LEVEL, _PEAK = 0.03, 0.9  # of the target in the files, and the most that their sum may reach
_TRAINING_COMMANDS = 700  # of GRID's; the rest are for the test


class Mixture(NamedTuple):
    speech: Speech
    snr: float
    target: np.ndarray
    noise: np.ndarray


def home(material: Material, seed: int = 1, snrs: Sequence[float] = SNRS) -> Iterator[Mixture]:
    speech = material.speech("speech/dev")
    return _ambient(speech, speech, material.clips("dev"), *_head(material), seed, snrs)


def quiet(material: Material) -> Iterator[Mixture]:
    return home(material, seed=2, snrs=(20, 30))


def home_train(material: Material) -> Iterator[Mixture]:
    speech = material.untranscribed("speech/train-untranscribed")
    return _ambient(speech, speech, material.clips("train"), *_head(material), seed=9)


def array4(material: Material) -> Iterator[Mixture]:
    speech = material.speech("speech/dev")
    front, *around = (material.line(source, (12, 14, 16, 18)) for source in (8, 1, 3, 4, 6, 7, 9))
    return _ambient(speech, speech, material.clips("dev"), front, around, seed=3)


def desk(material: Material) -> Iterator[Mixture]:
    """Two talkers who overlap throughout, within 2 dB, and noise 20 dB below them."""
    speech, clips, rng = material.speech("speech/dev"), material.clips("dev"), np.random.default_rng(4)
    seatings = [
        [material.line(source, microphones) for source in (*seats, 7, 8, 9)]
        for microphones in ((13, 17), (12, 16), (14, 18))
        for seats in ((1, 3), (4, 6))
    ]
    for index, each in enumerate(speech):
        near, opposite, *around = seatings[index % len(seatings)]
        target = _target(each, near)
        noise = _place(_other_talker(rng, speech, each, target.shape[1]), opposite)
        noise += 0.1 * _events(rng, clips, around, target.shape[1])
        yield _mixture(rng, each, target, noise, float(rng.integers(-2, 3)))


def keywords_train(material: Material) -> Iterator[Mixture]:
    talkers = material.speech("speech/train")
    return _ambient(_commands(material)[0], talkers, material.clips("train"), *_head(material), seed=6)


def keywords(material: Material) -> Iterator[Mixture]:
    speech = [each._replace(id=f"{each.id}_{snr:+d}dB") for each in _commands(material)[1] for snr in SNRS]
    return _ambient(speech, material.speech("speech/dev"), material.clips("dev"), *_head(material), seed=7)


SCENES: dict[str, Callable[[Material], Iterator[Mixture]]] = {
    scene.__name__: scene for scene in (home, home_train, quiet, array4, desk, keywords_train, keywords)
}


def write(folder: Path, mixtures: Iterator[Mixture]) -> None:
    """The tables come last, so an unfinished folder is not taken for a scene."""
    texts, snrs = [], []
    for speech, snr, target, noise in mixtures:
        gain = min(_LEVEL, _PEAK / np.abs(target + noise).max())
        for kind, samples in (("noisy", target + noise), ("clean", target), ("noise", noise)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / kind / f"{speech.id}.wav", gain * samples.T, RATE)
        texts.append(f"{speech.id} {speech.text}\n")
        snrs.append(f"{speech.id} {snr:g}\n")
    (folder / "snr").write_text("".join(snrs), encoding="utf-8")
    (folder / "text").write_text("".join(texts), encoding="utf-8")


def _head(material: Material) -> tuple[np.ndarray, list[np.ndarray]]:
    return material.head(0), [material.head(azimuth) for azimuth in range(-90, 91, 5) if abs(azimuth) >= 20]


def _commands(material: Material) -> list[list[Speech]]:
    """Those for training, and those for the test."""
    commands = material.speech("grid")
    if len(commands) <= _TRAINING_COMMANDS:
        raise InputError(f"{material.root / 'grid'}: it has {len(commands)} commands; give all 1,000 of one talker")
    order = np.random.default_rng(5).permutation(len(commands))
    return [[commands[index] for index in sorted(part)] for part in np.split(order, [_TRAINING_COMMANDS])]


def _ambient(
    speech: Sequence[Speech],
    talkers: Sequence[Speech],
    clips: Sequence[Path],
    front: np.ndarray,
    around: Sequence[np.ndarray],
    seed: int,
    snrs: Sequence[float] = SNRS,
) -> Iterator[Mixture]:
    """A talker in front, sound events around, and a second talker in a third of the mixtures."""
    rng = np.random.default_rng(seed)
    for index, each in enumerate(speech):
        target = _target(each, front)
        noise = _events(rng, clips, around, target.shape[1])
        if rng.random() < 1 / 3:
            noise += _place(_other_talker(rng, talkers, each, target.shape[1]), around[rng.integers(len(around))])
        yield _mixture(rng, each, target, noise, snrs[index % len(snrs)])


def _place(mono: np.ndarray, response: np.ndarray) -> np.ndarray:
    """What the microphones hear of one source, at unit level."""
    return at_unit_level(fftconvolve(mono[None], response, axes=1)[:, : len(mono)])


def _target(speech: Speech, response: np.ndarray) -> np.ndarray:
    return _place(np.pad(read(speech.path)[0], _PADDING), response)


def _other_talker(rng: np.random.Generator, pool: Sequence[Speech], target: Speech, length: int) -> np.ndarray:
    others = [each for each in pool if each.speaker != target.speaker]
    if not others:
        raise InputError(f"{target.path.parent}: all ids begin with {target.speaker}; add a second speaker")
    samples = read(others[rng.integers(len(others))].path)[0]
    return np.resize(np.roll(samples, rng.integers(len(samples))), length)


def _events(rng: np.random.Generator, clips: Sequence[Path], around: Sequence[np.ndarray], length: int) -> np.ndarray:
    """Three streams of sound events, each from its own direction and up to 12 dB down."""
    total = np.zeros((len(around[0]), length))
    for _ in range(3):
        stream, start = noise_stream(rng, clips, length // CLIP + 3), rng.integers(CLIP)
        image = _place(stream[start : start + length], around[rng.integers(len(around))])
        total += image * amplitude(-rng.uniform(0, 12))
    return at_unit_level(total)


def _mixture(rng: np.random.Generator, speech: Speech, target: np.ndarray, noise: np.ndarray, snr: float) -> Mixture:
    wanted, rest = sosfilt(_HIGH_PASS, target), sosfilt(_HIGH_PASS, noise)
    active = np.flatnonzero(np.abs(wanted[0]) > _ACTIVE * np.abs(wanted[0]).max())
    if len(active) < 2:
        raise InputError(f"{speech.path}: it is silent; leave it out")
    span = slice(active[0], active[-1])
    scaled = noise * wanted[:, span].std() / (rest[:, span].std() + 1e-9) * amplitude(-snr)
    return Mixture(speech, snr, target, scaled + rng.standard_normal(noise.shape) * _SELF_NOISE)
