"""What the calibration sees of dolphin-net's two stages, and what its corrections do to their gains."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from lhotse_enh.dsp import compiled
from lhotse_enh.dsp.arrays import as_floats, empty
from lhotse_enh.dsp.compiled import f32, inline, kernel
from lhotse_enh.dsp.maps import pad_row
from lhotse_enh.methods.network_maps import final_terms
from lhotse_enh.nn.calibration import NUM_FEATURES

_SUREST = f32(8)  # log odds
_LEAST_SHARE, _LEAST_POWER = f32(0.02), f32(1e-4)  # under a logarithm


@kernel
def features(
    logits: np.ndarray,
    mask: np.ndarray,
    second: np.ndarray,
    seen: np.ndarray,
    levels: np.ndarray,
    shares: np.ndarray,
    means: np.ndarray,
    widths: np.ndarray,
) -> np.ndarray:
    """(features, bands, frames), each scaled to a spread of about one.

    ``second`` and ``seen`` are the second stage's output and input. ``shares`` is (2, frames), the target's of the
    amplitude in each frame and near it, and ``means`` is ``network_maps.kept_amplitudes``' over the recording.
    """
    bands, frames = logits.shape
    out = empty(NUM_FEATURES, bands, frames)
    kept, total, power = f32(0), f32(0), _LEAST_POWER
    for band in range(bands):
        kept, total, power = kept + means[0, band], total + means[1, band], power + means[2, band] * widths[band]
    usual, log_shares, padded = compiled.log(power), empty(2, frames), empty(frames + 2)
    for row in range(2):
        for t in range(frames):
            log_shares[row, t] = compiled.log(shares[row, t] + _LEAST_SHARE) + f32(1)
    for band in range(bands):
        place, share = f32(3.4 * band / (bands - 1) - 1.7), f32(4) * means[0, band] / means[1, band] - f32(2)
        below, above = max(band - 2, 0), min(band + 2, bands - 1)
        pad_row(mask[band], padded)
        for t in range(frames):
            out[0, band, t], out[1, band, t], out[2, band, t] = 1, place, place * place - f32(1)
        for t in range(frames):
            out[3, band, t], out[4, band, t] = f32(5) * kept / total - f32(2.5), share
        for t in range(frames):
            out[5, band, t], out[6, band, t] = log_shares[0, t], log_shares[1, t]
        for t in range(frames):
            out[7, band, t] = f32(0.4) * min(max(logits[band, t], -_SUREST), _SUREST)
            out[8, band, t] = f32(0.3) * (levels[band, t] - usual)
        for t in range(frames):
            own = padded[t + 1]
            out[9, band, t], out[10, band, t] = f32(8) * (padded[t] - own), f32(8) * (padded[t + 2] - own)
        for t in range(frames):
            own = mask[band, t]
            out[11, band, t] = f32(3) * own - f32(1)
            out[12, band, t] = f32(3) * (mask[below, t] + mask[above, t] - own - own)
        for row in range(3):
            for t in range(frames):
                out[13 + row, band, t] = seen[1 + row, band, t]
        for row in range(2):
            for t in range(frames):
                out[16 + row, band, t] = f32(0.7) * second[1 + row, band, t]
    return out


def corrected[Maps: (np.ndarray, Tensor)](
    terms: tuple[Maps, Maps, Maps], floors: Maps, levels: Maps, corrections: Iterable[Maps]
) -> tuple[tuple[Maps, Maps, Maps, Maps], Maps]:
    """The four terms of ``network_maps.final_logits``, and band floors from the frames'. Zeros change nothing.

    A floor's odds are scaled, so floors of 0 and 1 stay as they are.
    """
    (offset, trust, peaks), (sharper, raised, trusted, peakier, contrast, lifted) = terms, corrections
    scale, peakier = 1 + 0.3 * sharper, 0.15 * peakier
    offset, trust, peaks = (
        scale * offset + raised - peakier * levels,
        scale * trust + 0.15 * trusted,
        scale * peaks + peakier,
    )
    odds = floors * (0.5 * lifted + (0.25 * lifted * lifted + 1) ** 0.5) ** 2
    return (offset, trust, peaks, 0.25 * contrast), odds / (1 - floors + odds)


_final_terms, _corrected = inline(final_terms), inline(corrected)  # training takes whole maps, and the kernel one cell


@kernel
def final_maps(
    first: np.ndarray, second: np.ndarray, levels: np.ndarray, floors: np.ndarray, c: np.ndarray, gain_floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """``final_terms``, ``corrected`` by ``c``: the four terms side by side, and the (bands, frames) least gains."""
    bands, frames = levels.shape
    terms, least = empty(bands, 4, frames), empty(bands, frames)
    for b in range(bands):
        for t in range(frames):
            drafted = _final_terms(first[b, t], (second[0, b, t], second[1, b, t], second[2, b, t]), levels[b, t])
            corrections = c[0, b, t], c[1, b, t], c[2, b, t], c[3, b, t], c[4, b, t], c[5, b, t]
            found, floor = _corrected(drafted, floors[t], levels[b, t], corrections)
            terms[b, 0, t], terms[b, 1, t], terms[b, 2, t], terms[b, 3, t] = found
            least[b, t] = gain_floor + (1 - gain_floor) * floor
    return as_floats(terms, bands, 4 * frames), least
