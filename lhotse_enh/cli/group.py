"""What every command does about errors and warnings."""

import warnings
from typing import Any

import click

from lhotse_enh.errors import InputError


class OneLineErrors(click.Group):
    """Turns what a user can put right into a line on stderr and a non-zero exit."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                return super().invoke(ctx)
        except click.UsageError as error:
            command = (error.ctx or ctx).command_path
            raise click.UsageError(f"{error.format_message().rstrip('.')}; see {command} --help") from None
        except InputError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            raise click.ClickException(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from None
        except MemoryError:
            raise click.ClickException("out of memory; use fewer jobs, or shorter cuts") from None
