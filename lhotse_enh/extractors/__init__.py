"""The methods as lhotse feature extractors."""

from lhotse_enh.extractors.base import ArrayExtractor
from lhotse_enh.extractors.gmm import DolphinFbank, DolphinFbankConfig, FactorialFbank, FactorialFbankConfig
from lhotse_enh.extractors.network import DolphinNetFbank, DolphinNetFbankConfig
from lhotse_enh.extractors.online import OnlineDolphinFbank, OnlineDolphinNetFbank
from lhotse_enh.extractors.plain import PlainFbank, PlainFbankConfig
from lhotse_enh.extractors.presets import METHODS, make_extractor

__all__ = [
    "METHODS",
    "ArrayExtractor",
    "DolphinFbank",
    "DolphinFbankConfig",
    "DolphinNetFbank",
    "DolphinNetFbankConfig",
    "FactorialFbank",
    "FactorialFbankConfig",
    "OnlineDolphinFbank",
    "OnlineDolphinNetFbank",
    "PlainFbank",
    "PlainFbankConfig",
    "make_extractor",
]
