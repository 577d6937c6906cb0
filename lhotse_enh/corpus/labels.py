"""Supervisions from a file of their own, put on the cuts of any input."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from lhotse import SupervisionSegment
from lhotse.cut import Cut, MixedCut, PaddingCut
from lhotse.cut.data import DataCut
from lhotse.utils import fastcopy

from lhotse_enh.corpus.audio import channels_of, recording_id_of
from lhotse_enh.corpus.failures import Failure, describe
from lhotse_enh.corpus.manifests import MANIFEST_NAME, items_in
from lhotse_enh.corpus.rttm import read_rttm, to_field
from lhotse_enh.errors import InputError

logger = logging.getLogger(__name__)


def with_supervisions(cut: Cut, supervisions: Sequence[SupervisionSegment]) -> Cut:
    """The cut with these, which count from its start, in place of its own."""
    if isinstance(cut, PaddingCut):
        return cut
    if not isinstance(cut, MixedCut):
        return fastcopy(cut, supervisions=list(supervisions))
    # A mixture has only its tracks' supervisions, so each goes to the track that holds most of it.
    tracks, shares = cut.tracks, defaultdict(list)
    audible = [index for index, track in enumerate(tracks) if not isinstance(track.cut, PaddingCut)]
    for each in supervisions if audible else ():
        held = [min(each.end, track.offset + track.cut.duration) - max(each.start, track.offset) for track in tracks]
        index = max(audible, key=held.__getitem__)
        shares[index].append(each.with_offset(-tracks[index].offset))
    return fastcopy(
        cut, tracks=[fastcopy(track, cut=with_supervisions(track.cut, shares[n])) for n, track in enumerate(tracks)]
    )


def read_supervisions(path: Path) -> Iterator[SupervisionSegment]:
    """Of a lhotse manifest, or of an RTTM file under any other name."""
    if not MANIFEST_NAME.search(path.name):
        yield from read_rttm(path)
        return
    for place, item in items_in(path):
        try:
            each = SupervisionSegment.from_dict(json.loads(item) if isinstance(item, str) else item)
            if not (isinstance(each.id, str) and math.isfinite(each.start) and 0 < each.duration < math.inf):
                raise ValueError("its id must be text, and its start and duration numbers of seconds")
        except Exception as error:  # lhotse raises whatever a wrong field leads to
            cure = "give a manifest of supervisions, or an RTTM file"
            raise InputError(f"{place}: not a lhotse supervision ({describe(error)}); {cure}") from None
        yield each


class Labelled:
    """Cuts with the supervisions of a file in place of their own. The file's times are those of the recordings."""

    def __init__(self, items: Iterable[Cut | Failure], path: Path) -> None:
        self._items, self._path = items, path
        self._turns: dict[str, list[SupervisionSegment]] = defaultdict(list)
        seen: dict[str, SupervisionSegment] = {}
        for each in read_supervisions(path):
            if seen.get(each.id) != each:  # files that were joined repeat their lines
                self._turns[to_field(str(each.recording_id))].append(each)
                seen[each.id] = each
        if not seen:
            raise InputError(f"{path}: it holds no turns; give an RTTM file or a lhotse manifest that has some")
        self._times = {name: np.array([(t.start, t.end) for t in turns]).T for name, turns in self._turns.items()}
        self._reported = False
        names = (to_field(recording_id_of(cut)) for cut in items if not isinstance(cut, Failure))
        if (first := next(names, None)) and not any(name in self._turns for name in chain([first], names)):
            raise InputError(
                f"{path}: it is about {next(iter(self._turns))!r}, and the input about {first!r};"
                " give the recordings the same ids in both"
            )

    def __len__(self) -> int:
        return len(self._items)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Cut | Failure]:
        unused, bare = {id(each): each for turns in self._turns.values() for each in turns}, []
        for cut in self._items:
            if isinstance(cut, Failure):
                yield cut
                continue
            name = recording_id_of(cut)
            starts, ends = self._times.get(field := to_field(name), np.empty((2, 0)))
            own = [self._turns[field][index] for index in np.flatnonzero((starts < cut.end) & (ends > cut.start))]
            for each in own:
                unused.pop(id(each), None)
            if not own:
                bare.append(name)
            yield with_supervisions(cut, [_on_cut(each, cut, name) for each in own])
        if not self._reported:
            self._reported = True
            if bare:
                logger.warning("%s: it has no turns for %d cuts, such as one of %s", self._path, len(bare), bare[0])
            if unused:
                example = next(iter(unused.values())).id
                logger.warning("%s: %d turns lie in no cut of the input, such as %s", self._path, len(unused), example)


def _on_cut(turn: SupervisionSegment, cut: Cut, recording_id: str) -> SupervisionSegment:
    """On the cut's clock, and within the audio, which another diarizer's first and last turns often overrun."""
    length = cut.recording.duration if isinstance(cut, DataCut) and cut.has_recording else cut.end
    start, end = max(turn.start, 0), min(turn.end, length)
    return fastcopy(
        turn,
        recording_id=recording_id,
        start=round(start - cut.start, 8),
        duration=turn.duration if (start, end) == (turn.start, turn.end) else round(end - start, 8),
        channel=all_channels(cut) if turn.channel == [] else turn.channel,
    )


def all_channels(cut: Cut) -> int | list[int]:
    """As the ``channel`` of a supervision."""
    channels = channels_of(cut)
    return channels if len(channels) > 1 else channels[0]
