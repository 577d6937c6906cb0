"""The papers' equations as slow, plain loops in float64."""

import itertools
import math

import numpy as np
from scipy.special import expit, log_ndtr, softmax


def to_stft(spectra):
    """(channels, frames, bins) complex to stft."""
    return np.ascontiguousarray(np.stack([spectra.real, spectra.imag], 1).transpose(3, 0, 1, 2), np.float32)


def log_pdf(x, mean, variance):
    return -0.5 * (math.log(2 * math.pi * variance) + (x - mean) ** 2 / variance)


def log_cdf(x, mean, variance):
    return log_ndtr((x - mean) / math.sqrt(variance))


def watson_density(vector, weights, locations, concentrations):
    """Eq. 4 and 5 for two channels."""
    unit = vector / np.linalg.norm(vector)
    return sum(
        weight * kappa / (1 - math.exp(-kappa)) * math.exp(-kappa * (1 - abs(np.vdot(location, unit)) ** 2))
        for weight, location, kappa in zip(weights, locations, concentrations, strict=True)
    )


def dolphin_search(x, q, speech, noise, iterations, temperature):
    """Step 2 for one frame. Returns both posteriors and M."""
    mask = q.copy()
    for _ in range(iterations):
        posteriors, pdfs, cdfs = [], [], []
        for gmm, dominance in ((speech, mask), (noise, 1 - mask)):
            pdf, cdf = (
                np.array(
                    [
                        list(map(f, x, means, variances, strict=True))
                        for means, variances in zip(gmm.means, gmm.variances, strict=True)
                    ]
                )
                for f in (log_pdf, log_cdf)
            )
            scores = (dominance * pdf + (1 - dominance) * cdf).sum(1) / (temperature or 1) + np.log(gmm.weights)
            posteriors.append(softmax(scores) if temperature else np.eye(len(scores))[scores.argmax()])
            pdfs.append(posteriors[-1] @ pdf)
            cdfs.append(posteriors[-1] @ cdf)
        ours, theirs = q * np.exp(pdfs[0] + cdfs[1]), (1 - q) * np.exp(pdfs[1] + cdfs[0])
        mask = ours / (ours + theirs)
    return *posteriors, mask


def dolphin_estimate(x, q, speech, noise):
    """Eq. 6 and step 3 for one bin, given each source's (mean, variance). Returns M and the speech's log power."""
    ours = q * math.exp(log_pdf(x, *speech) + log_cdf(x, *noise))
    mask = ours / (ours + (1 - q) * math.exp(log_pdf(x, *noise) + log_cdf(x, *speech)))
    below = speech[0] - speech[1] * math.exp(log_pdf(x, *speech) - log_cdf(x, *speech))
    return mask, mask * x + (1 - mask) * below


def factorial_shift(y, confidence, speech, noise):
    """The compensation g of one frame. With no ``confidence`` it is plain VTS."""
    scores, shifts = [], []
    for k, j in itertools.product(range(len(speech.weights)), range(len(noise.weights))):
        score, shift = math.log(speech.weights[k] * noise.weights[j]), []
        for d in range(len(y)):
            mean_x, var_x, mean_n, var_n = (
                speech.means[k, d],
                speech.variances[k, d],
                noise.means[j, d],
                noise.variances[j, d],
            )
            mean_g, f = math.log1p(math.exp(mean_n - mean_x)), 1 / (1 + math.exp(mean_x - mean_n))
            var_g, var_y = f**2 * (var_x + var_n), (1 - f) ** 2 * var_x + f**2 * var_n
            psi = 1e30 if confidence is None else var_x * (1 / confidence[d] - 0.5)
            shift.append(mean_g * psi / (psi + var_g))
            score += log_pdf(y[d], mean_x + mean_g, 1 / (1 / var_y + 1 / psi))
        scores.append(score)
        shifts.append(shift)
    return softmax(scores) @ np.array(shifts)


def zelinski(spectra):
    """H for one bin's (channels, frames), with spectra smoothed over two frames either way."""
    out = []
    for frame in range(spectra.shape[1]):
        near = spectra[:, max(frame - 2, 0) : frame + 3]
        pairs = [np.vdot(a, b).real for a, b in itertools.combinations(near, 2)]
        out.append(np.mean(pairs) / np.mean([np.vdot(a, a).real for a in near]))
    return np.array(out)


