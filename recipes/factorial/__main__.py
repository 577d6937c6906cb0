"""The factorial paper's Table 2."""

from pathlib import Path

import click

from lhotse_enh import make_extractor
from recipes.common.report import PATH, chosen, judge_option, only_option, recipe, table
from recipes.common.scenes import Scene, read_scene, samples_of
from recipes.common.systems import Ours, Score, enhance, score
from recipes.factorial.pauses import STRETCH, with_pauses

CASES = {  # what it is, its preset, and its character error rate in the paper
    "0": ("the target alone", None, 12.4),
    "1": ("one microphone", None, 87.4),
    "2": ("MVDR", "factorial-case2", 39.6),
    "3": ("MVDR and Zelinski", "factorial-case3", 29.8),
    "4": ("3 and VTS", "factorial-case4", 34.4),
    "5": ("3 and the factorial model, aliasing", "factorial-case5", 26.3),
    "6": ("3 and the factorial model, aliasing and density", "factorial-case6", 24.9),
    "factorial": ("our default", "factorial", ""),
    "dolphin-net": ("", "dolphin-net", ""),
}
_LEGEND = """\
{summary} Word error rates are in percent under {judge}, with 95% bootstrap intervals over utterances. With pauses, all
but the target is switched on and off in stretches of {0:g} to {1:g} s. The paper's figures are character error rates
of another recogniser on Japanese speech: compare their order, not their size."""


@recipe("factorial")
@click.option("--scene", "path", type=PATH, required=True, help="Two talkers at once, with the clean targets.")
@click.option("--target", default="first", show_default=True, help="Where the target sits.")
@judge_option
@only_option
def main(path: Path, target: str, judge: str, only: list[str], work: Path) -> list[str]:
    """Scores the paper's cases 0 to 6 and our defaults, on a scene as it is and with pauses in the other talker."""
    cases = chosen(CASES, only)
    extractors = {
        case: make_extractor(config=preset, default="none", target=target) for case, (_, preset, _) in cases.items()
    }
    steady = read_scene(path, clean=True)
    scenes = (steady, with_pauses(work, steady))

    def result(case: str, scene: Scene) -> Score:
        if case == "0":
            return score(work, judge, scene.texts, [samples_of(each.clean)[:1] for each in scene.utterances])
        return score(work, judge, scene.texts, enhance(work, scene, case, Ours(extractors[case])).load())

    rows = [[case, what, paper, *(result(case, scene) for scene in scenes)] for case, (what, _, paper) in cases.items()]
    return [
        "The factorial paper's Table 2",
        _LEGEND.format(*STRETCH, summary=steady.summary, judge=judge),
        table(["Case", "", "The paper", *(scene.name for scene in scenes)], rows),
    ]


if __name__ == "__main__":
    main()
