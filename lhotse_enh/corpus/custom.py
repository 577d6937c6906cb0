"""Custom fields that say how a cut was read, and are no part of its content."""

from typing import Any

from lhotse.cut import Cut, MixedCut, PaddingCut
from lhotse.utils import fastcopy

ORIGIN = "kaldi_dir"  # where the tables are that a cut has no place for
_PASSING = ("shard_origin", "shar_epoch", "dataloading_info")  # lhotse's, which differ from one reading to the next


def as_stored(cut: Cut) -> Cut:
    """The cut without what lhotse's readers have added to it."""
    if isinstance(cut, MixedCut):
        return fastcopy(cut, tracks=[fastcopy(track, cut=_track(track.cut)) for track in cut.tracks])
    if not isinstance(cut.custom, dict) or cut.custom.keys().isdisjoint(_PASSING):
        return cut
    return fastcopy(cut, custom={key: value for key, value in cut.custom.items() if key not in _PASSING} or None)


def _track(cut: Cut) -> Cut:
    """lhotse gives padding a random id, even with ``preserve_id``."""
    return as_stored(fastcopy(cut, id="padding") if isinstance(cut, PaddingCut) else cut)


def own_fields(cut: Cut) -> dict[str, Any]:
    """The custom fields that an output inherits."""
    return {key: value for key, value in (cut.custom or {}).items() if key != ORIGIN}
