"""Mixes the scenes. The same files always give the same audio."""

from pathlib import Path

import click

from lhotse_enh import InputError
from recipes.common.report import PATH
from recipes.scenes import meetings, utterances
from recipes.scenes.material import Material

NAMES = [*meetings.SCENES, *utterances.SCENES]


@click.command("scenes")
@click.argument("data", type=PATH)
@click.argument("out", type=PATH)
@click.argument("names", type=click.Choice(NAMES), nargs=-1)
def main(data: Path, out: Path, names: tuple[str, ...]) -> None:
    """Mixes the named scenes, or all, from the corpora in DATA. Each gets a folder in OUT."""
    material, names = Material(data), tuple(dict.fromkeys(names or NAMES))
    try:
        for folder in (out / name for name in names if any((out / name).glob("*"))):
            raise InputError(f"{folder}: it is not empty; remove it, or name only the other scenes")
        for name in names:
            if name in meetings.SCENES:
                meetings.write(out / name, meetings.mix(material, *meetings.SCENES[name]))
            else:
                utterances.write(out / name, utterances.SCENES[name](material))
            click.echo(out / name)
    except (InputError, OSError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
