from collections.abc import Callable
from pathlib import Path

import click
from lhotse import CutSet

from lhotse_enh.cli.options import PATH, channels_option, input_options
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import make_extractor
from lhotse_enh.extractors.gmm import GmmConfig

model_argument = click.argument("out", metavar="MODEL", type=PATH)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace MODEL if it exists.")
seed_option = click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show no progress bar.")


def check_destination(path: Path, overwrite: bool) -> None:
    """Fail before the work, not after it."""
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(f"{path} exists already. Give another file's name, or --overwrite to replace a file.")
    path.parent.mkdir(parents=True, exist_ok=True)


@click.command()
@model_argument
@click.option("--speech", required=True, type=PATH, metavar="INPUT", help="Speech with no noise.")
@click.option("--noise", required=True, type=PATH, metavar="INPUT", help="Noise with no target speech.")
@click.option("--config", type=PATH, metavar="YAML", help="The front end and the sizes: a file, or a preset's name.")
@click.option("--target", help="Where the speech comes from: auto, front, first, last, or delays like 0,0.00025.")
@click.option("--speaker-dependent", is_flag=True, help="Also fit a speech GMM for each supervised speaker.")
@click.option("--iterations", type=click.IntRange(1, 1000), default=20, show_default=True, help="Of EM.")
@seed_option
@channels_option
@input_options
@overwrite_option
@quiet_option
def train(
    out: Path,
    speech: Path,
    noise: Path,
    config: Path | None,
    target: str | None,
    speaker_dependent: bool,
    iterations: int,
    seed: int,
    channels: list[int] | None,
    read: Callable[..., CutSet],
    overwrite: bool,
    quiet: bool,
) -> None:
    """Fit a model for dolphin and factorial to separate speech and noise recordings."""
    from lhotse_enh.training import train_model

    check_destination(out, overwrite)
    settings = make_extractor(config=config, default="dolphin", target=target).config
    if not isinstance(settings, GmmConfig):
        raise InputError(f"{config}: train fits dolphin's and factorial's model. recipes/network trains dolphin-net.")
    train_model(
        read(speech),
        read(noise),
        settings,
        speaker_dependent=speaker_dependent,
        channels=channels,
        iterations=iterations,
        seed=seed,
        progress=not quiet,
    ).save(out)
