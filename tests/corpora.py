"""Small corpora, and ways to run the command line and Kaldi on them."""

import multiprocessing
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner, Result
from lhotse import CutSet, Recording, SupervisionSegment
from lhotse.cut import Cut

from lhotse_enh.cli import main

RATE = 16000


def voice(seconds: float, seed: int = 0, rate: int = RATE) -> np.ndarray:
    """Syllables of a wavering pitch, with a little breath."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(rng.uniform(100, 200) * (1 + 0.1 * np.sin(5 * time + seed))) / rate
    harmonics = sum(np.sin(k * phase) / k for k in range(1, 16)) + 0.05 * rng.standard_normal(len(time))
    return (0.1 * harmonics * np.sin(3 * np.pi * time + seed) ** 2).astype(np.float32)


def array_audio(seconds: float = 1.0, channels: int = 2, seed: int = 0, rate: int = RATE) -> np.ndarray:
    """A voice that reaches each microphone a sample after the last, in noise; exact in 16 bits."""
    speech = voice(seconds, seed, rate)
    noise = 0.003 * np.random.default_rng(seed).standard_normal((channels, len(speech)))
    samples = np.stack([np.roll(speech, channel) for channel in range(channels)]) + noise
    return (np.rint(samples * 32768) / 32768).astype(np.float32)


def save(path: Path, samples: np.ndarray, rate: int = RATE, **options) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples.T, rate, **options)
    return path


def array_cut(folder: Path, name: str = "a", seconds: float = 1.0, turns=(), rate: int = RATE, **options) -> Cut:
    """``turns`` holds a (speaker, start, end) for each supervision."""
    cut = Recording.from_file(save(folder / f"{name}.wav", array_audio(seconds, rate=rate, **options), rate)).to_cut()
    cut.supervisions = [
        SupervisionSegment(
            f"{who}-{name}-{n}", name, start, round(end - start, 6), cut.channel, f"WORD {n}", speaker=who
        )
        for n, (who, start, end) in enumerate(turns)
    ]
    return cut


def array_cuts(folder: Path, count: int = 3, seconds: float = 1.0) -> CutSet:
    turns = [[(f"spk{n // 2:03}", 0.0, seconds)] for n in range(count)]
    return CutSet.from_cuts(array_cut(folder, f"utt{n}", seconds, turns[n], seed=n) for n in range(count))


def cli(*arguments, ok: bool = True) -> Result:
    """Runs ``lhotse-enh`` in this process. A traceback fails the test either way."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, prog_name="lhotse-enh")
    assert (result.exit_code == 0) == ok, result.output
    return result


def refusal(*arguments) -> str:
    """The one line with which the command refuses."""
    (line,) = cli(*arguments, ok=False).stderr.splitlines()
    return line


def in_child(function) -> int:
    """The exit code of a forked process that calls ``function``."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def require(program: str) -> None:
    if shutil.which(program) is None:
        reason = f"{program} is not on PATH; Kaldi's programs come with conda-forge's package kaldi"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def kaldi(program: str, *arguments) -> str:
    require(program)
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout
