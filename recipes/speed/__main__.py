"""Time the extractors, every other interface, and GMM training, against peers in the same run."""

from pathlib import Path

import click

from lhotse_enh import make_extractor, read_cuts
from lhotse_enh.corpus import load_audio
from lhotse_enh.threads import one_thread
from recipes.common.report import PATH, recipe, table
from recipes.speed import em, first_command, interfaces
from recipes.speed.timing import auxiva, cpu_seconds

_EXAMPLE = Path(__file__).parents[2] / "examples/two-talkers.flac"
_PRESETS = ("dolphin-net", "dolphin", "dolphin-direct", "factorial")
_LEGEND = """\
CPU time on one thread after a warm-up, on {count} recordings of {seconds:.0f} s in all. The yardstick is
pyroomacoustics' AuxIVA with 30 iterations on a float64 STFT of 2,048 samples and hop 512, the STFT included."""


def extractors(source: Path, targets: tuple[str, ...], limit: int) -> list[str]:
    """Each recording goes through every system in turn, so that a change in the machine's load hits them alike."""
    cuts = read_cuts(source).subset(first=limit).to_eager()
    ours = {
        f"{name}, {target}": make_extractor(config=name, target=target).extract
        for target in targets
        for name in _PRESETS
    }
    for cut in cuts:  # any of them may be the first to call for a kernel, whose compiling must not be timed
        audio = load_audio(cut)
        for extract in ours.values():
            extract(audio, cut.sampling_rate)
    auxiva(audio)
    systems = {"AuxIVA": lambda audio, _: auxiva(audio), **ours}
    totals = dict.fromkeys(systems, 0.0)
    for cut in cuts:
        audio = load_audio(cut)
        for name, system in reversed(systems.items()):
            totals[name] += cpu_seconds(system, audio, cut.sampling_rate)
    seconds = sum(cut.duration for cut in cuts)
    rows = [(name, round(seconds / total), totals["AuxIVA"] / total) for name, total in totals.items()]
    headers = "Preset, target", "Times real time", "Times AuxIVA"
    return [f"## `extract` on {source.name}", _LEGEND.format(count=len(cuts), seconds=seconds), table(headers, rows)]


@recipe("speed")
@click.argument("sources", metavar="[INPUT]...", nargs=-1, type=PATH)
@click.option("--target", "targets", multiple=True, default=["auto"], show_default=True, help="May be repeated.")
@click.option("--limit", type=click.IntRange(1), default=120, show_default=True, help="Recordings of each INPUT.")
@click.option(
    "--interfaces",
    "lengths",
    metavar="SECONDS",
    multiple=True,
    type=float,
    help="Time every interface at this length.",
)
@click.option("--first-command", "first", is_flag=True, help="Time a command that has to compile.")
@click.option("--em", "frames", metavar="FRAMES", type=click.IntRange(5000), help="Race EM; needs Kaldi on PATH.")
def main(
    sources: tuple[Path, ...],
    targets: tuple[str, ...],
    limit: int,
    lengths: tuple[float, ...],
    first: bool,
    frames: int | None,
    work: Path,
) -> list[str]:
    """Print how many times faster than AuxIVA the extractors are on INPUT, by default the example recording."""
    sources, report = sources or (_EXAMPLE,), ["Speed"]
    work.mkdir(parents=True, exist_ok=True)
    with one_thread():
        for source in sources:
            report += extractors(source, targets, limit)
        if lengths:
            report += interfaces.report(sources[0], lengths, work)
        if first:
            report += first_command.report(_EXAMPLE, work)
        if frames:
            report += em.report(sources[0], frames, work)
    return report


if __name__ == "__main__":
    main()
