import pickle
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lhotse.utils import fastcopy

from lhotse_enh.corpus import read_cuts
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import DolphinFbank, PlainFbank, PlainFbankConfig
from lhotse_enh.kaldi import write_kaldi_data_dir
from lhotse_enh.kaldi.options import KaldiFeatures, read_conf
from tests.corpora import array_audio, array_cut, array_cuts, cli, kaldi, save
from tests.kaldi.checks import assert_close, assert_valid

MEETING = [("13", 0.0, 1.5), ("1", 1.0, 2.5), ("13", 3.0, 4.0)]


@pytest.mark.parametrize(
    ("kind", "conf"),
    [
        ("fbank", ""),
        ("fbank", "--num-mel-bins=80\n--snip-edges=false\n--high-freq=-400\n--low_freq=40 # no hum"),
        ("fbank", "--use-energy\n--window-type=hamming\n--frame-length=20\n--frame-shift=5\n--use-power=false"),
        ("fbank", "--window-type=blackman"),
        ("fbank", "--snip-edges=false\n--frame-shift=10.0625"),
        ("fbank", "--snip-edges=false\n--frame-shift=9\n--frame-length=25.0625"),
        ("mfcc", ""),
        ("mfcc", "--use-energy=false\n--num-mel-bins=40\n--num-ceps=40\n--cepstral-lifter=0"),
    ],
)
def test_plain_features_are_kaldis(tmp_path, kind, conf):
    out = tmp_path / "data"
    save(tmp_path / "audio" / "loud.wav", array_audio(1.23))
    save(tmp_path / "audio" / "quiet.flac", np.pad(array_audio(seed=1) / 100, ((0, 0), (2000, 0))))
    (tmp_path / "conf").write_text(conf)
    options = ["--mfcc"] * (kind == "mfcc") + ["--kaldi-conf", tmp_path / "conf"] * bool(conf)
    cli("extract", tmp_path / "audio", out, "--format", "kaldi", "--method", "none", *options)
    assert_valid(out)
    options = [f"--config={tmp_path}/conf", "--dither=0"] + ["--num-mel-bins=40"] * (
        kind == "fbank" and "bins" not in conf
    )
    kaldi(f"compute-{kind}-feats", *options, f"scp:{out}/wav.scp", f"ark:{tmp_path}/kaldi.ark")
    assert_close(out / "feats.scp", tmp_path / "kaldi.ark", atol=1e-3 if kind == "fbank" else 5e-3, rtol=0)


def test_segments_and_cmvn_are_kaldis(tmp_path):
    cuts = [array_cut(tmp_path, "meeting", 4, MEETING)]
    out = write_kaldi_data_dir(cuts, tmp_path / "data", PlainFbank(), per_supervision=True, context=0)
    tables = assert_valid(out)
    assert tables["text"] == {"1-meeting-1": "WORD 1", "13-meeting-0": "WORD 0", "13-meeting-2": "WORD 2"}
    kaldi("extract-segments", f"scp:{out}/wav.scp", out / "segments", f"ark:{tmp_path}/wav.ark")
    kaldi("compute-fbank-feats", "--dither=0", "--num-mel-bins=40", f"ark:{tmp_path}/wav.ark", f"ark:{tmp_path}/k.ark")
    assert_close(out / "feats.scp", tmp_path / "k.ark", atol=1e-3, rtol=0)
    kaldi("compute-cmvn-stats", f"--spk2utt=ark:{out}/spk2utt", f"scp:{out}/feats.scp", f"ark:{tmp_path}/cmvn.ark")
    assert_close(out / "cmvn.scp", tmp_path / "cmvn.ark", rtol=1e-6)
    kaldi("apply-cmvn", f"--utt2spk=ark:{out}/utt2spk", f"scp:{out}/cmvn.scp", f"scp:{out}/feats.scp", "ark:/dev/null")


