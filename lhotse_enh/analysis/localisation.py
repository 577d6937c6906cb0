"""Where speech comes from: CSP (GCC-PHAT) over the bins that a small network takes for speech.

A direction is one delay a microphone, so no geometry is needed.
"""

import functools
from dataclasses import dataclass

import numpy as np

from lhotse_enh.analysis.spans import ONE_TALKER, SAME_PLACE, same_place
from lhotse_enh.dsp import floors, maps, mel
from lhotse_enh.dsp.compiled import f32, kernel
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.nn.networks import PresenceNetwork

MAX_DELAY = 0.003  # seconds: microphones about a metre apart
WINDOW = 3200  # samples in one step of a track
_LAGS = np.arange(-round(4 * MAX_DELAY * SAMPLING_RATE), round(4 * MAX_DELAY * SAMPLING_RATE) + 1) / (4 * SAMPLING_RATE)
_LOWEST, _HIGHEST = 300, 7500  # hertz
_MAX_TALKERS = 8
_SWAY = 6  # lags either way in which a talker's peak is sought
_STEADY = 4.0  # how much more a peak must drift than jitter, in variance, to count as movement
_FRONT_BONUS = 1.5
_LOUDNESS = 0.5  # the exponent of band power
_SAME = 0.7  # two directions whose peaks overlap by more are one talker
_NEW_TALKER = 0.5  # what one more direction must explain, in windows of the loudest talker's typical speech


@dataclass(frozen=True)
class Talkers:
    """The directions that speech came from, the main talker's first."""

    delays: np.ndarray  # (talkers, microphones) seconds, 0 at the first microphone
    presence: np.ndarray  # (talkers, windows): about 1 in clear speech from there, and 0 with none
    shares: np.ndarray  # (talkers,) of the speech, by loudness
    csp: np.ndarray  # (microphones - 1, windows, lags)
    loudness: np.ndarray  # (windows,) of the speech from anywhere

    def track(self, places: np.ndarray, alone: np.ndarray | None = None, wary: bool = False) -> np.ndarray | None:
        """(windows, microphones): the delays of one talker near (places, microphones), or None if they sit still.

        Each window's own CSP peak wanders in noise too, but from one window to the next. Movement is slower.
        If ``alone`` flags the windows in which only this talker speaks, only they count. A ``wary`` search
        stays clear of the other directions, lest it turn to somebody who is not wanted.
        """
        pairs, windows = np.arange(len(self.csp))[:, None], np.arange(self.csp.shape[1])
        places = places - places[:, :1]
        gaps = np.abs(self.delays[:, None] - places).max(2).min(1) / (_LAGS[1] - _LAGS[0])
        others = gaps[(gaps > 2.5) & (self.shares > 0.1) & wary]
        sway = int(np.min(others / 2 - 1, initial=_SWAY))
        lags = np.searchsorted(_LAGS, places[:, 1:] - 1e-9).clip(sway, len(_LAGS) - sway - 1)
        near = self.csp[pairs, :, lags[..., None] + np.arange(-sway, sway + 1)]  # (places, pairs, lags, windows)
        heights = near.max(2).mean(1)
        nearest, weights = (
            heights.argmax(0),
            heights.max(0).clip(0).astype(float) ** 3 * (True if alone is None else alone) + 1e-100,
        )
        peaks = _LAGS[lags[nearest] + near.argmax(2)[nearest, :, windows] - sway]
        smoothing = weights * 0.4 ** np.abs(windows[:, None] - windows)
        slow = smoothing / smoothing.sum(1, keepdims=True) @ peaks
        drift, jitter = (
            np.average(gap**2, 0, weights).max() for gap in (slow - np.average(slow, 0, weights), peaks - slow)
        )
        moves = drift > max(_STEADY * jitter, (SAME_PLACE / 4) ** 2) or (len(places) > 1 and alone is None)
        return np.pad(slow, ((0, 0), (1, 0))) if moves and weights.max() > 1e-50 else None

    def near(self, delays: np.ndarray) -> np.ndarray:
        """``delays``, and the directions that may be the same talker after moving."""
        others = [
            each for each in self.delays if same_place(each, delays, ONE_TALKER) and not same_place(each, delays, 0.1)
        ]
        return np.array([delays, *others])

    def interferer_of(self, delays: np.ndarray) -> np.ndarray | None:
        others = (other for other, share in zip(self.delays, self.shares, strict=True) if share > 0.1)
        return next((other for other in others if not same_place(other, delays, ONE_TALKER)), None)


@functools.cache
def _tables() -> tuple[PresenceNetwork, Framing, np.ndarray, np.ndarray]:
    network = PresenceNetwork.load()
    framing = network.framing
    used = (framing.frequencies >= _LOWEST) & (framing.frequencies <= _HIGHEST)
    spreading = (mel.spreading(framing.num_bins, network.settings.num_bands) * used[:, None]).T / used.sum()
    phases = 2 * np.pi * np.outer(framing.frequencies, _LAGS)
    lag_table = np.vstack([np.cos(phases), -np.sin(phases)]).astype(f32)
    return network, framing, np.ascontiguousarray(spreading, f32), lag_table


