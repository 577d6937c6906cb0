"""Tiny scenes, and running a recipe on them."""

import re
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from tests.corpora import save, voice


def write_scene(folder: Path, mixtures) -> Path:
    """``mixtures`` holds an (id, text, SNR, target, rest) for each utterance."""
    text, snrs = [], []
    for key, words, snr, target, rest in mixtures:
        save(folder / "clean" / f"{key}.wav", target)
        save(folder / "noisy" / f"{key}.wav", target + rest)
        text.append(f"{key} {words}\n")
        snrs.append(f"{key} {snr}\n")
    (folder / "text").write_text("".join(text))
    (folder / "snr").write_text("".join(snrs))
    return folder


def two_talkers(folder: Path, seconds: float = 1.5) -> Path:
    """Two utterances from the first microphone's side. The stand-in judge gets 2 of their 6 words wrong."""

    def seated(seed: int, lag: int) -> np.ndarray:
        speech = voice(seconds, seed)
        return np.stack([speech, np.roll(speech, lag)])

    hiss = np.random.default_rng(0).normal(0, 1e-3, seated(0, 0).shape)
    texts = {"ann-0": "ONE TWO", "bob-0": "ONE TWO THREE FOUR"}
    return write_scene(
        folder,
        ((key, words, 0, seated(n, 4), seated(n + 5, -4) + hiss) for n, (key, words) in enumerate(texts.items())),
    )


def _invoke(recipe, folder: Path, arguments):
    places = ("--work", folder / "my work; $HOME", "--results", folder / "RESULTS.md")
    return CliRunner().invoke(recipe, list(map(str, (*arguments, *places))), catch_exceptions=False)


def run(recipe, folder: Path, *arguments) -> tuple[str, list[str]]:
    """The report, and the stages that had to be run."""
    result = _invoke(recipe, folder, arguments)
    assert result.exit_code == 0, result.output
    report = (folder / "RESULTS.md").read_text()
    assert report == result.stdout
    assert str(folder) not in report
    return report, result.stderr.splitlines()


def refusal(recipe, folder: Path, *arguments) -> str:
    """The one line with which a recipe refuses, before any stage."""
    result = _invoke(recipe, folder, arguments)
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    return line


def rows(report: str, name: str) -> list[list[str]]:
    """The other cells of each table row of that name."""
    found = re.findall(rf"^\| {re.escape(name)} +\|(.*)\|$", report, re.MULTILINE)
    return [[cell.strip() for cell in row.split("|")] for row in found]
