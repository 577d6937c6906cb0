import json
from pathlib import Path

import click

from lhotse_enh.cli.options import PATH
from lhotse_enh.corpus.report import assessments
from lhotse_enh.errors import InputError

_HEADERS = "cut", "doubt", "speech kept", "SNR before", "SNR after", "channels", "notes"


@click.command()
@click.argument("out", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line, with the cut's whole record.")
@click.option("--doubtful", is_flag=True, help="Only the doubtful cuts.")
def report(out: Path, as_json: bool, doubtful: bool) -> None:
    """List what extract or enhance did to each cut in OUT, the most doubtful first."""
    cuts = sorted(assessments(out), key=lambda cut: -cut["doubt"])
    if not cuts:
        raise InputError(f"{out}: no cut here was enhanced; give the OUT of extract or enhance")
    cuts = [cut for cut in cuts if cut["doubtful"] or not doubtful]
    if as_json:
        for cut in cuts:
            click.echo(json.dumps(cut))
        return
    rows = [_HEADERS, *map(_cells, cuts)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def _cells(cut: dict) -> tuple[str, ...]:
    def number(name: str, form: str) -> str:
        return "-" if cut.get(name) is None else form.format(cut[name])

    return (
        cut["id"] if cut["id"].isprintable() else ascii(cut["id"]),
        number("doubt", "{:.2f}") + " !" * cut["doubtful"],
        number("speech_kept", "{:.0%}"),
        number("snr_before", "{:.0f} dB"),
        number("snr_after", "{:.0f} dB"),
        ",".join(map(str, cut.get("channels_used", []))) or "-",
        "; ".join(cut["reasons"]),
    )
