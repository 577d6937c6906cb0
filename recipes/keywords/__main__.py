"""The DOLPHIN paper's Table 1 and Figure 3."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from lhotse_enh import ArrayExtractor, make_extractor
from recipes.common.report import PATH, chosen, only_option, recipe, table
from recipes.common.scenes import Scene, read_scene
from recipes.common.stages import digest
from recipes.common.systems import Ours, enhance
from recipes.keywords import quality
from recipes.keywords.experiment import FLOOR, Experiment, clean, observed, target
from recipes.keywords.recogniser import check_kaldi

OBSERVED = "observed"
PRESETS = {
    "VTS": "dolphin-paper-vts",
    "LMM": "dolphin-paper-lmm",
    "DOLPHIN-FB": "dolphin-paper",
    "DOLPHIN-HS": "dolphin-paper-hs",
    "dolphin": "dolphin",
    "dolphin-direct": "dolphin-direct",
    "dolphin-net": "dolphin-net",
}
PAPER = {  # mean keyword accuracies in its Table 1
    "Clean-condition training": {OBSERVED: 69.4, "VTS": 76.0, "LMM": 78.3, "DOLPHIN-FB": 81.6, "DOLPHIN-HS": 82.7},
    "Multi-condition training": {OBSERVED: 83.2, "VTS": 84.3, "LMM": 85.0, "DOLPHIN-FB": 87.5, "DOLPHIN-HS": 88.5},
}
_QUALITY_UTTERANCES = 50  # at each SNR
_LEGEND = """\
Keyword accuracy in percent. Training: {train} Test: {test}
`observed` is the mean of the microphones. Rows in capitals have the paper's settings; the others are presets in
`conf/`. On the test set's clean speech, with white noise {floor[0]:g} to {floor[1]:g} dB down as in its training, the
clean-trained recogniser scores **{clean:.1f}**."""


def accuracies(hits: Mapping[str, np.ndarray], snrs: np.ndarray, paper: Mapping[str, float]) -> str:
    def removed(means: Mapping[str, float], name: str) -> str:
        errors = 100 - means[OBSERVED]
        return (
            f"{(means[name] - means[OBSERVED]) / errors:.1%}" if name in means and name != OBSERVED and errors else ""
        )

    levels, means = np.unique(snrs), {name: 100 * own.mean() for name, own in hits.items()}
    rows = (
        [
            name,
            *(100 * own[snrs == snr].mean() for snr in levels),
            means[name],
            removed(means, name),
            removed(paper, name),
        ]
        for name, own in hits.items()
    )
    return table(["", *(f"{snr:g} dB" for snr in levels), "Mean", "Errors removed", "In the paper"], rows)


def qualities(
    work: Path, test: Scene, snrs: np.ndarray, extractors: Mapping[str, ArrayExtractor], picture: Path
) -> str:
    levels = np.unique(snrs)
    picked = np.concatenate([np.flatnonzero(snrs == snr)[:_QUALITY_UTTERANCES] for snr in levels])
    sample = replace(test, utterances=[test.utterances[n] for n in picked], key=digest(test.key, picked))
    targets, curves, rows = list(map(target, sample.utterances)), {}, []
    outputs = {name: enhance(work, sample, name, Ours(extractor)) for name, extractor in extractors.items()}
    for name, output in {OBSERVED: None, **outputs}.items():
        waves = (wave for (wave,) in output.load()) if output else map(observed, sample.utterances)
        values = np.array(list(map(quality.measure, waves, targets, strict=True)))
        curves[name] = np.array([values[snrs[picked] == snr].mean(axis=0) for snr in levels])
        rows.append([name, *values.mean(axis=0), f"{sample.duration / output.seconds:.0f}" if output else ""])
    quality.draw(picture, levels, curves)
    return f"{sample.summary}\n\n{table(['', *quality.MEASURES, 'Times real time'], rows)}"


@recipe("keywords")
@click.option(
    "--train", type=PATH, required=True, help="Noisy array audio of fixed-length commands, with clean targets."
)
@click.option("--test", type=PATH, required=True, help="The same, with SNRs too. The talker is in front in both.")
@click.option("--model", type=PATH, help="A DOLPHIN model for the room [the bundled one].")
@click.option(
    "--keyword",
    "keywords",
    type=click.IntRange(1),
    multiple=True,
    default=(4, 5),
    help="A place in the sentence that is scored, from 1 [4 and 5: GRID's letter and digit].",
)
@click.option(
    "--picture", type=PATH, help="Measure cepstral distortion and segmental SNR too, and draw them to this PNG."
)
@only_option
def main(
    train: Path, test: Path, model: Path | None, keywords: list[int], picture: Path | None, only: list[str], work: Path
) -> list[str]:
    """Trains whole-word recognisers with Kaldi, and counts the keywords that each front end lets them hear."""
    check_kaldi()
    extractors = {
        name: make_extractor(config=preset, target="front", model=None if preset == "dolphin-net" else model)
        for name, preset in chosen({OBSERVED: None} | PRESETS, only).items()
        if preset
    }
    for extractor in extractors.values():
        extractor.fingerprint()  # a model that does not fit stops the run here
    experiment = Experiment(work, read_scene(train, clean=True), read_scene(test, clean=True, snr=True), keywords)
    snrs = np.array([round(each.snr) for each in experiment.test.utterances])
    on_clean = 100 * experiment.clean_trained("clean", clean).mean()
    legend = _LEGEND.format(train=experiment.train.summary, test=experiment.test.summary, floor=FLOOR, clean=on_clean)
    sections = ["The DOLPHIN paper's keyword task", legend]
    for (title, paper), run in zip(PAPER.items(), (experiment.clean_trained, experiment.multi_condition), strict=True):
        hits = {name: run(name, front_end) for name, front_end in {OBSERVED: observed, **extractors}.items()}
        sections += [f"## {title}", accuracies(hits, snrs, paper)]
    if picture:
        sections += [
            "## Quality",
            qualities(work, experiment.test, snrs, extractors, picture),
            f"![Quality by SNR]({picture.name})",
        ]
    return sections


if __name__ == "__main__":
    main()
