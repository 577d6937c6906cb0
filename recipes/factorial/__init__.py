"""The factorial paper's two talkers at a desk."""
