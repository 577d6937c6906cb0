from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
from lhotse import CutSet

from lhotse_enh.cli.options import PATH, extractor_options, model_options
from lhotse_enh.extractors import ArrayExtractor

if TYPE_CHECKING:
    from lhotse_enh.training import Model


@click.command()
@click.argument("source", metavar="INPUT", type=PATH)
@partial(extractor_options, default="dolphin")
@model_options
def adapt(source: Path, extractor: ArrayExtractor, read: Callable[..., CutSet], fitting: dict) -> Model:
    """Fit a model for dolphin and factorial to noisy audio alone. --model gives the one to start from."""
    from lhotse_enh.training import adapt_model

    return adapt_model(read(source), extractor, **fitting)
