"""Choosing how hard dolphin-net suppresses, on validation data."""
