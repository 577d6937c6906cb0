from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click
from lhotse import CutSet

from lhotse_enh.cli.options import PATH, model_options
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import make_extractor
from lhotse_enh.extractors.gmm import GmmConfig

if TYPE_CHECKING:
    from lhotse_enh.training import Model


@click.command()
@click.option("--speech", required=True, type=PATH, metavar="INPUT", help="Speech with no noise.")
@click.option("--noise", required=True, type=PATH, metavar="INPUT", help="Noise with no target speech.")
@click.option("--config", type=PATH, metavar="YAML", help="The front end and the sizes: a file, or a preset's name.")
@click.option("--target", help="Where the speech comes from: auto, front, first, last, or delays like 0,0.00025.")
@click.option("--speaker-dependent", is_flag=True, help="Also fit a speech GMM for each supervised speaker.")
@click.option("--iterations", type=click.IntRange(1, 1000), default=20, show_default=True, help="Of EM.")
@model_options
def train(
    speech: Path,
    noise: Path,
    config: Path | None,
    target: str | None,
    speaker_dependent: bool,
    iterations: int,
    read: Callable[..., CutSet],
    fitting: dict,
) -> "Model":
    """Fit a model for dolphin and factorial to separate speech and noise recordings."""
    from lhotse_enh.training import train_model

    settings = make_extractor(config=config, default="dolphin", target=target).config
    if not isinstance(settings, GmmConfig):
        raise InputError(f"{config}: train fits dolphin's and factorial's model. recipes/network trains dolphin-net.")
    return train_model(
        read(speech), read(noise), settings, speaker_dependent=speaker_dependent, iterations=iterations, **fitting
    )
