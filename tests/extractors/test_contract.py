import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from lhotse import CutSet, Fbank, FbankConfig, validate
from lhotse.dataset import OnTheFlyFeatures
from lhotse.features.base import FeatureExtractor, create_default_feature_extractor
from scipy.signal import correlate

from lhotse_enh import DolphinFbank, DolphinFbankConfig, InputError, PlainFbank, PlainFbankConfig, make_extractor
from tests.corpora import array_cut
from tests.scenes import EXTRACTORS, RATE, level, noisy

each_method = pytest.mark.parametrize("extractor", EXTRACTORS.values(), ids=EXTRACTORS)


@each_method
@pytest.mark.parametrize("bins", [23, 40, 80])
def test_features_are_the_fbank_of_the_enhanced_audio(extractor, bins):
    extractor, mixture = extractor.replace(num_mel_bins=bins), np.tile(noisy()[0], 5)
    features = extractor.extract(samples=mixture, sampling_rate=RATE)
    wanted = Fbank(FbankConfig(num_filters=bins)).extract(extractor.enhance(mixture, RATE), RATE)
    assert features.dtype == np.float32
    assert np.abs(features - wanted).mean() < 0.4


@pytest.mark.filterwarnings("ignore:.*snip_edges")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"snip_edges": True, "high_freq": 0.0},
        {"use_energy": True, "raw_energy": False, "window_type": "hamming"},
        {"use_fft_mag": True, "frame_length": 0.032, "frame_shift": 0.016, "preemph_coeff": 0.0},
        {"torchaudio_compatible_mel_scale": False, "norm_filters": True},
    ],
)
def test_options_are_lhotses(options):
    audio = np.tile(noisy()[0], 9)[:, :-77]
    wanted = Fbank(FbankConfig(num_filters=40, **options)).extract(audio[0], RATE)
    np.testing.assert_allclose(PlainFbank(PlainFbankConfig(**options)).extract(audio, RATE), wanted, atol=1e-3)
    direct = EXTRACTORS["direct"].replace(**options)
    resynthesised = Fbank(FbankConfig(num_filters=40, **options)).extract(direct.enhance(audio, RATE), RATE)
    assert np.abs(direct.extract(audio, RATE) - resynthesised).mean() < 0.25


@each_method
def test_features_at_another_rate(extractor):
    narrow = extractor.replace(sampling_rate=8000)
    features = narrow.extract(noisy()[0], RATE)
    wanted = PlainFbank(PlainFbankConfig(sampling_rate=8000)).extract(narrow.enhance(noisy()[0], RATE), RATE)
    assert np.abs(features - wanted).mean() < 0.25


@each_method
@pytest.mark.parametrize("count", [2, 8])
def test_the_target_keeps_its_level_and_its_time(extractor, count):
    mixture, clean = noisy(count, seat=0, gain=0.3)
    output = extractor.enhance(mixture, RATE)
    assert abs(level(output, clean[0])) < 2.5
    assert abs(correlate(output, clean[0]).argmax() - len(output) + 1) <= 1


@each_method
@pytest.mark.parametrize("scale", [3e-3, 32768])
def test_scaling_the_input_only_scales_the_output(extractor, scale):
    mixture = noisy()[0]
    wanted = extractor.enhance(mixture, RATE)
    np.testing.assert_allclose(
        extractor.enhance(mixture * scale, RATE) / scale, wanted, atol=2e-3 * np.abs(wanted).max()
    )


@each_method
@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (np.ones(8000), "mono.*keep_all_channels.*passthrough"),
        (np.ones((1, 8000)), "mono"),
        (np.ones((8000, 2)), r"\(samples, channels\).*transpose"),
        (np.ones((3, 2, 8000)), "one recording"),
        (np.pad([[np.nan]], ((1, 0), (4000, 10))), "NaN.*channel 1 at 0.250 s"),
    ],
)
def test_bad_audio(extractor, audio, message):
    for call in (extractor.extract, extractor.enhance):
        with pytest.raises(InputError, match=message):
            call(audio, RATE)


@each_method
def test_mono_passthrough_is_plain_fbank(extractor):
    mono = noisy()[0][:1]
    wanted = Fbank(FbankConfig(num_filters=40)).extract(mono, RATE)
    np.testing.assert_allclose(extractor.replace(mono="passthrough").extract(mono, RATE), wanted, atol=1e-3)


