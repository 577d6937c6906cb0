"""A picture of what an extractor did."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lhotse_enh.analysis.localisation import WINDOW
from lhotse_enh.analysis.plan import Span
from lhotse_enh.audio.excerpt import Excerpt, Turn
from lhotse_enh.audio.reading import Reader
from lhotse_enh.diarization.diarizer import diarize
from lhotse_enh.dsp import floors, mel
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.engine import mixing, offline
from lhotse_enh.engine.record import Record
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor, FactorialFbank, PlainFbank
from lhotse_enh.methods.factorial import aliasing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TICKS = np.array([250, 1000, 2000, 4000, 7000])  # hertz
_BANDS = 40
_AHEAD = 120  # seconds past the picture's end that are diarized with it
_FLAT = 0.2  # directions whose second principal component is less than this of the first lie on a line


@dataclass
class Drawing:
    """What the engine made of positions ``start`` to ``stop``, in the course of enhancing the whole excerpt."""

    start: int
    stop: int
    samples: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    record: Record = field(default_factory=Record)
    turns: list[Turn] = field(default_factory=list)  # from the excerpt's start
    gains: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)  # frames' positions, (bands, frames)
    heard: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = field(default_factory=list)  # positions, delays, activity
    kept: list[tuple[Span, np.ndarray, np.ndarray]] = field(default_factory=list)  # with positions and their delays

    def note(self, result: offline.Result) -> offline.Result:
        plan, scene, block = result.plan, result.scene, result.scene.block
        if plan.stop <= self.start or plan.start >= self.stop:
            return result
        frames = (block.centres >= plan.start) & (block.centres < plan.stop)
        if frames.any():
            gains = np.sqrt(result.output / (scene.presence.powers + floors.POWER))
            self.gains.append((block.centres[frames], gains[:, frames]))
        windows = block.origin + WINDOW * (np.arange(scene.talkers.activity.shape[1]) + 0.5)
        own = (windows >= plan.start) & (windows < plan.stop)
        for delays, activity in zip(scene.talkers.delays, scene.talkers.activity, strict=True):
            self.heard.append((windows[own], plan.microphones.on_all_channels(delays), activity[own]))
        for piece in result.pieces:
            span, moments = piece.span, np.linspace(piece.span.start, piece.span.stop, 100)
            path = np.tile(span.delays, (len(moments), 1))
            if span.track is not None:
                path = span.track.take((moments - block.origin).astype(int) // WINDOW, 0, mode="clip")
            self.kept.append((span, moments, piece.block.repair.on_all_channels(path)))
        return result


def draw(extractor: ArrayExtractor, excerpt: Excerpt, start: float, duration: float) -> Drawing:
    """Enhances from the excerpt's start, as ``enhance`` does, so that the blocks and their history are the same."""
    reader, method = Reader(excerpt, SAMPLING_RATE), extractor.method()
    first, last = (round(min(time * SAMPLING_RATE, reader.length)) for time in (start, start + duration))
    drawing = Drawing(first, last)
    if not PlainFbank().num_frames(drawing.stop - drawing.start, SAMPLING_RATE):
        raise InputError("The audio is too short to draw. Give a longer stretch.")
    if method is None or extractor.is_plain(excerpt):
        drawing.samples = reader.read(drawing.start, drawing.stop)[0]
        return drawing
    planner = extractor.planner(excerpt)
    drawing.turns = _turns(planner.reader.excerpt, drawing.stop / SAMPLING_RATE)
    results = map(drawing.note, offline.run(planner, method, drawing.record))
    done, parts = 0, []
    for samples in mixing.waveform((piece for result in results for piece in result.pieces), reader.length):
        parts.append(samples[max(drawing.start - done, 0) : drawing.stop - done].copy())
        if (done := done + len(samples)) >= drawing.stop:
            break
    drawing.samples = np.concatenate(parts)
    return drawing


def _turns(excerpt: Excerpt, until: float) -> list[Turn]:
    """Those that the engine goes by, or else those that diarization finds, if it finds several speakers."""
    turns, origin = list(excerpt.turns), excerpt.start / excerpt.sampling_rate
    if not turns:
        stop = min(excerpt.stop, excerpt.start + round((until + _AHEAD) * excerpt.sampling_rate))
        found = diarize(replace(excerpt, stop=stop))
        turns = found if len({turn.speaker for turn in found}) > 1 else []
    return [replace(turn, start=turn.start - origin, end=turn.end - origin) for turn in turns]


def bearings(directions: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, str]:
    """One number for each of the ``wanted`` (..., microphones) delays, that tells ``directions`` apart, and its unit.

    The delays of sources round a flat array lie on an ellipse, so their angle in the plane of the first two
    principal components follows the azimuth. A line of microphones gives only one component.
    """
    centred = directions - directions.mean(1, keepdims=True)
    _, sizes, axes = np.linalg.svd(centred, full_matrices=False)
    axes *= np.where(axes[:, -1:] < axes[:, :1], -1, 1)
    if len(sizes) > 1 and sizes[1] > _FLAT * sizes[0]:
        known, angles = (np.degrees(np.arctan2(each @ axes[1], each @ axes[0])) for each in (directions, wanted))
        gaps = np.diff(known := np.sort(known), append=known[0] + 360)
        return (angles - known[gaps.argmax()] - gaps.max() / 2) % 360, "degrees"  # zero lies where nobody sits
    return 1000 * np.ptp(axes[0]) * (wanted @ axes[0]), "ms"


