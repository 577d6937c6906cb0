from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from lhotse import CutSet

from lhotse_enh.cli.options import PATH, Numbers, input_options, run_options
from lhotse_enh.transforms import SimulateArray

_DRAWN = Numbers(ranges=True)


@click.command()
@click.argument("source", metavar="INPUT", type=PATH)
@click.argument("out", type=PATH)
@click.option("--noise", type=PATH, metavar="INPUT", required=True, help="Noise recordings.")
@click.option("--snr", type=_DRAWN, help="In dB: a range LOW:HIGH, or a list like 0,5,10.  [default: -6:9]")
@click.option("--copies", type=int, help="Mixtures of each cut.  [default: 1]")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--mics", type=int, help="Microphones in a simulated array.  [default: 2]")
@click.option("--spacing", type=click.FloatRange(0.001, 1), help="Metres between them, in a line.  [default: random]")
@click.option("--rt60", type=_DRAWN, help="A simulated room's, in seconds, given like --snr.  [default: 0.15 to 0.9]")
@click.option("--rirs", type=PATH, metavar="INPUT", help="A measured room: multi-channel responses, one a position.")
@click.option("--front", is_flag=True, help="Put the target in front, or at the first of --rirs.")
@click.option("--talkers", type=PATH, metavar="INPUT", help="Speech for a competing talker.")
@click.option("--talker-prob", type=float, help="The share of mixtures that have one.  [default: 1/3]")
@click.option("--num-noises", type=int, help="Noise sources at once.  [default: 2]")
@click.option("--diffuse", type=_DRAWN, help="The diffuse share of the noise, given like --snr.  [default: 0:0.5]")
@click.option("--preserve-id", is_flag=True, help="Do not add _sim and the copy's number to ids.")
@input_options
@run_options
def simulate(
    source: Path, out: Path, noise: Path, spacing: float | None, read: Callable[..., CutSet], run: dict, **options: Any
) -> None:
    """Play clean speech to an array in a noisy room: OUT/ID.wav, OUT/clean/ID.wav and OUT/cuts.jsonl.gz."""
    options = {name: value for name, value in options.items() if value is not None}
    options |= {name: read(options[name], out) for name in ("rirs", "talkers") if name in options}
    if spacing is not None:
        options["mics"] = [(index * spacing, 0.0, 0.0) for index in range(min(options.get("mics", 2), 1000))]
    SimulateArray(read(noise, out), **options, **run, storage_path=out)(read(source, out))
