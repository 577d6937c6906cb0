"""Train the model of dolphin and factorial from any speech and noise, and export its GMMs to Kaldi."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import soundfile
from lhotse.cut import Cut

from lhotse_enh import InputError, SimulateArray
from lhotse_enh.corpus import read_cuts
from lhotse_enh.extractors import make_extractor
from lhotse_enh.extractors.gmm import GmmConfig
from lhotse_enh.kaldi import write_diag_gmm
from lhotse_enh.training import Model, train_model
from recipes.common.report import PATH, recipe, table
from recipes.common.stages import digest, stage

# One location model each: microphones in a line, and the least and the greatest length in metres.
ARRAYS = ((2, 0.02, 0.06), (2, 0.06, 0.11), (2, 0.11, 0.18), (2, 0.18, 0.30), (4, 0.08, 0.30))
_SECONDS = 8.0
_FLOOR = 1e-3  # of a recording's level: a microphone's own hiss


def simulate(speech: list[Cut], noise: list[Cut], rooms: int, seed: int, folder: Path) -> None:
    """Each room's target and noise, apart, as ``speech/ARRAY-ROOM.flac`` and ``noise/ARRAY-ROOM.flac``."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(speech))
    for room in range(rooms):
        count, *lengths = ARRAYS[room % len(ARRAYS)]
        mics = np.outer(np.linspace(0, np.exp(rng.uniform(*np.log(lengths))), count), [1, 0, 0])
        scene = SimulateArray(
            noise, 0.0, seed, mics=mics, front=room % 3 == 0, talkers=speech, num_noises=3, diffuse=(0, 0.2)
        )
        cut = speech[order[room % len(order)]]
        mixture = scene.mixture(cut.truncate(duration=min(cut.duration, _SECONDS), preserve_id=True), room)
        for name, image in (("speech", mixture.target), ("noise", mixture.noise)):
            image = image + _FLOOR * image.std() * rng.standard_normal(image.shape)
            (folder / name).mkdir(exist_ok=True)
            path = folder / name / f"{room % len(ARRAYS)}-{room:05}.flac"
            soundfile.write(path, 0.9 * image.T / np.abs(image).max(), cut.sampling_rate)


def _cuts(paths: tuple[Path, ...]) -> Iterator[Cut]:
    return (cut for path in paths for cut in read_cuts(path))


@recipe("gmm")
@click.option("--speech", required=True, multiple=True, type=PATH, help="Clean speech: any INPUT. May be repeated.")
@click.option("--noise", required=True, multiple=True, type=PATH, help="Noise: any INPUT. May be repeated.")
@click.option("--rooms", type=click.IntRange(0), default=500, show_default=True, help="0 takes recordings as they are.")
@click.option("--config", type=PATH, help="The front end and the sizes: a YAML file or a preset.")
@click.option("--speaker-dependent", is_flag=True, help="With --rooms 0: a speech GMM for each supervised speaker.")
@click.option("--seed", type=click.IntRange(0), default=0)
def main(
    speech: tuple[Path, ...],
    noise: tuple[Path, ...],
    rooms: int,
    config: Path | None,
    speaker_dependent: bool,
    seed: int,
    work: Path,
) -> list[str]:
    """Write WORK/gmm.npz, WORK/speech.dubm and WORK/noise.dubm. The defaults rebuild the bundled model."""
    settings = make_extractor("dolphin" if config is None else None, config).config
    if not isinstance(settings, GmmConfig) or (rooms and speaker_dependent):
        raise InputError("give a config of dolphin or factorial, and with --speaker-dependent also --rooms 0")
    key = digest(*(digest(cut.to_dict()) for paths in (speech, noise) for cut in _cuts(paths)), rooms, seed)
    if rooms:
        pools = list(_cuts(speech)), list(_cuts(noise))
        mixed, _ = stage(work / "gmm", "rooms", key, lambda out: simulate(*pools, rooms, seed, out))
        speech, noise = (mixed / "speech",), (mixed / "noise",)

    def fit(out: Path) -> dict[str, float]:
        likelihoods: dict[str, float] = {}
        train_model(
            _cuts(speech),
            _cuts(noise),
            settings,
            speaker_dependent=speaker_dependent,
            measured=not rooms,
            array_of=lambda cut: cut.id.partition("-")[0] if rooms else cut.num_channels,
            seed=seed,
            report=likelihoods.__setitem__,
        ).save(out / "gmm.npz")
        return likelihoods

    fitted, likelihoods = stage(work / "gmm", "model", digest(key, settings, speaker_dependent), fit)
    model = Model.load(shutil.copy(fitted / "gmm.npz", work))
    gmms = {"speech": model.speech.bands, "noise": model.noise.bands}
    for name, gmm in gmms.items():
        write_diag_gmm(gmm, work / f"{name}.dubm")
    rows = [(name, *gmm.means.shape, likelihoods[name]) for name, gmm in gmms.items()]
    return ["Training the GMMs", table(("Source", "Gaussians", "Bands", "Held-out log likelihood of a frame"), rows)]


if __name__ == "__main__":
    main()
