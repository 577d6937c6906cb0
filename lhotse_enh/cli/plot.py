from collections.abc import Callable
from pathlib import Path

import click
from lhotse import CutSet

from lhotse_enh.cli.options import PATH, extractor_options, input_options, segment_options
from lhotse_enh.corpus.segment_runner import SegmentRunner
from lhotse_enh.corpus.segments import Segment
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor
from lhotse_enh.threads import one_thread

_FORMATS = (".png", ".pdf", ".svg")


@click.command()
@click.argument("source", metavar="INPUT", type=PATH)
@click.argument("out", metavar="OUT.png", type=PATH)
@extractor_options
@segment_options
@click.option("--cut", "cut_id", metavar="ID", help="The cut to draw.  [default: the first]")
@click.option("--start", type=click.FloatRange(0), default=0.0, help="Seconds into the cut.")
@click.option("--duration", type=click.FloatRange(0.1, 600), default=30.0, show_default=True, help="At most.")
@input_options
def plot(
    source: Path,
    out: Path,
    extractor: ArrayExtractor,
    channels: list[int] | None,
    supervisions: Path | None,
    per_supervision: bool,
    context: float | None,
    cut_id: str | None,
    start: float,
    duration: float,
    read: Callable[..., CutSet],
) -> None:
    """Draw what enhance makes of one cut: fbank before and after, the speech mask, directions, fallbacks and turns."""
    from lhotse_enh import plotting

    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"{out}: not a picture's name. End it in {', '.join(_FORMATS)}.")
    runner = SegmentRunner(extractor=extractor, per_supervision=per_supervision, context=context, channels=channels)
    tasks = runner.tasks(read(source, None, supervisions))
    cut = next((task for task in tasks if isinstance(task, Segment) and cut_id in (None, task.id)), None)
    if cut is None:
        raise InputError(f"{source} has no cut {cut_id or 'at all'}. Check the input and --cut.")
    try:
        with one_thread():
            figure = plotting.plot(extractor, cut.excerpt(), f"{cut.id}: {extractor.key}", start, duration)
    except InputError as error:
        raise InputError(f"{cut.id}: {error}") from error
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out)
