"""Train or fine-tune dolphin-net's network, or the tracker's, on a CPU or on a GPU if there is one."""

import shutil
from pathlib import Path

import click
import torch

from lhotse_enh.nn.networks import NetworkSettings
from recipes.common.report import recipe, table
from recipes.common.stages import digest, stage
from recipes.network import banks, corpora
from recipes.network.modules import MaskNetwork, Network, PresenceNetwork
from recipes.network.training import train

PARTS = {
    "network": (MaskNetwork, NetworkSettings(2048, 512, num_bands=112, width=240, hidden=480, depth=5)),
    "presence": (PresenceNetwork, NetworkSettings(640, 400, num_bands=48, width=128, hidden=256, depth=4)),
}
BATCH_SECONDS = {"cpu": 40, "cuda": 600}


def _averaged[Kind: Network](kind: type[Kind], names: tuple[str, ...]) -> Kind:
    """Small batches leave noise in each run's weights, and their mean has less."""
    first, *others = networks = [kind.load(None if name == "bundled" else name) for name in names]
    if any(other.settings != first.settings for other in others):
        raise click.UsageError(f"{' and '.join(names)} differ in size, so they cannot be averaged. Give one of them.")
    states = [each.state_dict() for each in networks]
    first.load_state_dict({name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]})
    return first


@recipe("network")
@corpora.options
@click.option("--part", type=click.Choice(list(PARTS)), default="network", show_default=True)
@click.option("--live", is_flag=True, help="Train for a stream, and write WORK/live-PART.npz.")
@click.option(
    "--start",
    multiple=True,
    default=["bundled"],
    show_default=True,
    help="The first weights: bundled, new, or a file. Several that stem from one training are averaged.",
)
@click.option("--teacher", multiple=True, help="Learn from its output on whole mixtures: bundled or a file, likewise.")
@click.option("--runs", type=click.IntRange(1), default=1, show_default=True, help="Each on newly drawn data.")
@click.option("--minutes", type=click.FloatRange(0, min_open=True), default=60.0, show_default=True, help="Of one run.")
@click.option("--rate", type=float, help="The first learning rate; it falls to 0.  [default: by --start and device]")
@click.option("--clips", type=click.IntRange(8), default=3000, show_default=True, help="Of speech a run; 0.7 MB each.")
def main(
    speech: tuple[Path, ...],
    noise: tuple[Path, ...],
    part: str,
    live: bool,
    start: tuple[str, ...],
    teacher: tuple[str, ...],
    runs: int,
    minutes: float,
    rate: float | None,
    clips: int,
    hours: float,
    work: Path,
) -> list[str]:
    """Write WORK/PART.npz, for --model. A run that has finished is not done again."""
    kind, settings = PARTS[part]
    master = _averaged(MaskNetwork, teacher) if teacher else None
    device, jobs = "cuda" if torch.cuda.is_available() else "cpu", torch.get_num_threads()
    torch.manual_seed(0)
    new = start == ("new",)
    network = kind(settings) if new else _averaged(kind, start)
    if master and (master.framing, master.settings.num_bands) != (network.framing, network.settings.num_bands):
        raise click.UsageError("--teacher needs --part network, and a network with the same frames and bands.")
    rate = rate or (2e-3 if new else 1e-4 if device == "cpu" else 5e-4)
    voices, sounds = corpora.splits(speech, hours, True), corpora.splits(noise, hours, False)
    heard = [audio for each in (*voices, *sounds) for audio in each.training]
    weights = (each.detach().numpy() for module in (network, master) if module for each in module.parameters())
    key, name, rows = digest(*heard, *weights, rate, clips, minutes, runs), f"live-{part}" if live else part, []
    first_seed = 0 if new else int(key[:8], 16)  # earlier weights must not meet their mixtures again

    def bank(side: int, size: int, seed: int) -> banks.Banks:
        noises = [audio for each in sounds for audio in each[side]]
        return banks.build([each[side] for each in voices], noises, size, seed, jobs, device)

    for run in range(runs):

        def go(folder: Path, run: int = run, network: MaskNetwork | PresenceNetwork = network) -> tuple:
            seed = first_seed + run + 1
            data, held_out = bank(0, clips, seed), bank(1, max(8, clips // 16), 0)
            rates = rate * (1 - run / runs), rate * (1 - (run + 1) / runs)
            path = folder / "weights.npz"
            return train(network, live, data, held_out, path, minutes, BATCH_SECONDS[device], rates, seed, master)

        folder, (before, after, steps) = stage(work / "network", f"{name}-{run}", key, go)
        network = kind.load(shutil.copy(folder / "weights.npz", work / f"{name}.npz"))
        rows.append((run + 1, f"{minutes:g}", device, steps, f"{before:.4f}", f"{after:.4f}"))
    headers = "Run", "Minutes", "Device", "Steps", "Held-out loss before", "After"
    return [f"Training the {name} weights", table(headers, rows)]


if __name__ == "__main__":
    main()
