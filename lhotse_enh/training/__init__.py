"""Fitting the dolphin and factorial methods' model to cuts. Importing this loads numba."""

from lhotse_enh.models.model import Model
from lhotse_enh.training.adapt import adapt_model
from lhotse_enh.training.train import train_model

__all__ = ["Model", "adapt_model", "train_model"]
