from pathlib import Path

import pytest

from lhotse_enh import make_extractor
from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.plotting import plot
from tests.corpora import cli, refusal
from tests.scenes import RATE, noisy

EXAMPLE = Path(__file__).parents[2] / "examples/two-talkers.flac"


@pytest.mark.parametrize(("method", "count"), [("none", 2), ("dolphin", 4), ("dolphin-net", 4), ("factorial", 5)])
def test_panels(method, count):
    figure = plot(make_extractor(method), Excerpt.whole(noisy()[0], RATE))
    titles = [axes.get_title("left").split()[0] for axes in figure.axes if axes.get_title("left")]
    assert titles == ["First", "Enhanced", "Speech", "Direction", "Aliasing"][:count]


def test_command(tmp_path):
    cli("plot", EXAMPLE, tmp_path / "a.png", "--start", 4, "--duration", 2)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "not a picture" in refusal("plot", EXAMPLE, tmp_path / "a.wav")
    assert "has no cut x" in refusal("plot", EXAMPLE, tmp_path / "a.png", "--cut", "x")
    assert "too short" in refusal("plot", EXAMPLE, tmp_path / "a.png", "--start", 100)
