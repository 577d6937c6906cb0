"""The networks, compiled for use."""
