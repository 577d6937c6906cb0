"""Manifests as lhotse's recipes write them for the meeting corpora."""

from functools import partial

import numpy as np
import pytest
from lhotse import CutSet, load_manifest, validate
from lhotse.dataset import K2SpeechRecognitionDataset

from lhotse_enh import DolphinNetFbank, EnhanceFeatures
from tests import layouts
from tests.corpora import cli
from tests.scenes import RATE, level

LAYOUTS = {  # each with its number of channels
    "ami": (layouts.prepare_ami, 16),
    "ami headsets": (partial(layouts.prepare_ami, mic="ihm"), 2),
    "icsi": (layouts.prepare_icsi, 4),
    "icsi headsets": (partial(layouts.prepare_icsi, mic="ihm"), 4),  # the recipe adds two from the table
    "alimeeting": (layouts.prepare_ali_meeting, 8),
    "libricss": (layouts.prepare_libricss, 7),
    "notsofar": (layouts.prepare_notsofar, 7),
    "chime6": (layouts.prepare_chime6, 24),
    "chime6 reference array": (partial(layouts.prepare_chime6, reference=True), 24),
    "chime6 headsets": (partial(layouts.prepare_chime6, mic="ihm"), 4),
    "dipco": (layouts.prepare_dipco, 35),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*is a dead microphone from there")


@pytest.fixture(scope="module", params=LAYOUTS)
def corpus(request, tmp_path_factory):
    """The file of its cuts, its supervisions in time order, and its number of channels."""
    folder, (prepare, channels) = tmp_path_factory.mktemp("corpus"), LAYOUTS[request.param]
    recordings, supervisions = map(load_manifest, prepare(folder / "download", folder / "manifests"))
    CutSet.from_manifests(recordings, supervisions).to_file(folder / "cuts.jsonl.gz")
    return folder / "cuts.jsonl.gz", sorted(supervisions, key=lambda each: each.start), channels


def test_each_turn_comes_out_with_its_speech_and_labels(corpus, tmp_path):
    manifest, supervisions, channels = corpus
    cli("enhance", manifest, tmp_path, "--per-supervision")
    cuts = load_manifest(tmp_path / "cuts.jsonl.gz")
    validate(cuts, read_data=True)
    assert len(cuts) == 2
    for given, talker in zip(supervisions, layouts.talkers(2), strict=True):
        cut = cuts[given.id]
        (kept,) = cut.supervisions
        assert (kept.text, kept.speaker, kept.custom) == (given.text, given.speaker, given.custom)
        assert len(cut.enhancement["channels"]) == channels
        assert set(cut.enhancement["channels_used"]) & set(np.atleast_1d(given.channel))
        assert cut.duration == pytest.approx(given.duration)
        assert abs(level(cut.load_audio(), talker[0, round(given.start * RATE) : round(given.end * RATE)])) < 6
        for word in (kept.alignment or {}).get("word", ()):
            assert (word.start, word.end) == pytest.approx((0, cut.duration), abs=1e-3)


def test_a_kaldi_directory_has_a_line_a_turn(corpus, tmp_path):
    manifest, supervisions, _ = corpus
    cli("extract", manifest, tmp_path, "--per-supervision", "--format", "kaldi", "--method", "none")
    lines = [line.split(" ", 1) for line in (tmp_path / "text").read_text(encoding="utf-8").splitlines()]
    assert [text for _, text in lines] == [each.text.strip() for each in supervisions]


def test_trimmed_cuts_give_features_for_a_trainer(corpus, tmp_path):
    manifest, _, channels = corpus
    trimmed = load_manifest(manifest).trim_to_supervisions(keep_overlapping=False, keep_all_channels=True)
    cuts = EnhanceFeatures(DolphinNetFbank(), tmp_path)(trimmed.to_eager()).to_eager()
    assert [len(cut.enhancement["channels"]) for cut in cuts] == [channels] * 2
    assert K2SpeechRecognitionDataset()[cuts]["inputs"].shape == (2, 190, 40)


def test_the_segments_of_libricss(tmp_path):
    layouts.prepare_libricss(tmp_path / "download", tmp_path)
    cli("enhance", tmp_path / "libricss-mdm_segments_all.jsonl.gz", tmp_path / "out")
    (cut,) = load_manifest(tmp_path / "out" / "cuts.jsonl.gz")
    assert [each.start for each in cut.supervisions] == pytest.approx([0.05, 1.65])
    assert abs(level(cut.load_audio(), sum(layouts.talkers(2))[0])) < 6
