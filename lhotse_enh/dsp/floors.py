"""Numerical floors. Audio is at unit level when they apply, so they do not depend on how loud it was."""

POWER = 1e-7  # added to a bin's or a band's power
WEIGHT = 1e-6  # added to a sum of weights
SHAPE_LOADING = 1e-3  # added to the diagonal of a location model's matrix, whose mean diagonal is one
BEAM_LOADING = 1e-4  # the same for a beamformer's covariances
VARIANCE = 0.05  # the least variance of a Gaussian over log power
DENSITY = 1e-3  # added to a location density, whose mean over all directions is one
BIN_VARIANCE = 1.0  # the same in single bins, where even a steady noise varies by π² / 6
EMPTY_BAND = 1e-6  # of the lower bands' power: a band with less holds no audio
GAIN = 0.02  # the least amplitude gain: recognisers do worse on holes than on a little noise
SILENCE = 1e-6  # samples that differ by less are digital silence
