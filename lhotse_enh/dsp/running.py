"""Means that follow a stream."""

from typing import Any


class RunningMean:
    """The mean of all values so far, until they weigh ``memory``. From then on the old ones fade."""

    def __init__(self, memory: float) -> None:
        self._memory, self._weight = memory, 0.0
        self.value: Any = 0.0

    def add(self, value: Any, weight: float = 1.0) -> Any:
        """A number or an array. Returns the new mean."""
        self._weight = min(self._weight + weight, max(self._memory, weight))
        self.value = self.value + (value - self.value) * (weight / self._weight)
        return self.value
