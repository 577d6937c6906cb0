"""RTTM files: a line for each turn, with fields that white space divides."""

import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from lhotse import SupervisionSegment

from lhotse_enh.corpus.text import read_lines
from lhotse_enh.errors import InputError

_OTHER_TYPES = re.compile(  # NIST's; none says who talks when
    r"SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|CB|A/P|SU|[;#].*"
)
_UNFIT = re.compile(r"[\s\x00-\x1f\ud800-\udfff\ufeff]")
_EXAMPLE = "SPEAKER meeting 1 12.30 4.50 <NA> <NA> anna <NA> <NA>"

logger = logging.getLogger(__name__)


def to_field(name: str) -> str:
    """A name as one field: white space and control characters are escaped as in a URL."""
    return _UNFIT.sub(lambda match: quote(match[0], errors="surrogatepass"), name) or "_"


def turn_id(speaker: str, start: float, end: float) -> str:
    """As Kaldi likes them: the speaker, then the times in hundredths of a second, so that they sort."""
    return f"{speaker}-{round(100 * start):07d}-{round(100 * end):07d}"


def rttm_line(turn: SupervisionSegment) -> str:
    recording, speaker = to_field(turn.recording_id), to_field(str(turn.speaker))
    return f"SPEAKER {recording} 1 {turn.start:.3f} {turn.duration:.3f} <NA> <NA> {speaker} <NA> <NA>"


def read_rttm(path: Path) -> Iterator[SupervisionSegment]:
    """The turns, on no channel in particular. lhotse's own reader stops at comments, blank lines and short lines."""
    for place, line in read_lines(path):
        kind, *fields = line.split()
        if _OTHER_TYPES.fullmatch(kind.upper()):
            continue
        try:
            recording, _, onset, length, _, _, speaker, *rest = fields
            start, duration = float(onset), float(length)
        except ValueError:
            start = duration = math.nan
        if not (math.isfinite(start) and 0 <= duration < math.inf and kind.upper() == "SPEAKER" and len(rest) <= 2):
            raise InputError(f"{place}: not a turn in RTTM; write it like {_EXAMPLE}")
        if duration == 0:
            logger.warning("%s: skipped, since the turn has no length", place)
            continue
        own = speaker if speaker.startswith(f"{recording}-") else f"{recording}-{speaker}"
        named = None if speaker == "<NA>" else speaker
        yield SupervisionSegment(turn_id(own, start, start + duration), recording, start, duration, [], speaker=named)
