from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click
from lhotse import CutSet

from lhotse_enh.cli.options import PATH, channels_option, extractor_options, input_options
from lhotse_enh.corpus import excerpt_of
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor

_FORMATS = (".png", ".pdf", ".svg")


@click.command()
@click.argument("source", metavar="INPUT", type=PATH)
@click.argument("out", metavar="OUT.png", type=PATH)
@extractor_options
@channels_option
@click.option("--cut", "cut_id", metavar="ID", help="The cut to draw.  [default: the first]")
@click.option("--start", type=click.FloatRange(0), default=0.0, help="Seconds into the cut.")
@click.option("--duration", type=click.FloatRange(0.1, 600), default=30.0, show_default=True, help="At most.")
@input_options
def plot(
    source: Path,
    out: Path,
    extractor: ArrayExtractor,
    channels: list[int] | None,
    cut_id: str | None,
    start: float,
    duration: float,
    read: Callable[..., CutSet],
) -> None:
    """Draw one cut's features before and after, its speech mask and the talkers' directions."""
    from lhotse_enh import plotting

    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"{out}: not a picture's name. End it in {', '.join(_FORMATS)}.")
    cut = next((cut for cut in read(source) if cut_id in (None, cut.id)), None)
    if cut is None:
        raise InputError(f"{source} has no cut {cut_id or 'at all'}. Check the input and --cut.")
    try:
        excerpt = excerpt_of(cut, channels)
        first, last = (
            min(round(time * excerpt.sampling_rate), excerpt.stop)
            for time in (min(start, 1e9), min(start, 1e9) + duration)
        )
        figure = plotting.plot(extractor, replace(excerpt, start=first, stop=last), f"{cut.id}: {extractor.key}")
    except InputError as error:
        raise InputError(f"{cut.id}: {error}") from error
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out)
