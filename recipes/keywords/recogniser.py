"""Whole-word GMM-HMMs, trained and run by Kaldi's programs. Words reach Kaldi only as numbers."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lhotse_enh import InputError

PROGRAMS = (
    *("apply-cmvn", "add-deltas", "fstcompile", "fstarcsort", "compile-graph", "compile-train-graphs"),
    *(
        "align-equal-compiled",
        "gmm-init-mono",
        "gmm-align-compiled",
        "gmm-acc-stats-ali",
        "gmm-est",
        "gmm-decode-faster",
    ),
)
STATES, SHORT_STATES = 8, 3  # of a word; of silence and of an unstressed word, which would swallow its neighbours
_UNSTRESSED = ("at", "by", "in", "with")
_SILENCE = 1
_FEATURE_DIM = 39
_GROWTH = 0.75  # the share of the iterations over which Gaussians are added
_SCALES = ("--transition-scale=1.0", "--self-loop-scale=0.1")


def check_kaldi() -> None:
    for program in PROGRAMS:
        if shutil.which(program) is None:
            raise InputError(f"{program}: not on PATH; add Kaldi's programs to it, such as conda-forge's package kaldi")


def kaldi(folder: Path, program: str, *arguments: object) -> None:
    """Runs in ``folder``, on one thread and with no shell, and leaves ``PROGRAM.log`` there."""
    log, command = folder / f"{program}.log", [program, *map(str, arguments)]
    settings = os.environ | {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
    with log.open("w") as output:
        done = subprocess.run(command, cwd=folder, env=settings, stdout=output, stderr=output, check=False)
    if done.returncode:
        raise InputError(f"{log}: {program} failed; put right what this log names, and run again")


def key_of(index: int) -> str:
    return f"{index:08}"


def prepare_features(data: Path) -> None:
    """Adds ``input.ark`` to a data directory of cepstra: their means removed, and with deltas."""
    kaldi(data, "apply-cmvn", "--utt2spk=ark:utt2spk", "scp:cmvn.scp", "scp:feats.scp", "ark:centred.ark")
    kaldi(data, "add-deltas", "ark:centred.ark", "ark:input.ark")
    (data / "centred.ark").unlink()


@dataclass(frozen=True)
class Schedule:
    gaussians: int  # in all; never fewer than one a state
    iterations: int
    realign_every: int


@dataclass(frozen=True)
class Recogniser:
    """Each word is one phone, between two silences. Any word that ``sentences`` have in a place may be heard there.

    Training data holds the sentences in order, under ``key_of`` their index. ``lang`` is the folder of ``prepare``.
    """

    sentences: Sequence[Sequence[str]]

    @property
    def numbers(self) -> dict[str, int]:
        vocabulary = sorted({word for sentence in self.sentences for word in sentence})
        return {word: number for number, word in enumerate(vocabulary, _SILENCE + 1)}

    def prepare(self, lang: Path, data: Path) -> None:
        """The flat model, the training graphs, and ``ali``: every utterance of ``data`` split evenly."""
        numbers = self.numbers
        short = [_SILENCE, *(numbers[word] for word in _UNSTRESSED if word in numbers)]
        entries = (_topology(short, SHORT_STATES), _topology(sorted(set(numbers.values()) - set(short)), STATES))
        _write(lang / "topo", ["<Topology>", *entries, "</Topology>"])
        lines = [[_SILENCE, *map(numbers.get, sentence), _SILENCE] for sentence in self.sentences]
        _write(lang / "text", (f"{key_of(index)} {_join(line)}" for index, line in enumerate(lines)))
        _compile(lang, "L", [*(f"0 0 {word} {word}" for word in (_SILENCE, *numbers.values())), 0])
        slots = sorted({slot for line in lines for slot in enumerate(line)})
        _compile(lang, "G", [*(f"{at} {at + 1} {word} {word}" for at, word in slots), len(lines[0])])
        kaldi(lang, "gmm-init-mono", f"--train-feats={_input(data)}", "topo", _FEATURE_DIM, "final.mdl", "tree")
        kaldi(lang, "compile-train-graphs", "tree", "final.mdl", "L.fst", "ark:text", "ark:graphs")
        kaldi(lang, "align-equal-compiled", "ark:graphs", _input(data), "ark:ali")

    def train(self, folder: Path, lang: Path, data: Path, alignment: Path, schedule: Schedule) -> None:
        """From the flat model and ``alignment`` to ``final.mdl``."""
        shutil.copy(lang / "final.mdl", folder)
        shutil.copy(alignment, folder / "ali")
        for iteration in range(1, schedule.iterations + 1):
            size = round(schedule.gaussians * min(1, iteration / (_GROWTH * schedule.iterations)))
            kaldi(folder, "gmm-acc-stats-ali", "final.mdl", _input(data), "ark:ali", "stats")
            kaldi(
                folder, "gmm-est", f"--mix-up={size}", "--min-gaussian-occupancy=3", "final.mdl", "stats", "final.mdl"
            )
            if iteration % schedule.realign_every == 0 and iteration < schedule.iterations:
                self.align(folder, lang, folder, data)

    def align(self, folder: Path, lang: Path, model: Path, data: Path) -> None:
        options = (*_SCALES, "--acoustic-scale=0.1", "--beam=20", "--retry-beam=200")
        kaldi(
            folder, "gmm-align-compiled", *options, model / "final.mdl", f"ark:{lang}/graphs", _input(data), "ark:ali"
        )

    def decode(self, folder: Path, lang: Path, model: Path, data: Path) -> dict[str, list[str]]:
        """The words heard, by key."""
        kaldi(
            folder,
            "compile-graph",
            *_SCALES,
            lang / "tree",
            model / "final.mdl",
            lang / "L.fst",
            lang / "G.fst",
            "HCLG",
        )
        kaldi(folder, "gmm-decode-faster", "--beam=30", model / "final.mdl", "HCLG", _input(data), "ark,t:heard")
        spelling = {str(number): word for word, number in self.numbers.items()}
        rows = map(str.split, (folder / "heard").read_text().splitlines())
        return {key: [spelling[number] for number in heard if number in spelling] for key, *heard in rows}


def _input(data: Path) -> str:
    return f"ark:{data}/input.ark"


def _topology(phones: Iterable[int], states: int) -> str:
    """Left to right."""
    chain = (
        f"<State> {n} <PdfClass> {n} <Transition> {n} 0.75 <Transition> {n + 1} 0.25 </State>" for n in range(states)
    )
    end = f"<State> {states} </State>"
    return _join(["<TopologyEntry> <ForPhones>", *phones, "</ForPhones>", *chain, end, "</TopologyEntry>"])


def _compile(folder: Path, name: str, arcs: Iterable[object]) -> None:
    _write(folder / f"{name}.txt", arcs)
    kaldi(folder, "fstcompile", f"{name}.txt", "unsorted.fst")
    kaldi(folder, "fstarcsort", "--sort_type=olabel", "unsorted.fst", f"{name}.fst")


def _join(items: Iterable[object]) -> str:
    return " ".join(map(str, items))


def _write(path: Path, lines: Iterable[object]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines))
