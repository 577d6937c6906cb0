"""The utterances of a data directory: their keys, their order, and the tables that list them."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from lhotse_enh.corpus.output import Output
from lhotse_enh.corpus.report import KALDI_TABLE
from lhotse_enh.errors import InputError

Tables = dict[str, Mapping[str, object]]

_SEPARATORS = ("-", "!")  # between speaker and utterance; the second sorts before any other printing character


@dataclass
class Utterance:
    cut: str
    key: str
    speaker: str
    gender: str | None
    text: str
    frames: int
    duration: float
    enhancement: dict
    origin: str | None  # the data directory that it was read from
    recording: str
    wav: str | None  # a file that Kaldi can read, if there is one yet
    start: float | None = None  # in the recording, unless the utterance is all of it
    channel: int = 0
    source: dict | None = None  # the recording's manifest, if Kaldi can have all of it


class Keys:
    """Refuses two names that would become one key."""

    def __init__(self) -> None:
        self._names: tuple[dict[str, str], dict[str, str]] = {}, {}

    def add(self, utterances: Iterable[str], speakers: Iterable[str] = ()) -> None:
        for seen, names in zip(self._names, (utterances, speakers), strict=True):
            for name in names:
                if (other := seen.setdefault(to_key(name), name)) != name:
                    raise InputError(f"{other!r} and {name!r} cannot both be Kaldi keys; rename one")


def to_key(name: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]", "_", name) or "_"


def in_kaldi_order(utterances: list[Utterance], output: Output) -> list[Utterance]:
    """Sorted by key and by speaker at once. If the ids do not allow that, each gets its speaker in front."""
    for separator in (None, *_SEPARATORS):
        keyed = [
            replace(each, key=f"{each.speaker}{separator}{each.key}") if separator else each for each in utterances
        ]
        keyed.sort(key=lambda each: each.key)
        wrong = next(((a, b) for a, b in pairwise(keyed) if a.key == b.key or a.speaker > b.speaker), None)
        if wrong is None:
            if any(each.key != each.cut for each in keyed):
                output.notes.append(f"{output.root / 'utt2cut'}: some ids were changed to fit Kaldi's rules; see here")
            return keyed
        clash = wrong
    raise InputError(f"{clash[0].cut!r} and {clash[1].cut!r} cannot both be Kaldi keys; rename one, or its speaker")


def utterance_tables(utterances: list[Utterance]) -> Tables:
    tables: Tables = {
        "text": {each.key: each.text for each in utterances},
        "utt2spk": {each.key: each.speaker for each in utterances},
        "utt2dur": {each.key: round(each.duration, 6) for each in utterances},
        "utt2num_frames": {each.key: each.frames for each in utterances},
        "spk2utt": {
            speaker: " ".join(each.key for each in own) for speaker, own in groupby(utterances, lambda u: u.speaker)
        },
        KALDI_TABLE: {each.key: json.dumps({"duration": each.duration} | each.enhancement) for each in utterances},
    }
    if any(each.key != each.cut for each in utterances):
        tables["utt2cut"] = {each.key: " ".join(each.cut.splitlines()) for each in utterances}
    if all(str(each.gender).lower() in ("m", "male", "f", "female") for each in utterances):
        tables["spk2gender"] = {each.speaker: str(each.gender)[0].lower() for each in utterances}
    return tables


def write_table(output: Output, name: str, table: Mapping[str, object]) -> None:
    output.write_lines(name, (f"{key} {value}".rstrip() for key, value in sorted(table.items())))
