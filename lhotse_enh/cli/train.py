from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click
from lhotse import CutSet

from lhotse_enh.cli.options import PATH, model_options, settings_option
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
@settings_option
@model_options
def train(
    speech: Path,
    noise: Path,
    config: Path | None,
    target: str | None,
    speaker_dependent: bool,
    iterations: int,
    settings: tuple,
    read: Callable[..., CutSet],
    fitting: dict,
) -> Model:
    """Fit a model for dolphin and factorial to separate speech and noise recordings."""
    from lhotse_enh.training import train_model

    named = dict(settings) | ({"target": target} if target else {})
    front_end = make_extractor(config=config, default="dolphin").replace(**named).config
    if not isinstance(front_end, GmmConfig):
        raise InputError(f"{config}: train fits dolphin's and factorial's model. recipes/network trains dolphin-net.")
    return train_model(
        read(speech), read(noise), front_end, speaker_dependent=speaker_dependent, iterations=iterations, **fitting
    )
