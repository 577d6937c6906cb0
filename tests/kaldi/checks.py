import os
import subprocess

import numpy as np
import soundfile

from lhotse_enh.corpus.text import read_table
from lhotse_enh.kaldi import KaldiMatrices


def assert_valid(folder):
    """The checks of Kaldi's validate_data_dir.sh, which conda-forge's package lacks."""
    others = ("frame_shift", "stm", "glm", "feats.ark", "cmvn.ark")
    tables = {path.name: read_table(path) for path in folder.iterdir() if path.is_file() and path.name not in others}
    for name, order in [*((name, ["-k1,1", "-u"]) for name in tables), ("utt2spk", ["-k2"])]:
        subprocess.run(["sort", "--check", *order, folder / name], env=os.environ | {"LC_ALL": "C"}, check=True)
    pairs = [(utterance, speaker) for speaker, own in tables["spk2utt"].items() for utterance in own.split()]
    assert pairs == list(tables["utt2spk"].items())
    assert list(tables["cmvn.scp"]) == list(tables["spk2utt"])
    for name in ("text", "feats.scp", "utt2dur", "utt2num_frames", "segments" if "segments" in tables else "wav.scp"):
        assert list(tables[name]) == list(tables["utt2spk"])
    if "segments" in tables:
        assert {value.split()[0] for value in tables["segments"].values()} == set(tables["wav.scp"])
        assert {len(value.split()) for value in tables["segments"].values()} == {3}
    for name, table in tables.items():
        keys = {"utt2": "utt2spk", "spk2": "spk2utt", "reco": "wav.scp"}.get(name[:4], name)
        assert list(table) == list(tables[keys])
    for info in map(soundfile.info, tables["wav.scp"].values()):
        assert (info.channels, info.subtype) == (1, "PCM_16")
    lengths = {key: str(len(matrix)) for key, matrix in KaldiMatrices(folder / "feats.scp").items()}
    assert lengths == tables["utt2num_frames"]
    return tables


def assert_close(ours, theirs, **tolerance):
    ours, theirs = KaldiMatrices(ours), KaldiMatrices(theirs)
    assert list(ours) == list(theirs)
    for key in ours:
        np.testing.assert_allclose(ours[key], theirs[key], **tolerance)
