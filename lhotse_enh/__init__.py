"""Enhanced fbank features from microphone arrays. Importing the package registers its extractors with lhotse."""

from lhotse_enh.corpus import CorpusError, read_cuts
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import (
    ArrayExtractor,
    DolphinFbank,
    DolphinFbankConfig,
    DolphinNetFbank,
    DolphinNetFbankConfig,
    FactorialFbank,
    FactorialFbankConfig,
    OnlineDolphinFbank,
    OnlineDolphinNetFbank,
    PlainFbank,
    PlainFbankConfig,
    make_extractor,
)
from lhotse_enh.kaldi import ArkWriter, KaldiMatrices, read_diag_gmm, write_diag_gmm, write_kaldi_data_dir
from lhotse_enh.transforms import Diarize, Enhance, EnhanceFeatures, SimulateArray

__all__ = [
    "ArkWriter",
    "ArrayExtractor",
    "CorpusError",
    "Diarize",
    "DolphinFbank",
    "DolphinFbankConfig",
    "DolphinNetFbank",
    "DolphinNetFbankConfig",
    "Enhance",
    "EnhanceFeatures",
    "FactorialFbank",
    "FactorialFbankConfig",
    "InputError",
    "KaldiMatrices",
    "OnlineDolphinFbank",
    "OnlineDolphinNetFbank",
    "PlainFbank",
    "PlainFbankConfig",
    "SimulateArray",
    "make_extractor",
    "read_cuts",
    "read_diag_gmm",
    "write_diag_gmm",
    "write_kaldi_data_dir",
]
