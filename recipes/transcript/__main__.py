"""Diarization error and cpWER of ``enhance --diarize``, on meetings whose true turns and words are known."""

from pathlib import Path

import click

from lhotse_enh import DolphinNetFbank, InputError, read_cuts
from recipes.common.report import PATH, judge_option, recipe, table
from recipes.common.speakers import COLLAR, DiarizationErrors, score_turns
from recipes.common.stages import digest, stage, version_of
from recipes.common.turns import timed_enhance

LEGEND = f"""\
Errors are in percent. DER is the missed, false and confused share of speaker time, overlap included, with a collar of
{COLLAR} s. cpWER is the word error rate of each speaker's turns in time order, under {{judge}} and the best pairing of
found and true speakers. Speed is the meetings' length over the CPU time of `Enhance(diarize=True)`, reading and writing
included."""
HEADERS = ["", *DiarizationErrors.HEADERS, "cpWER", "Times real time"]


def row(work: Path, judge: str, manifest: Path) -> list[float | str]:
    """The cells under ``HEADERS`` for one manifest of meetings."""
    meetings, extractor = read_cuts(manifest).to_eager(), DolphinNetFbank()
    if not all(cut.supervisions and all(each.speaker and each.text for each in cut.supervisions) for cut in meetings):
        raise InputError(f"{manifest}: a meeting lacks supervisions with speakers and text; give cuts that have them")

    def run(folder: Path) -> float:
        seconds = timed_enhance(folder, meetings, extractor, supervised=False, diarize=True)
        return sum(cut.duration for cut in meetings) / seconds

    name = manifest.absolute().parent.name
    folder, speed = stage(work / "transcript", name, digest(list(meetings), version_of(extractor)), run)
    timing, word_error_rate = score_turns(work, judge, meetings, folder / "audio")
    return [name, *timing.cells(), word_error_rate, f"{speed:.0f}"]


@recipe("transcript")
@click.option("--meetings", type=PATH, multiple=True, required=True, help="A manifest of cuts. Repeat it for more.")
@judge_option
def main(meetings: tuple[Path, ...], judge: str, work: Path) -> list[str]:
    """Diarizes, enhances and transcribes meetings without a look at their supervisions, and scores against those."""
    rows = [row(work, judge, manifest) for manifest in meetings]
    return ["Who said what", LEGEND.format(judge=judge), table(HEADERS, rows)]


if __name__ == "__main__":
    main()