def test_tensors_integers_and_batches():
    extractor, audio = DolphinFbank(), noisy()[0][:, :16000]
    original, long, short = audio.copy(), extractor.extract(audio, RATE), extractor.extract(audio[:, :9000], RATE)
    assert (audio == original).all()
    assert np.abs(extractor.extract((audio * 32768).round().astype(np.int16), RATE) - long).mean() < 0.05
    np.testing.assert_array_equal(extractor.extract(torch.from_numpy(audio), RATE).numpy(), long)
    np.testing.assert_array_equal(extractor.extract_batch(audio, RATE), long)
    np.testing.assert_array_equal(extractor.extract_batch([audio], RATE), [long])
    np.testing.assert_array_equal(extractor.extract_batch(np.stack([audio, audio]), RATE), [long, long])
    padded = torch.from_numpy(np.stack([audio, audio]))
    results = extractor.extract_batch(padded, RATE, lengths=torch.tensor([16000, 9000]))
    np.testing.assert_array_equal(results[1], short)
    with pytest.raises(InputError, match="mono"):
        extractor.extract_batch(padded.mean(1), RATE, lengths=torch.tensor([16000, 9000]))


@pytest.mark.parametrize("preset", ["dolphin-net", "dolphin-direct", "factorial"])
@pytest.mark.parametrize("target", ["auto", "first"])
def test_a_batch_gives_what_each_of_its_cuts_would(preset, target):
    extractor, audio = make_extractor(config=preset, target=target), noisy()[0]
    dead, unrelated = audio[:, :20000] * np.float32([[1], [0]]), np.stack([audio[0, :20000], audio[1, -20000:]])
    items = [audio[:, :length] for length in (16000, 0, 300, 9000)]
    items += [0 * dead, dead, unrelated, np.tile(audio, 6), noisy(4)[0][:, :12000], audio[::-1, 5000:30000]]
    for found, item in zip(extractor.extract_batch(items, RATE), items, strict=True):
        np.testing.assert_array_equal(found, extractor.extract(item, RATE))


def test_a_batch_goes_through_a_subclasss_extract():
    class Louder(DolphinFbank):
        def extract(self, samples, sampling_rate):
            return super().extract(samples, sampling_rate) + 1

    audio = noisy()[0][:, :9000]
    np.testing.assert_array_equal(Louder().extract_batch([audio] * 2, RATE)[1], DolphinFbank().extract(audio, RATE) + 1)


@pytest.mark.parametrize("seconds", [[1.0], [1.0, 0.7]])
@pytest.mark.parametrize("route", ["plain", "batch", "collated", "on the fly"])
def test_lhotses_own_routes(tmp_path, route, seconds):
    cuts = CutSet([array_cut(tmp_path, f"c{n}", length, [("a", 0, length)]) for n, length in enumerate(seconds)])
    extractor = DolphinFbank()
    if route == "on the fly":
        found = [row[:length].numpy() for row, length in zip(*OnTheFlyFeatures(extractor)(cuts), strict=True)]
    else:
        if route == "plain":
            stored = cuts.compute_and_store_features(extractor, tmp_path / "f")
        else:
            stored = cuts.compute_and_store_features_batch(
                extractor, tmp_path / "f", num_workers=0, collate=route == "collated"
            )
        validate(stored, read_data=True)
        assert stored[0].features.type == "kaldi-fbank"
        found = [cut.load_features() for cut in stored]
    for cut, features in zip(cuts, found, strict=True):
        np.testing.assert_allclose(features, extractor.extract(cut.load_audio(), RATE), atol=0.04)


@each_method
def test_round_trips(extractor, tmp_path):
    extractor = extractor.replace(target=np.array([0, 2.5e-4]), num_mel_bins=np.int64(80), model=tmp_path / "m.npz")
    extractor.to_yaml(tmp_path / "e.yaml")
    data = extractor.to_dict()
    copies = (
        FeatureExtractor.from_yaml(tmp_path / "e.yaml"),
        pickle.loads(pickle.dumps(extractor)),
        extractor.from_dict(data),
    )
    for copy in copies:
        assert type(copy) is type(extractor) and copy.to_dict() == data


def test_stock_fbank_keeps_its_place_and_its_name_is_used_only_at_its_scale():
    assert type(create_default_feature_extractor("kaldi-fbank")) is Fbank
    kaldi = DolphinFbank(DolphinFbankConfig(sample_scale=32768))
    assert type(create_default_feature_extractor(kaldi.name)) is DolphinFbank


def test_the_callers_threads_are_restored():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    DolphinFbank().extract(noisy()[0], RATE)
    assert torch.get_num_threads() == 2
    torch.set_num_threads(threads)


def test_building_is_cheap_and_a_second_process_does_not_compile():
    for extractor in EXTRACTORS.values():
        extractor.extract(noisy()[0], RATE)
    script = """
import sys, numpy, lhotse_enh.cli
extractors = [lhotse_enh.DolphinFbank(), lhotse_enh.FactorialFbank(), lhotse_enh.DolphinNetFbank()]
assert "numba" not in sys.modules
from numba.core import event
with event.install_recorder("numba:run_pass") as compiled:
    for extractor in extractors:
        extractor.extract(numpy.random.default_rng(0).normal(size=(2, 30000)), 16000)
print(len(compiled.buffer))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "0\n"
