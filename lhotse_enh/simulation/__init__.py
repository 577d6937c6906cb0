"""Simulated rooms and mixtures, as plain arrays."""
