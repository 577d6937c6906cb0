"""The networks, for training and for use."""
