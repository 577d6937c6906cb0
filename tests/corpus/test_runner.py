import errno
import os
import resource
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lhotse import CutSet, load_manifest
from lhotse.utils import fastcopy
from threadpoolctl import threadpool_info

from lhotse_enh.corpus import CorpusError, read_cuts
from lhotse_enh.corpus.journal import open_journal
from lhotse_enh.corpus.output import file_name
from lhotse_enh.corpus.parallel import map_ordered
from lhotse_enh.corpus.segment_runner import SegmentRunner
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import PlainFbank
from lhotse_enh.transforms import Enhance, EnhanceFeatures
from tests.corpora import array_audio, array_cut, array_cuts, cli, in_child, save
from tests.corpus.outputs import WRITERS, values


def times(out: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in out.rglob("*") if path.suffix in (".wav", ".npy")}


@pytest.fixture(scope="module")
def cuts(tmp_path_factory):
    """Enough for several batches."""
    return array_cuts(tmp_path_factory.mktemp("audio"), 80, 0.1)


@pytest.mark.parametrize("writer", WRITERS)
def test_jobs_and_executors_give_the_same_values(tmp_path, cuts, writer):
    WRITERS[writer](cuts, tmp_path / "one")
    WRITERS[writer](cuts, tmp_path / "two", num_jobs=2)
    with ThreadPoolExecutor(2) as executor:
        WRITERS[writer](cuts, tmp_path / "executor", executor=executor)
    assert values(tmp_path / "one") == values(tmp_path / "two") == values(tmp_path / "executor")


def test_a_script_with_jobs_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "from lhotse_enh.corpus.parallel import map_ordered\n"
        "print([future.result() for _, future in map_ordered(abs, [-1, -2], num_jobs=2)])"
    )
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "[1, 2]\n"


def thread_counts(_):
    return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}


def test_each_job_has_one_thread():
    PlainFbank().extract(array_audio(), 16000)
    import sklearn.cluster  # noqa: F401 (it brings an OpenMP pool of its own, after the first search for pools)

    assert [future.result() for _, future in map_ordered(thread_counts, range(3), num_jobs=2)] == [{1}] * 3


@pytest.mark.parametrize("writer", WRITERS)
def test_a_killed_run_resumes(tmp_path, cuts, writer):
    def until_killed():
        yield from cuts[:50]
        os.kill(os.getpid(), signal.SIGKILL)

    out = tmp_path / "out"
    assert in_child(lambda: WRITERS[writer](until_killed(), out)) == -signal.SIGKILL
    with (out / ".lhotse-enh" / "journal.jsonl").open("a") as journal:
        journal.write('{"id": "torn')
    before = times(out)
    WRITERS[writer](cuts, out)
    WRITERS[writer](cuts, tmp_path / "fresh")
    assert len({path.stem for path in before}) == 32
    assert writer == "kaldi" or before.items() <= times(out).items()
    assert values(out) == values(tmp_path / "fresh")


@pytest.mark.parametrize("limit", [1000, 12000])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_run_that_fills_the_disk_resumes(tmp_path, cuts, writer, limit):
    """The limit on file size stops the first cut's file, or later on the journal."""

    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(OSError, match="make room, and run again to resume") as caught:
            WRITERS[writer](cuts, tmp_path / "out")
        assert caught.value.errno in (errno.EFBIG, errno.EIO)

    assert in_child(run) == 0
    assert not {"cuts.jsonl.gz", "feats.scp"} & {path.name for path in tmp_path.glob("out/*")}
    WRITERS[writer](cuts, tmp_path / "out")
    WRITERS[writer](cuts, tmp_path / "fresh")
    assert values(tmp_path / "out") == values(tmp_path / "fresh")


@pytest.mark.parametrize("writer", WRITERS)
def test_bad_cuts_are_listed_and_can_be_retried(tmp_path, writer):
    cuts, out = array_cuts(tmp_path / "audio", 4), tmp_path / "out"
    (tmp_path / "audio" / "utt1.wav").unlink()
    (tmp_path / "audio" / "utt2.wav").write_text("not audio")
    with pytest.raises(CorpusError) as caught:
        WRITERS[writer](cuts, out)
    missing, damaged = (failure.message for failure in caught.value.failures)
    assert "utt1.wav: no such file" in missing
    assert "utt2.wav: not readable as audio" in damaged
    assert [name for name, _ in values(out)] == ["utt0", "utt3"]
    for number in (1, 2):
        save(tmp_path / "audio" / f"utt{number}.wav", array_audio())
    WRITERS[writer](cuts, out)
    assert [name for name, _ in values(out)] == ["utt0", "utt1", "utt2", "utt3"]


def test_a_repeated_id_is_a_failure(tmp_path):
    cuts = array_cuts(tmp_path, 2)
    with pytest.raises(CorpusError, match="same: an earlier cut has this id too"):
        Enhance(PlainFbank(), tmp_path / "out")([fastcopy(cut, id="same") for cut in cuts])


