"""Our methods against guided source separation, on meetings."""
