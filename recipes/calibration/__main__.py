"""Calibrate dolphin-net's gains for recognisers."""

from pathlib import Path

import click
import numpy as np
import torch

from lhotse_enh import DolphinNetFbank, DolphinNetFbankConfig
from lhotse_enh.models import archive
from lhotse_enh.nn.calibration import SHAPES
from lhotse_enh.nn.networks import MaskNetwork
from recipes.calibration.training import train
from recipes.common.report import PATH, recipe
from recipes.common.stages import digest, stage
from recipes.network import banks, corpora


def _write(path: Path, network: Path, calibration: dict[str, np.ndarray]) -> None:
    with archive.read(network, "network") as (settings, arrays):
        halves = {name: each.astype(np.float16) for name, each in (arrays | calibration).items()}
    archive.write(path, "network", settings, halves)


@recipe("calibration")
@corpora.options
@click.option("--model", type=PATH, help="The network, whose calibration is trained on if it has one [bundled].")
@click.option("--new", is_flag=True, help="Start from a calibration that changes nothing, even if it has one.")
@click.option("--also", type=PATH, help="A network trained on from that one; WORK/also.npz gets the same calibration.")
@click.option("--live", is_flag=True, help="Calibrate for a stream, and write WORK/live-calibrated.npz.")
@click.option("--steps", type=click.IntRange(1), default=110, show_default=True, help="Of five mixtures each.")
@click.option("--rate", type=float, default=0.012, show_default=True, help="The first learning rate; it falls to 0.")
@click.option("--wav2vec2", "weight", type=click.FloatRange(0), default=0.5, show_default=True, help="Whisper's is 1.")
@click.option("--clips", type=click.IntRange(8), default=1000, show_default=True, help="Of speech; 0.7 MB each.")
def main(
    speech: tuple[Path, ...],
    noise: tuple[Path, ...],
    model: Path | None,
    new: bool,
    also: Path | None,
    live: bool,
    steps: int,
    rate: float,
    weight: float,
    clips: int,
    hours: float,
    work: Path,
) -> list[str]:
    """Write WORK/calibrated.npz, for --model: the network with a calibration."""
    prefix = "live-" if live else ""
    model = model or archive.BUNDLED / f"{prefix}network.npz"
    method = DolphinNetFbank(DolphinNetFbankConfig(model=str(model))).method()
    if also:
        MaskNetwork.load(also)  # a wrong file must not show only after the training
    voices = [each.training for each in corpora.splits(speech, hours, True)]
    sounds = [audio for each in corpora.splits(noise, hours, False) for audio in each.training]
    key = digest(model, *(audio for each in (*voices, sounds) for audio in each), new, steps, rate, weight, clips)

    def go(folder: Path) -> None:
        torch.manual_seed(seed := int(key[:8], 16))
        data = banks.build(voices, sounds, clips, seed, torch.get_num_threads(), "cpu")
        weights = train(method, [] if new else method.network.calibration, live, data, steps, rate, weight)
        np.savez(folder / "calibration.npz", **dict(zip(SHAPES, weights, strict=True)))

    folder, _ = stage(work / "calibration", f"{prefix}calibrated", key, go)
    with np.load(folder / "calibration.npz") as calibration:
        _write(work / f"{prefix}calibrated.npz", model, dict(calibration))
        if also:
            _write(work / "also.npz", also, dict(calibration))
    return ["Calibration", f"`{prefix}calibrated.npz` is `{model.name}` after {steps} steps."]


if __name__ == "__main__":
    main()
