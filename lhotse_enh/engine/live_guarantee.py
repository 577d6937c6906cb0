"""The guarantee on a stream: while speech goes missing, the microphone that hears it best makes up for it."""

import numpy as np

from lhotse_enh.analysis.live_presence import LIVE_FRAMES, LivePresence
from lhotse_enh.analysis.presence import Presence
from lhotse_enh.audio.block import FRAME, NUM_BANDS
from lhotse_enh.audio.repair import Repair
from lhotse_enh.dsp import floors, maps
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.engine.loss import MASK_FLOOR, SYLLABLE, clearest_row, is_kept
from lhotse_enh.methods.base import Estimate

_MOST_OWED = 3 * SYLLABLE  # so many kept frames end the longest rescue
_LOUDEST = 1e6  # the output's level against that of microphones that are silent
_SPOKEN = 6  # kept frames after which a given target is known to talk
_PATIENCE = 11  # frames for which the first rescue waits before then, since others often talk first


class LiveGuarantee:
    """Listens to some microphones, and holds the output against their speech."""

    _newest: tuple[np.ndarray, np.ndarray]  # the rows that were last heard, and all band powers

    def __init__(self) -> None:
        self._listener = LivePresence()
        self._presence: Presence | None = None  # of the last frames
        self._end = self._checked = 0  # the positions up to which frames have been heard, and counted
        self._owed = self._kept = 0  # frames: lost less kept, of late; and kept of the target, ever
        self._since = 0  # the position at which the present debt began
        self._elsewhere = self._rescued = False  # the last speech was not the target's; there has been a rescue
        self.rescuing = False

    def hear(self, powers: np.ndarray, level: float, microphones: Repair, end: int) -> Presence:
        """With all channels' next (channels, bands, frames) powers, which had that ``level`` and reach to ``end``."""
        rows = microphones.channels
        self._presence = self._listener(powers, rows, microphones.gains**2 * (level**2 / len(rows)))
        self._newest, self._end = (rows, powers), end
        return self._presence

    @property
    def clearest(self) -> int:
        """The row that hears the newest speech best."""
        assert self._presence is not None
        rows, powers = self._newest
        return int(rows[clearest_row(powers[rows], self._presence.mask[:, -powers.shape[2] :])])

    def missing(self, estimate: Estimate, level: float, centres: np.ndarray, wanted: bool | None) -> np.ndarray | None:
        """The (bands, frames) gains with which the clearest microphone must join an estimate's frames, if it must.

        The estimate has the amplitude ``level``. ``wanted`` is the tracker's verdict on the speech.
        """
        if (presence := self._presence) is None:
            return None
        first, stop = (
            min(max(LIVE_FRAMES - (self._end - position) // FRAME, 0), LIVE_FRAMES)
            for position in (self._checked, int(centres[-1]))
        )
        self._checked, speaking = self._end - (LIVE_FRAMES - stop) * FRAME, presence.speaking[first:stop]
        if not (spoken := int(np.count_nonzero(speaking))) and not self.rescuing:
            return None
        output = estimate.band_powers(NUM_BANDS) * f32(min(level / self._listener.level, _LOUDEST) ** 2)
        places = (centres - self._end) / FRAME + LIVE_FRAMES - 0.5
        on_frames = maps.at_frames(output, (np.arange(first, stop) - places[0]) / (places[1] - places[0]))
        kept = int(np.count_nonzero(speaking & is_kept(presence, on_frames, first)))
        self._reckon(kept, spoken - kept, wanted)
        if not self.rescuing:
            return None
        mask = maps.at_frames(maps.smooth(presence.mask, 1).clip(MASK_FLOOR, 1), places)
        return (mask - np.sqrt(output / (maps.at_frames(presence.powers, places) + f32(floors.POWER)))).clip(0)

    def _reckon(self, kept: int, lost: int, wanted: bool | None) -> None:
        """Count a step's frames of speech, and begin or end a rescue."""
        self._kept += kept if wanted and not lost else 0  # a noise from the target's side is kept only in part
        if wanted is False and self._kept >= _SPOKEN:
            self._owed = lost = 0
        elif wanted and self._elsewhere and kept > lost:  # the target has taken over from whoever was missed
            self._owed = 0
        self._elsewhere = wanted is False
        self._since = self._since if self._owed else self._checked
        self._owed = min(max(self._owed + lost - kept, 0), _MOST_OWED)
        trusted = not wanted and self._kept < _SPOKEN and not self._rescued  # the target may be about to speak
        waiting = trusted and self._checked < self._since + _PATIENCE * FRAME
        self.rescuing = self._owed > 0 if self.rescuing else self._owed >= SYLLABLE and not waiting
        self._rescued |= self.rescuing
