"""Word error rate, speed and memory of our methods and of the peers."""

from contextlib import suppress
from pathlib import Path

import click

from lhotse_enh import make_extractor
from recipes.common.judges import JUDGES, QUICK_JUDGES
from recipes.common.report import PATH, chosen, only_option, recipe, table
from recipes.common.scenes import Scene, read_scene
from recipes.common.stages import Unfinished, may_run
from recipes.common.systems import LIVE_METHODS, METHODS, FrontEnd, Live, Ours, Output, Score, enhance, score
from recipes.peers.others import AfterWpe, AuxIva, Gtcrn, MaskBeamformer
from recipes.peers.picture import draw

ONE_MICROPHONE = "one microphone"
_LEGEND = """\
Word error rates are in percent, with 95% bootstrap intervals over utterances. Speed is the audio's length over the CPU
time from samples to enhanced samples, on one thread, after a warm-up call. Memory is the growth of the peak resident
size of a fresh process that has already imported torch and lhotse."""

Chain = dict[str, FrontEnd]  # front ends in series, by name


def contenders(target: str, gtcrn: Path | None, models: list[tuple[str, Path]]) -> dict[str, Chain]:
    separators: list[Chain] = [
        {"AuxIVA": AuxIva()},
        {"WPE + AuxIVA": AfterWpe(AuxIva())},
        {"cACGMM beamformer": MaskBeamformer()},
    ]
    chains = [{ONE_MICROPHONE: Ours(make_extractor("none"))}, *separators]
    if gtcrn:
        denoiser: Chain = {"GTCRN": Gtcrn.checked(gtcrn)}
        chains += [denoiser, *(separator | denoiser for separator in separators)]
    chains += [{method: Ours(make_extractor(method, target=target))} for method in METHODS]
    chains += [{f"{method}, live": Live(make_extractor(method, target=target))} for method in LIVE_METHODS]
    for name, model in models:
        extractor = make_extractor("dolphin", target=target, model=model)
        extractor.method()  # a model that does not load stops the run here
        chains.append({f"dolphin, {name}": Ours(extractor)})
    return {" + ".join(chain): chain for chain in chains}


def race(work: Path, scene: Scene, chain: Chain, judges: list[str]) -> tuple[Output | None, dict[str, Score]]:
    """The chain's output and its score under each judge, as far as those stages may run or have finished."""
    output, scores = None, {}
    try:
        for step, front_end in chain.items():
            output = enhance(work, scene, step, front_end, after=output)
    except Unfinished:
        return None, scores
    for judge in judges:
        with suppress(Unfinished):
            scores[judge] = score(work, judge, scene.texts, output.load())
    return output, scores


@recipe("peers")
@click.option(
    "--scene",
    "scenes",
    type=(PATH, str),
    metavar="INPUT TARGET",
    multiple=True,
    required=True,
    help="Transcribed array audio, and whom our methods keep in it. Repeat for more scenes.",
)
@click.option("--judge", "judges", type=click.Choice(list(JUDGES)), multiple=True, help="[wav2vec2 and whisper]")
@click.option("--gtcrn", type=PATH, help="GTCRN's gtcrn_simple.onnx; without it the denoiser's rows are left out.")
@click.option(
    "--model",
    "models",
    type=(str, PATH),
    metavar="NAME FILE",
    multiple=True,
    help="A DOLPHIN model for the first scene's room; it adds the row 'dolphin, NAME' there.",
)
@click.option("--picture", type=PATH, help="Draw the first judge's figures to this PNG.")
@click.option("--finished-only", is_flag=True, help="Run nothing, and report what earlier runs have finished.")
@only_option
def main(
    scenes: list[tuple[Path, str]],
    judges: list[str],
    gtcrn: Path | None,
    models: list[tuple[str, Path]],
    picture: Path | None,
    finished_only: bool,
    only: list[str],
    work: Path,
) -> list[str]:
    """Races our methods against the peers, on any transcribed array audio."""
    may_run.set(not finished_only)
    judges = list(judges or QUICK_JUDGES)
    names = chosen(contenders("auto", gtcrn, models), only)
    races = []
    for index, (path, target) in enumerate(scenes):
        chains = contenders(target, gtcrn, [] if index else models)
        races.append((read_scene(path), target, {name: chains[name] for name in names if name in chains}))
    sections, drawn = [], dict[str, dict[str, Score]]()
    for scene, target, chains in races:
        title, rows = f"{scene.name}, target {target}", []
        for name, chain in chains.items():
            output, scores = race(work, scene, chain, judges)
            rows.append([name, *(scores.get(judge, "not run") for judge in judges)])
            if output and name != ONE_MICROPHONE:
                rows[-1] += [f"{scene.duration / output.seconds:.0f}", f"{output.megabytes:.0f}"]
            if judges[0] in scores:
                drawn.setdefault(title, {})[name] = scores[judges[0]]
        sections += [f"## {title}", scene.summary, table(["", *judges, "Times real time", "Memory, MB"], rows)]
    if picture and drawn:
        draw(picture, judges[0], drawn, [name for name in names if name.startswith(METHODS)])
    return ["Our methods and the peers", _LEGEND, *sections]


if __name__ == "__main__":
    main()
