"""A picture of what an extractor did."""

from typing import TYPE_CHECKING

import numpy as np

from lhotse_enh.analysis.localisation import WINDOW, find_talkers
from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.dsp import floors, maps, mel
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.engine import offline as blocks
from lhotse_enh.engine.steering import aim
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor, FactorialFbank, PlainFbank, PlainFbankConfig
from lhotse_enh.methods.factorial import aliasing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BANDS = 40
_TICKS = np.array([250, 1000, 2000, 4000, 7000])  # hertz


def plot(extractor: ArrayExtractor, excerpt: Excerpt, title: str = "") -> "Figure":
    """The features before and after, the speech mask, the directions, and the factorial model's aliasing metric."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise InputError("Plots need matplotlib: install lhotse-enh with the [plot] extra.") from error

    config, method, factorial = extractor.config, extractor.method(), isinstance(extractor, FactorialFbank)
    if not extractor.num_frames(excerpt.stop - excerpt.start, excerpt.sampling_rate):
        raise InputError("The audio is too short to draw. Give a longer stretch.")
    plain = PlainFbank(PlainFbankConfig(**{name: getattr(config, name) for name in PlainFbankConfig().to_dict()}))
    before, after = (
        np.concatenate(list(each.feature_blocks(excerpt)))[:, config.use_energy :] for each in (plain, extractor)
    )
    rows = 2 if extractor.is_plain(excerpt) else 4 + factorial
    figure = Figure(figsize=(10, 1.7 * rows + 0.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = figure.subplots(rows, sharex=True)
    seconds, offset = (excerpt.stop - excerpt.start) / excerpt.sampling_rate, excerpt.start / excerpt.sampling_rate

    def image(row: int, values: np.ndarray, start: float, stop: float, name: str, **style: object) -> None:
        low, high = (config.low_freq, config.top_freq) if row < 2 else (20, SAMPLING_RATE / 2)
        extent = offset + start, offset + stop, mel.mel(low), mel.mel(high)
        drawn = axes[row].imshow(values, origin="lower", aspect="auto", extent=extent, **style)
        axes[row].set(yticks=mel.mel(_TICKS), yticklabels=_TICKS / 1000, ylim=extent[2:], ylabel="kHz")
        if not axes[row].get_title("left"):
            axes[row].set_title(name, loc="left")
            figure.colorbar(drawn, pad=0.01)

    top = float(np.percentile(before, 99.8))
    for row, (name, features) in enumerate({"First microphone (log power)": before, "Enhanced": after}.items()):
        image(row, features.T, 0, seconds, name, vmin=top - 14, vmax=top, cmap="magma")
    if method is not None and rows > 2:
        planner = extractor.planner(excerpt)
        for block, _ in blocks.blocks(planner.reader):
            talkers = find_talkers(block.audio)
            times = offset + (block.origin + WINDOW * (np.arange(talkers.presence.shape[1]) + 0.5)) / SAMPLING_RATE
            for delays, presence in zip(talkers.delays, talkers.presence, strict=True):
                heard = axes[3].scatter(
                    times, np.full(len(times), 1000 * delays[-1]), 60 * presence.clip(max=1), "grey", linewidths=0
                )
            for span in planner.spans(block):
                aimed = aim(block, span, method.framing)
                estimate, bands = aimed.run(method), maps.mel_bands(method.framing.num_bins, _BANDS)
                powers = maps.power(estimate.beam) + np.float32(floors.POWER)
                mask = maps.pool(powers * estimate.gains() ** 2, bands) / maps.pool(powers, bands)
                first, last = ((edge - aimed.origin) // method.framing.shift for edge in (span.start, span.stop))
                start, stop = span.start / SAMPLING_RATE, span.stop / SAMPLING_RATE
                image(
                    2,
                    mask[:, first : last + 1] ** 0.5,
                    start,
                    stop,
                    "Speech mask (gain after the beamformer)",
                    vmin=0,
                    vmax=1,
                )
                path = (
                    np.full(len(times), span.delays[-1] - span.delays[0]) if span.track is None else span.track[:, -1]
                )
                moments = offset + np.linspace(start, stop, 200)
                (kept,) = axes[3].plot(moments, 1000 * np.interp(moments, times, path), "tab:red")
                if factorial:
                    metric = aliasing(aimed.steered.interferer, method.framing, _BANDS)[:, None]
                    image(4, metric, start, stop, "Aliasing metric", vmin=0, vmax=1, cmap="cividis")
        axes[3].set_title("Direction (delay from the first to the last microphone)", loc="left")
        axes[3].set(ylabel="ms", ylim=np.array([-1.3, 1.3]) * max(0.2, *np.abs(axes[3].get_ylim())))
        axes[3].legend(
            [heard, kept], ["speech heard", "kept"], ncols=2, loc="lower right", bbox_to_anchor=(1, 0.93), frameon=False
        )
    axes[-1].set(xlim=(offset, offset + seconds), xlabel="seconds")
    return figure
