from collections.abc import Callable
from pathlib import Path

import click
from lhotse import CutSet

from lhotse_enh.cli.options import PATH, channels_option, input_options, num_speakers_option, run_options
from lhotse_enh.transforms import Diarize


@click.command()
@click.argument("source", metavar="INPUT", type=PATH)
@click.argument("out", type=PATH)
@num_speakers_option
@channels_option
@input_options
@run_options
def diarize(
    source: Path,
    out: Path,
    num_speakers: int | None,
    channels: list[int] | None,
    read: Callable[..., CutSet],
    run: dict,
) -> None:
    """Find who spoke when: OUT/turns.rttm, OUT/supervisions.jsonl.gz and OUT/cuts.jsonl.gz."""
    Diarize(num_speakers, out, channels, **run)(read(source, out))
