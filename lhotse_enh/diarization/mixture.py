"""A mixture of complex angular central Gaussians (cACGMM) that finds its own number of classes.

Class 0 is noise, and each other is a place that speech comes from. In bin f and frame t, the whitened vector z has

    p(class k | z) ∝ prior(k, t) · presence(k, f, t) · det B(k, f)⁻¹ · (zᴴ B(k, f)⁻¹ z)^-microphones

where the presence is that of speech, or for class 0 of no speech. The bins of a frame share their priors, so a class
is one place in all of them. B learns from a point by its posterior times that presence again: or a class would take
one talker at low frequencies and a passing noise at high ones, and the talker would have a class for each noise.

A class with microphones² parameters in each bin can fit a second of anything. So the frames are dealt into two
folds, and each is judged by matrices fitted to the other. A class that stands for no place then loses its frames.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.ndimage import uniform_filter1d
from scipy.optimize import nnls
from scipy.spatial.distance import squareform

from lhotse_enh.diarization.covariances import identity_like, scatter, smooth, traceless
from lhotse_enh.diarization.observations import LOW_BINS, Observations
from lhotse_enh.dsp import compiled, floors, hermitian
from lhotse_enh.dsp.compiled import f32, kernel

_RUN = 4  # frames in a row that go to one fold, since neighbouring frames overlap
_DOUBT = 0.05  # the least probability of speech, and of none: the presence network can be wrong
_PRIOR_FRAMES = 9  # over which a class's share of the bins is averaged into its prior
_LEAST_PRIOR = 0.01  # so that a class can still win a frame that it had lost
_BORROWED = 2.0  # frames for each microphone that a bin's matrix takes from its neighbours'
_WHITE = 5.0  # frames of white noise in what is borrowed
_SAME_PLACE = 0.7  # the correlation between two classes' matrices above which they are merged
_SAME_BELOW = 0.85  # the same below 2 kHz alone, where speech is strongest and a passing noise divides no talker
_EXPLAINED = 0.6  # the share of a class's matrices that a sum of others must explain to replace it
_WORTHLESS = 0.03  # nats for each of its points that a class must add to the held-out likelihood
_CAP = f32(1.01)  # stands for 1 in 1 - posterior, so that one point's evidence is at most 4.6 nats
_ROUNDS, _FINAL_STEPS = 2, 2  # of merging and dropping classes, and of EM after them


@dataclass(frozen=True)
class Fit:
    """The places of a block, without the noise class."""

    masks: np.ndarray  # (bins, places, frames): posteriors
    evidence: np.ndarray  # (places, frames): nats a bin that the frame's speech would lose without the place


def fit(seen: Observations, seeds: np.ndarray) -> Fit:
    """Start from (seeds, frames) flags."""
    mixture = _Mixture(seen, np.vstack([np.ones(seen.num_frames), seeds]).astype(f32))
    for _ in range(_ROUNDS):
        mixture.step()
        mixture.simplify()
    for _ in range(_FINAL_STEPS):
        masks = mixture.step()
    order = np.argsort(np.concatenate(mixture.folds))
    return Fit(np.concatenate(masks, 2)[:, 1:].take(order, 2), mixture.evidence[1:])


class _Mixture:
    def __init__(self, seen: Observations, shares: np.ndarray) -> None:
        self.folds = [np.flatnonzero(np.arange(seen.num_frames) // _RUN % 2 == fold) for fold in range(2)]
        self._stfts = [seen.stft.take(frames, 3) for frames in self.folds]
        self._speech = [seen.speech.take(frames, 1).clip(_DOUBT, 1 - _DOUBT) for frames in self.folds]
        self.shares, self.evidence = shares, np.zeros_like(shares)  # (classes, frames)
        sums = []
        for frames, stft, speech in zip(self.folds, self._stfts, self._speech, strict=True):
            presence = np.stack([1 - speech, *[speech] * (len(shares) - 1)], 1)
            weights = _priors(shares).take(frames, 1) * presence
            weights *= presence * (stft.shape[1] / weights.sum(1, keepdims=True))
            sums.append(scatter(stft, weights))
        self.sums = np.stack(sums)  # (folds, bins, classes, microphones²), packed

    def step(self) -> list[np.ndarray]:
        """One round of EM. Returns each fold's (bins, classes, frames) posteriors."""
        priors = _priors(self.shares)
        shapes, self.shares, self.evidence = _shapes(self.sums), np.empty_like(priors), np.empty_like(priors)
        masks = []
        for fold, frames in enumerate(self.folds):
            posteriors, self.evidence[:, frames], self.sums[fold] = em_step(
                self._stfts[fold], self._speech[fold], priors.take(frames, 1), shapes[1 - fold]
            )
            self.shares[:, frames] = posteriors.mean(0)
            masks.append(posteriors)
        return masks

    def simplify(self) -> None:
        """Merge the classes of one place, and drop those that explain nothing. The best place always stays."""
        if len(self.shares) < 3:
            return
        places = self.sums[:, :, 1:]
        alike = np.maximum(_correlations(places), _correlations(places[:, :LOW_BINS]) - _SAME_BELOW + _SAME_PLACE)
        distances = squareform(1 - alike, checks=False).clip(0)
        labels = np.r_[0, fcluster(linkage(distances, "average"), 1 - _SAME_PLACE, "distance")]
        groups = (labels == np.arange(labels.max() + 1)[:, None]).astype(f32)
        worth = groups @ self.evidence.sum(1) / (groups @ self.shares.sum(1) + floors.WEIGHT)
        kept = (worth > _WORTHLESS) | (groups.sum(1) > 1)  # twins look worthless, as each can stand in for the other
        kept[[0, 1 + worth[1:].argmax()]] = True
        self.shares, self.sums = groups[kept] @ self.shares, groups[kept] @ self.sums
        self._dissolve_overlaps()

    def _dissolve_overlaps(self) -> None:
        """A class that is a sum of others stands for their talking at once. They take its frames."""
        correlations = _correlations(self.sums[:, :, 1:])
        values, vectors = np.linalg.eigh(correlations)
        points = (vectors * np.sqrt(values.clip(0))).T
        points /= np.linalg.norm(points, axis=0) + floors.WEIGHT
        kept = list(range(len(correlations)))
        while len(kept) > 2:
            fits = {k: nnls(points[:, [each for each in kept if each != k]], points[:, k]) for k in kept}
            overlap = min(fits, key=lambda k: fits[k][1])
            parts, residual = fits[overlap]
            if 1 - residual**2 < _EXPLAINED:
                break
            kept.remove(overlap)
            self.shares[1:][kept] += np.outer(parts / parts.sum(), self.shares[1 + overlap])
        rows = np.r_[0, 1 + np.array(kept)]
        self.shares, self.sums = self.shares[rows], self.sums.take(rows, 2)


