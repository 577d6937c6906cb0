from pathlib import Path

import click
from lhotse import CutSet
from lhotse.features.io import get_writer
from lhotse.utils import is_module_available

from lhotse_enh.cli.options import PATH, corpus_options
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor
from lhotse_enh.kaldi import write_kaldi_data_dir
from lhotse_enh.kaldi.ark import ARK_ENCODINGS
from lhotse_enh.transforms import EnhanceFeatures


@click.command()
@corpus_options
@click.option("--num-mel-bins", type=int, help="[default: 40]")
@click.option("--format", "layout", type=click.Choice(["lhotse", "kaldi"]), default="lhotse", show_default=True)
@click.option(
    "--storage-type",
    type=click.Choice(["numpy_files", "lilcom_chunky", "kaldi_ark"]),
    help="lhotse: how features are stored.  [default: numpy_files]",
)
@click.option("--kaldi-conf", "--fbank-conf", "conf", type=PATH, help="kaldi: a fbank.conf, or a mfcc.conf.")
@click.option("--mfcc", is_flag=True, help="kaldi: MFCCs in place of fbank.")
@click.option("--encoding", type=click.Choice(ARK_ENCODINGS), help="kaldi: the archive's.  [default: binary]")
def extract(
    cuts: CutSet,
    out: Path,
    extractor: ArrayExtractor,
    options: dict,
    num_mel_bins: int | None,
    layout: str,
    storage_type: str | None,
    conf: Path | None,
    mfcc: bool,
    encoding: str | None,
) -> None:
    """Write enhanced features: OUT/cuts.jsonl.gz, or a Kaldi data directory."""
    if layout == "kaldi":
        if storage_type:
            raise InputError("--storage-type is for lhotse's format; use --encoding with --format kaldi")
        write_kaldi_data_dir(
            cuts,
            out,
            extractor,
            conf=conf,
            mfcc=mfcc,
            num_mel_bins=num_mel_bins,
            encoding=encoding or "binary",
            **options,
        )
        return
    if conf or mfcc or encoding:
        raise InputError("--kaldi-conf, --mfcc and --encoding are for Kaldi's format; add --format kaldi")
    if storage_type == "lilcom_chunky" and not is_module_available("lilcom"):
        raise InputError("lilcom_chunky needs lilcom; install lhotse-enh[lilcom]")
    if num_mel_bins is not None:
        extractor = extractor.replace(num_mel_bins=num_mel_bins)
    EnhanceFeatures(extractor, out, get_writer(storage_type or "numpy_files"), **options)(cuts)
