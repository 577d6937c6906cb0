import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh import DolphinFbank, DolphinFbankConfig, InputError, make_extractor
from lhotse_enh.models import archive
from lhotse_enh.models.model import Model
from lhotse_enh.nn.networks import PresenceNetwork
from tests.corpora import array_audio, refusal, save

BUNDLED = archive.BUNDLED / "gmm.npz"


def altered(path, change):
    arrays = dict(np.load(BUNDLED))
    header = json.loads(arrays.pop("header").item())
    change(header, arrays)
    np.savez(path, header=json.dumps(header), **arrays)
    return path


def test_round_trip_with_awkward_speaker_names(tmp_path):
    model = Model.load()
    replace(model, speakers={"../é x": model.noise}).save(tmp_path / "no-suffix")
    loaded = Model.load(tmp_path / "no-suffix")
    np.testing.assert_array_equal(loaded.speakers["../é x"].bins.means, model.noise.bins.means)
    np.testing.assert_array_equal(loaded.locations[-1].noise.centres, model.locations[-1].noise.centres)
    assert loaded.settings == model.settings


def test_bundled_weights_are_small():
    assert sum((archive.BUNDLED / name).stat().st_size for name in ("network.npz", "presence.npz")) < 10e6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(version=2), "format version 2.*Upgrade"),
        (lambda header, _: header["settings"].update(frame_length=512), "do not fit its front end"),
        (lambda header, _: header["settings"].update(frame_shift=0), "impossible STFT"),
        (lambda _, arrays: arrays.pop("noise.bins"), "damaged"),
        (lambda _, arrays: arrays["speech.bands"].fill(np.nan), "NaN"),
        (lambda _, arrays: arrays["speech.bands"].fill(0), "positive variances"),
        (lambda _, arrays: arrays.update({"speech.weights": np.array([print], object)}), "pickle"),
    ],
)
def test_bad_models_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=f"bad.npz.*{message}"):
        Model.load(altered(tmp_path / "bad.npz", change))


def test_a_model_that_claims_to_be_huge_is_refused_before_it_is_read(tmp_path, monkeypatch):
    lie = io.BytesIO()
    np.lib.format.write_array_header_1_0(lie, {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)})
    with zipfile.ZipFile(altered(tmp_path / "lie.npz", lambda *_: None), "a") as file:
        file.writestr("extra.npy", lie.getvalue())
    with pytest.raises(InputError, match="cut short"):
        Model.load(tmp_path / "lie.npz")
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to over"):
        Model.load()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(0, 1, exclude_max=True), st.binary(max_size=6), st.booleans())
def test_damage_is_refused_or_harmless(tmp_path_factory, place, junk, truncate):
    content, path = (archive.BUNDLED / "presence.npz").read_bytes(), tmp_path_factory.getbasetemp() / "fuzzed.npz"
    at = int(len(content) * (1 - place**4))  # mostly in the zip's directory
    path.write_bytes(content[:at] + junk + (b"" if truncate else content[at + len(junk) :]))
    try:
        assert PresenceNetwork.load(path).settings == PresenceNetwork.load().settings
    except InputError as error:
        assert "fuzzed.npz" in str(error) and "\n" not in str(error)


def test_a_mismatch_with_the_config_is_an_error():
    with pytest.raises(InputError, match=r"stft_length 0\.1, and the config asks for 0\.064"):
        DolphinFbank(DolphinFbankConfig(stft_length=0.064)).extract(array_audio(), 16000)


def test_the_model_decides_the_method_unless_one_is_named(tmp_path):
    assert isinstance(make_extractor(model=BUNDLED), DolphinFbank)
    wav = save(tmp_path / "a.wav", array_audio())
    assert "this model is for the dolphin and" in refusal(
        "extract", wav, tmp_path / "out", "--method", "dolphin-net", "--model", BUNDLED
    )


def test_a_rewritten_model_is_read_again(tmp_path):
    model, extractor = Model.load(), DolphinFbank(DolphinFbankConfig(model=tmp_path / "m.npz"))
    model.save(tmp_path / "m.npz")
    before = extractor.fingerprint()
    replace(model, locations=model.locations[:1]).save(tmp_path / "m.npz")
    assert len(extractor.method().model.locations) == 1
    assert extractor.fingerprint() != before
