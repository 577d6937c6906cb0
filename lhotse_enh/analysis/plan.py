"""What analysis hands to the engine. Positions count samples at 16 kHz from the excerpt's start."""

from dataclasses import dataclass

import numpy as np

from lhotse_enh.audio.repair import Repair
from lhotse_enh.audio.stretches import Stretch
from lhotse_enh.dsp.mel import SAMPLING_RATE

SAME_PLACE = 0.6 / SAMPLING_RATE  # delays this close are one direction
ONE_TALKER = 3.6  # directions within so many times that may be one talker who moves
MARGIN = SAMPLING_RATE
SECOND_VOICE = "a second voice runs through its turn"


@dataclass(frozen=True)
class Span:
    """Positions ``start`` to ``stop`` come from one direction."""

    start: int
    stop: int
    delays: np.ndarray  # (working microphones,) seconds
    interferer: np.ndarray | None = None  # the same for the strongest other talker
    speaker: str | None = None  # as supervisions name them
    silent: tuple[Stretch, ...] = ()  # where only others talk
    track: np.ndarray | None = None  # for a talker who moves, the delays in each of the block's tracking windows
    talker: str = ""  # lasts through the excerpt: the speaker's name, or failing that one for the place
    margin: int = MARGIN  # the context that a method hears on either side
    guided: bool = False  # delays will not do, so the engine steers by a spatial class for each speaker
    guess: str | None = None  # why this may be somebody else than the speaker
    stated: np.ndarray | None = None  # the delays that the user gave, if ``delays`` are a correction of them


@dataclass(frozen=True)
class Plan:
    """Whom to keep from ``start`` to ``stop``, on one array. Spans overlap where their talkers do.

    Channels that are no array, such as the two sides of a call, have a plan each for the same positions.
    """

    start: int
    stop: int
    microphones: Repair
    spans: tuple[Span, ...]  # they cover the plan, in the order of their starts
    left_out: tuple[tuple[int, str], ...] = ()  # microphones that no plan uses here, each with the reason
    turns: tuple[Stretch, ...] = ()  # where supervisions say that a wanted speaker talks
    unwanted: tuple[Stretch, ...] = ()  # where somebody talks whom the user does not want
    speakers: tuple[tuple[str, tuple[Stretch, ...]], ...] = ()  # everybody's turns, context included
    given: bool = False  # the user named the direction, so talkers elsewhere are not wanted


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Between directions of (..., microphones) delays, in seconds."""
    gaps = a - b
    return np.abs(gaps - gaps[..., :1]).max(-1)


def same_place(a: np.ndarray, b: np.ndarray, slack: float = 1) -> bool:
    """For two directions, on which numpy's calls would take longer than the arithmetic."""
    first, *others = (a - b).tolist()
    return all(abs(gap - first) <= slack * SAME_PLACE for gap in others)
