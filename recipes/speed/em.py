"""One EM iteration of a 256-Gaussian diagonal GMM, against scikit-learn and Kaldi."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
from sklearn.mixture import GaussianMixture

from lhotse_enh import PlainFbank
from lhotse_enh.kaldi import ArkWriter, read_diag_gmm, write_diag_gmm
from lhotse_enh.models.gmm import Gmm, em_step, fit_gmm
from recipes.common.report import table
from recipes.keywords.recogniser import check_kaldi, kaldi
from recipes.speed.timing import RATE, cpu_seconds, material

_FLOOR = 1e-3  # on variances: Kaldi's default
_LEGEND = """\
One iteration from the same 256 Gaussians on {count:,} frames of 40 bins, in CPU time on one thread. Kaldi's time is
that of `gmm-global-acc-stats`. scikit-learn's is the difference between fits of two iterations and of one, which leaves
out its set-up; page faults make it vary by half between runs.
The likelihood is per frame, on a tenth as many other frames."""


def report(source: Path, count: int, work: Path) -> list[str]:
    check_kaldi()
    audio = material(source, 1.1 * count / 100)
    audio += (
        np.random.default_rng(0).normal(0, 0.1 * audio.std(), audio.shape).astype(np.float32)
    )  # repeats must differ
    frames, held_out = np.split(PlainFbank().extract(audio, RATE), [count])
    start = fit_gmm(lambda: [frames[: max(count // 10, 5000)]], 256, 3)
    results = {"lhotse-enh": (cpu_seconds(em_step, start, [frames], _FLOOR), em_step(start, [frames], _FLOOR)[0])}

    weights = start.weights.astype(float) / start.weights.astype(float).sum()
    initial = {"weights_init": weights, "means_init": start.means, "precisions_init": 1 / start.variances}
    once, twice = (
        GaussianMixture(256, covariance_type="diag", max_iter=n, tol=0, init_params="random", **initial) for n in (1, 2)
    )
    with warnings.catch_warnings(action="ignore"):  # it has not converged
        seconds = cpu_seconds(twice.fit, frames) - cpu_seconds(once.fit, frames)
    results["scikit-learn"] = seconds, Gmm(once.weights_, once.means_, once.covariances_)

    with tempfile.TemporaryDirectory(dir=work) as name:
        folder = Path(name)
        write_diag_gmm(start, folder / "0.dubm")
        with ArkWriter(folder / "feats.ark") as writer:
            for index, block in enumerate(np.array_split(frames, count // 1000)):
                writer.write(f"block{index}", block)
        seconds = cpu_seconds(kaldi, folder, "gmm-global-acc-stats", "0.dubm", "ark:feats.ark", "0.acc")
        kaldi(folder, "gmm-global-est", "0.dubm", "0.acc", "1.dubm")
        results["Kaldi"] = seconds, read_diag_gmm(folder / "1.dubm")

    ours = results["lhotse-enh"][0]
    rows = [
        (name, f"{time:.3f}", time / ours, f"{gmm.log_likelihood(held_out).mean():.3f}")
        for name, (time, gmm) in results.items()
    ]
    return [
        "## GMM training",
        _LEGEND.format(count=count),
        table(("", "Seconds", "Times ours", "Held-out log likelihood"), rows),
    ]
