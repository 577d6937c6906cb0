"""Make the example recording and the tests' voices. Needs espeak-ng, and lhotse-enh's [rooms] extra."""

import io
import subprocess
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy.signal import fftconvolve, lfilter

from lhotse_enh.simulation.rooms import random_room

RATE = 16000
ROOT = Path(__file__).parents[1]
LINES = {
    "en-us": "Please send the blue folder to the front desk before nine, and call me when it gets there.",
    "en-gb+f3": "We can move the meeting to Thursday if the large room upstairs is free after lunch.",
}


def speak(voice: str, text: str) -> np.ndarray:
    wav = subprocess.run(["espeak-ng", "--stdout", "-v", voice, text], capture_output=True, check=True).stdout
    audio = soxr.resample(*soundfile.read(io.BytesIO(wav)), RATE)
    return 0.05 * audio / audio.std()


def main() -> None:
    voices = [speak(voice, text) for voice, text in LINES.items()]
    for index, voice in enumerate(voices):
        soundfile.write(ROOT / f"tests/data/voice{index}.flac", voice, RATE)

    # Two people take turns across two microphones 12 cm apart, while a fan gusts and something clatters.
    rng = np.random.default_rng(4)
    room = random_room(rng, np.array([[0, 0, 0], [0.12, 0, 0]]), 4, rt60=0.3)
    length = sum(map(len, voices)) + RATE // 2
    time = np.arange(length) / RATE
    sources = np.zeros((4, length))
    sources[0, RATE // 4 :][: len(voices[0])] = voices[0]
    sources[1, -len(voices[1]) :] = voices[1]
    sources[2] = lfilter([0.008], [1, -0.9], rng.standard_normal(length)) * (1.5 + np.sin(2 * time))
    sources[3] = 0.05 * rng.standard_normal(length) * np.exp(-25 * (time % 0.7))
    responses = room.responses / np.linalg.norm(room.responses[:, :1], axis=2, keepdims=True)
    mixture = fftconvolve(sources[:, None], responses, axes=2).sum(0)[:, :length]
    soundfile.write(ROOT / "examples/two-talkers.flac", mixture.T, RATE)


if __name__ == "__main__":
    main()
