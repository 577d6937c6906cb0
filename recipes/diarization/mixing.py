"""Random meetings: 1 to 8 talkers on 2 to 16 microphones, with overlap, back-channels, changes of seat and noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from lhotse.cut import Cut
from scipy.signal import firwin2, lfilter, oaconvolve, welch

from lhotse_enh.audio.excerpt import Turn
from lhotse_enh.audio.stretches import runs
from recipes.common.judges import RATE
from recipes.common.scenes import samples_of
from recipes.diarization.rooms import SPOTS, MeetingRoom, meeting_room

_STEP = RATE // 100  # samples in a frame of the clean speech's envelope
_PAUSE = 15  # frames of quiet at which speech may be cut
_LONGEST_PAUSE = 90  # frames; longer ones are shortened, so that a turn holds no long silence
_KNOTS = np.array([0, 150, 400, 1000, 2000, 3500, 5500, RATE / 2])  # hertz, at which a voice's colour is set
_TURNING = np.linspace(0.5, 2.5, len(_KNOTS))  # dB by which it changes from turn to turn, as when a head turns
_EVENT = 5.0  # seconds at most of one passing noise
BACK_CHANNEL = 0.5  # seconds
_TALKERS = (1, 2, 2, 3, 4, 4, 4, 5, 6, 8, 3)
_MICS = (2, 4, 8, 7, 2, 6, 3, 8, 16, 4, 2, 7, 5)  # as many entries as no multiple of the talkers': all pairs occur
_FEW_TALKERS, _FEW_MICS = (2, 1, 2, 3, 2), (2, 2, 4, 2, 3, 2, 6)


@dataclass(frozen=True)
class Meeting:
    audio: np.ndarray  # (microphones, samples)
    turns: list[Turn]
    description: str


class Voice:
    """One speaker's clean speech, handed out in stretches that begin and end in pauses."""

    def __init__(self, cuts: Sequence[Cut], rng: np.random.Generator) -> None:
        self._rng, self._phrases = rng, self._split(cuts)
        hertz, power = welch(samples_of(cuts[0])[0], RATE, nperseg=256)
        self.colour = 10 * np.log10(np.interp(_KNOTS, hertz, np.convolve(power, np.ones(3), "same")) + 1e-12)  # dB

    def turn(self, seconds: float) -> np.ndarray:
        said = next(self._phrases)
        while len(said) < seconds * RATE:
            said = np.r_[said, next(self._phrases)]
        return said

    def back_channel(self) -> np.ndarray:
        """The loudest half second of a phrase."""
        said, length = self.turn(1), round(BACK_CHANNEL * RATE)
        energy = np.cumsum(said**2)
        start = (energy[length:] - energy[:-length]).argmax()
        return said[start : start + length] * np.minimum(1, 20 * np.hanning(length))

    def _split(self, cuts: Sequence[Cut]) -> Iterator[np.ndarray]:
        while True:
            speech = samples_of(cuts[self._rng.integers(len(cuts))])[0]
            speech = speech[: len(speech) // _STEP * _STEP].reshape(-1, _STEP)
            power = speech.var(1)
            quiet = power < max(np.quantile(power, 0.9) / 300, 4 * np.quantile(power, 0.05))
            kept = np.ones(len(speech), bool)
            for start, stop in runs(quiet):
                kept[start + _LONGEST_PAUSE // 2 : max(stop - _LONGEST_PAUSE // 2, 0)] = False
            speech, quiet = speech[kept] / np.sqrt(power[kept].mean()), quiet[kept]
            middles = [(a + b) // 2 for a, b in runs(quiet) if b - a >= _PAUSE and a > 0 and b < len(quiet)]
            yield from (speech[a:b].ravel() for a, b in pairwise([0, *middles, len(speech)]))


def meeting(number: int, speakers: Sequence[Sequence[Cut]], noises: Sequence[Cut], small: bool) -> Meeting:
    """The same ``number`` gives the same meeting. Speakers with more speech are drawn more often.

    A ``small`` one has few talkers and microphones in a dry room, where noises that come and go have places too.
    """
    rng = np.random.default_rng([number, 1] if small else number)
    talkers, mics = (_FEW_TALKERS, _FEW_MICS) if small else (_TALKERS, _MICS)
    num_mics = mics[number % len(mics)]
    count = min(talkers[number % len(talkers)], len(speakers), 2 * num_mics - 1)
    one_angle, moves = count > 1 and rng.random() < 0.2, rng.random() < 0.2
    room = meeting_room(rng, num_mics, count + moves, one_angle, small)
    amounts = np.array([sum(cut.duration for cut in cuts) for cuts in speakers]) ** 1.3
    cast = rng.choice(len(speakers), count, replace=False, p=amounts / amounts.sum())
    voices = [Voice(speakers[index], rng) for index in cast]
    length = round(rng.uniform(0.7, 1.3) * (40 + 15 * count) * RATE)
    audio, turns = np.zeros((num_mics, length + 60 * RATE), np.float32), []
    levels = 10 ** (rng.uniform(-4, 4, count) / 20)
    # Each speaker of a corpus has a microphone of their own, which tells them apart far better than their voices do.
    colours = np.array([voice.colour - voice.colour.mean() for voice in voices])
    corrections = (colours.mean(0) - colours).clip(-15, 15) * rng.choice([0, 1])
    for talker, start, said in _conversation(rng, voices, length):
        seat = count if moves and talker == count - 1 and start > length / 2 else talker
        colour = corrections[talker] + _TURNING * rng.standard_normal(len(_KNOTS))
        coloured = oaconvolve(said, firwin2(129, _KNOTS, 10 ** (colour / 20), fs=RATE), "same")
        said = coloured * said.std() / (coloured.std() + 1e-9)
        response = room.seats[seat, rng.integers(SPOTS)]
        gain = levels[talker] * 10 ** (rng.uniform(-2, 2) / 20) / np.linalg.norm(response)
        heard = oaconvolve((gain * said).astype(np.float32)[None], response, axes=1)
        audio[:, start : start + heard.shape[1]] += heard
        turns.append(Turn(f"talker{talker}", start / RATE, (start + len(said)) / RATE))
    audio = audio[:, : round((max(turn.end for turn in turns) + 1) * RATE)]
    snr = rng.uniform(5, 30) if small else rng.uniform(7, 25) if rng.random() < 0.85 else rng.uniform(2, 7)
    audio = audio / audio.std() + 10 ** (-snr / 20) * _background(
        rng, room, noises, audio.shape[1], small and number % 4 > 0
    )
    audio *= 10 ** (rng.uniform(-2, 2, (num_mics, 1)) / 20)
    audio += 10 ** (-rng.uniform(32, 50) / 20) * rng.standard_normal(audio.shape, np.float32)
    remarks = [f"SNR {snr:.0f} dB", *["two at one angle"] * one_angle, *["one changes seats"] * moves]
    return Meeting(0.5 * audio / np.abs(audio).max(), turns, ", ".join([room.description, *remarks]))


def _conversation(
    rng: np.random.Generator, voices: Sequence[Voice], length: int
) -> Iterator[tuple[int, int, np.ndarray]]:
    """(talker, first sample, speech). Everybody has a turn in the first round, and some talk more after it."""
    overlapping, typical = rng.choice([0.1, 0.4, 0.7, 0.7]), rng.uniform(2, 6)
    eagerness, first_round = rng.dirichlet(np.full(len(voices), 3)), list(rng.permutation(len(voices)))
    free, end, last, talker = np.zeros(len(voices), int), RATE, 0, -1
    while end < length:
        odds = eagerness * ((np.arange(len(voices)) != talker) | (len(voices) == 1))
        talker = int(first_round.pop() if first_round else rng.choice(len(voices), p=odds / odds.sum()))
        said = voices[talker].turn(min(rng.gamma(2, typical / 2) + 1, 12))
        lead = rng.uniform(0.1, 0.6) * last if rng.random() < overlapping else -min(rng.lognormal(-0.4), 10) * RATE
        start = max(end - int(lead), free[talker])
        yield talker, start, said
        free[talker], end, last = start + len(said) + RATE, max(end, start + len(said)), len(said)
        listener, at = int(rng.integers(len(voices))), start + int(rng.uniform(0.3, 1) * len(said))
        if rng.random() < 0.4 and free[listener] < at:
            yield listener, at, voices[listener].back_channel()
            free[listener] = at + 2 * RATE


def _background(
    rng: np.random.Generator, room: MeetingRoom, noises: Sequence[Cut], length: int, only_events: bool
) -> np.ndarray:
    """A fan, air that is heard only by its echoes, and events or music; or events from three places. At unit level."""
    amounts = np.sqrt([cut.duration for cut in noises])

    def events() -> np.ndarray:
        clips: list[np.ndarray] = []
        while sum(map(len, clips)) < length:
            cut = noises[rng.choice(len(noises), p=amounts / amounts.sum())]
            clip = samples_of(cut.truncate(duration=min(cut.duration, _EVENT)) if only_events else cut)[0]
            clips.append(clip / (clip.std() + 1e-9))
        return np.concatenate(clips)

    third, responses = events(), list(room.noises)
    if only_events:
        sounds = [events(), events(), third]
    else:
        sounds = [*lfilter([1], [1, -0.9], rng.standard_normal((2, length))), third]
        responses[1] = responses[1] * (np.arange(room.noises.shape[2]) > 0.06 * RATE)
    total = np.zeros((room.noises.shape[1], length), np.float32)
    for sound, response in zip(sounds, responses, strict=True):
        heard = oaconvolve(sound[None, :length].astype(np.float32), response, axes=1)[:, :length]
        total += rng.lognormal(0, 0.8) * heard / (heard.std() + 1e-9)
    return total / total.std()