def _priors(shares: np.ndarray) -> np.ndarray:
    return uniform_filter1d(shares, _PRIOR_FRAMES, axis=1) + f32(_LEAST_PRIOR)


def _shapes(sums: np.ndarray) -> np.ndarray:
    """Each bin's sums, with a few frames' worth of the band around it. Both are (folds, bins, classes, packed)."""
    identity = identity_like(sums)
    count = identity.sum()
    around = np.stack([smooth(fold) for fold in sums]) + _WHITE * count * identity
    return sums + around * (_BORROWED * count * count / (around @ identity))[..., None]


def _correlations(sums: np.ndarray) -> np.ndarray:
    """(classes, classes): about 1 for one place. Products are taken across folds, so that noise adds nothing."""
    amounts = sums @ identity_like(sums) + f32(floors.WEIGHT)
    first, second = traceless(sums / amounts[..., None])
    products = first @ second.swapaxes(1, 2)
    variances = (1 / amounts + 1 / (4 * sums.shape[-1])).sum(0)  # no bin counts for more than a well-filled one
    weights = 1 / (variances[:, None] + variances[:, :, None])
    own, cross = np.einsum("fkk,fkj->kj", products, weights).clip(floors.WEIGHT), (products * weights).sum(0)
    return (cross + cross.T) / 2 / np.sqrt(own * own.T)


@kernel
def em_step(
    stft: np.ndarray, speech: np.ndarray, priors: np.ndarray, shapes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The posteriors and the evidence as in ``Fit``, and the sums that the next ``shapes`` are made of.

    Takes (bins, microphones, 2, frames), (bins, frames), (classes, frames) and packed (bins, classes, microphones²).
    """
    (bins, count, _, frames), classes = stft.shape, len(priors)
    posteriors, evidence = np.empty((bins, classes, frames), f32), np.zeros((classes, frames), f32)
    sums, precisions, offsets = np.empty_like(shapes), np.empty_like(shapes[0]), np.empty(classes, f32)
    packed, system = np.empty((count * count, frames), f32), np.empty((count, 2 * count), np.complex128)
    talking = priors[1:].sum(0)
    top, total = np.empty(frames, f32), np.empty(frames, f32)
    for index in range(bins):
        hermitian.outer_products(stft[index], packed, total)
        for k in range(classes):
            offsets[k] = hermitian.precision(shapes[index, k], floors.SHAPE_LOADING, system, precisions[k])
        forms, here = np.dot(precisions, packed), speech[index]
        top[:], total[:] = -1e30, 0
        for k in range(classes):
            form, row, offset = forms[k], posteriors[index, k], offsets[k]
            for t in range(frames):
                form[t] = max(form[t], f32(floors.POWER))
                row[t] = -f32(count) * compiled.log(form[t]) - offset
                top[t] = max(top[t], row[t])
        for k in range(classes):
            row, prior, base, sign = posteriors[index, k], priors[k], f32(k == 0), f32(1 if k else -1)
            for t in range(frames):
                row[t] = compiled.exp(row[t] - top[t]) * prior[t] * (base + sign * here[t])
                total[t] += row[t]
        for t in range(frames):
            total[t] = f32(1) / total[t]
            top[t] = here[t] / (talking[t] * here[t] + priors[0, t] * (f32(1) - here[t]))  # normalises a place's prior
        for k in range(classes):
            form, row, prior, gain = forms[k], posteriors[index, k], priors[k], evidence[k]
            base, sign = f32(k == 0), f32(1 if k else -1)
            for t in range(frames):
                row[t] *= total[t]
                form[t] = f32(count) * row[t] * (base + sign * here[t]) / form[t]
            for t in range(frames if k else 0):
                gain[t] += here[t] * compiled.log((_CAP - prior[t] * top[t]) / (_CAP - row[t]))
        sums[index] = np.dot(forms, packed.T)
    return posteriors, evidence / f32(bins), sums
