import numpy as np
import pytest
from lhotse import MonoCut, Recording
from lhotse.utils import fastcopy

from lhotse_enh.corpus import excerpt_of, load_audio
from lhotse_enh.corpus.segments import segments
from lhotse_enh.errors import InputError
from tests.corpora import array_audio, array_cut, save, voice

MEETING = [("ann", 0.0, 1.5), ("bob", 1.0, 2.5), ("ann", 3.0, 4.0)]
EDITS = {
    "plain": lambda a, b: a,
    "truncated": lambda a, b: a.truncate(offset=0.3, duration=0.5),
    "faster": lambda a, b: a.truncate(offset=0.3).perturb_speed(1.1),
    "padded": lambda a, b: a.pad(2.0, direction="both"),
    "appended": lambda a, b: a.append(b),
    "mixed": lambda a, b: a.mix(b, offset_other_by=0.25),
    "mixed at an snr": lambda a, b: a.mix(b, offset_other_by=0.25, snr=10),
}


def turns_of(segment):
    return [(turn.speaker, round(turn.start, 3), round(turn.end, 3), turn.keep) for turn in segment.excerpt().turns]


@pytest.mark.parametrize("edit", EDITS)
def test_audio_is_lhotses_in_the_order_asked_for(tmp_path, edit):
    cut = EDITS[edit](array_cut(tmp_path, "a", channels=3), array_cut(tmp_path, "b", channels=3, seed=1))
    np.testing.assert_allclose(load_audio(cut), cut.load_audio(), atol=1e-7)
    excerpt = excerpt_of(cut, channels=[2, 0])
    np.testing.assert_allclose(excerpt.read(100, 7000), cut.load_audio()[[2, 0], 100:7000], atol=1e-7)
    with pytest.raises(InputError, match=r"among \[0, 1, 2\]"):
        excerpt_of(cut, channels=[0, 3])


def test_with_channels_keeps_its_order(tmp_path):
    cut = array_cut(tmp_path, channels=3).with_channels([2, 0])
    np.testing.assert_array_equal(load_audio(cut), array_audio(channels=3)[[2, 0]])


def test_channels_bring_back_those_that_trimming_lost(tmp_path):
    cut = MonoCut("a", 0, 1.0, 0, recording=array_cut(tmp_path).recording)
    np.testing.assert_array_equal(excerpt_of(cut, channels=[0, 1]).read(0, 16000), array_audio())


def test_a_stereo_file_declared_mono_is_an_error(tmp_path):
    cut = array_cut(tmp_path)
    recording = fastcopy(cut.recording, sources=[fastcopy(cut.recording.sources[0], channels=[0])], channel_ids=[0])
    with pytest.raises(InputError, match="has 2 channels at 16000 Hz, but its recording declares 1"):
        load_audio(recording.to_cut())


def test_lhotse_edits_that_destroy_direction_are_warned_of(tmp_path):
    mono = Recording.from_file(save(tmp_path / "mono.wav", voice(1))).to_cut()
    with pytest.warns(UserWarning, match="mono audio mixed into an array cut"):
        load_audio(array_cut(tmp_path).mix(mono, snr=10))
    rir = Recording.from_file(save(tmp_path / "rir.wav", 0.5 * np.eye(2, 100, 3)))
    with pytest.warns(UserWarning, match="reverb_rir removes the delays"):
        assert load_audio(mono.reverb_rir(rir, rir_channels=[0, 1])).shape == (2, 16000)


def test_context_stops_at_the_recordings_ends(tmp_path):
    excerpt = excerpt_of(array_cut(tmp_path, seconds=4).truncate(offset=0.5, duration=1), context=2)
    assert (excerpt.start, excerpt.stop, excerpt.num_samples) == (8000, 24000, 56000)
    np.testing.assert_array_equal(excerpt.read(0, 56000), array_audio(4)[:, :56000])


@pytest.mark.parametrize("pieces", ["whole", "trimmed", "overlapping", "windows"])
def test_each_supervision_comes_once_and_knows_the_others(tmp_path, pieces):
    cut = array_cut(tmp_path, seconds=4, turns=MEETING)
    cuts = {
        "whole": [cut],
        "trimmed": cut.trim_to_supervisions(keep_overlapping=False, keep_all_channels=True),
        "overlapping": cut.trim_to_supervisions(keep_all_channels=True),
        "windows": cut.cut_into_windows(1.25),
    }[pieces]
    found = list(segments(cuts, per_supervision=True, channels=None, context=0.75))
    assert [(each.id, each.start, each.duration) for each in found] == [
        (each.id, each.start, each.duration) for each in cut.supervisions
    ]
    assert turns_of(found[1]) == [("bob", 0.75, 2.25, True), ("ann", 0, 1.25, False), ("ann", 2.75, 3, False)]


def test_every_supervision_of_a_whole_cut_is_kept(tmp_path):
    (segment,) = segments([array_cut(tmp_path, seconds=4, turns=MEETING).pad(5, direction="left")], False, None, 0)
    assert turns_of(segment) == [(who, start + 1, end + 1, True) for who, start, end in MEETING]


def test_cuts_in_memory_do_not_share_a_clock(tmp_path):
    cut = array_cut(tmp_path, seconds=4, turns=MEETING)
    cuts = [each.move_to_memory() for each in cut.trim_to_supervisions(keep_overlapping=False, keep_all_channels=True)]
    assert [len(turns_of(segment)) for segment in segments(cuts, False, None, 0)] == [1, 1, 1]


def test_a_cut_without_supervisions_is_reported(tmp_path, caplog):
    assert not list(segments([array_cut(tmp_path)], True, None, 0))
    assert "a: skipped, since it has no supervisions" in caplog.text
