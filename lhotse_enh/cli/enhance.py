from pathlib import Path

import click
from lhotse import CutSet

from lhotse_enh.cli.options import corpus_options
from lhotse_enh.corpus.output import WAV_ENCODINGS
from lhotse_enh.extractors import ArrayExtractor
from lhotse_enh.transforms import Enhance


@click.command()
@corpus_options
@click.option(
    "--encoding",
    type=click.Choice(WAV_ENCODINGS),
    default="auto",
    show_default=True,
    help="'auto' is 16-bit, unless that would clip a file or lose a very quiet one.",
)
def enhance(cuts: CutSet, out: Path, extractor: ArrayExtractor, options: dict, encoding: str) -> None:
    """Write enhanced audio: OUT/ID.wav and OUT/cuts.jsonl.gz."""
    Enhance(extractor, out, encoding, **options)(cuts)