@pytest.mark.parametrize("writer", WRITERS)
def test_finished_output_is_replaced_only_when_asked(tmp_path, writer):
    cuts, out = array_cuts(tmp_path / "audio"), tmp_path / "out"
    WRITERS[writer](cuts[:2], out)
    before = values(out), times(out)
    WRITERS[writer](cuts[:2], out)
    for other, options in [(cuts, {}), (cuts[:1], {}), (cuts[:2], {"channels": [1, 0]})]:
        with pytest.raises(InputError, match="--overwrite"):
            WRITERS[writer](other, out, **options)
    with pytest.raises(CorpusError):
        WRITERS[writer](cuts, out, channels=[5], overwrite=True)
    WRITERS[writer](cuts[:2], out)
    assert (values(out), times(out)) == before
    WRITERS[writer](cuts[1:], out, overwrite=True)
    assert [name for name, _ in values(out)] == ["utt1", "utt2"]
    assert not list(out.rglob("utt0*"))


def test_other_settings_or_changed_audio_are_refused(tmp_path):
    cuts, out = array_cuts(tmp_path / "audio"), tmp_path / "out"
    EnhanceFeatures(PlainFbank(), out)(cuts)
    with pytest.raises(InputError, match=r"other settings \(extractor\)"):
        EnhanceFeatures(PlainFbank().replace(num_mel_bins=80), out)(cuts)
    save(tmp_path / "audio" / "utt1.wav", array_audio(seed=9))
    with pytest.raises(InputError, match="utt1 differs"):
        EnhanceFeatures(PlainFbank(), out)(cuts)


def test_deleted_output_is_made_again(tmp_path):
    cuts, out = array_cuts(tmp_path / "audio"), tmp_path / "out"
    Enhance(PlainFbank(), out)(cuts)
    before = values(out)
    for name in ("utt1.wav", "cuts.jsonl.gz"):
        (out / name).unlink()
        Enhance(PlainFbank(), out)(cuts)
        assert values(out) == before


def test_input_is_never_overwritten(tmp_path):
    cuts = array_cuts(tmp_path)
    before = times(tmp_path)
    for overwrite in (False, True):
        with pytest.raises(InputError, match="would be overwritten"):
            Enhance(PlainFbank(), tmp_path, overwrite=overwrite)(cuts)
    assert times(tmp_path) == before


def test_two_runs_cannot_share_a_folder(tmp_path, cuts):
    def second():
        with pytest.raises(InputError, match="another run is writing here"):
            Enhance(PlainFbank(), tmp_path)(cuts)

    with open_journal(tmp_path):
        assert in_child(second) == 0


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text(st.sampled_from("a./\\\0é\ud800"), max_size=4) | st.text(min_size=90), unique=True, max_size=4))
def test_ids_neither_escape_nor_collide(ids):
    names = [file_name(each) for each in ids]
    assert len(set(names)) == len(ids)
    assert all(Path(name).name == name and name[0] != "." and len(name.encode()) <= 200 for name in names)


@dataclass
class Counting:
    """A job with no work of its own. Given a ``marker``, the first worker to reach ``utt40`` is killed."""

    marker: Path | None = None
    products = ("count",)

    def settings(self):
        return {}

    def store(self, segment, output):
        if self.marker and segment.id == "utt40" and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"id": segment.id}

    def finish(self, entries, output):
        output.write_lines("count", (entry["id"] for entry in entries))


def test_a_manifest_streams(tmp_path):
    cut, peaks = array_cut(tmp_path, turns=[("ann", 0, 1)]), []
    for count in (200, 2000, 2001):  # twice, since one run may happen to grow Python's table of interned strings
        cuts = (fastcopy(cut, id=f"c{n}", recording=fastcopy(cut.recording, id=f"r{n}")) for n in range(count))
        CutSet(cuts).to_file(tmp_path / "m.jsonl")
        tracemalloc.start()
        SegmentRunner(extractor=PlainFbank()).run(Counting(), read_cuts(tmp_path / "m.jsonl"), tmp_path / f"out{count}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (min(peaks[1:]) - peaks[0]) / 1800 < 500  # bytes a cut: its id and digest, not the cut


def test_a_killed_worker_stops_the_run_with_one_line(tmp_path, cuts):
    job = Counting(tmp_path / "killed")
    with pytest.raises(InputError, match="a worker died"):
        SegmentRunner(extractor=PlainFbank(), num_jobs=2).run(job, cuts, tmp_path / "out")
    SegmentRunner(extractor=PlainFbank(), num_jobs=2).run(job, cuts, tmp_path / "out")
    assert (tmp_path / "out" / "count").read_text().split() == list(cuts.ids)


def test_dask_outlives_a_killed_worker(tmp_path, cuts, monkeypatch):
    distributed = pytest.importorskip("distributed")
    job = Counting(tmp_path / "killed")
    cuts.to_file(tmp_path / "cuts.jsonl")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        SegmentRunner(extractor=PlainFbank(), executor=client).run(job, cuts, tmp_path / "count")
        monkeypatch.chdir(tmp_path)
        cli("extract", "cuts.jsonl", "dask", "--method", "none", "--scheduler", cluster.scheduler_address)
    cli("extract", "cuts.jsonl", "local", "--method", "none")
    assert job.marker.exists()
    assert (tmp_path / "count" / "count").read_text().split() == list(cuts.ids)
    assert values(tmp_path / "dask") == values(tmp_path / "local")
    assert np.isfinite(load_manifest(tmp_path / "dask" / "cuts.jsonl.gz")[0].load_features()).all()
