"""From microphones to a target's waveform or features, a block at a time. Knows nothing of cuts or files."""
