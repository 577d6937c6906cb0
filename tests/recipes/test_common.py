import numpy as np
import pytest
import torch
from lhotse import CutSet

from lhotse_enh import DolphinFbank, InputError, SimulateArray, read_cuts
from recipes.common import judges
from recipes.common.scenes import read_scene, samples_of
from recipes.common.stages import stage, version_of
from recipes.common.systems import Score, score
from tests.corpora import array_audio, array_cut, save, voice
from tests.recipes.scenes import two_talkers


@pytest.mark.parametrize(
    ("said", "heard", "errors"),
    [
        ("MISTER O'NEIL IS IN", " Mr. O'Neil is in!", 0),
        ("A B C", "a x c d", 2),
        ("A B C", "", 3),
        ("A B", "la la la la la", 2),
    ],
)
def test_word_errors(said, heard, errors):
    assert judges.word_errors(said, heard) == errors


@pytest.mark.parametrize("name", judges.QUICK_JUDGES)
def test_the_real_judges_ignore_level(name):
    loud, soft = judges.JUDGES[name]([voice(1), voice(1) / 4])
    assert isinstance(loud, str)
    assert loud == soft


def test_the_interval_is_the_binomial_one():
    result = Score(errors=np.arange(400) % 2, lengths=np.ones(400))
    assert result.wer == 50
    assert result.interval() == pytest.approx([45.1, 54.9], abs=0.5)


def test_the_best_output_counts_and_equal_audio_is_heard_once(tmp_path, monkeypatch):
    answers = [["a b", "x", "x y", "c y"]]
    monkeypatch.setitem(judges.JUDGES, "whisper", lambda waves: answers.pop())
    outputs = [array_audio(seed=seed) for seed in (0, 1)]
    for _ in range(2):
        assert score(tmp_path, "whisper", ["A B", "C D"], outputs).errors.tolist() == [0, 1]


def test_a_stage_runs_again_only_if_it_failed_or_its_key_changed(tmp_path):
    def fail(folder):
        (folder / "half").touch()
        raise RuntimeError

    with pytest.raises(RuntimeError):
        stage(tmp_path, "../a", "1", fail)
    folder, value = stage(tmp_path, "../a", "1", lambda folder: [path.name for path in folder.iterdir()])
    assert (folder.parent, value) == (tmp_path, [])
    assert stage(tmp_path, "../a", "1", fail) == (folder, [])
    assert stage(tmp_path, "../a", "2", lambda _: 2)[1] == 2
    assert version_of(DolphinFbank()) != version_of(DolphinFbank().replace(target="front"))


def test_a_manifest_gives_an_utterance_for_each_supervision(tmp_path):
    cut = array_cut(tmp_path, "talk", 2, [("ann", 0.0, 0.5), ("bob", 1.0, 2.0)], rate=8000)
    CutSet([cut]).to_file(tmp_path / "talk.jsonl.gz")
    scene = read_scene(tmp_path / "talk.jsonl.gz")
    assert (scene.name, [each.speaker for each in scene.utterances]) == ("talk", ["ann", "bob"])
    assert [samples_of(each.cut).shape for each in scene.utterances] == [(2, 8000), (2, 16000)]


def test_simulated_mixtures_are_a_scene(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("near", "far"):
        save(tmp_path / "rirs" / f"{name}.wav", rng.normal(0, 0.1, (2, 50)))
    speech = CutSet([array_cut(tmp_path / "speech", "a", 2, [("ann", 0.5, 1.5)], channels=1)])
    noise = read_cuts(save(tmp_path / "noise.wav", rng.normal(0, 0.1, 16000)))
    (mixed,) = SimulateArray(noise, snr=3, rirs=read_cuts(tmp_path / "rirs"), storage_path=tmp_path / "out")(speech)
    (utterance,) = read_scene(tmp_path / "out", clean=True, snr=True).utterances
    assert utterance.snr == 3
    np.testing.assert_array_equal(samples_of(utterance.clean), mixed.load_clean()[:, 8000:24000])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda scene: (scene / "noisy" / "ann-0.wav").unlink(), "ann-0 has no audio"),
        (lambda scene: (scene / "clean" / "ann-0.wav").unlink(), "ann-0 has no clean target"),
        (lambda scene: save(scene / "noisy" / "bob-0.wav", voice(1)), "bob-0 has one channel"),
        (lambda scene: (scene / "text").write_text("ann-0\n"), "ann-0 has no English words"),
        (lambda scene: (scene / "text").write_text(""), "no transcripts"),
        (lambda scene: (scene / "text").write_bytes(b"ann-0 \xe9"), "not UTF-8"),
        (lambda scene: (scene / "snr").write_text("ann-0 loud\n"), "give a number of dB"),
        (lambda scene: (scene / "snr").unlink(), "ann-0 has no SNR"),
    ],
)
def test_a_bad_scene_is_refused(tmp_path, spoil, message):
    spoil(two_talkers(tmp_path))
    with pytest.raises(InputError, match=message) as caught:
        read_scene(tmp_path, clean=True, snr=True)
    assert str(tmp_path) in str(caught.value)


@pytest.mark.parametrize("native", [False, True])
def test_the_judges_use_bfloat16_only_where_the_cpu_has_it(monkeypatch, native):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert judges.precision() == (torch.bfloat16 if native else torch.float32)
