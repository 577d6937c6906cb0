"""A supervision comes out once and whole, or is named as skipped, whatever lhotse did to its cuts."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lhotse import CutSet
from lhotse.cut.data import DataCut
from lhotse.utils import fastcopy

from lhotse_enh import CorpusError, Enhance, PlainFbank
from lhotse_enh.corpus.segments import segments
from tests.corpora import RATE, array_cut, save

SECONDS = 4


def through_shar(cuts, folder):
    (folder := folder / "shar").mkdir()
    cuts.to_shar(folder, {"recording": "flac"}, shard_size=3)
    return CutSet.from_shar(in_dir=folder).to_eager()


def trimmed(overlapping):
    return lambda cuts, _: cuts.trim_to_supervisions(keep_overlapping=overlapping, keep_all_channels=True)


EDITS = {
    "trim": trimmed(False),
    "trim with overlaps": trimmed(True),
    "windows": lambda cuts, _: cuts.cut_into_windows(1.1),
    "overlapping windows": lambda cuts, _: cuts.cut_into_windows(1.7, hop=0.9),
    "speed": lambda cuts, _: cuts.perturb_speed(1.1, affix_id=False),
    "reverse": lambda cuts, _: CutSet(list(cuts)[::-1]),
    "shar": through_shar,
}
TURNS = st.lists(st.tuples(st.integers(0, 25000), st.integers(2000, 15000)), min_size=1, max_size=3)


def clock_cut(folder, name, turns):
    """Each sample tells its own time."""
    cut = array_cut(folder, name, SECONDS, turns)
    save(folder / f"{name}.wav", np.tile(np.arange(SECONDS * RATE) / RATE / 10, (2, 1)))
    return cut


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    turns=TURNS, edits=st.lists(st.sampled_from(sorted(EDITS)), min_size=1, max_size=3, unique=True), pad=st.booleans()
)
def test_any_chain_of_edits(tmp_path, caplog, turns, edits, pad):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    turns = [(f"spk{n}", start / 1e4, (start + length) / 1e4) for n, (start, length) in enumerate(turns)]
    cuts = CutSet([clock_cut(folder, name, turns) for name in "ab"])
    originals = {each.id: each for cut in cuts for each in cut.supervisions}
    for edit in edits:
        if "trim" in edit and any(each.start < 0 for cut in cuts for each in cut.supervisions):
            continue  # lhotse cannot
        cuts = CutSet([fastcopy(cut, id=f"cut{n}") for n, cut in enumerate(EDITS[edit](cuts, folder))])
    cuts = CutSet(sorted(cuts, key=lambda cut: cut.start))  # the two recordings take turns
    caplog.clear()
    found = list(segments(cuts.pad(duration=5) if pad else cuts, True, None, 0))
    names = [segment.id for segment in found]
    assert len(set(names)) == len(names)
    for name in originals.keys() - names:
        assert pad or "shar" in edits
        assert f"{name}: skipped" in caplog.text
    for segment in found:
        excerpt, original = segment.excerpt(), originals[segment.id]
        times = 10 * excerpt.read(excerpt.start, excerpt.stop)[0]
        assert np.median(times[:320]) == pytest.approx(original.start + 0.01, abs=0.01)
        assert np.median(times[-320:]) == pytest.approx(original.end - 0.01, abs=0.01)
        assert all(turn.keep for turn in segment.turns if turn.speaker == original.speaker)


def test_a_shar_of_overlapping_trimmed_cuts_gives_every_supervision(tmp_path):
    cuts = CutSet([array_cut(tmp_path, "a", SECONDS, [("ann", 0.1234, 1.6), ("bob", 1.2, 2.7001), ("cy", 2.5, 4)])])
    pieces = through_shar(EDITS["trim with overlaps"](cuts, None), tmp_path)
    stored = Enhance(PlainFbank(), tmp_path / "out", per_supervision=True)(pieces)
    expected = {each.id: each.duration for each in cuts[0].supervisions}
    assert {cut.id: cut.duration for cut in stored} == pytest.approx(expected, abs=1e-4)


def test_windows_saved_as_files_give_no_part_of_a_supervision(tmp_path, caplog):
    windows = array_cut(tmp_path, "a", SECONDS, [("ann", 0.5, 2.2), ("bob", 2.5, 3)]).cut_into_windows(2)
    saved = [cut.save_audio(tmp_path / f"{cut.id}.wav") for cut in windows]
    assert all(isinstance(cut, DataCut) and cut.start == 0 for cut in saved)
    assert [segment.id for segment in segments(saved, True, None, 0)] == ["bob-a-1"]
    assert "ann-a-0: skipped" in caplog.text


def test_a_label_that_runs_a_little_past_its_file_is_cut_and_named(tmp_path, caplog):
    (segment,) = segments([array_cut(tmp_path, turns=[("ann", 0.25, 1.1)])], True, None, 0)
    assert segment.duration == 0.75
    assert "ann-a-0: it runs 0.100 s past the end" in caplog.text


def test_two_supervisions_with_one_id_are_not_taken_for_one(tmp_path):
    cut = array_cut(tmp_path, seconds=2, turns=[("ann", 0, 1)])
    cut.supervisions.append(fastcopy(cut.supervisions[0], start=1.0))
    with pytest.raises(CorpusError, match="ann-a-0: an earlier cut has this id too"):
        Enhance(PlainFbank(), tmp_path / "out", per_supervision=True)([cut])
