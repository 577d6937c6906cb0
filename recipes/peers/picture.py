"""The race as a bar chart."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from recipes.common.systems import Score


def draw(path: Path, judge: str, scores: Mapping[str, Mapping[str, Score]], ours: Collection[str]) -> None:
    """``scores`` is by scene, then by front end."""
    names = list(dict.fromkeys(name for column in scores.values() for name in column))
    figure = Figure(figsize=(2 + 1.9 * len(scores), 1 + 0.3 * len(names)), layout="constrained")
    (panels,) = figure.subplots(1, len(scores), sharey=True, squeeze=False)
    for panel, (scene, column) in zip(panels, scores.items(), strict=True):
        for name, score in column.items():
            place, (low, high) = names.index(name), score.interval()
            panel.barh(place, score.wer, color="tab:blue" if name in ours else "silver")
            panel.hlines(place, low, high, color="black", linewidth=0.8)
            panel.annotate(f" {score.wer:.1f}", (high, place), va="center", fontsize=8)
        panel.set(title=scene, yticks=np.arange(len(names)), yticklabels=names)
        panel.margins(x=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel(f"Word error rate in percent under {judge}, with 95% intervals. Lower is better.", fontsize=10)
    figure.savefig(path, dpi=110)
