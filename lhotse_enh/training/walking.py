"""Going through a training corpus, cut by cut."""

from collections.abc import Callable, Iterable, Sequence

from lhotse.cut import Cut
from tqdm import tqdm

from lhotse_enh.audio.reading import Reader
from lhotse_enh.corpus import excerpt_of
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.errors import InputError


def visit(
    cuts: Iterable[Cut], channels: Sequence[int] | None, name: str, progress: bool, use: Callable[[Cut, Reader], None]
) -> None:
    """Call ``use`` on every cut. A bad one stops the run, since a model must not quietly learn from less."""
    for cut in tqdm(iter(cuts), desc=f"Reading {name}", unit=" cuts", disable=not progress):
        try:
            use(cut, Reader(excerpt_of(cut, channels), SAMPLING_RATE))
        except InputError as error:
            raise InputError(f"{cut.id}: {error}") from error
