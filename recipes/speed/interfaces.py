"""Every way into the package, on short and long cuts from few and many microphones."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count, product
from pathlib import Path

import numpy as np
from lhotse import CutSet, SupervisionSegment
from lhotse.dataset import K2SpeechRecognitionDataset, OnTheFlyFeatures, SimpleCutSampler
from torch.utils.data import DataLoader

import lhotse_enh
from lhotse_enh.cli import main
from lhotse_enh.training import adapt_model, train_model
from recipes.common.report import table
from recipes.common.scenes import save
from recipes.common.systems import LIVE_METHODS, Live
from recipes.speed.timing import RATE, auxiva, cpu_seconds, material

MICROPHONES = (2, 8, 24)
LEAST_SECONDS = 40.0  # of audio a measurement, in as many cuts as that takes
_ROUNDS = 3  # on short cuts; their median leaves out the one that had to load or compile kernels
_LIVE_SECONDS = 10.0  # a stream's cost does not depend on its length
_LEGEND = """\
Speed as a multiple of AuxIVA's on two microphones and 10 s, which is timed again for each round and ran at about
{yardstick:.0f} times real time. Each figure is CPU time over {least:g} s of audio or more, with target `auto`.
For cuts no longer than that, it is the median of three rounds. Rows that name no method use dolphin-net. Channels past
the second are delayed copies with noise of their own. Streaming is timed on up to {live:g} s, in 100 ms chunks."""


def _corpus(audio: np.ndarray, seconds: float, microphones: int, folder: Path) -> tuple[list[np.ndarray], CutSet]:
    rng = np.random.default_rng(0)
    wide = np.stack([np.roll(audio[row % 2], row // 2) for row in range(microphones)])
    wide[2:] += rng.normal(0, 0.05 * audio.std(), wide[2:].shape).astype(np.float32)
    length = round(seconds * RATE)
    arrays = [
        wide[:, start : start + length].copy()
        for start in range(0, round(max(seconds, LEAST_SECONDS) * RATE) - length + 1, length)
    ]
    (folder / "audio").mkdir()
    cuts = [save(folder / "audio" / f"{index}.wav", array) for index, array in enumerate(arrays)]
    for cut in cuts:
        cut.supervisions = [
            SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, cut.channel, "A", speaker=cut.id)
        ]
    return arrays, CutSet(cuts)


def _interfaces(
    arrays: list[np.ndarray], cuts: CutSet, folder: Path
) -> Iterator[tuple[str, float, Callable[[], object]]]:
    """Each interface's name, the seconds of audio that it gets, and the call."""
    total, fresh = sum(cut.duration for cut in cuts), (folder / str(number) for number in count())
    for method in ("dolphin", "factorial", "dolphin-net"):
        extractor = lhotse_enh.make_extractor(method)
        yield f"`extract`, {method}", total, lambda each=extractor: [each.extract(array, RATE) for array in arrays]
    yield "`extract_batch`", total, lambda: extractor.extract_batch(arrays, RATE)
    yield "`enhance`", total, lambda: [extractor.enhance(array, RATE) for array in arrays]
    fbank = OnTheFlyFeatures(lhotse_enh.PlainFbank())
    dataset = K2SpeechRecognitionDataset(cut_transforms=[lhotse_enh.Enhance(extractor)], input_strategy=fbank)
    sampler = SimpleCutSampler(cuts, max_duration=max(40, cuts[0].duration + 1))
    yield "`Enhance` in a data loader", total, lambda: list(DataLoader(dataset, sampler=sampler, batch_size=None))
    yield (
        "`lhotse-enh extract`",
        total,
        lambda: main(["extract", str(folder / "audio"), str(next(fresh)), "-q"], standalone_mode=False),
    )
    yield (
        "`write_kaldi_data_dir`",
        total,
        lambda: lhotse_enh.write_kaldi_data_dir(cuts, next(fresh), extractor, progress=False),
    )
    live = [
        array[:, : round(_LIVE_SECONDS * RATE)] for array in arrays[: max(1, round(_LIVE_SECONDS / cuts[0].duration))]
    ]
    for method in LIVE_METHODS:
        stream = Live(lhotse_enh.make_extractor(method))
        yield (
            f"streaming, {method}",
            sum(each.shape[1] for each in live) / RATE,
            lambda run=stream: list(map(run, live)),
        )
    mono = CutSet([cut.with_channels(0) for cut in cuts])
    simulate = lhotse_enh.SimulateArray(mono, mics=len(arrays[0]))
    yield "`SimulateArray`", total, lambda: list(simulate(mono))
    small = lhotse_enh.DolphinFbankConfig(num_gaussians=min(256, int(3 * total)))
    yield "`train`", 2 * total, lambda: train_model(cuts, cuts, small, progress=False)
    yield "`adapt`", total, lambda: adapt_model(cuts, lhotse_enh.DolphinFbank(), progress=False)


def report(source: Path, lengths: tuple[float, ...], work: Path) -> list[str]:
    audio = material(source, max(*lengths, LEAST_SECONDS))
    columns, rows, yardsticks = list(product(MICROPHONES, lengths)), {}, []
    for microphones, seconds in columns:
        ratios = defaultdict(list)
        with tempfile.TemporaryDirectory(dir=work) as folder:
            calls = list(_interfaces(*_corpus(audio, seconds, microphones, Path(folder)), Path(folder)))
            for _ in range(_ROUNDS if seconds <= LEAST_SECONDS else 1):
                yardsticks.append(10 / np.median([cpu_seconds(auxiva, audio[:, : 10 * RATE]) for _ in range(3)]))
                for name, total, call in calls:
                    ratios[name].append(total / cpu_seconds(call) / yardsticks[-1])
        for name, each in ratios.items():
            rows.setdefault(name, []).append(np.median(each))
    headers = ["", *(f"{microphones} mics, {seconds:g} s" for microphones, seconds in columns)]
    legend = _LEGEND.format(yardstick=np.mean(yardsticks), least=LEAST_SECONDS, live=_LIVE_SECONDS)
    return ["## Every interface", legend, table(headers, [(name, *cells) for name, cells in rows.items()])]
