"""Diagonal Gaussian mixtures and their EM, a block of frames at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lhotse_enh.dsp import floors
from lhotse_enh.dsp.compiled import f32, kernel, softmax
from lhotse_enh.errors import InputError
from lhotse_enh.models.sampling import Sample

MIN_FRAMES_PER_GAUSSIAN = 10
_BLOCK = 512  # frames whose posteriors fit in the cache
_STARVED = 2.0  # a Gaussian that explains fewer frames is replaced


@dataclass(frozen=True)
class Gmm:
    weights: np.ndarray  # (gaussians,)
    means: np.ndarray  # (gaussians, dimensions)
    variances: np.ndarray  # (gaussians, dimensions)

    def __post_init__(self) -> None:
        if (
            self.means.ndim != 2
            or self.variances.shape != self.means.shape
            or self.weights.shape != self.means.shape[:1]
        ):
            raise ValueError("a GMM's weights, means and variances differ in size")
        if not (self.means.size and (self.variances > 0).all() and (self.weights >= 0).all()):
            raise ValueError("a GMM needs at least one Gaussian, positive variances and no negative weight")

    def subset(self, gaussians: np.ndarray) -> Gmm:
        weights = self.weights[gaussians]
        return Gmm(weights / weights.sum(), self.means[gaussians], self.variances[gaussians])

    def log_likelihood(self, frames: np.ndarray) -> np.ndarray:
        """Of each of (frames, dimensions)."""
        return np.concatenate([np.empty(0, f32), *(likelihoods for _, _, likelihoods in self.posteriors(frames))])

    @property
    def centre(self) -> np.ndarray:
        return (self.weights @ self.means).astype(f32)

    def posteriors(self, frames: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Block by block: the frames' ``moments`` about ``centre``, (frames, gaussians) posteriors, log likelihoods."""
        centre = self.centre
        means, precisions = self.means - centre, 1 / self.variances
        constants = np.log(self.weights + 1e-30) - 0.5 * (
            np.log(2 * np.pi * self.variances) + means**2 * precisions
        ).sum(1)
        table = np.vstack([constants, (means * precisions).T, -0.5 * precisions.T]).astype(f32)
        for start in range(0, len(frames), _BLOCK):
            block = moments(frames[start : start + _BLOCK], centre)
            scores = block @ table
            yield block, scores, _normalise(scores)


def moments(frames: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
    """Each frame as 1, x, x², with x taken from ``centre`` so that float32 keeps the variances."""
    size = frames.shape[1]
    out = np.empty((len(frames), 1 + 2 * size), f32)
    out[:, 0] = 1
    np.subtract(frames, centre, out=out[:, 1 : 1 + size])
    np.square(out[:, 1 : 1 + size], out=out[:, 1 + size :])
    return out


def from_moments(sums: np.ndarray, centre: np.ndarray | float, floor: float = floors.VARIANCE) -> Gmm:
    """The GMM whose Gaussians have these (gaussians, 1 + 2 * dimensions) sums of ``moments``."""
    counts = sums[:, :1] + floors.WEIGHT
    first, second = np.split(sums[:, 1:] / counts, 2, axis=1)
    return Gmm(
        *(part.astype(f32) for part in (counts[:, 0] / counts.sum(), first + centre, (second - first**2).clip(floor)))
    )


def em_step(gmm: Gmm, blocks: Iterable[np.ndarray], floor: float = floors.VARIANCE) -> tuple[Gmm, float]:
    """One pass over blocks of (frames, dimensions). Returns the new GMM, and the old one's mean log likelihood."""
    sums, total = np.zeros((len(gmm.weights), 1 + 2 * gmm.means.shape[1])), 0.0
    for frames in blocks:
        for block, posteriors, likelihoods in gmm.posteriors(frames):
            sums += posteriors.T @ block
            total += float(likelihoods.sum())
    updated = from_moments(sums, gmm.centre, floor)
    for starved in np.flatnonzero(sums[:, 0] < _STARVED):  # give it half of the heaviest Gaussian
        heaviest = updated.weights.argmax()
        step = 0.2 * np.sqrt(updated.variances[heaviest])
        updated.weights[[starved, heaviest]] = updated.weights[[starved, heaviest]].mean()
        updated.means[[starved, heaviest]] = updated.means[heaviest] + [step, -step]
        updated.variances[starved] = updated.variances[heaviest]
    return updated, total / sums[:, 0].sum()


def fit_gmm(
    blocks: Callable[[], Iterable[np.ndarray]],
    num_gaussians: int,
    iterations: int = 20,
    seed: int = 0,
    report: Callable[[Gmm], None] = lambda _: None,
) -> Gmm:
    """Fit a GMM out of core. ``blocks()`` goes through the data anew, and ``report`` sees each iteration's result."""
    drawn = Sample(20 * num_gaussians, np.random.default_rng(seed))
    for frames in blocks():
        drawn.add(frames)
    if drawn.seen < MIN_FRAMES_PER_GAUSSIAN * num_gaussians:
        raise InputError(
            f"{drawn.seen} frames are too few for {num_gaussians} Gaussians, which need "
            f"{MIN_FRAMES_PER_GAUSSIAN * num_gaussians}. Give more audio or ask for fewer Gaussians."
        )
    sample = drawn.rows
    variances = np.tile(0.25 * sample.var(0).clip(floors.VARIANCE), (num_gaussians, 1))
    gmm = Gmm(np.full(num_gaussians, 1 / num_gaussians), sample[:num_gaussians], variances)
    for _ in range(iterations):
        gmm = em_step(gmm, blocks())[0]
        report(gmm)
    return gmm


@kernel
def _normalise(scores: np.ndarray) -> np.ndarray:
    likelihoods = np.empty(len(scores), f32)
    for frame in range(len(scores)):
        likelihoods[frame] = softmax(scores[frame])
    return likelihoods
