"""Whether anybody speaks from a target that the user gave. If nobody does, the target is taken to be wrong."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lhotse_enh.analysis import others, targets
from lhotse_enh.analysis.plan import Plan
from lhotse_enh.analysis.planner import Planner
from lhotse_enh.analysis.presence import SPEECH_BANDS, Presence, detect_in_output
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.engine.loss import SYLLABLE
from lhotse_enh.engine.steering import aim
from lhotse_enh.methods.base import Listener, Method

# Where the input's directions show the target too:
_CONFIRMS = 2 * SYLLABLE  # frames of speech in the output
_THROUGH = 0.25  # a frame has come through if it keeps this share of its amplitude
_MOSTLY = 0.7  # the share of such frames' amplitude that must be speech
# Where they do not:
_NO_LEAK = 0.4  # the share of a frame's amplitude that must come out
_WORD, _SHARE = 3 * SYLLABLE, 0.2  # in so many frames, and in so many for each one of speech in the input
_PURE = 0.6  # the share of the output's amplitude that must be speech both there and in the input


@dataclass
class GivenTarget:
    """The input's directions miss a talker under a louder one, and take some noise for speech.

    So a method that listens, and passes only speech, has the last word.
    """

    planner: Planner
    method: Method

    def speaks(self, plan: Plan, scene: Scene, output: np.ndarray) -> bool:
        """Anywhere in the excerpt. ``output`` holds the band powers that the method made of one of its plans."""
        return self._speaks_in(plan, scene, output) or self._speaks_anywhere

    @cached_property
    def _speaks_anywhere(self) -> bool:
        """It may take a pass through the whole excerpt."""
        planner, method = self.planner, self.method
        for stretch in Planner(planner.reader, planner.target, planner.needs, planner.repair):
            for plan, scene in stretch:
                if not targets.is_heard(planner.target, scene):
                    continue
                if method.needs.listener is None or not plan.given:
                    return True
                piece = aim(scene.block, plan.spans[0], method.framing).run(method)
                if _holds_speech(piece.band_powers(), scene.presence, method.needs.listener):
                    return True
        return False

    def _speaks_in(self, plan: Plan, scene: Scene, output: np.ndarray) -> bool:
        located, presence = targets.is_heard(self.planner.target, scene), scene.presence
        if self.method.needs.listener is None:
            return located
        if located:
            return _holds_speech(output, presence, self.method.needs.listener)
        passed = detect_in_output(output, presence)
        source = others.source_of_output(scene, passed) if _is_a_hidden_voice(passed, presence) else None
        return source is not None and not others.is_elsewhere(scene, source, plan.spans)


def _amplitudes(presence: Presence) -> np.ndarray:
    return np.sqrt(presence.powers[SPEECH_BANDS])


def _holds_speech(output: np.ndarray, heard: Presence, listener: Listener) -> bool:
    """Whether what came out is speech. A noise from the target's direction may pass for it in a few frames."""
    passed = detect_in_output(output, heard)
    kept, whole = _amplitudes(passed), _amplitudes(heard)
    kept *= kept.sum(0) > _THROUGH * whole.sum(0)
    mostly = (kept * passed.mask[SPEECH_BANDS]).sum() >= _MOSTLY * kept.sum()
    asked_for_noise = listener.speech_floor > _THROUGH
    return bool((mostly or asked_for_noise) and np.count_nonzero(passed.speaking) >= _CONFIRMS)


def _is_a_hidden_voice(passed: Presence, heard: Presence) -> bool:
    """Whether what came out is neither a leak nor music, which a mask can shape until it passes for speech."""
    kept, whole = _amplitudes(passed), _amplitudes(heard)
    strong = np.count_nonzero(passed.speaking & (kept.sum(0) > _NO_LEAK * whole.sum(0)))
    speech = (kept * passed.mask[SPEECH_BANDS] * heard.mask[SPEECH_BANDS]).sum()
    return bool(strong >= max(_WORD, _SHARE * np.count_nonzero(heard.speaking)) and speech > _PURE * kept.sum())
