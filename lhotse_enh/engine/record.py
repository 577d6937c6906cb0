"""What the engine did to an excerpt, and how far the result can be relied on."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

_MAX_SNR = 60.0  # dB either way; the estimate means nothing past this


@dataclass(frozen=True)
class Direction:
    """Where the microphones were steered from ``start`` to ``end``, in seconds from the excerpt's start.

    ``delays`` holds the arrival time at each microphone in seconds, in the form that ``target`` takes.
    """

    start: float
    end: float
    delays: tuple[float, ...]
    speaker: str | None = None


@dataclass(frozen=True)
class Event:
    """Something out of the ordinary between two times, in seconds from the excerpt's start."""

    start: float
    end: float
    what: str
    why: str
    rows: tuple[int, ...] = ()  # the microphones concerned


@dataclass
class Energies:
    """Sums of power over the excerpt."""

    speech: float = 0.0
    noise: float = 0.0

    @property
    def snr(self) -> float | None:
        """In dB, or None for silence."""
        least = (self.speech + self.noise) * 10 ** (-_MAX_SNR / 10)
        return round(10 * math.log10(max(self.speech, least) / max(self.noise, least)), 1) if least > 0 else None


@dataclass
class Record:
    """The engine fills it in while the output is being read."""

    directions: list[Direction] = field(default_factory=list)
    used: set[int] = field(default_factory=set)  # rows of the audio that went into the output
    left_out: list[Event] = field(default_factory=list)
    fallbacks: list[Event] = field(default_factory=list)
    guesses: list[Event] = field(default_factory=list)
    before: Energies = field(default_factory=Energies)
    after: Energies = field(default_factory=Energies)
    speech_heard: int = 0  # frames, outside other supervised speakers' turns
    speech_kept: int = 0

    def to_dict(self, channels: Sequence[int]) -> dict[str, Any]:
        """As a manifest holds it. ``channels`` gives each row's number in the recording."""

        def listed(events: list[Event]) -> list[dict[str, Any]]:
            return [
                _times(each) | {"what": each.what, "why": each.why, "channels": [channels[row] for row in each.rows]}
                for each in _joined(events)
            ]

        return {
            "directions": [
                asdict(each) | _times(each) | {"delays": [round(float(delay), 8) for delay in each.delays]}
                for each in self.directions
            ],
            "channels_used": [channels[row] for row in sorted(self.used)],
            "left_out": listed(self.left_out),
            "fallbacks": listed(self.fallbacks),
            "guesses": listed(self.guesses),
            "snr_before": self.before.snr,
            "snr_after": self.after.snr,
            "speech_kept": round(self.speech_kept / self.speech_heard, 3) if self.speech_heard else None,
        }


def _times(item: Direction | Event) -> dict[str, Any]:
    return {"start": round(float(item.start), 3), "end": round(float(item.end), 3)}


def _joined(events: list[Event]) -> list[Event]:
    """In time order, with each one that goes on through several blocks listed once."""
    joined: list[Event] = []
    latest: dict[tuple, int] = {}
    for event in sorted(events, key=lambda event: event.start):
        index = latest.get(kind := (event.what, event.why, event.rows))
        if index is not None and event.start <= joined[index].end:
            joined[index] = replace(joined[index], end=max(event.end, joined[index].end))
        else:
            latest[kind] = len(joined)
            joined.append(event)
    return joined
