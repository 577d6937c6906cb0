"""Options that several commands share. Each decorator hands the command one ready-made argument."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from pathlib import Path
from typing import Any

import click
import yaml
from lhotse import CutSet

from lhotse_enh.corpus import read_cuts
from lhotse_enh.corpus.diarized import RTTM, SUPERVISIONS
from lhotse_enh.corpus.journal import written_in
from lhotse_enh.corpus.parallel import dask_executor
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import METHODS, make_extractor
from lhotse_enh.extractors.presets import DEFAULT_METHOD

Command = Callable[..., Any]
PATH = click.Path(path_type=Path)
_SEGMENT_OPTIONS = ("per_supervision", "diarize", "num_speakers", "context", "channels")


class Numbers(click.ParamType):
    """Numbers with commas between them, as a list; if ``ranges``, also ``LOW:HIGH``, as a tuple."""

    name = "numbers"

    def __init__(self, kind: type = float, ranges: bool = False) -> None:
        self._kind, self._ranges = kind, ranges

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list | tuple:
        try:
            if self._ranges and ":" in value:
                return tuple(map(self._kind, value.split(":")))
            return list(map(self._kind, value.split(",")))
        except ValueError:
            self.fail(f"{value!r} is not like 0,1,2" + (" or 0:2" if self._ranges else ""), param, ctx)


class Setting(click.ParamType):
    """``NAME=VALUE`` as a pair. The value is read as it would be in a config file."""

    name = "name=value"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, Any]:
        name, equals, text = map(str.strip, value.partition("="))
        if not (name and equals):
            self.fail(f"{value!r} is not like gain_floor=0.1", param, ctx)
        name = name.lower().replace("-", "_")
        try:
            return name, None if text == "None" else yaml.safe_load(text)
        except yaml.YAMLError, RecursionError:
            return name, text


def _with(command: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


_quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show no progress bar.")
settings_option = click.option(
    "--set", "settings", type=Setting(), multiple=True, help="Any setting of a config, like dereverberate=false."
)
channels_option = click.option("--channels", type=Numbers(int), help="The microphones to use, in order, like 0,2.")
num_speakers_option = click.option("--num-speakers", type=int, help="In each cut, where it is known.")


def input_options(command: Command) -> Command:
    """Gives ``read(path, out=None, supervisions=None)``, which opens an INPUT and keeps it apart from the output."""

    @wraps(command)
    def wrapper(allow_commands: bool, join_mics: bool, **arguments: Any) -> Any:
        def read(path: Path, out: Path | None = None, supervisions: Path | None = None) -> CutSet:
            if out is not None:
                names = {"", "cuts.jsonl.gz", "wav.scp"} | (
                    written_in(out) & {RTTM, SUPERVISIONS} if out.is_dir() else set()
                )
                for each in filter(None, (path, supervisions)):
                    if each.resolve() in {out.resolve() / name for name in names}:
                        raise InputError(f"{each}: the output would replace this input; pick another output folder")
            return read_cuts(path, allow_commands=allow_commands, join_mics=join_mics, supervisions=supervisions)

        return command(read=read, **arguments)

    return _with(
        wrapper,
        click.option("--join-mics", is_flag=True, help="Take a.CH1.wav, a.CH2.wav and so on as one recording."),
        click.option("--allow-commands", is_flag=True, help="Run the shell commands in a wav.scp or a manifest."),
    )


def extractor_options(command: Command, default: str = DEFAULT_METHOD) -> Command:
    """Gives ``extractor``."""

    @wraps(command)
    def wrapper(method: str | None, config: Path | None, settings: tuple, **arguments: Any) -> Any:
        named = dict(settings) | {name: value for name in ("model", "target", "mono") if (value := arguments.pop(name))}
        if isinstance(named.get("model"), str | Path):
            named["model"] = str(Path(named["model"]).absolute())
        extractor = make_extractor(method, config, default=default, model=named.get("model"))
        return command(extractor=extractor.replace(**named), **arguments)

    return _with(
        wrapper,
        click.option("--method", type=click.Choice(list(METHODS)), help="'none' is the first microphone, untouched."),
        click.option("--config", type=PATH, metavar="YAML", help="The method's settings: a file, or a preset's name."),
        click.option("--model", type=PATH, metavar="MODEL", help="A model file in place of the bundled one."),
        click.option("--target", help="Whom to keep: auto, front, first, last, or delays like 0,0.00025."),
        click.option(
            "--mono",
            type=click.Choice(["error", "passthrough"], case_sensitive=False),
            help="'passthrough' leaves mono cuts as they are.  [default: error]",
        ),
        settings_option,
    )


def run_options(command: Command) -> Command:
    """Gives ``run``, the keyword options of a ``Runner``."""

    @wraps(command)
    def wrapper(num_jobs: int, scheduler: str | None, overwrite: bool, quiet: bool, **arguments: Any) -> Any:
        with dask_executor(scheduler) if scheduler else nullcontext() as executor:
            run = {"num_jobs": num_jobs, "executor": executor, "overwrite": overwrite, "progress": not quiet}
            return command(run=run, **arguments)

    return _with(
        wrapper,
        click.option("-j", "--num-jobs", type=click.IntRange(1, 1024), default=1, help="Worker processes."),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
        click.option("--overwrite", is_flag=True, help="Replace what OUT holds, and do not resume."),
        _quiet_option,
    )


def segment_options(command: Command) -> Command:
    """Gives ``supervisions``, and ``channels``, ``per_supervision`` and ``context`` for a ``SegmentRunner``."""
    return _with(
        command,
        channels_option,
        click.option("--supervisions", type=PATH, metavar="FILE", help="Who spoke when: RTTM, or a lhotse manifest."),
        click.option("--per-supervision", is_flag=True, help="One output a supervision, under its id."),
        click.option(
            "--context",
            type=float,
            help="Seconds heard on each side.  [default: 10 for a supervision or a cut under 3 s, else 0]",
        ),
    )


def corpus_options(command: Command) -> Command:
    """Gives ``cuts``, ``out``, ``extractor`` and ``options``, the keyword options of a ``SegmentRunner``."""

    @wraps(command)
    def wrapper(source: Path, out: Path, read: Callable[..., CutSet], run: dict, **arguments: Any) -> Any:
        options = run | {name: arguments.pop(name) for name in _SEGMENT_OPTIONS}
        if (supervisions := arguments.pop("supervisions")) and options["diarize"]:
            raise InputError(
                "--supervisions gives the turns, so there are none to find; change --diarize to --per-supervision"
            )
        return command(cuts=read(source, out, supervisions), out=out, options=options, **arguments)

    return _with(
        wrapper,
        click.argument("source", metavar="INPUT", type=PATH),
        click.argument("out", type=PATH),
        extractor_options,
        segment_options,
        click.option("--diarize", is_flag=True, help="Find who spoke when, and give one output a turn."),
        num_speakers_option,
        input_options,
        run_options,
    )


def model_options(command: Command) -> Command:
    """Gives ``read`` and ``fitting``, keyword options for the fit, and saves the model that the command returns."""

    @wraps(command)
    def wrapper(
        out: Path, overwrite: bool, quiet: bool, seed: int, channels: list[int] | None, **arguments: Any
    ) -> None:
        if out.is_dir() or (out.exists() and not overwrite):
            raise InputError(f"{out} exists already; give another file's name, or --overwrite to replace a file")
        out.parent.mkdir(parents=True, exist_ok=True)  # fail before the work, not after it
        command(fitting={"seed": seed, "channels": channels, "progress": not quiet}, **arguments).save(out)

    return _with(
        wrapper,
        click.argument("out", metavar="MODEL", type=PATH),
        click.option("--seed", type=click.IntRange(0), default=0, show_default=True),
        channels_option,
        input_options,
        click.option("--overwrite", is_flag=True, help="Replace MODEL if it exists."),
        _quiet_option,
    )
