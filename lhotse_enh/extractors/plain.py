"""The baseline that enhances nothing."""

from dataclasses import dataclass

from lhotse_enh.extractors.base import ArrayExtractor
from lhotse_enh.extractors.config import ArrayConfig


@dataclass(kw_only=True)
class PlainFbankConfig(ArrayConfig):
    """``target``, ``model`` and ``mono`` have no effect, so that one switch changes a recipe's front end."""


class PlainFbank(ArrayExtractor):
    """Fbank of the first microphone, untouched."""

    key = "first-microphone-fbank"
    config_type = PlainFbankConfig

    def method(self) -> None:
        return None
