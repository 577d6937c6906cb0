"""dolphin-net's calibration, trained through two recognisers."""
