from dataclasses import replace

import numpy as np
import pytest
from lhotse import CutSet, Recording, SupervisionSegment

from lhotse_enh import DolphinFbank, DolphinFbankConfig, InputError, read_cuts
from lhotse_enh.audio.excerpt import Excerpt, Turn
from lhotse_enh.training import Model, adapt_model, train_model
from tests.corpora import cli, refusal, save
from tests.scenes import RATE, desk, fidelity, gusts, hiss, noisy, voice

SMALL = DolphinFbankConfig(num_gaussians=16, target="front")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    for n in range(2):
        speech, noise = desk().place(voice(n, 12), 2) + hiss((2, 12 * RATE), seed=n), desk().place(gusts(12, 5 + n), 1)
        for name, audio in (("speech", speech), ("noise", noise), ("noisy", speech + noise), ("mono", speech[:1])):
            save(folder / name / f"{n}.wav", audio)
    return folder


def quality(model=None):
    mixture, clean = noisy()
    return fidelity(DolphinFbank(DolphinFbankConfig(model=model, target="front")).enhance(mixture, RATE), clean[0])


def test_a_model_of_the_room_beats_the_bundled_one(data, tmp_path):
    (tmp_path / "small.yaml").write_text("num_gaussians: 16\nstft_length: 0.064\nstft_shift: 0.016\n")
    arguments = "train", "--speech", data / "speech", "--noise", data / "noise", tmp_path / "m.npz"
    assert "held-out log likelihood" in cli(*arguments, "--config", tmp_path / "small.yaml").stderr
    assert Model.load(tmp_path / "m.npz").settings["stft_length"] == 0.064
    assert quality(tmp_path / "m.npz") > quality()
    assert "--overwrite" in refusal(*arguments)


def test_training_is_seeded_and_mono_audio_borrows_the_bundled_locations(data):
    first, again = (
        train_model(read_cuts(data / "mono"), read_cuts(data / "mono"), SMALL, progress=False) for _ in range(2)
    )
    np.testing.assert_array_equal(first.speech.bins.means, again.speech.bins.means)
    assert len(first.locations) == len(Model.load().locations)


def test_the_supervisions_speaker_chooses_the_speech_model(data, tmp_path):
    cuts = CutSet([Recording.from_file(data / f"speech/{n}.wav").to_cut() for n in range(2)])
    for cut, name in zip(cuts, ("ann", "bob"), strict=True):
        cut.supervisions = [SupervisionSegment(name, cut.recording_id, 0, 12, cut.channel, speaker=name)]
    train_model(cuts, read_cuts(data / "noise"), SMALL, speaker_dependent=True, progress=False).save(tmp_path / "m.npz")
    model, extractor = Model.load(tmp_path / "m.npz"), DolphinFbank(SMALL).replace(model=tmp_path / "m.npz")
    assert list(model.speakers) == ["ann", "bob"]
    outputs = {
        name: np.concatenate(list(extractor.audio_blocks(Excerpt.whole(noisy()[0], RATE, (Turn(name, 0, 4),)))))
        for name in ("ann", "bob", "stranger")
    }
    np.testing.assert_array_equal(outputs["stranger"], extractor.enhance(noisy()[0], RATE))
    swapped = replace(model, speech=model.speakers["bob"], speakers={})
    swapped.save(tmp_path / "bob.npz")
    np.testing.assert_array_equal(
        outputs["bob"], extractor.replace(model=tmp_path / "bob.npz").enhance(noisy()[0], RATE)
    )
    assert np.abs(outputs["ann"] - outputs["bob"]).max() > 1e-3


def test_unusable_training_data_is_refused(data, tmp_path):
    speech, noise = read_cuts(data / "speech"), read_cuts(data / "noise")
    with pytest.raises(InputError, match=r"Too little speech.*fewer Gaussians"):
        train_model(speech, noise, progress=False)
    with pytest.raises(InputError, match="speech but no noise"):
        train_model(speech, read_cuts(data / "mono"), SMALL, progress=False)
    save(tmp_path / "nan.wav", np.full((2, 9000), np.nan), subtype="FLOAT")
    with pytest.raises(InputError, match=r"^nan.*NaN"):
        train_model(speech, read_cuts(tmp_path), SMALL, progress=False)


def test_adaptation_helps_from_noisy_audio_alone(data, tmp_path):
    cli("adapt", data / "noisy", tmp_path / "m.npz")
    assert quality(tmp_path / "m.npz") > quality() + 0.5
    assert "needs none" in refusal("adapt", data / "noisy", tmp_path / "n.npz", "--method", "dolphin-net")
    with pytest.raises(InputError, match="too little audio"):
        adapt_model(read_cuts(data / "noisy/0.wav"), progress=False)
