"""An intact file is read whole and exactly, however its header was left, and a truncated one is named."""

import os
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lhotse_enh.corpus import load_audio, read_cuts
from lhotse_enh.corpus.audio import open_audio
from lhotse_enh.errors import InputError
from tests.corpora import RATE, array_audio, save
from tests.media import decode, encode, shorten_sphere

AUDIO = array_audio(3.2)
LENGTH = AUDIO.shape[1]
UNCOMPRESSED = {"a.wav": "WAV", "a.rf64": "RF64", "a.w64": "W64", "a.au": "AU", "a.aiff": "AIFF", "a.caf": "CAF"}
ENCODED = {
    "tagged.mp3": {"codec": "libmp3lame"},
    "thin.mp3": {"codec": "libmp3lame", "b": "8k"},
    "thin-44k.mp3": {"codec": "libmp3lame", "b": "32k", "rate": 44100},
    "piped.mp3": {"codec": "libmp3lame", "container": "mp3", "piped": True, "rate": 44100, "b": "96k"},
    "piped-variable.mp3": {"codec": "libmp3lame", "container": "mp3", "piped": True, "abr": "1", "b": "40k"},
    "piped.flac": {"codec": "flac", "container": "flac", "piped": True},
    "phone.m4a": {"codec": "aac"},
    "lossless.m4a": {"codec": "alac"},
    "video.mp4": {"codec": "aac", "video": True},
    "video.mkv": {"codec": "flac", "video": True},
    "browser.webm": {"codec": "libopus", "container": "webm", "piped": True, "rate": 48000},
    "bare.aac": {"codec": "aac"},
    "old.wma": {"codec": "wmav2", "b": "64k"},
    "mp3-inside.wav": {"codec": "libmp3lame"},
    "flac-inside.oga": {"codec": "flac"},
    "video.avi": {"codec": "libmp3lame", "video": True},
    "a.mp2": {"codec": "mp2", "b": "64k"},
}


def whole(path):
    (cut,) = read_cuts(path)
    return load_audio(cut)


def patch(path, position, data):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(data)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ENCODED)
def test_any_stretch_is_what_ffmpeg_decodes_from_the_start(tmp_path, name):
    path = encode(tmp_path / name, AUDIO, **ENCODED[name])
    (cut,), expected = read_cuts(tmp_path), decode(path)
    assert cut.num_samples == (LENGTH if name.endswith(("m4a", "mp4")) else expected.shape[1])
    assert abs(cut.num_samples - LENGTH) < 2400
    excerpt, tolerance = open_audio(cut), 1e-4 if name.endswith("mp2") else 1e-6
    for first, last in [(30000, 40000), (0, 9000), (cut.num_samples - 500, cut.num_samples), (20001, 20002)]:
        np.testing.assert_allclose(excerpt.read(first, last), expected[:, first:last], atol=tolerance)
    np.testing.assert_array_equal(cut.load_audio(), load_audio(cut))
    assert load_audio(cut.perturb_speed(1.1)).shape == (2, cut.perturb_speed(1.1).num_samples)


@pytest.mark.parametrize("channels", [1, 2])
def test_shorten_sphere(tmp_path, channels):
    path = shorten_sphere(tmp_path / "a.wv1", AUDIO[:channels])
    np.testing.assert_array_equal(whole(tmp_path), AUDIO[:channels])
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match="truncated"):
        whole(path)


def test_eight_channels_keep_their_order(tmp_path):
    samples = array_audio(channels=8)
    path = encode(tmp_path / "a.flac", samples, "flac", "flac", piped=True)
    np.testing.assert_array_equal(whole(path), samples)


@pytest.mark.parametrize("suffix", ["ogg", "flac", "wav"])
def test_files_joined_with_cat_are_read_to_the_end(tmp_path, suffix):
    parts = [save(tmp_path / f"{n}.{suffix}", array_audio(1.5, seed=n)) for n in range(3)]
    path = tmp_path / f"joined.{suffix}"
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    expected = np.hstack([soundfile.read(part, dtype="float32")[0].T for part in parts])
    np.testing.assert_allclose(whole(path), expected, atol=1e-6)
    np.testing.assert_allclose(load_audio(read_cuts(path)[0], 1.0, 2.5), expected[:, 16000:56000], atol=1e-6)
    path.write_bytes(parts[0].read_bytes() + save(parts[1], array_audio(channels=1)).read_bytes())
    with pytest.raises(InputError, match="changes partway"):
        whole(path)


