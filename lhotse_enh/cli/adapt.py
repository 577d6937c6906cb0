from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
from lhotse import CutSet

from lhotse_enh.cli.options import PATH, channels_option, extractor_options, input_options
from lhotse_enh.cli.train import check_destination, model_argument, overwrite_option, quiet_option, seed_option
from lhotse_enh.extractors import ArrayExtractor


@click.command()
@click.argument("source", metavar="INPUT", type=PATH)
@model_argument
@partial(extractor_options, default="dolphin")
@seed_option
@channels_option
@input_options
@overwrite_option
@quiet_option
def adapt(
    source: Path,
    out: Path,
    extractor: ArrayExtractor,
    seed: int,
    channels: list[int] | None,
    read: Callable[..., CutSet],
    overwrite: bool,
    quiet: bool,
) -> None:
    """Fit a model for dolphin and factorial to noisy audio alone. --model gives the one to start from."""
    from lhotse_enh.training import adapt_model

    check_destination(out, overwrite)
    adapt_model(read(source), extractor, channels=channels, seed=seed, progress=not quiet).save(out)
