from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lhotse_enh.errors import InputError
from lhotse_enh.kaldi import ArkWriter, read_diag_gmm, write_diag_gmm
from lhotse_enh.models.gmm import Gmm
from tests.corpora import kaldi

RNG = np.random.default_rng(0)
GMM = Gmm(weights=RNG.dirichlet(np.ones(3)), means=RNG.normal(size=(3, 4)), variances=RNG.uniform(0.5, 2, (3, 4)))
FRAMES = RNG.normal(size=(200, 4)).astype("f")


def kaldis_likelihoods(model, folder):
    ArkWriter(folder / "frames").write("u", FRAMES)
    text = kaldi("gmm-global-get-frame-likes", model, f"ark:{folder}/frames.ark", "ark,t:-")
    return np.array(text.split()[2:-1], float)


@pytest.mark.parametrize("binary", [True, False])
def test_round_trip(tmp_path, binary):
    write_diag_gmm(GMM, tmp_path / "gmm", binary)
    if not binary:
        text = (tmp_path / "gmm").read_text().replace("\n", "\r\n\r\n").replace(" ", "\t")
        (tmp_path / "gmm").write_bytes(text.encode("utf-8-sig"))
    gmm = read_diag_gmm(tmp_path / "gmm")
    for name in ("weights", "means", "variances"):
        np.testing.assert_allclose(getattr(gmm, name), getattr(GMM, name), rtol=1e-5)


@pytest.mark.parametrize("binary", [True, False])
def test_kaldi_agrees_on_our_model(tmp_path, binary):
    write_diag_gmm(GMM, tmp_path / "gmm", binary)
    np.testing.assert_allclose(kaldis_likelihoods(tmp_path / "gmm", tmp_path), GMM.log_likelihood(FRAMES), atol=1e-4)


@pytest.mark.parametrize("binary", ["true", "false"])
def test_we_agree_on_kaldis_model(tmp_path, binary):
    ArkWriter(tmp_path / "train").write("u", FRAMES)
    model = tmp_path / "final.dubm"
    kaldi("gmm-global-init-from-feats", f"--binary={binary}", "--num-gauss=4", f"ark:{tmp_path}/train.ark", model)
    np.testing.assert_allclose(
        read_diag_gmm(model).log_likelihood(FRAMES), kaldis_likelihoods(model, tmp_path), atol=1e-3
    )


@settings(max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(binary=st.booleans(), at=st.integers(0, 400), junk=st.binary(max_size=5), cut=st.booleans())
def test_a_damaged_file_gives_a_sound_model_or_a_clear_error(tmp_path, binary, at, junk, cut):
    write_diag_gmm(GMM, tmp_path / "gmm", binary)
    data = (tmp_path / "gmm").read_bytes()
    (tmp_path / "gmm").write_bytes(data[:at] + junk + (b"" if cut else data[at + len(junk) :]))
    with suppress(InputError):
        gmm = read_diag_gmm(tmp_path / "gmm")
        assert np.isfinite(gmm.means).all()
        assert gmm.variances.min() > 0
        assert not cut or at > len(data) - 3