def test_joined_mp3s_with_tags_are_read_to_the_end(tmp_path):
    path = encode(tmp_path / "a.mp3", AUDIO, "libmp3lame")
    one = whole(path)
    path.write_bytes(2 * (path.read_bytes() + b"TAG".ljust(128, b"\0")))
    both = whole(path)
    assert 0 <= both.shape[1] - 2 * one.shape[1] < 4000
    np.testing.assert_allclose(both[:, : one.shape[1]], one, atol=1e-6)
    assert both[:, LENGTH:].std() == pytest.approx(one.std(), rel=0.05)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("declared", [0, 24000, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_a_wav_with_an_unfinished_or_stale_size(tmp_path, declared, subtype):
    path = save(tmp_path / "a.wav", AUDIO, subtype=subtype)
    patch(path, 4, min(declared + 36, 0xFFFFFFFF).to_bytes(4, "little"))
    patch(path, path.read_bytes().index(b"data") + 4, declared.to_bytes(4, "little"))
    np.testing.assert_array_equal(whole(path), AUDIO)


@pytest.mark.parametrize("container", ["wav", "w64", "au", "aiff", "caf"])
def test_uncompressed_audio_from_a_pipe(tmp_path, container):
    codec = "pcm_s16le" if container[0] == "w" else "pcm_s16be"
    path = encode(tmp_path / f"a.{container}", AUDIO, codec, container, piped=True)
    np.testing.assert_array_equal(whole(path), AUDIO)


@pytest.mark.parametrize("position", [28, 36])
def test_an_rf64_with_a_stale_size_or_count(tmp_path, position):
    path = save(tmp_path / "a.rf64", AUDIO, format="RF64")
    patch(path, position, (12344).to_bytes(8, "little"))
    np.testing.assert_array_equal(whole(path), AUDIO)


@pytest.mark.parametrize("tail", [b"LIST\4\0\0\0INFO", b"TAG".ljust(128, b"\0"), b"ID3\3\0" + bytes(99), bytes(468)])
def test_what_follows_the_samples_is_not_audio(tmp_path, tail):
    path = save(tmp_path / "a.wav", AUDIO)
    path.write_bytes(path.read_bytes() + tail)
    np.testing.assert_array_equal(whole(path), AUDIO)


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_a_tag_in_front_is_not_audio(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", AUDIO)
    path.write_bytes(b"ID3\3\0\0\0\0\1\0" + bytes(128) + path.read_bytes())
    np.testing.assert_array_equal(whole(path), AUDIO)


@pytest.mark.parametrize("wrapped", [True, False])
def test_a_wav_over_4_gib(tmp_path, wrapped):
    path, size = save(tmp_path / "a.wav", AUDIO), 5 * 2**30
    data = path.read_bytes()[44:]
    patch(path, 44 + size - len(data), data)  # the rest is a hole, which takes no space
    for position, value in ((4, size + 36), (40, size)):
        patch(path, position, (value % 2**32 if wrapped else 2**32 - 1).to_bytes(4, "little"))
    (cut,) = read_cuts(path)
    assert cut.num_samples == size // 4
    np.testing.assert_array_equal(open_audio(cut).read(size // 4 - LENGTH, size // 4), AUDIO)


FRAMED = ["tagged.mp3", "piped.flac", "phone.m4a", "video.mkv", "video.avi", "old.wma", "flac-inside.oga"]


@pytest.mark.parametrize("name", [*UNCOMPRESSED, *FRAMED])
def test_a_truncated_file_is_named(tmp_path, name):
    path = tmp_path / name
    save(path, AUDIO, format=UNCOMPRESSED[name]) if name in UNCOMPRESSED else encode(path, AUDIO, **ENCODED[name])
    os.truncate(path, path.stat().st_size * 2 // 3)
    with pytest.raises(InputError, match=f"{name}: .*truncated"):
        whole(path)


def test_a_wav_that_declares_3_gb_is_truncated(tmp_path):
    patch(save(tmp_path / "a.wav", AUDIO), 40, (3 * 10**9).to_bytes(4, "little"))
    with pytest.raises(InputError, match=r"a\.wav: the audio is truncated"):
        whole(tmp_path)


def test_a_stream_with_no_declared_length_that_breaks_off_is_read_and_named(tmp_path):
    path = encode(tmp_path / "a.mp3", AUDIO, **ENCODED["piped.mp3"])
    os.truncate(path, path.stat().st_size - 100)
    with pytest.warns(UserWarning, match=r"a\.mp3: it ends within a frame"):
        assert whole(path).shape[1] >= LENGTH
    path = save(tmp_path / "a.ogg", array_audio(9))
    os.truncate(path, path.read_bytes().rindex(b"OggS"))
    with pytest.warns(UserWarning, match=r"a\.ogg: the stream has no end mark"):
        assert whole(path).shape[1] > 4 * RATE


def test_a_playlist_opens_no_other_file(tmp_path):
    save(tmp_path / "other.wav", AUDIO)
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(InputError, match="not readable as audio"):
        whole(tmp_path / "a.mp4")


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(name=st.sampled_from([*UNCOMPRESSED, "a.flac", "a.mp3"]), at=st.integers(0, 110), junk=st.binary(max_size=8))
def test_a_damaged_header_gives_audio_or_a_clear_error(tmp_path, name, at, junk):
    path = save(tmp_path / name, AUDIO[:, :2000], format=UNCOMPRESSED.get(name))
    patch(path, at, junk)
    with suppress(InputError):
        (cut,) = read_cuts(path)
        assert load_audio(cut, 0, min(cut.duration, 1)).ndim == 2
