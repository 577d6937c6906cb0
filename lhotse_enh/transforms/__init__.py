"""Transforms of a ``CutSet``."""

from lhotse_enh.transforms.diarize import Diarize
from lhotse_enh.transforms.enhance import Enhance
from lhotse_enh.transforms.features import EnhanceFeatures
from lhotse_enh.transforms.simulate import SimulateArray

__all__ = ["Diarize", "Enhance", "EnhanceFeatures", "SimulateArray"]
