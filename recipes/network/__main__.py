"""Train or fine-tune dolphin-net's network, or the tracker's, on a CPU or on a GPU if there is one."""

import os
import shutil
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import soxr
import torch

from lhotse_enh import InputError, read_cuts
from lhotse_enh.corpus import load_audio
from lhotse_enh.nn.networks import MaskNetwork, NetworkSettings, PresenceNetwork
from recipes.common.report import PATH, recipe, table
from recipes.common.stages import digest, stage
from recipes.network import banks
from recipes.network.training import train

PARTS = {
    "network": (MaskNetwork, NetworkSettings(2048, 512, num_bands=112, width=240, hidden=480, depth=5)),
    "presence": (PresenceNetwork, NetworkSettings(640, 400, num_bands=48, width=128, hidden=256, depth=4)),
}
_HELD_OUT_EVERY = 20
_LONGEST = 600.0  # seconds taken of one cut


def load(paths: tuple[Path, ...], hours: float, by_speaker: bool) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Up to ``hours`` of first channels, an array a speaker or a cut: those to train on, and those held out.

    A cut with no supervised speaker belongs to the one named before the first hyphen of its id.
    """
    cuts = [cut for path in paths for cut in read_cuts(path)]
    groups, total = defaultdict(list), 0.0
    for index in np.random.default_rng(0).permutation(len(cuts)):
        cut, duration = cuts[index], min(cuts[index].duration, _LONGEST)
        audio = soxr.resample(load_audio(cut, 0.0, duration)[0], cut.sampling_rate, banks.RATE)
        if not np.isfinite(audio).all():
            raise InputError(f"{cut.id} holds NaN or infinity; leave it out")
        speaker = next((each.speaker for each in cut.supervisions if each.speaker), cut.id.partition("-")[0])
        groups[speaker if by_speaker else cut.id].append(audio)
        if (total := total + duration) >= 3600 * hours:
            break
    joined = [audio for audio in map(np.concatenate, groups.values()) if audio.any()]
    if len(joined) < 2:
        raise InputError(f"{paths[0]}: one {'speaker' if by_speaker else 'clip'} is held out, so give two or more")
    return [audio for n, audio in enumerate(joined) if n % _HELD_OUT_EVERY], joined[::_HELD_OUT_EVERY]


@recipe("network")
@click.option("--speech", required=True, multiple=True, type=PATH, help="Clean speech: any INPUT. May be repeated.")
@click.option("--noise", required=True, multiple=True, type=PATH, help="Noise: any INPUT. May be repeated.")
@click.option("--part", type=click.Choice(list(PARTS)), default="network", show_default=True)
@click.option("--start", default="bundled", show_default=True, help="The first weights: bundled, new, or a file.")
@click.option("--runs", type=click.IntRange(1), default=1, show_default=True, help="Each on newly drawn data.")
@click.option("--minutes", type=click.FloatRange(0, min_open=True), default=60.0, show_default=True, help="Of one run.")
@click.option("--rate", type=float, help="The first learning rate; it falls to 0.  [default: by --start and device]")
@click.option("--clips", type=click.IntRange(8), default=3000, show_default=True, help="Of speech a run; 0.7 MB each.")
@click.option("--hours", type=click.FloatRange(0), default=20.0, show_default=True, help="The most audio to load.")
def main(
    speech: tuple[Path, ...],
    noise: tuple[Path, ...],
    part: str,
    start: str,
    runs: int,
    minutes: float,
    rate: float | None,
    clips: int,
    hours: float,
    work: Path,
) -> list[str]:
    """Write WORK/PART.npz, for --model. A run that has finished is not done again."""
    kind, settings = PARTS[part]
    device, jobs = "cuda" if torch.cuda.is_available() else "cpu", os.cpu_count() or 1
    torch.manual_seed(0)
    network = kind(settings) if start == "new" else kind.load(None if start == "bundled" else start)
    rate = rate or (2e-3 if start == "new" else 1e-4 if device == "cpu" else 5e-4)
    (speakers, held_speakers), (noises, held_noises) = load(speech, hours, True), load(noise, hours, False)
    key, rows = (
        digest(
            *speakers, *noises, *(each.detach().numpy() for each in network.parameters()), rate, clips, minutes, runs
        ),
        [],
    )
    for run in range(runs):

        def go(folder: Path, run: int = run, network: MaskNetwork | PresenceNetwork = network) -> float:
            data = banks.build(speakers, noises, clips, run + 1, jobs, device)
            held_out = banks.build(held_speakers, held_noises, max(8, clips // 16), 0, jobs, device)
            rates = rate * (1 - run / runs), rate * (1 - (run + 1) / runs)
            return train(
                network, data, held_out, folder / "weights.npz", minutes, 24 if device == "cpu" else 600, rates, run + 1
            )

        folder, loss = stage(work / "network", f"{part}-{run}", key, go)
        network = kind.load(shutil.copy(folder / "weights.npz", work / f"{part}.npz"))
        rows.append((run + 1, f"{minutes:g}", device, f"{loss:.4f}"))
    return [f"Training the {part} weights", table(("Run", "Minutes", "Device", "Held-out loss"), rows)]


if __name__ == "__main__":
    main()
