"""Transcribed audio, read and checked before any work starts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from lhotse import Recording, SupervisionSegment
from lhotse.cut import Cut
from lhotse.utils import fastcopy

from lhotse_enh import InputError, read_cuts
from lhotse_enh.corpus import load_audio
from lhotse_enh.corpus.text import read_lines
from recipes.common.judges import RATE, words
from recipes.common.stages import digest


@dataclass(frozen=True)
class Utterance:
    """``clean`` is the target alone at the same microphones, and ``snr`` is in dB; a corpus may have neither."""

    cut: Cut
    text: str
    clean: Cut | None
    snr: float | None

    @property
    def speaker(self) -> str:
        """The supervision's, or else what comes before the id's first hyphen, as in LibriSpeech."""
        named = (supervision.speaker for supervision in self.cut.supervisions if supervision.speaker != self.cut.id)
        return next(named, None) or self.cut.id.split("-")[0]


@dataclass(frozen=True)
class Scene:
    name: str
    utterances: list[Utterance]
    key: str  # changes with the audio

    @property
    def texts(self) -> list[str]:
        return [each.text for each in self.utterances]

    @property
    def duration(self) -> float:
        return sum(each.cut.duration for each in self.utterances)

    @property
    def summary(self) -> str:
        return f"{len(self.utterances)} utterances, {self.duration / 60:.1f} minutes."


def samples_of(cut: Cut) -> np.ndarray:
    """(channels, samples) float32 at the judges' rate."""
    try:
        samples = load_audio(cut)
    except InputError as error:
        raise InputError(f"{cut.id}: {error}") from None
    return samples if cut.sampling_rate == RATE else soxr.resample(samples.T, cut.sampling_rate, RATE).T


def save(path: Path, samples: np.ndarray) -> Cut:
    """Writes (channels, samples) in 16 bits, turned down only if they would clip."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples.T / max(1.0, 1.01 * np.abs(samples).max()), RATE)
    return Recording.from_file(path).to_cut()


def read_scene(path: Path, *, array: bool = True, clean: bool = False, snr: bool = False) -> Scene:
    """A folder of audio with a ``text`` file, or whatever else ``read_cuts`` takes, with transcribed supervisions.

    The folder may keep its audio in ``noisy/``, the targets in ``clean/``, and a table ``snr``. In a manifest these
    are the custom fields that ``SimulateArray`` writes. The flags say what every utterance must have.
    """
    is_folder = (path / "text").is_file() and not (path / "wav.scp").exists()
    utterances = _from_folder(path) if is_folder else _from_supervisions(path)
    if not utterances:
        raise InputError(f"{path}: no transcripts; add a file 'text' of 'ID words' lines, or give supervised cuts")
    keys = []
    for each in utterances:
        for fault, cure in (
            (not words(each.text), "has no English words in its transcript; transcribe it or leave it out"),
            (array and each.cut.num_channels < 2, "has one channel; give the audio of all the microphones"),
            (clean and each.clean is None, "has no clean target; add it to clean/, or mix with lhotse-enh simulate"),
            (snr and each.snr is None, "has no SNR; add it to the table snr, or mix with lhotse-enh simulate"),
        ):
            if fault:
                raise InputError(f"{path}: {each.cut.id} {cure}")
        keys.append(digest(each.cut.id, *(samples_of(cut) for cut in (each.cut, each.clean) if cut is not None)))
    return Scene(path.absolute().name.split(".")[0], utterances, digest(*keys))


def _from_folder(folder: Path) -> list[Utterance]:
    noisy = folder / "noisy" if (folder / "noisy").is_dir() else folder
    audio, cleans = _by_id(noisy), _by_id(folder / "clean") if noisy != folder and (folder / "clean").is_dir() else {}
    snrs = read_table(folder / "snr") if (folder / "snr").is_file() else {}
    utterances = []
    for key, text in read_table(folder / "text").items():
        if key not in audio:
            raise InputError(f"{folder / 'text'}: {key} has no audio in {noisy}; add its file or remove the line")
        try:
            snr = float(snrs[key]) if key in snrs else None
        except ValueError:
            raise InputError(f"{folder / 'snr'}: {key} has {snrs[key]!r}; give a number of dB") from None
        utterances.append(Utterance(audio[key], text, cleans.get(key), snr))
    return utterances


def _from_supervisions(path: Path) -> list[Utterance]:
    utterances = []
    for cut in read_cuts(path):
        custom = cut.custom or {}
        for supervision in (each for each in cut.supervisions if each.text):
            clean = _stretch(custom["clean"].to_cut(), supervision, cut.start) if "clean" in custom else None
            snr = custom.get("condition", {}).get("snr")
            utterances.append(Utterance(_stretch(cut, supervision), supervision.text, clean, snr))
    return utterances


def _stretch(cut: Cut, supervision: SupervisionSegment, offset: float = 0.0) -> Cut:
    start = max(0.0, offset + supervision.start)
    part = cut.truncate(offset=start, duration=min(supervision.duration, cut.duration - start))
    return fastcopy(part, id=supervision.id, supervisions=[fastcopy(supervision, start=0.0)])


def _by_id(folder: Path) -> dict[str, Cut]:
    return {cut.id: cut for cut in read_cuts(folder)}


def read_table(path: Path) -> dict[str, str]:
    """Lines of ``ID value``."""
    return {key: " ".join(rest) for key, *rest in (line.split() for _, line in read_lines(path))}
