"""Which cuts of a run deserve a listen, from what the engine recorded of each."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lhotse_enh.corpus.output import MANIFEST
from lhotse_enh.errors import InputError

KALDI_TABLE = "utt2enhancement"  # a key and its record as JSON, a line an utterance
_DOUBTFUL = 0.2  # about the share of a cut that may be wrong
_GUESS = 0.5  # a guess between two voices may be wrong so often
_FALLBACK = 0.5  # such a stretch keeps its speech, but is enhanced less


def assess(cut_id: str, duration: float, record: dict[str, Any]) -> dict[str, Any]:
    """A cut's line of the report. ``doubt`` grows with the speech removed and with guesses and fallbacks."""
    kept, fallbacks, guesses = record.get("speech_kept"), record.get("fallbacks", []), record.get("guesses", [])

    def share(events: list[dict]) -> float:
        return min(1.0, sum(each["end"] - each["start"] for each in events) / max(duration, 1e-3))

    doubt = (0 if kept is None else 1 - kept) + _FALLBACK * share(fallbacks) + _GUESS * bool(guesses)
    reasons = [f"{1 - kept:.0%} of the speech was removed"] if kept is not None and 1 - kept >= _DOUBTFUL else []
    for each in (*guesses, *fallbacks, *record.get("left_out", [])):
        channels = f" (channel {', '.join(map(str, each['channels']))})" if each["channels"] else ""
        reasons.append(f"{each['what']}{channels}: {each['why']}")
    verdict = {"doubt": round(doubt, 3), "doubtful": doubt >= _DOUBTFUL, "reasons": list(dict.fromkeys(reasons))}
    return {"id": cut_id, "duration": duration} | verdict | record


def assessments(path: Path) -> Iterator[dict[str, Any]]:
    """Of each enhanced cut in an output folder of either format, or in a manifest that a run wrote."""
    file = next((each for each in (path / KALDI_TABLE, path / MANIFEST, path) if each.is_file()), None)
    if file is None:
        raise InputError(f"{path}: no {MANIFEST} or {KALDI_TABLE} is here; give the OUT of extract or enhance")
    try:
        with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8", errors="replace") as lines:
            for line in filter(str.strip, lines):
                if file.name == KALDI_TABLE:
                    key, _, text = line.partition(" ")
                    record = json.loads(text)
                    yield assess(key, record["duration"], record)
                elif "enhancement" in ((cut := json.loads(line)).get("custom") or {}):
                    yield assess(cut["id"], cut["duration"], cut["custom"]["enhancement"])
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, gzip.BadGzipFile) as error:
        raise InputError(f"{file}: damaged, or not written by extract or enhance ({error}); give their OUT") from None


def summary(path: Path) -> str:
    """The line with which a run ends."""
    flags = [each["doubtful"] for each in assessments(path)]
    return f"{sum(flags)} of {len(flags)} cuts are doubtful" + (f"; see lhotse-enh report {path}" if any(flags) else "")
