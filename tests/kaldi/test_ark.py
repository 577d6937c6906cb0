import operator
import resource
from contextlib import suppress

import kaldi_native_io
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lhotse import CutSet, validate
from torch.utils.data import DataLoader

from lhotse_enh.errors import InputError
from lhotse_enh.extractors import PlainFbank
from lhotse_enh.kaldi import ArkWriter, KaldiMatrices
from lhotse_enh.transforms import EnhanceFeatures
from tests.corpora import array_cuts, in_child, kaldi

TOLERANCES = {"binary": 0, "text": 1e-5, "compressed": 0.06, "two-byte": 2e-4}
MATRICES = {key: np.random.default_rng(rows).normal(size=(rows, 5)).astype("f") for key, rows in [("b", 30), ("ä", 2)]}


def write(path, encoding="binary"):
    with ArkWriter(path, encoding) as writer:
        for key, matrix in MATRICES.items():
            writer.write(key, matrix)
    return path


def assert_holds(matrices, tolerance=0):
    assert list(matrices) == list(MATRICES)
    for key, matrix in MATRICES.items():
        np.testing.assert_allclose(matrices[key], matrix, atol=tolerance, rtol=0)


@pytest.mark.parametrize("encoding", TOLERANCES)
def test_round_trip_in_a_folder_that_would_break_a_specifier(tmp_path, encoding):
    ark = write(tmp_path / "a, b | touch c:1" / "feats.ark", encoding)
    assert_holds(KaldiMatrices(ark), TOLERANCES[encoding])
    assert_holds(KaldiMatrices(ark.with_suffix(".scp")), TOLERANCES[encoding])


@pytest.mark.parametrize("encoding", TOLERANCES)
def test_kaldi_reads_ours(tmp_path, encoding):
    write(tmp_path / "ours.ark", encoding)
    for kind in ("ark", "scp"):
        kaldi("copy-feats", f"{kind}:{tmp_path}/ours.{kind}", f"ark:{tmp_path}/copy.ark")
        with kaldi_native_io.SequentialFloatMatrixReader(f"ark:{tmp_path}/copy.ark") as reader:
            assert_holds({key: matrix.copy() for key, matrix in reader}, TOLERANCES[encoding])


@pytest.mark.parametrize(("method", "form"), [(0, ""), (0, ",t"), (2, ""), (3, ""), (5, "")])
def test_we_read_kaldis(tmp_path, method, form):
    options = ["--compress", f"--compression-method={method}"] if method else []
    kaldi(
        "copy-feats", *options, f"ark:{write(tmp_path / 'a.ark')}", f"ark,scp{form}:{tmp_path}/k.ark,{tmp_path}/k.scp"
    )
    assert_holds(KaldiMatrices(tmp_path / "k.ark"), 0.06)
    assert_holds(KaldiMatrices(tmp_path / "k.scp"), 0.06)


def test_scp_ranges_and_commands(tmp_path):
    ark = write(tmp_path / "a.ark")
    (tmp_path / "part.scp").write_text(f"part {ark}:2[3:9,1:2]\n")
    np.testing.assert_array_equal(KaldiMatrices(tmp_path / "part.scp")["part"], MATRICES["b"][3:10, 1:3])
    (tmp_path / "pipe.scp").write_text(f"b touch {tmp_path}/ran |\n")
    with pytest.raises(InputError, match="read by a command"):
        KaldiMatrices(tmp_path / "pipe.scp")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("key", "matrix", "cause"),
    [("b", [[1.0]], "already holds"), ("a b", [[1.0]], "white space"), ("c", [[np.nan]], "NaN"), ("c", [[]], "rows")],
)
def test_bad_entries_are_refused(tmp_path, key, matrix, cause):
    write(tmp_path / "a.ark")
    with pytest.raises(InputError, match=cause):
        ArkWriter(tmp_path / "a.ark", mode="a").write(key, np.array(matrix))
    assert_holds(KaldiMatrices(tmp_path / "a.ark"))


@pytest.mark.parametrize("encoding", ["binary", "text", "compressed"])
def test_a_failed_write_raises_and_leaves_no_short_entry(tmp_path, encoding):
    writer = ArkWriter(write(tmp_path / "a.ark"), encoding, mode="a")

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        with pytest.raises(OSError, match=r"too large|No space"):
            writer.write("large", np.ones((500, 5), "f"))

    assert in_child(fill_the_disk) == 0
    assert_holds(KaldiMatrices(tmp_path / "a.ark"))
    assert_holds(KaldiMatrices(tmp_path / "a.scp"))


@pytest.mark.parametrize("encoding", TOLERANCES)
def test_a_truncated_archive_is_an_error_and_can_be_appended_to(tmp_path, encoding):
    ark = write(tmp_path / "a.ark", encoding)
    ark.write_bytes(ark.read_bytes()[:-7])
    for path in (ark, ark.with_suffix(".scp")):
        with pytest.raises(InputError, match="truncated"):
            dict(KaldiMatrices(path))
    writer = ArkWriter(ark, encoding, mode="a")
    for key, matrix in MATRICES.items():
        writer.write(key, matrix)
    assert_holds(KaldiMatrices(ark), TOLERANCES[encoding])


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(encoding=st.sampled_from(list(TOLERANCES)), at=st.integers(0, 40), junk=st.binary(max_size=5))
def test_a_damaged_archive_gives_matrices_or_a_clear_error(tmp_path, encoding, at, junk):
    ark = write(tmp_path / "a.ark", encoding)
    data = ark.read_bytes()
    ark.write_bytes(data[:at] + junk + data[at + len(junk) :])
    with suppress(InputError):
        assert all(matrix.ndim == 2 for matrix in KaldiMatrices(ark).values())


def test_as_lhotses_storage_type(tmp_path):
    cuts = array_cuts(tmp_path, 4)
    expected = [PlainFbank().extract(cut.load_audio(), 16000) for cut in cuts]
    by_lhotse = cuts.compute_and_store_features(PlainFbank(), tmp_path / "feats", storage_type=ArkWriter)
    by_us = EnhanceFeatures(PlainFbank(), tmp_path / "out", ArkWriter)(cuts)
    assert list(KaldiMatrices(tmp_path / "out" / "feats.scp")) == list(cuts.ids)
    for stored in (by_lhotse, by_us):
        validate(CutSet.from_cuts(stored), read_data=True)
        load = operator.methodcaller("load_features")
        loader = DataLoader(
            list(stored), batch_size=None, num_workers=2, collate_fn=load, multiprocessing_context="fork"
        )
        np.testing.assert_allclose(list(loader), expected, atol=1e-4)
    np.testing.assert_allclose(by_us[0].truncate(offset=0.5).load_features(), expected[0][50:], atol=1e-4)
