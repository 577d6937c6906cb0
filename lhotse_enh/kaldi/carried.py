"""What a data directory holds besides audio and features, carried over for Kaldi's later steps and the scoring."""

import re
from collections.abc import Mapping
from pathlib import Path

from lhotse_enh.corpus.kaldi_input import ARRAY_SCP
from lhotse_enh.corpus.output import Output
from lhotse_enh.corpus.report import KALDI_TABLE
from lhotse_enh.corpus.text import read_table
from lhotse_enh.errors import InputError
from lhotse_enh.kaldi.tables import Tables, Utterance

_MADE_ANEW = re.compile(
    rf"(wav|feats|cmvn)\.scp|.*\.ark|segments|text|utt2(spk|dur|num_frames|cut)|spk2utt|frame_shift|{ARRAY_SCP}|{KALDI_TABLE}"
)
_REFERENCES = re.compile(r"(.*[._])?(stm|glm|ctm|rttm|uem)([._].*)?")
_BY_UTTERANCE = re.compile(r"utt2.*|text[._].*|(?!vad\.).*\.scp")  # vad.scp is about the frames of other features


def carry_over(utterances: list[Utterance], recordings: Mapping[str, Utterance], output: Output) -> Tables:
    """Copies the references for scoring, and returns the other tables under the new keys. The rest is named."""
    origins = sorted({each.origin for each in utterances if each.origin})
    files = [path for origin in origins for path in sorted(Path(origin).iterdir()) if path.is_file()]
    tables: Tables = {}
    left = []
    for name in dict.fromkeys(path.name for path in files):
        paths = [path for path in files if path.name == name]
        if name[0] == "." or _MADE_ANEW.fullmatch(name):
            continue
        if name.startswith("spk2"):
            keys = {each.speaker: (each.origin, each.speaker) for each in utterances}
        elif name.startswith("reco2"):
            keys = {key: (each.origin, each.recording) for key, each in recordings.items()}
        elif _BY_UTTERANCE.fullmatch(name):
            keys = {each.key: (each.origin, each.cut) for each in utterances}
        elif _REFERENCES.fullmatch(name):
            with output.create(name) as copy:
                copy.write_bytes(b"".join(dict.fromkeys(path.read_bytes() for path in paths)))
            continue
        else:
            left.append(name)
            continue
        try:
            tables[name] = _rekeyed(paths, keys)
        except InputError as error:
            output.notes.append(f"{name} was not carried over: {error}")
    if left:
        names = ", ".join(left[:10]) + f" and {len(left) - 10} more" * (len(left) > 10)
        output.notes.append(f"{origins[0]}: not carried over: {names}")
    return tables


def _rekeyed(paths: list[Path], keys: Mapping[str, tuple[str | None, str]]) -> dict[str, str]:
    """``keys`` gives the directory and the old key for each new one."""
    values = {(str(path.parent), key): value for path in paths for key, value in read_table(path).items()}
    for origin, key in keys.values():
        if (origin, key) not in values:
            raise InputError(f"{paths[0]} has no {key!r}; add it, and run again with --overwrite")
    return {new: values[str(origin), key] for new, (origin, key) in keys.items()}
