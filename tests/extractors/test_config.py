import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh import DolphinFbank, DolphinFbankConfig, FactorialFbankConfig, InputError, make_extractor

CLEAN = "feature_type: dolphin-fbank\nnum_mel_bins: 80\ntarget: 0,0.00025\ndirect: true\ndither: 0.001\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace(": ", ":\t").replace("\n", "\t\n"),
        CLEAN.replace("0.001", "1e-3").replace("0,0.00025", "[0, 2.5e-4]").replace("true", "True"),
        CLEAN.replace("num_mel_bins", "num_filters").replace("dolphin-fbank", "DOLPHIN"),
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "c.yaml").write_bytes(text.encode())
    wanted = DolphinFbankConfig(num_mel_bins=80, target=(0, 0.00025), direct=True, dither=0.001)
    assert make_extractor(config=tmp_path / "c.yaml").config == wanted


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("num_mel_bin: 80", "not a setting.*Did you mean num_mel_bins"),
        ("num_mel_bins: 0", "from 4 to 512"),
        ("num_mel_bins: 40.5", "whole number"),
        ("frame_shift: 10", "from 0.001 to 0.1"),
        ("low_freq: 7900", "below high_freq"),
        ("direct: maybe", "true or false"),
        ("variant: fast", "one of fb, hs"),
        ("target: left", "auto, front, first, last"),
        ("target: [0, 4]", "in seconds"),
        ("feature_type: factorial-fbank", "not dolphin-fbank"),
        ("direct: true\ndirect: false", "set twice"),
        ("model: !!python/object/apply:os.getcwd []", "not a readable config"),
        ("- a list", "holds no settings"),
        ("", "holds no settings"),
        ("#" * 70000, "over 64 KiB"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_configs(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=f"c.yaml: .*{message}"):
        make_extractor("dolphin", tmp_path / "c.yaml")


def test_wrong_names():
    with pytest.raises(InputError, match=r"no such config.*dolphin-paper"):
        make_extractor(config="dolphin-papers")
    with pytest.raises(InputError, match="Give a DolphinFbankConfig"):
        DolphinFbank(FactorialFbankConfig())


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.sampled_from([*DolphinFbankConfig().to_dict(), "feature_type", "1", "[]"]),
    st.text("0123456789.,-+e[]{}:&*!'\" nainftrue\n", max_size=12),
)
def test_any_config_is_read_or_refused_in_one_line(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "fuzzed.yaml"
    path.write_text(f"{key}: {value}")
    try:
        extractor = make_extractor("dolphin", path)
    except InputError as error:
        assert "fuzzed.yaml" in str(error) and "\n" not in str(error)
    else:
        assert extractor.replace().config == extractor.config
