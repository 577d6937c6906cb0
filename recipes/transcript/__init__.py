"""From meetings with no labels to who said what."""
