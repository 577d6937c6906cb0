"""Who speaks when, as supervisions have it."""

import numpy as np

from lhotse_enh.audio.reading import Reader
from lhotse_enh.audio.stretches import Stretch, runs

_ALL = 0.9  # of the audio: a lone speaker's turns that cover so much say nothing of which voice is theirs


class Timeline:
    """An excerpt's turns, as positions. Methods name a turn by its index."""

    def __init__(self, reader: Reader) -> None:
        turns = reader.excerpt.turns
        bounds = np.array([(reader.position(turn.start), reader.position(turn.end)) for turn in turns], int)
        self.bounds = bounds.reshape(-1, 2).clip(reader.first, reader.last)
        self.speakers = np.array([turn.speaker for turn in turns], object)
        self._keep = np.array([turn.keep for turn in turns], bool)
        self._rows = [turn.rows for turn in turns]
        covered = sum(stop - start for start, stop in self.only(self._keep, reader.first, reader.last)) if turns else 0
        self.tells_speakers_apart = len(set(self.speakers)) > 1 or 0 < covered < _ALL * (reader.last - reader.first)

    def shared(self, start: int, stop: int) -> np.ndarray:
        """How much of each turn lies between two positions."""
        return np.maximum(np.minimum(self.bounds[:, 1], stop) - np.maximum(self.bounds[:, 0], start), 0)

    def kept(self, start: int, stop: int) -> np.ndarray:
        """The wanted turns between two positions, earliest first."""
        if not len(self.bounds):
            return np.empty(0, int)
        turns = np.flatnonzero(self._keep & (self.shared(start, stop) > 0))
        return turns[np.argsort(self.bounds[turns, 0], kind="stable")]

    def wanted(self, start: int, stop: int) -> tuple[Stretch, ...]:
        return self._stretches(self.kept(start, stop))

    def unwanted(self, start: int, stop: int) -> tuple[Stretch, ...]:
        """The turns between two positions of speakers who have no wanted one there."""
        ours = set(self.speakers[self.kept(start, stop)])
        return self._stretches(
            np.array(
                [turn for turn in np.flatnonzero(self.shared(start, stop)) if self.speakers[turn] not in ours], int
            )
        )

    def by_speaker(self, start: int, stop: int) -> tuple[tuple[str, tuple[Stretch, ...]], ...]:
        """Each speaker's turns between two positions."""
        turns = np.flatnonzero(self.shared(start, stop))
        return tuple(
            (name, self._stretches(turns[self.speakers[turns] == name])) for name in dict.fromkeys(self.speakers[turns])
        )

    def rows(self, start: int, stop: int) -> list[int]:
        """The microphones that the wanted turns between two positions name, if all of them name the same."""
        named = {tuple(self._rows[turn]) for turn in self.kept(start, stop)}
        return list(named.pop()) if len(named) == 1 else []

    def rows_of_others(self, start: int, stop: int) -> set[int]:
        """The microphones that only unwanted turns name, such as the far side of a call."""
        ours = [self._rows[turn] for turn in self.kept(start, stop)]
        theirs = {row for rows, keep in zip(self._rows, self._keep, strict=True) if not keep for row in rows}
        return theirs.difference(*ours) if ours and all(ours) else set()

    def _stretches(self, turns: np.ndarray) -> tuple[Stretch, ...]:
        return tuple((start, stop) for start, stop in self.bounds[turns].tolist())

    def main_speaker(self, start: int, stop: int) -> str | None:
        shared = self.shared(start, stop) * self._keep
        names = self.speakers[self.kept(start, stop)]
        return max(names, key=lambda name: shared[self.speakers == name].sum(), default=None)

    def overlapping(self, turn: int) -> np.ndarray:
        """Other speakers' turns that overlap this one, the longest overlap first."""
        shared = self.shared(*self.bounds[turn])
        others = np.flatnonzero((shared > 0) & (self.speakers != self.speakers[turn]))
        return others[np.argsort(-shared[others], kind="stable")]

    def only(self, chosen: np.ndarray, start: int, stop: int) -> list[Stretch]:
        """The stretches between two positions in which chosen turns run and no others do."""
        near = self.shared(start, stop) > 0
        bounds, chosen = self.bounds[near].clip(start, stop), chosen[near]
        edges = np.unique(bounds)
        running = (bounds[:, :1] <= edges[:-1]) & (bounds[:, 1:] >= edges[1:])
        return [(int(edges[a]), int(edges[b])) for a, b in runs(running[chosen].any(0) & ~running[~chosen].any(0))]
