"""Word errors under both kinds of recogniser, for several floors under dolphin-net's gains."""

from pathlib import Path

import click
import numpy as np

from lhotse_enh import DolphinNetFbank, DolphinNetFbankConfig
from recipes.common.judges import JUDGES, RATE, WHISPER_SMALL, packed
from recipes.common.report import PATH, recipe, table
from recipes.common.stages import digest, stage
from recipes.common.systems import score_as_given
from recipes.gains.mixing import utterances
from recipes.network import corpora

_LEGEND = """\
Word error rates in percent, on {count} mixtures of each corpus, given the talker's delays. The references are
model-labelled: each judge's own reading of the dry speech."""


def error_rate(work: Path, judge: str, dry: list[np.ndarray], outputs: list[np.ndarray]) -> float:
    heard = packed([""] * len(dry), dry)[1] if judge == WHISPER_SMALL else dry
    _, texts = stage(work / "transcripts", judge, digest(*heard), lambda _: JUDGES[judge](heard))
    if judge == WHISPER_SMALL:
        outputs = packed([""] * len(outputs), outputs)[1]
    return score_as_given(work, judge, texts, [wave[None] for wave in outputs]).wer


@recipe("gains")
@click.option("--speech", required=True, multiple=True, type=PATH, help="As for recipes.network; a column each.")
@click.option("--noise", required=True, multiple=True, type=PATH, help="As for recipes.network.")
@click.option("--try", "trials", type=(float, float), multiple=True, required=True, metavar="GAIN_FLOOR SPEECH_FLOOR")
@click.option("--judge", "judges", type=click.Choice(list(JUDGES)), multiple=True, default=("wav2vec2", WHISPER_SMALL))
@click.option("--model", type=PATH, help="Weights other than the bundled ones.")
@click.option("--count", type=click.IntRange(1), default=44, show_default=True, help="Mixtures of each corpus.")
def main(
    speech: tuple[Path, ...],
    noise: tuple[Path, ...],
    trials: tuple[tuple[float, float], ...],
    judges: tuple[str, ...],
    model: Path | None,
    count: int,
    work: Path,
) -> list[str]:
    """Scores dolphin-net on mixtures of the talkers and noise that its training held out."""

    def held_out(path: Path, by_speaker: bool) -> list[np.ndarray]:
        return corpora.split(corpora.load(path, np.inf, by_speaker), path).held_out

    noises = [audio for path in noise for audio in held_out(path, False)]
    scenes = [list(utterances(held_out(path, True), noises, count)) for path in speech]
    rows = []
    for floor, speech_floor in trials:
        config = DolphinNetFbankConfig(gain_floor=floor, speech_floor=speech_floor, model=model)
        extractor, rates = DolphinNetFbank(config), []
        for scene in scenes:
            outputs = [extractor.replace(target=each.delays).enhance(each.noisy, RATE) for each in scene]
            rates += [error_rate(work, judge, [each.dry for each in scene], outputs) for judge in judges]
        rows.append((f"{floor:g}", f"{speech_floor:g}", *rates))
    headers = ["`gain_floor`", "`speech_floor`", *(f"{path.name}, {judge}" for path in speech for judge in judges)]
    return ["How hard to suppress", _LEGEND.format(count=count), table(headers, rows)]


if __name__ == "__main__":
    main()
