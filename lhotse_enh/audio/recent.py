"""The last samples of a stream."""

import numpy as np


class Recent:
    """Holds the newest chunk and ``length`` samples before it, and moves them only when its room is used up."""

    def __init__(self, num_channels: int, length: int) -> None:
        self._length, self._samples = length, np.empty((num_channels, 0), np.float32)
        self._origin = self.end = 0  # the positions of the first sample that is held, and past the last

    def append(self, samples: np.ndarray) -> None:
        count = samples.shape[1]
        if self.end + count > self._origin + self._samples.shape[1]:
            kept = self.between(self.end - self._length, self.end)
            self._samples = np.empty((len(samples), 2 * self._length + count), np.float32)
            self._samples[:, : kept.shape[1]], self._origin = kept, self.end - kept.shape[1]
        self._samples[:, self.end - self._origin :][:, :count] = samples
        self.end += count

    def between(self, start: int, stop: int) -> np.ndarray:
        """Cut short at both ends of the stream."""
        return self._samples[:, max(start, 0) - self._origin : min(stop, self.end) - self._origin].copy()
