"""Frozen parameters, their fitting and their files."""