def angular_gaussian_odds(spectra, mask, loading):
    """One bin: fit a complex angular central Gaussian to each source, and give their log likelihood ratio."""
    count, units = len(spectra), (spectra / np.linalg.norm(spectra, axis=0)).T
    scores = []
    for weights in (mask**2, (1 - mask) ** 2):
        shape = sum(weight * np.outer(unit, unit.conj()) for weight, unit in zip(weights, units, strict=True))
        shape = shape * count / shape.trace().real + loading * np.eye(count)
        forms = np.array([np.vdot(unit, np.linalg.solve(shape, unit)).real for unit in units])
        scores.append(-count * np.log(forms) - np.linalg.slogdet(shape)[1])
    return scores[0] - scores[1]


def mvdr(spectra, noise_covariance):
    """One bin, steered so that the target's vector is all ones."""
    weights = np.linalg.solve(noise_covariance, np.ones(len(spectra)))
    return (weights / weights.sum()).conj() @ spectra


def weighted_prediction_error(spectra, taps, delay, quiet, loading):
    """One bin's (channels, frames), less the weighted least-squares prediction from earlier frames."""
    count, frames = spectra.shape
    if not taps:
        return spectra
    past = [
        np.concatenate([spectra[:, t - lag] if t >= lag else np.zeros(count) for lag in range(delay, delay + taps)])
        for t in range(frames)
    ]
    powers = [np.vdot(frame, frame).real for frame in spectra.T]
    weights = [(power + quiet * np.mean(powers)) ** -0.5 for power in powers]
    matrix = sum(weights[t] * np.outer(past[t], past[t].conj()) for t in range(frames))
    cross = sum(weights[t] * np.outer(past[t], spectra[:, t].conj()) for t in range(frames))
    filters = np.linalg.solve(matrix + loading * matrix.diagonal().mean() * np.eye(count * taps), cross)
    return np.array([spectra[:, t] - filters.conj().T @ past[t] for t in range(frames)]).T


def running_location_fit(x, prior, shapes, weight, step, memories, loading, heeded):
    """One bin's (channels, frames) in a stream. Returns the evidence, and both classes' covariances at the end."""
    count, evidence = len(x), np.zeros(x.shape[1])
    shapes, covariances = shapes.copy(), np.zeros_like(shapes)
    for first in range(0, x.shape[1], step):
        models = [shape / shape.trace().real * count + loading * np.eye(count) for shape in shapes]
        for source in range(2):
            shapes[source] *= 1 - step / memories[source]
            covariances[source] *= 1 - step / memories[source]
        for t in range(first, first + step):
            forms = [np.vdot(x[:, t], np.linalg.solve(model, x[:, t])).real for model in models]
            scores = [-count * math.log(form) - np.linalg.slogdet(m)[1] for form, m in zip(forms, models, strict=True)]
            evidence[t] = np.clip(weight * (scores[0] - scores[1]), -8, 8)
            for source, sign in enumerate((1, -1)):
                product = np.outer(x[:, t], x[:, t].conj())
                covariances[source] += expit(sign * (prior[t] + heeded[1] * evidence[t])) ** 2 * product
                shapes[source] += expit(sign * (prior[t] + heeded[0] * evidence[t])) ** 2 / forms[source] * product
    return evidence, covariances


def running_prediction_error(x, taps_after, step, memory, delay, quiet, caution):
    """One bin's (channels, frames), each ``step`` frames filtered by the solution for them and all the earlier ones."""
    (count, frames), most = x.shape, taps_after(memory)
    past = np.vstack([np.pad(x, ((0, 0), (delay + tap, 0)))[:, :frames] for tap in range(most)])
    out, r, p = x.copy(), np.zeros((count * most, count * most)), np.zeros((count * most, count))
    for seen in range(step, frames + 1, step):
        now, size = slice(seen - step, seen), count * max(taps_after(seen), 1)
        power = (np.abs(x[:, now]) ** 2).sum(0)
        weighted = past[:, now] / np.sqrt(power + quiet * power.mean())
        r = (1 - step / memory) * r + weighted @ past[:, now].conj().T
        p = (1 - step / memory) * p + weighted @ x[:, now].conj().T
        loaded = r[:size, :size] + caution * count / seen * r[:size, :size].trace().real / size * np.eye(size)
        out[:, now] -= np.linalg.solve(loaded, p[:size]).conj().T @ past[:size, now]
    return out