def correlations(audio: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each microphone's speech CSP against the first as (microphones - 1, windows, lags).

    Also returns the CSP that a lone source in front would have, and the speech's loudness in each window.
    """
    network, framing, spreading, lag_table = _tables()
    per_window = WINDOW // framing.shift
    spectra = framing.spectra(audio, 0, max(1, audio.shape[1] // framing.shift), framing.shift // 2)
    bands = mel.pooling(framing.num_bins, network.settings.num_bands) @ _mean_power(spectra).T
    sounding, speech = framing.sounding(audio, bands.shape[1], framing.shift // 2), np.zeros_like(bands)
    if sounding.any():  # the network expects unit level, which digital silence must not water down
        levels = 0.3 * np.log(bands.compress(sounding, 1) * f32(sounding.mean()) + floors.POWER) + 1
        speech[:, sounding] = maps.mask_gains(network.stage.infer(levels[None])[0][0], 0.0, False)
    padded = np.hstack([bands[:, :1], bands[:, :1], bands]) + floors.POWER
    onsets = 2 * padded[:, 2:] / (padded[:, 2:] + 0.5 * (padded[:, 1:-1] + padded[:, :-2]))  # before the echoes
    weights = (speech**3 * onsets**2 * (bands > 10 * floors.POWER) / per_window).T @ spreading
    cross = _phase_agreement(spectra, weights, per_window)
    lone = np.r_[weights.sum(0) + floors.WEIGHT, np.zeros(framing.num_bins, f32)]
    csp = np.vstack([cross.reshape(-1, len(lone)), lone]) @ lag_table
    loudness = np.add.reduceat(((speech * bands) ** _LOUDNESS).sum(0), np.arange(0, len(weights), per_window))
    return csp[:-1].reshape(*cross.shape[:2], -1), csp[-1] / csp[-1].max(), loudness


def find_talkers(audio: np.ndarray) -> Talkers:
    """Add directions one at a time, each the one that best explains the windows that the others do not."""
    csp, lone, loudness = correlations(audio)
    pairs = np.arange(len(csp))
    sums = np.cumsum(np.pad(csp, ((0, 0), (1, 0), (0, 0))), axis=1)
    starts = np.arange(csp.shape[1])
    stretches = sums[:, np.minimum(starts + 3, csp.shape[1])] - sums[:, starts]
    candidates = np.concatenate([sums[:, -1:], stretches], axis=1).argmax(2).T

    def scores(lags: np.ndarray) -> np.ndarray:
        return csp[pairs, :, lags].mean(-2)

    offers, explained = scores(candidates), np.zeros(csp.shape[1], f32)
    chosen: list[np.ndarray] = []
    peaks = offers.max(0).clip(0)
    strength = float(peaks @ peaks / (peaks.sum() + floors.WEIGHT))
    if strength < floors.WEIGHT:
        return Talkers(np.zeros((1, len(audio))), np.zeros((1, csp.shape[1])), np.zeros(1), csp, loudness)
    while len(chosen) < _MAX_TALKERS:
        gains = (offers - explained).clip(0).sum(1)
        if chosen and gains.max() < _NEW_TALKER * strength:
            break
        chosen.append(candidates[gains.argmax()])
        explained = np.maximum(explained, offers[gains.argmax()])
    lags = np.array(chosen)
    owners = scores(lags).argmax(0) == np.arange(len(lags))[:, None]
    lags = (owners[owners.any(1)].astype(f32) @ csp).argmax(2).T

    # One talker's peak has skirts that reach the others' delays; least squares takes them off.
    overlap = lone[(lags[:, None] - lags + len(_LAGS) // 2).clip(0, len(_LAGS) - 1)].mean(-1)
    distinct = np.tril(overlap, -1).max(1) < _SAME
    lags, overlap = lags[distinct], overlap[distinct][:, distinct]
    presence = (1.1 * np.linalg.solve(overlap + 0.1 * np.eye(len(lags)), scores(lags)) / strength).clip(0)
    shares = (presence**2 / ((presence**2).sum(0) + 0.02)) @ loudness
    delays = np.pad(_LAGS[lags], ((0, 0), (1, 0)))
    order = np.argsort(-shares * front_bonus(delays), kind="stable")
    return Talkers(delays[order], presence[order], shares[order] / (shares.sum() + floors.WEIGHT), csp, loudness)


def front_bonus(delays: np.ndarray) -> np.ndarray:
    """A factor on each direction's loudness: of two who talk at once, the one in front is more likely meant."""
    return np.where(np.abs(delays).max(1) <= SAME_PLACE, _FRONT_BONUS, 1)


@kernel
def _mean_power(spectra: np.ndarray) -> np.ndarray:
    out, parts = np.zeros((spectra.shape[1], spectra.shape[2]), f32), spectra.view(f32)
    for channel in range(len(spectra)):
        for t in range(out.shape[0]):
            for k in range(out.shape[1]):
                real, imag = parts[channel, t, 2 * k], parts[channel, t, 2 * k + 1]
                out[t, k] += (real * real + imag * imag) * f32(1 / len(spectra))
    return out


@kernel
def _phase_agreement(spectra: np.ndarray, weights: np.ndarray, per_window: int) -> np.ndarray:
    """Weighted sums of unit cross-spectra, (microphones - 1, windows, 2, bins)."""
    count, frames, bins = spectra.shape
    out, parts = np.zeros((count - 1, -(-frames // per_window), 2, bins), f32), spectra.view(f32)
    for pair in range(count - 1):
        for t in range(frames):
            first, other, sums = parts[0, t], parts[pair + 1, t], out[pair, t // per_window]
            for k in range(bins):
                real = other[2 * k] * first[2 * k] + other[2 * k + 1] * first[2 * k + 1]
                imag = other[2 * k + 1] * first[2 * k] - other[2 * k] * first[2 * k + 1]
                scale = weights[t, k] / np.sqrt(real * real + imag * imag + f32(1e-20))
                sums[0, k] += real * scale
                sums[1, k] += imag * scale
    return out
