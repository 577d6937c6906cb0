from pathlib import Path

import numpy as np
import pytest

from lhotse_enh import make_extractor
from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.plotting import bearings, draw, plot
from tests.conversations import conversation
from tests.corpora import cli, refusal
from tests.scenes import RATE, desk, noisy, voice

EXAMPLE = Path(__file__).parents[2] / "examples/two-talkers.flac"


@pytest.mark.parametrize(("method", "count"), [("none", 2), ("dolphin", 4), ("dolphin-net", 4), ("factorial", 5)])
def test_panels(method, count):
    figure = plot(make_extractor(method), Excerpt.whole(noisy()[0], RATE))
    titles = [axes.get_title("left").split()[0] for axes in figure.axes if axes.get_title("left")]
    assert titles == ["First", "Enhanced", "Speech", "Direction", "Aliasing"][:count]


def test_the_speakers_turns():
    audio, true = conversation()
    axes = plot(make_extractor(), Excerpt.whole(audio.copy(), RATE), start=5).axes[4]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["speaker01", "speaker02"]
    bars = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in axes.patches]
    np.testing.assert_allclose(bars, [(turn.start, turn.end) for turn in true[1:]], atol=0.5)


def test_command(tmp_path):
    cli("plot", EXAMPLE, tmp_path / "a.png", "--start", 4, "--duration", 2)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "not a picture" in refusal("plot", EXAMPLE, tmp_path / "a.wav")
    assert "has no cut x" in refusal("plot", EXAMPLE, tmp_path / "a.png", "--cut", "x")
    assert "too short" in refusal("plot", EXAMPLE, tmp_path / "a.png", "--start", 100)


def test_a_window_shows_what_enhance_writes():
    audio = desk().place(voice(0, 20), 0, 0, 36) + 0.3 * desk().place(voice(1, 20), 1, 16, 36)
    extractor = make_extractor(target="first")
    shown = draw(extractor, Excerpt.whole(audio, RATE), 22.5, 5).samples
    np.testing.assert_allclose(shown, extractor.enhance(audio, RATE)[round(22.5 * RATE) :][: 5 * RATE], atol=1e-6)


def test_seats_round_a_ring_are_told_apart():
    """The first and the last microphone alone would confuse each seat with its mirror image."""
    azimuths = np.radians(np.arange(0, 360, 45))
    delays = -3e-4 * np.cos(azimuths[:, None] - azimuths)
    angles, unit = bearings(delays - delays[:, :1], delays - delays[:, :1])
    assert unit == "degrees"
    np.testing.assert_allclose(np.diff(np.sort(angles)), 45, atol=0.1)
    pair = np.array([[0, 2e-4], [0, -1e-4]])
    np.testing.assert_allclose(bearings(pair, pair)[0], [0.2, -0.1])
