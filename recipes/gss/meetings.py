"""Meetings with their true turns, and the solo speech that an output lost of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from lhotse import CutSet, SupervisionSegment
from lhotse.cut import Cut

from lhotse_enh import InputError, read_cuts
from recipes.common.judges import RATE, words
from recipes.common.scenes import samples_of
from recipes.common.stages import digest
from recipes.common.turns import extent

_STEP = RATE // 2
_SPOKEN = 0.5  # of its turn's level: a step with less is mostly a pause
_LOST = 0.1  # of the microphones' level, or 20 dB down
_ROUNDING = 1e-3  # seconds by which a turn may reach past its cut


@dataclass(frozen=True)
class Meetings:
    name: str
    cuts: CutSet
    dry: list[np.ndarray] | None  # each turn's (1, samples) as it was said, if that is known
    key: str  # changes with the audio and the turns

    @classmethod
    def read(cls, path: Path) -> Meetings:
        """A folder with ``cuts.jsonl.gz`` and perhaps ``dry/TURN.wav``, or whatever else ``read_cuts`` takes."""
        cuts = read_cuts(path / "cuts.jsonl.gz" if (path / "cuts.jsonl.gz").exists() else path).to_eager()
        for cut in cuts:
            if fault := _fault(cut):
                raise InputError(f"{path}: {cut.id} {fault}")
        turns, dry = [turn for cut in cuts for turn in cut.supervisions], None
        if len({turn.id for turn in turns}) < len(turns):
            raise InputError(f"{path}: a supervision is in two cuts, or two share an id; give whole meetings")
        if (path / "dry").is_dir():
            files = {cut.id: cut for cut in read_cuts(path / "dry")}
            for turn in (turn for turn in turns if turn.id not in files):
                raise InputError(f"{path / 'dry'}: {turn.id} has no audio; add its file, or remove the folder")
            dry = [samples_of(files[turn.id])[:1] for turn in turns]
        key = digest(*(digest(cut.id, cut.supervisions, samples_of(cut)) for cut in cuts))
        return cls(path.absolute().name.split(".")[0], cuts, dry, key)

    @property
    def turns(self) -> list[SupervisionSegment]:
        return [turn for cut in self.cuts for turn in cut.supervisions]

    @property
    def summary(self) -> str:
        minutes = sum(cut.duration for cut in self.cuts) / 60
        return f"{len(self.turns)} turns in {len(self.cuts)} meetings, {minutes:.1f} minutes."

    def solo_speech_lost(self, outputs: Sequence[np.ndarray]) -> float:
        """Of the half seconds in which one person talks alone, the percentage that each turn's (1, samples) lost.

        Pauses are told from the dry speech, or failing that from the first microphone.
        """
        lost, number = [], 0
        for cut in self.cuts:
            audio = samples_of(cut)
            talkers = np.zeros(audio.shape[1], np.int16)
            for turn in cut.supervisions:
                talkers[extent(turn)] += 1
            for turn in cut.supervisions:
                before, alone, after = audio[:, extent(turn)], talkers[extent(turn)] == 1, outputs[number][0]
                said, number = (self.dry[number] if self.dry else before)[0], number + 1
                spoken = _SPOKEN * said.std()
                for step in (slice(first, first + _STEP) for first in range(0, len(alone) - _STEP, _STEP)):
                    if alone[step].all() and said[step].std() > spoken:
                        lost.append(after[step].std() < _LOST * np.median(before[:, step].std(1)))
        return 100 * float(np.mean(lost)) if lost else float("nan")


def _fault(cut: Cut) -> str | None:
    if cut.num_channels < 2:
        return "has one channel; give the audio of all the microphones"
    if not cut.supervisions:
        return "has no supervisions; give cuts with their true turns"
    for turn in cut.supervisions:
        if not turn.speaker or not words(turn.text or ""):
            return f"has no speaker or no English words for {turn.id}; label it or leave it out"
        if turn.start < 0 or turn.end > cut.duration + _ROUNDING:
            return f"holds only a part of {turn.id}; give whole meetings"
    return None