def plot(
    extractor: ArrayExtractor, excerpt: Excerpt, title: str = "", start: float = 0.0, duration: float = np.inf
) -> Figure:
    """Fbank before and after, the gains, directions and fallbacks, the factorial model's aliasing, and turns."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise InputError("Plots need matplotlib: install lhotse-enh with the [plot] extra.") from error

    drawing, method = draw(extractor, excerpt, start, duration), extractor.method()
    first = Reader(excerpt, SAMPLING_RATE).read(drawing.start, drawing.stop)[0]
    before, after = (np.asarray(PlainFbank().extract(each, SAMPLING_RATE)) for each in (first, drawing.samples))
    rows = 2 if extractor.is_plain(excerpt) else 4 + isinstance(extractor, FactorialFbank)
    shown = drawing.start / SAMPLING_RATE, drawing.stop / SAMPLING_RATE
    turns = [turn for turn in drawing.turns if turn.end > shown[0] and turn.start < shown[1]]
    figure = Figure(figsize=(10, 1.7 * (rows + bool(turns)) + 0.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = figure.subplots(rows + bool(turns), sharex=True)

    def image(row: int, values: np.ndarray, begin: float, end: float, name: str, **style: object) -> None:
        extent = begin / SAMPLING_RATE, end / SAMPLING_RATE, mel.mel(20), mel.mel(SAMPLING_RATE / 2)
        drawn = axes[row].imshow(values, origin="lower", aspect="auto", extent=extent, **style)
        axes[row].set(yticks=mel.mel(_TICKS), yticklabels=_TICKS / 1000, ylim=extent[2:], ylabel="kHz")
        if not axes[row].get_title("left"):
            axes[row].set_title(name, loc="left")
            figure.colorbar(drawn, pad=0.01)

    top = float(np.percentile(before, 99.8))
    for row, (name, features) in enumerate({"First microphone (log power)": before, "Enhanced": after}.items()):
        image(row, features.T, drawing.start, drawing.stop, name, vmin=top - 14, vmax=top, cmap="magma")
    for centres, gains in drawing.gains:
        image(2, gains, centres[0] - 200, centres[-1] + 200, "Speech mask (output over input)", vmin=0, vmax=1)
    if rows > 2:
        _directions(axes[3], drawing)
    for span, _, _ in drawing.kept if method and rows > 4 else ():
        interferer = None if span.interferer is None else span.interferer - span.delays
        metric = aliasing(interferer, method.framing, _BANDS)[:, None]  # type: ignore[union-attr]
        image(4, metric, span.start, span.stop, "Aliasing metric", vmin=0, vmax=1, cmap="cividis")
    if turns:
        _speakers(axes[-1], turns)
    axes[-1].set(xlim=shown, xlabel="seconds")
    return figure


def _speakers(axes: Axes, turns: list[Turn]) -> None:
    names = sorted({turn.speaker for turn in turns})
    for turn in turns:
        row = names.index(turn.speaker)
        axes.barh(row, turn.end - turn.start, 0.7, turn.start, color=f"C{row}", alpha=1 if turn.keep else 0.35)
    axes.set_yticks(range(len(names)), [name[-16:] for name in names], parse_math=False)
    axes.set_title("Turns" if all(turn.keep for turn in turns) else "Turns (pale where left out)", loc="left")
    axes.invert_yaxis()


def _directions(axes: Axes, drawing: Drawing) -> None:
    legend: dict[str, Any] = {}
    known = np.array([path[0] for _, _, path in drawing.kept] + [each[1] for each in drawing.heard])
    for positions, delays, activity in drawing.heard:
        height = np.full(len(positions), bearings(known, delays)[0])
        legend["speech heard"] = axes.scatter(
            positions / SAMPLING_RATE, height, 60 * activity.clip(max=1), "grey", lw=0
        )
    for _, positions, path in drawing.kept:
        (legend["kept"],) = axes.plot(positions / SAMPLING_RATE, bearings(known, path)[0], ".", c="tab:red", ms=2)
    for event in drawing.record.fallbacks:
        legend["fallback"] = axes.axvspan(event.start, event.end, color="tab:orange", alpha=0.2, lw=0)
    unit = bearings(known, known)[1]
    axes.set_title(
        "Direction (angle round the array)" if unit == "degrees" else "Direction (delay across the array)", loc="left"
    )
    reach = 1.3 * max(0.2, *np.abs(axes.get_ylim()))
    axes.set(ylabel=unit, ylim=(-15, 375) if unit == "degrees" else (-reach, reach))
    axes.legend(
        legend.values(),
        legend.keys(),
        ncols=3,
        loc="lower right",
        bbox_to_anchor=(1, 0.93),
        frameon=False,
        markerscale=2,
    )