def test_a_directory_written_can_be_read(tmp_path):
    cuts = [array_cut(tmp_path, "meeting", 4, MEETING)]
    first = write_kaldi_data_dir(cuts, tmp_path / "a", DolphinFbank(), per_supervision=True, encoding="compressed")
    second = write_kaldi_data_dir(read_cuts(first), tmp_path / "b", DolphinFbank(), per_supervision=True)
    for name in ("text", "utt2spk", "segments", "array.scp", "utt2num_frames"):
        assert assert_valid(first)[name] == assert_valid(second)[name]
    assert_close(first / "feats.scp", second / "feats.scp", atol=0.2)


@pytest.mark.parametrize("speakers", [("1", "13"), ("a", "a+"), ("z z", "y")])
def test_ids_that_break_kaldis_order_get_their_speaker_in_front(tmp_path, caplog, speakers):
    cuts = [
        fastcopy(cut, id=name, supervisions=[fastcopy(cut.supervisions[0], speaker=speaker, text="two\nlines")])
        for cut, speaker, name in zip(array_cuts(tmp_path, 2), speakers, ("1_u1", "13_u 2"), strict=True)
    ]
    tables = assert_valid(write_kaldi_data_dir(cuts, tmp_path / "data", PlainFbank()))
    assert sorted(tables["utt2cut"].values()) == ["13_u 2", "1_u1"]
    assert set(tables["text"].values()) == {"two lines"}
    assert "utt2cut" in caplog.text


def test_mixed_cuts_get_a_wav_and_short_ones_are_reported(tmp_path, caplog):
    cut = array_cut(tmp_path)
    cuts = [cut.pad(2, preserve_id=True), fastcopy(cut, id="short", duration=0.02)]
    tables = assert_valid(write_kaldi_data_dir(cuts, tmp_path / "data", PlainFbank()))
    assert tables["wav.scp"] == {"a": f"{tmp_path}/data/mono/a.wav"}
    assert "short: skipped" in caplog.text


def test_settings_given_at_lhotses_defaults_are_not_replaced_by_kaldis():
    given = PlainFbank(PlainFbankConfig(num_mel_bins=40, snip_edges=False))
    for extractor in (given, given.replace(dither=0), pickle.loads(pickle.dumps(given))):
        config = KaldiFeatures.create(extractor, None, True, None).extractor.config
        assert (config.num_mel_bins, config.snip_edges, config.high_freq) == (40, False, 0)
    config = KaldiFeatures.create(PlainFbank().replace(dither=0), None, True, None).extractor.config
    assert (config.num_mel_bins, config.snip_edges) == (23, True)


def test_a_conf_reads_the_same_when_saved_on_windows(tmp_path):
    (tmp_path / "conf").write_bytes(b"\xef\xbb\xbf--dither=1\r\n\r\n# note\r\n\t--num-mel-bins=24\t# why\r\n")
    assert read_conf(tmp_path / "conf") == {"dither": 1, "num_mel_bins": 24}


@pytest.mark.parametrize(
    "line", ["--colour=red", "dither=1", "--dither=much", "--htk-compat=true", "--num-ceps=13", "--num-mel-bins=0"]
)
def test_an_option_that_cannot_be_honoured_is_an_error(tmp_path, line):
    (tmp_path / "fbank.conf").write_text(line)
    with pytest.raises(InputError, match=r"fbank\.conf"):
        KaldiFeatures.create(PlainFbank(), tmp_path / "fbank.conf", False, None)


NAMES = ["frame-length", "frame-shift", "sample-frequency", "num-mel-bins", "high-freq", "window-type", "num-ceps"]


@settings(max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(name=st.sampled_from(NAMES), value=st.floats() | st.integers() | st.text(max_size=5), mfcc=st.booleans())
def test_any_conf_gives_finite_features_or_a_clear_error(tmp_path, name, value, mfcc):
    (tmp_path / "conf").write_text(f"--{name}={value}")
    with suppress(InputError):
        features = KaldiFeatures.create(PlainFbank(), tmp_path / "conf", mfcc, None)
        values = features.convert(features.extractor.extract(array_audio(0.2), 16000))
        assert values.shape[1] == features.dim
        assert np.isfinite(values).all()
