"""One simulated mixture: what was drawn for it, and how it is played."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import soxr
from lhotse.cut import Cut

from lhotse_enh.corpus.audio import load_audio
from lhotse_enh.errors import InputError
from lhotse_enh.simulation.mixing import Mixture, colour, mix, steady_image, target_image
from lhotse_enh.simulation.rooms import diffuse_noise, random_array, random_room

MAX_MICS = 32
MAX_SECONDS = 1200.0  # a mixture is made in memory
MAX_RIR_SECONDS = 10.0
_TALKER_SHARE = 0.5  # of the power that the SNR counts as noise
_NOISE_DRAWS = 10  # of a stretch of a noise recording, which may hold digital silence


@dataclass(frozen=True)
class Scene:
    """``rirs`` begin with the target's; without them the room is simulated around ``mics``."""

    suffix: str
    speech: Cut
    noises: list[Cut]
    talker: Cut | None
    rirs: list[Cut]
    mics: int | list[list[float]]
    rt60: float | None
    front: bool
    snr: float
    diffuse: float
    seed: int

    @property
    def id(self) -> str:
        return self.speech.id + self.suffix

    @property
    def duration(self) -> float:
        return self.speech.duration

    @property
    def inputs(self) -> list[Cut]:
        return [self.speech, *self.noises, *self.rirs, *([self.talker] if self.talker else [])]

    def render(self) -> tuple[Mixture, dict[str, Any]]:
        """The mixture, and its condition in a form that a manifest can hold."""
        if self.speech.num_channels != 1:
            raise InputError(f"clean speech must be mono, not {self.speech.num_channels} channels; pick one")
        if not 0 < self.duration <= MAX_SECONDS:
            raise InputError(f"a mixture can last up to {MAX_SECONDS:g} s, not {self.duration:g}; cut it into pieces")
        rng, rate = np.random.default_rng(self.seed), self.speech.sampling_rate
        speech = self._load(self.speech)[0]
        length = len(speech)
        if self.rirs:
            responses = [self._load(rir, 0.0, min(rir.duration, MAX_RIR_SECONDS)) for rir in self.rirs]
            room: dict[str, Any] = {"rir": self.rirs[0].id}
            white = sum(steady_image(rng.standard_normal(length), each, length) for each in responses[1:])
        else:
            mics = random_array(rng, self.mics) if isinstance(self.mics, int) else np.array(self.mics, float)
            drawn = random_room(rng, mics, len(self.noises) + 2, self.rt60, rate, front=self.front)
            responses = list(drawn.responses)
            room = {"rt60": drawn.rt60, "mics": mics.round(5).tolist(), "delays": drawn.delays[0].round(8).tolist()}
            white = diffuse_noise(rng, mics, length, rate)

        def image(samples: np.ndarray, position: int) -> np.ndarray:
            if len(samples) == len(responses[0]) > 1:
                return np.stack([np.resize(channel, length) for channel in samples])
            return steady_image(samples[0], responses[1 + position % (len(responses) - 1)], length)

        noises = [self._stretch(rng, noise) for noise in self.noises]
        share = 1 - _TALKER_SHARE if self.talker else 1.0
        images = [(image(noise, 1 + n), share * (1 - self.diffuse) / len(noises)) for n, noise in enumerate(noises)]
        images.append((colour(np.asarray(white), np.concatenate([noise[0] for noise in noises])), share * self.diffuse))
        if self.talker:
            images.append((image(self._stretch(rng, self.talker), 0), _TALKER_SHARE))
        condition = {"source": self.speech.id, "snr": self.snr, "diffuse": self.diffuse, **room}
        condition |= {"noises": [noise.id for noise in self.noises], "talker": self.talker and self.talker.id}
        return mix(target_image(speech, responses[0]), images, self.snr), condition

    def _stretch(self, rng: np.random.Generator, cut: Cut) -> np.ndarray:
        """As much of the cut as the mixture needs, from a random point; a short one will be looped."""
        duration = min(self.duration + 1.0, cut.duration)
        for _ in range(_NOISE_DRAWS):
            samples = self._load(cut, rng.uniform(0, cut.duration - duration), duration)
            samples = np.roll(samples, rng.integers(samples.shape[1]) if duration == cut.duration else 0, axis=1)
            if samples[:, : self.speech.num_samples].any():
                break
        return samples

    def _load(self, cut: Cut, offset: float = 0.0, duration: float | None = None) -> np.ndarray:
        samples, rate = load_audio(cut, offset, duration), self.speech.sampling_rate
        if not np.isfinite(samples).all():
            raise InputError(f"{cut.id} holds NaN or infinity; leave it out")
        return samples if cut.sampling_rate == rate else soxr.resample(samples.T, cut.sampling_rate, rate).T
