"""The ``lhotse-enh`` command."""

import gc

import click

from lhotse_enh.cli.adapt import adapt
from lhotse_enh.cli.diarize import diarize
from lhotse_enh.cli.enhance import enhance
from lhotse_enh.cli.extract import extract
from lhotse_enh.cli.group import OneLineErrors
from lhotse_enh.cli.plot import plot
from lhotse_enh.cli.report import report
from lhotse_enh.cli.simulate import simulate
from lhotse_enh.cli.train import train


@click.group(cls=OneLineErrors, commands=[extract, enhance, diarize, report, train, adapt, simulate, plot])
@click.version_option(package_name="lhotse-enh")
def main() -> None:
    """Enhanced features and audio from microphone arrays.

    INPUT is an audio file, a folder of them, a lhotse manifest of recordings or cuts, a Shar folder, or a Kaldi
    data directory.
    """
    gc.freeze()  # torch's objects stay anyway, and each pass of the collector through them takes a tenth of a second
