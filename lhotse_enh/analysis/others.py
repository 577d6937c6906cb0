"""Voices other than the one that is kept: where they are, and whether they only run on in the background."""

from collections.abc import Iterable, Sequence

import numpy as np

from lhotse_enh.analysis.delays import LAGS, is_direction, locate, pair_csp, peak
from lhotse_enh.analysis.localisation import window_of
from lhotse_enh.analysis.plan import ONE_TALKER, SAME_PLACE, Span, distance
from lhotse_enh.analysis.presence import Presence
from lhotse_enh.analysis.scene import Scene
from lhotse_enh.audio.block import FRAMING, NUM_BANDS
from lhotse_enh.audio.stretches import runs
from lhotse_enh.dsp import floors, mel

_EXPLAINED = 0.5  # the share of a bin that a beam must take for it to be that direction's
_LONGEST_PAUSE = 40  # frames: whoever talks alone for longer has taken a turn
_EDGE = 10  # frames from either end of the recording
_ECHOES = 0.25  # a direction's activity is at least this quantile of its ratio to the others', by their echoes alone
_TRACE = 0.15  # the activity above that which a voice shows beside a louder one
_THROUGHOUT = 0.15  # of the kept speech, in which a background voice shows
_LONGEST_ABSENCE = 14  # windows of kept speech without it


def source_of(scene: Scene, frames: np.ndarray, output: np.ndarray) -> np.ndarray | None:
    """The delays of the speech in the flagged frames that the ``output``'s band powers lack, if it has any."""
    presence = scene.presence
    missing = 1 - np.sqrt(output[:, frames] / (presence.powers[:, frames] + floors.POWER)).clip(max=1)
    return _direction(scene, frames, presence.weights[frames], missing**2)


def source_of_output(scene: Scene, passed: Presence) -> np.ndarray | None:
    """The delays of the speech that was found in an output."""
    shares = (passed.powers / (scene.presence.powers + floors.POWER)).clip(max=1)
    return _direction(scene, np.ones_like(passed.speaking), passed.weights, shares)


def _direction(scene: Scene, frames: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray | None:
    """Of the flagged frames, under their (frames, bins) weights times (bands, frames) shares."""
    weights = weights * (mel.spreading(FRAMING.num_bins, NUM_BANDS) @ shares).T
    csp = pair_csp(scene.block.spectra.compress(frames, 1), weights, np.zeros(len(weights), int), 1)[:, 0]
    lags, top = peak(csp, len(scene.block.audio))
    return LAGS[lags] if is_direction(csp, top, float(weights.sum())) else None


def beside(scene: Scene, known: Iterable[np.ndarray]) -> np.ndarray:
    """The direction of a soft voice under louder ones, from the bins that none of the ``known`` directions explains."""
    spectra, weights = scene.block.spectra, scene.presence.weights
    units = spectra / (np.abs(spectra) + floors.POWER)
    for delays in known:
        agreement = np.abs((units * FRAMING.alignment(delays)[:, None]).mean(0)) ** 2
        weights = weights * (agreement < _EXPLAINED)
    return LAGS[locate(spectra, weights, np.zeros(len(weights), int), 1)[0][0]]


def is_elsewhere(scene: Scene, source: np.ndarray, spans: Sequence[Span]) -> bool:
    """Whether a direction is somebody else's than the spans': far from them, or on the way to another who was heard."""
    ours = np.vstack([each for span in spans for each in (span.delays, span.track) if each is not None])
    gap = distance(ours, source).min()
    if len(source) > 3 and _one_is_out_of_step(ours - source):
        return False
    if not SAME_PLACE < gap <= ONE_TALKER * SAME_PLACE:
        return bool(gap > SAME_PLACE)
    heard = scene.talkers.delays
    theirs = heard[distance(heard[:, None], ours).min(1) > 2 * SAME_PLACE]
    return bool(distance(theirs, source).min(initial=np.inf) < 2 * gap)


def _one_is_out_of_step(gaps: np.ndarray) -> bool:
    """Whether any row of (directions, microphones) gaps lies in one microphone alone, which no talker's move does."""
    apart = np.sort(np.abs(gaps - np.median(gaps, 1, keepdims=True)))
    return bool(((apart[:, -2] <= SAME_PLACE) & (apart[:, -1] > ONE_TALKER * SAME_PLACE)).any())


def runs_on_behind(scene: Scene, source: np.ndarray, frames: np.ndarray, kept: np.ndarray, watched: np.ndarray) -> bool:
    """Whether the flagged frames are a mere pause in the ``kept`` speech, all through which this voice goes on.

    It does if it shows beside the kept voice. One too soft for that is known by filling several pauses among the
    ``watched`` frames, and by being in full flow where the recording begins or ends.
    """
    talkers, speaking = scene.talkers, scene.presence.speaking
    pauses = [slice(*run) for run in runs(~kept)]
    spoken = (speaking[pause].nonzero()[0] for pause in pauses if np.count_nonzero(frames[pause]))
    alone = max(each[-1] + 1 - each[0] for each in spoken)
    windows = np.flatnonzero(np.bincount(window_of(len(kept)), kept) > 1)
    apart = distance(talkers.delays, source) > SAME_PLACE
    if alone > _LONGEST_PAUSE or not apart.any() or not len(windows):
        return False
    activity = talkers.activity_at(source)
    heard = watched & ~kept & (activity[window_of(len(kept))] > _TRACE)
    if (heard[:_EDGE].any() or heard[-_EDGE:].any()) and sum(heard[pause].sum() > 1 for pause in pauses) > 1:
        return True
    own, rest = activity[windows], talkers.activity[apart].max(0)[windows]
    ratios = np.sort(own / (rest + _TRACE / 3))
    shows = own - ratios[int(_ECHOES * len(ratios))] * rest > _TRACE
    return bool(shows.mean() > _THROUGHOUT and all(stop - start <= _LONGEST_ABSENCE for start, stop in runs(~shows)))
