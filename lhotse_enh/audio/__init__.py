"""Reading a stretch of audio, resampling, and channel repair."""
