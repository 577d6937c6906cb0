import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lhotse import CutSet, Recording, validate
from lhotse.dataset import K2SpeechRecognitionDataset

from lhotse_enh.corpus import read_cuts
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import PlainFbank
from lhotse_enh.simulation.mixing import mix
from lhotse_enh.transforms import EnhanceFeatures, SimulateArray
from tests.corpora import array_cut, cli, save


def snr_of(target, noise):
    return 10 * np.log10(np.sum(np.square(target, dtype=float)) / np.sum(np.square(noise, dtype=float)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Noise at 8 kHz, and three positions that reach the second microphone 4, 8 or 12 samples late, at half level."""
    folder = tmp_path_factory.mktemp("simulate")
    for n in range(3):
        save(folder / "noise" / f"{n}.wav", np.random.default_rng(n).normal(0, 0.05, 5000 * (n + 1)), 8000)
        response = np.zeros((2, 400))
        response[0, 100], response[1, 104 + 4 * n] = 0.5, 0.25
        save(folder / "rirs" / f"{n}.wav", response)
    return folder


@pytest.fixture(scope="module")
def clean(folder):
    return CutSet([array_cut(folder / "clean", f"u{n}", 1, [(f"s{n}", 0, 1)], channels=1, seed=n) for n in range(3)])


def measured(folder, **options):
    return SimulateArray(read_cuts(folder / "noise"), rirs=read_cuts(folder / "rirs"), **options)


def test_delays_and_level_differences_survive(folder, clean):
    (cut,) = measured(folder, snr=3, front=True)(CutSet(clean[:1]))
    validate(cut, read_data=True)
    target = cut.load_clean()
    np.testing.assert_allclose(target[1, 4:], 0.5 * target[0, :-4], atol=1e-6)
    assert np.corrcoef(target[0], clean[0].load_audio()[0])[0, 1] > 0.9999
    assert snr_of(target, cut.load_audio() - target) == pytest.approx(3, abs=1e-3)
    assert (cut.id, cut.supervisions[0].text, cut.supervisions[0].channel) == ("u0_sim0", "WORD 0", [0, 1])


def test_a_simulated_room_has_the_delays_that_it_records(folder, clean):
    pytest.importorskip("pyroomacoustics")
    simulate = SimulateArray(read_cuts(folder / "noise"), mics=[(0, 0, 0), (0.2, 0, 0), (0.4, 0, 0)], rt60=0.1)
    impulse = Recording.from_file(save(folder / "impulse.wav", 0.1 * np.eye(1, 8000, 4000))).to_cut()
    (cut,) = simulate(CutSet([impulse]))
    arrivals = np.abs(cut.load_clean()).argmax(axis=1)
    np.testing.assert_allclose(arrivals - arrivals.mean(), 16000 * np.array(cut.condition["delays"]), atol=1.5)
    np.testing.assert_array_equal(simulate.mixture(impulse).samples, cut.load_audio())


def test_conditions_are_drawn_and_recorded(folder, clean):
    cuts = measured(folder, snr=[0, 10], copies=6, talkers=clean, talker_prob=0.5)(clean)
    conditions = [cut.condition for cut in cuts]
    assert len(set(cuts.ids)) == len({cut.supervisions[0].id for cut in cuts}) == 18
    assert {each["snr"] for each in conditions} == {0, 10}
    assert len({each["rir"] for each in conditions}) == 3
    assert {each["talker"] is None for each in conditions} == {True, False}
    assert all(each["talker"] != each["source"] for each in conditions)
    assert len({cut.condition["snr"] for cut in measured(folder, snr=(0, 10))(clean)}) == 3


def test_a_seed_gives_the_same_audio_in_any_order_and_at_any_number_of_jobs(folder, clean, tmp_path):
    def audio(cuts, **options):
        return {cut.id: cut.load_audio().tobytes() for cut in measured(folder, copies=8, **options)(CutSet(cuts))}

    assert audio(clean[:]) == audio(clean[::-1], num_jobs=2) != audio(clean[:], seed=1)
    assert audio(clean[:], storage_path=tmp_path / "a") == audio(clean[:], storage_path=tmp_path / "b", num_jobs=2)


def test_one_call_gives_multi_condition_features(folder, clean, tmp_path):
    simulate = measured(folder, copies=2)
    cuts = simulate.features(clean, PlainFbank(), tmp_path)
    for cut, expected in zip(cuts, EnhanceFeatures(PlainFbank())(simulate(clean)), strict=True):
        np.testing.assert_array_equal(cut.load_features(), expected.load_features())
        assert cut.condition == expected.condition
    assert K2SpeechRecognitionDataset()[cuts]["inputs"].shape == (6, 100, 40)


def test_the_command_and_what_follows_it(folder, clean, tmp_path):
    pytest.importorskip("pyroomacoustics")
    options = ["--noise", folder / "noise", "--snr", "-3:3", "--mics", 3, "--spacing", 0.05, "--front"]
    cli("simulate", folder / "clean", tmp_path / "sim", *options)
    cli("extract", tmp_path / "sim", tmp_path / "feats", "--method", "none")
    for cut, features in zip(read_cuts(tmp_path / "sim"), read_cuts(tmp_path / "feats"), strict=True):
        target = cut.load_clean()
        assert target.shape == features.load_clean().shape == (3, 16000)
        assert snr_of(target, cut.load_audio() - target) == pytest.approx(cut.condition["snr"], abs=0.01)
        assert cut.condition["delays"][0] == pytest.approx(cut.condition["delays"][2], abs=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"snr": (9, -6)},
        {"snr": np.nan},
        {"snr": []},
        {"copies": 0},
        {"mics": 1},
        {"mics": [(0, 0), (1, 0)]},
        {"rirs": []},
    ],
)
def test_impossible_settings_are_refused(clean, options):
    with pytest.raises(InputError, match=next(iter(options))):
        SimulateArray(clean, **options)


def test_array_speech_is_refused(folder, tmp_path):
    with pytest.raises(InputError, match="must be mono"):
        measured(folder)(CutSet([array_cut(tmp_path)]))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(level=st.floats(1e-6, 100), snr=st.floats(-30, 60), length=st.integers(2, 500))
def test_a_mixture_has_its_snr_and_never_clips(level, snr, length):
    target, first, second = np.random.default_rng(length).normal(size=(3, 2, length)).astype("f")
    mixture = mix(level * target, [(first, 0.3), (second, 0.7)], snr)
    assert snr_of(mixture.target, mixture.noise) == pytest.approx(snr, abs=1e-3)
    assert np.abs(mixture.samples).max() < 1
