"""Signal processing that the methods share.

Waveforms are (channels, samples), spectra (channels, frames, bins) and features (frames, bands).
Between the STFT and its inverse, time is the last axis, which is what lets the compiled loops use vector
instructions: a steered *stft* is (bins, channels, 2, frames) with the real and imaginary parts apart, and *maps*
such as powers and masks are (bins or bands, frames). All are float32.
"""
