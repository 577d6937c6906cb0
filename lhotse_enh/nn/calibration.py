"""A perceptron that corrects dolphin-net's gains for recognisers. ``recipes/calibration`` trains it.

It sees one band of one frame at a time, so it has few enough weights to learn from the recognisers' own gradients.
"""

import numpy as np
from torch import Tensor

NUM_FEATURES, NUM_UNITS, NUM_CORRECTIONS = 18, 16, 6
SHAPES = {
    "calibration.units": (NUM_UNITS, NUM_FEATURES),
    "calibration.head": (NUM_CORRECTIONS, NUM_UNITS),
    "calibration.bypass": (NUM_CORRECTIONS, NUM_FEATURES),
}


def corrections[Maps: (np.ndarray, Tensor)](features: Maps, units: Maps, head: Maps, bypass: Maps) -> Maps:
    """(features, bands, frames) to (corrections, bands, frames), with the weights in the order of ``SHAPES``."""
    cells = features.reshape(NUM_FEATURES, -1)
    return (head @ (units @ cells).clip(0) + bypass @ cells).reshape(NUM_CORRECTIONS, *features.shape[1:])
