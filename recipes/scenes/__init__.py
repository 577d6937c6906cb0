"""Mixes the scenes on which the published figures are measured."""
