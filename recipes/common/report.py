"""A recipe's command line, and the tables that it leaves beside itself."""

import platform
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import copy_context
from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

from lhotse_enh import InputError
from recipes.common.judges import QUICK_JUDGES

PATH = click.Path(path_type=Path)
_ABOUT_THE_MACHINE = ("work", "results")

judge_option = click.option(
    "--judge", type=click.Choice(QUICK_JUDGES), default="wav2vec2", show_default=True, help="The recogniser."
)
only_option = click.option("--only", multiple=True, metavar="ROW", help="Run just this row. Repeat for more rows.")


class Recipe(click.Command):
    """Adds ``--work`` and ``--results``. The function returns its report, which is printed and written there."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        beside = Path(__file__).parents[1] / name / "RESULTS.md"
        self.params += [
            click.Option(["--work"], type=PATH, default="exp", show_default=True, help="Keeps finished stages."),
            click.Option(["--results"], type=PATH, default=beside, help="Where to write the tables [RESULTS.md]."),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = shlex.join(["python", "-m", f"recipes.{self.name}", *_portable(args)])
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        results = ctx.params.pop("results")
        try:
            results.parent.mkdir(parents=True, exist_ok=True)
            title, *sections = copy_context().run(super().invoke, ctx)
            origin = f"Written by this command, on one core of: {_processor()}.\n\n```sh\n{ctx.meta['command']}\n```"
            report = "\n\n".join([f"# {title}", origin, *sections])
            results.write_text(f"{report}\n", encoding="utf-8")
        except (InputError, OSError) as error:
            raise click.ClickException(str(error)) from None
        click.echo(report)


def recipe(name: str) -> Callable[[Callable[..., list[str]]], Recipe]:
    return click.command(name, cls=Recipe)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Markdown, with floats to one decimal. A row may stop short."""
    cells = [[f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    return tabulate(
        [row + [""] * (len(headers) - len(row)) for row in cells], headers, tablefmt="github", disable_numparse=True
    )


def chosen(rows: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The rows that ``--only`` names, or all."""
    for name in names:
        if name not in rows:
            raise InputError(f"there is no row {name!r}; give --only one of {', '.join(rows)}")
    return {name: row for name, row in rows.items() if name in names or not names}


def _portable(args: list[str]) -> Iterable[str]:
    """Without the options that place the output, and with absolute paths cut to their last part."""
    remaining = iter(args)
    for argument in remaining:
        option, equals, _ = argument.partition("=")
        if option.removeprefix("--") not in _ABOUT_THE_MACHINE or not option.startswith("--"):
            yield re.sub(r"^(--[\w-]+=)?/.*/(?=.)", r"\1", argument)
        elif not equals:
            next(remaining, None)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()
