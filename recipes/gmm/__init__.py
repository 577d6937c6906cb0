"""Train the Gaussian mixtures."""
