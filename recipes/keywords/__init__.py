"""The DOLPHIN paper's keyword task, on Kaldi."""
