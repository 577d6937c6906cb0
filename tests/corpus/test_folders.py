"""No audio file in a folder is passed over in silence, and none is taken twice."""

import numpy as np
import pytest
import soxr
from lhotse import load_manifest

from lhotse_enh.corpus import excerpt_of, load_audio, read_cuts
from lhotse_enh.errors import InputError
from tests.corpora import array_audio, array_cuts, cli, save
from tests.media import encode


def ids(folder, **options):
    return [cut.id for cut in read_cuts(folder, **options)]


def test_equal_stems_get_distinct_ids(tmp_path):
    for name in ("x/a.wav", "y/a.wav", "y/b.wav", "c.wav", "c.flac", "x-a.wav"):
        save(tmp_path / name, array_audio(0.1))
    assert ids(tmp_path) == ["c-flac", "c-wav", "x-a.wav", "x/a.wav", "y-a", "b"]


def test_audio_is_found_whatever_its_suffix(tmp_path):
    formats = {"rf64": "RF64", "bwf": "WAV", "WAVE": "WAV", "aifc": "AIFF", "nist": "NIST", "1": "FLAC", "dat": "WAV"}
    for suffix, kind in formats.items():
        save(tmp_path / f"as-{suffix}.{suffix}", array_audio(0.1), format=kind)
    for name in ("notes.txt", "README", "._as-bwf.bwf", ".DS_Store"):
        (tmp_path / name).write_text("RIFF is a format")
    assert sorted(ids(tmp_path)) == sorted(f"as-{suffix}" for suffix in formats)


def test_what_is_left_out_is_named(tmp_path, caplog):
    for name in ("a.wav", ".b.wav", ".old/c.wav"):
        save(tmp_path / name, array_audio(0.1))
    encode(tmp_path / "silent.mp4", array_audio(), None, video=True)
    (tmp_path / "d.raw").write_bytes(bytes(100))
    (tmp_path / "day2").symlink_to(tmp_path / "unmounted")
    assert ids(tmp_path) == ["a"]
    for name in (".b.wav", ".old", "silent.mp4", "d.raw", "day2"):
        assert f"{name}: skipped" in caplog.text


def test_links_give_each_file_once_and_under_its_own_name(tmp_path):
    for name in ("in/day1/a.wav", "elsewhere/b.wav"):
        save(tmp_path / name, array_audio(0.1))
    links = {"latest": "day1", "a-first": "day1", "best.wav": "day1/a.wav", "day1/up": "..", "more": "../elsewhere"}
    for name, target in (links | {"again": "../elsewhere", "loop": "loop"}).items():
        (tmp_path / "in" / name).symlink_to(target)
    sources = [cut.recording.sources[0].source for cut in read_cuts(tmp_path / "in")]
    assert sources == [f"{tmp_path}/in/again/b.wav", f"{tmp_path}/in/day1/a.wav"]


def test_output_is_never_input_and_input_beside_it_always_is(tmp_path):
    array_cuts(tmp_path, 1)
    save(tmp_path / "day2" / "later.wav", array_audio())
    cli("enhance", tmp_path, tmp_path / "earlier", "--method", "none")
    cli("extract", tmp_path, tmp_path / "kaldi", "--method", "none", "--format", "kaldi")
    for _ in range(2):
        cli("extract", tmp_path, tmp_path / "day2", "--method", "none")
    assert list(load_manifest(tmp_path / "day2" / "cuts.jsonl.gz").ids) == ["utt0", "later"]


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("m.CH{}.wav", "m"),
        ("m.Array1-0{}.wav", "m.Array1"),
        ("m_{}.flac", "m"),
        ("m/ch{}.wav", "m"),
        ("m/chan{}.sph", "m"),
        ("Mic {} take-7.wav", "take-7"),
        ("X-Array1-{}_T10.wav", "X-Array1_T10"),
    ],
)
def test_microphone_files_are_joined(tmp_path, pattern, name):
    samples = array_audio(channels=3)
    for number, length in ((1, 16000 - 1366), (2, 16000), (3, 16000)):
        save(
            tmp_path / pattern.format(number), samples[number - 1, :length], format="NIST" if "sph" in pattern else None
        )
    (cut,) = read_cuts(tmp_path, join_mics=True)
    samples[0, -1366:] = 0
    assert (cut.id, cut.channel) == (name, [1, 2, 3])
    np.testing.assert_array_equal(load_audio(cut), samples)


def test_files_that_cannot_be_joined_say_why(tmp_path, caplog):
    for name in ("left.wav", "right.wav"):
        save(tmp_path / "sides" / name, array_audio(channels=1))
    assert ids(tmp_path / "sides", join_mics=True) == ["left", "right"]
    assert "left.wav: no other file's name matched" in caplog.text
    save(tmp_path / "m" / "ch1.wav", array_audio(channels=1))
    save(tmp_path / "m" / "ch2.wav", array_audio(channels=2))
    with pytest.raises(InputError, match=r"ch2.wav: .*it has 2 channels"):
        ids(tmp_path / "m", join_mics=True)


@pytest.mark.parametrize("rate", [22050, 44100, 48000])
def test_devices_at_other_rates_are_read_at_the_first_ones(tmp_path, rate):
    samples = soxr.resample(soxr.resample(array_audio(3).T, 16000, 12000), 12000, 16000).T
    save(tmp_path / "m" / "ch1.wav", samples[:1])
    save(tmp_path / "m" / "ch2.wav", soxr.resample(samples[1], 16000, rate)[None], rate)
    cuts = read_cuts(tmp_path / "m", join_mics=True)
    cuts.to_file(tmp_path / "cuts.jsonl")
    (cut,), (stored,) = cuts, read_cuts(tmp_path / "cuts.jsonl")
    assert (cut.sampling_rate, cut.duration) == (16000, 3)
    for part in (load_audio(stored, 1, 1), cut.truncate(offset=1, duration=1).load_audio()):
        np.testing.assert_allclose(part, samples[:, 16000:32000], atol=2e-4)
    np.testing.assert_allclose(load_audio(stored.perturb_volume(2), 1, 1), 2 * samples[:, 16000:32000], atol=4e-4)


def test_a_microphone_that_ends_early_is_dead_from_there(tmp_path):
    samples = array_audio(4, channels=3)
    samples[0, 32000:] = 0
    for number, length in enumerate([32000, 64000, 64000]):
        save(tmp_path / f"m.CH{number}.wav", samples[number, :length])
    (cut,) = read_cuts(tmp_path, join_mics=True)
    with pytest.warns(UserWarning, match=r"CH0\.wav: it ends at 2\.00 s"):
        np.testing.assert_array_equal(load_audio(cut, 1.5, 2), samples[:, 24000:56000])
        assert not excerpt_of(cut, [0]).read(40000, 50000).any()
        faster = load_audio(cut.perturb_speed(1.1).truncate(offset=2.5))
    assert [channel.any() for channel in faster] == [False, True, True]
    for number in (1, 2):
        save(tmp_path / f"m.CH{number}.wav", samples[number, :32000])
    with pytest.raises(InputError, match=r"it lasts 2\.00 s, but its recording 4\.00 s"):
        load_audio(cut)
