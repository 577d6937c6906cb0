"""Enhanced fbank features from microphone arrays. Importing the package registers its extractors with lhotse."""

from lhotse_enh.errors import InputError
from lhotse_enh.extractors import (
    ArrayExtractor,
    DolphinFbank,
    DolphinFbankConfig,
    DolphinNetFbank,
    DolphinNetFbankConfig,
    FactorialFbank,
    FactorialFbankConfig,
    PlainFbank,
    PlainFbankConfig,
    make_extractor,
)

__all__ = [
    "ArrayExtractor",
    "DolphinFbank",
    "DolphinFbankConfig",
    "DolphinNetFbank",
    "DolphinNetFbankConfig",
    "FactorialFbank",
    "FactorialFbankConfig",
    "InputError",
    "PlainFbank",
    "PlainFbankConfig",
    "make_extractor",
]
