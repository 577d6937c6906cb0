"""Staged, resumable recipes. Run one from a checkout with ``python -m recipes.NAME``."""
