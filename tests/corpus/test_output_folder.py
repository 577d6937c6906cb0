"""A run deletes only what it wrote, its manifest describes what is on disk, and its output can be moved."""

import errno
import json
import os
import shutil
import signal
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path

import pytest
from lhotse import LilcomFilesWriter, load_manifest

from lhotse_enh import ArkWriter, CorpusError, Enhance, EnhanceFeatures, InputError, PlainFbank, read_cuts
from lhotse_enh.corpus import runner
from lhotse_enh.corpus.journal import open_journal
from lhotse_enh.corpus.text import read_table
from tests.corpora import array_audio, array_cuts, cli, in_child, refusal, save
from tests.corpus.outputs import WRITERS, values

ALL = WRITERS | {"ark": lambda cuts, out, **options: EnhanceFeatures(PlainFbank(), out, ArkWriter, **options)(cuts)}


@pytest.fixture
def cuts(tmp_path):
    return array_cuts(tmp_path / "audio", 3, 0.2)


@pytest.mark.parametrize("storage", [ArkWriter, LilcomFilesWriter])
def test_overwriting_deletes_all_that_it_wrote_and_nothing_else(tmp_path, cuts, storage):
    out, own = tmp_path / "out", {"feats.ark.bak", "feats.notes"}
    out.mkdir()
    for name in own:
        (out / name).write_text("mine")
    for overwrite in (False, True, True):
        EnhanceFeatures(PlainFbank(), out, storage, overwrite=overwrite)(cuts)
    Enhance(PlainFbank(), out, overwrite=True)(cuts[:1])
    left = {path.name for path in out.rglob("*") if path.is_file() and path.parent.name != ".lhotse-enh"}
    assert left == own | {"utt0.wav", "cuts.jsonl.gz"}


def test_a_journal_that_lists_the_users_files_does_not_get_them_deleted(tmp_path, cuts):
    (tmp_path / ".lhotse-enh").mkdir()
    names = ["feats.ark", "feats.notes"]
    lines = [{"settings": {"command": "extract"}, "stale": []}, {"finished": "0", "files": names}]
    (tmp_path / ".lhotse-enh" / "journal.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    for name in names:
        (tmp_path / name).write_text("data")
    with pytest.raises(InputError, match="another version"):
        EnhanceFeatures(PlainFbank(), tmp_path)(cuts)
    EnhanceFeatures(PlainFbank(), tmp_path, overwrite=True)(cuts)
    assert [(tmp_path / name).exists() for name in names] == [False, True]


def until(cuts, count, stop):
    yield from cuts[:count]
    stop()


def interrupt():
    raise KeyboardInterrupt


def test_a_file_that_turns_up_between_two_halves_of_a_run_is_kept(tmp_path, cuts, monkeypatch):
    monkeypatch.setattr(runner, "_BATCH_SIZE", 1)
    with pytest.raises(KeyboardInterrupt):
        Enhance(PlainFbank(), tmp_path / "out")(until(cuts, 2, interrupt))
    (tmp_path / "out" / "utt2.wav").write_text("mine")
    with pytest.raises(CorpusError, match=r"utt2\.wav: this file would be overwritten"):
        Enhance(PlainFbank(), tmp_path / "out")(cuts)
    assert (tmp_path / "out" / "utt2.wav").read_text() == "mine"


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("writer", ALL)
def test_moved_output_is_put_right_by_the_same_run(tmp_path, cuts, writer, finished):
    old, new, lost = tmp_path / "old é", tmp_path / "new", tmp_path / "lost.wav"
    ALL[writer](cuts, tmp_path / "fresh")
    if finished:
        ALL[writer](cuts, old)
    else:
        (tmp_path / "audio" / "utt1.wav").rename(lost)
        with pytest.raises(CorpusError):
            ALL[writer](cuts, old)
        lost.rename(tmp_path / "audio" / "utt1.wav")
    old.rename(new)
    for _ in range(2):
        ALL[writer](cuts, new)
        assert values(new) == values(tmp_path / "fresh")
    if writer == "kaldi":
        assert all(str(new) in value for name in ("wav.scp", "cmvn.scp") for value in read_table(new / name).values())


def test_moved_output_is_input_as_it_is(tmp_path, cuts):
    expected = Enhance(PlainFbank(), tmp_path / "old")(cuts)[0].load_audio()
    (tmp_path / "old").rename(tmp_path / "new")
    assert (read_cuts(tmp_path / "new")[0].load_audio() == expected).all()


class Fatal(PlainFbank):
    """Its process is killed at the second cut."""

    calls = 0

    def feature_blocks(self, *arguments):
        self.calls += 1
        if self.calls == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return (block + 1 for block in super().feature_blocks(*arguments))


@pytest.mark.parametrize("batch", [1, 3])
def test_a_killed_overwrite_leaves_the_old_output_or_no_manifest(tmp_path, cuts, monkeypatch, batch):
    monkeypatch.setattr(runner, "_BATCH_SIZE", batch)
    out = tmp_path / "out"
    EnhanceFeatures(PlainFbank(), out)(cuts)
    before = values(out)
    assert in_child(lambda: EnhanceFeatures(Fatal(), out, overwrite=True)(cuts)) == -signal.SIGKILL
    assert values(out) == before if batch == 3 else not (out / "cuts.jsonl.gz").exists()


def test_another_version_does_not_resume(tmp_path, cuts, monkeypatch):
    Enhance(PlainFbank(), tmp_path / "out")(cuts)
    monkeypatch.setattr(runner, "version", lambda: "the next")
    with pytest.raises(InputError, match=r"another version.*--overwrite"):
        Enhance(PlainFbank(), tmp_path / "out")(cuts)


@pytest.mark.parametrize(
    ("writer", "name"),
    [("audio", "utt1.wav"), ("features", "feats/utt1.npy"), ("features", "cuts.jsonl.gz"), ("kaldi", "feats.ark")],
)
def test_an_emptied_file_is_made_again(tmp_path, cuts, writer, name):
    ALL[writer](cuts, tmp_path / "out")
    before = values(tmp_path / "out")
    (tmp_path / "out" / name).write_bytes(b"")
    ALL[writer](cuts, tmp_path / "out")
    assert values(tmp_path / "out") == before


def test_an_edited_table_is_not_replaced_unasked(tmp_path, cuts):
    ALL["kaldi"](cuts, tmp_path / "out")
    (tmp_path / "out" / "text").write_text("utt0 corrected\n")
    with pytest.raises(InputError, match="text: it has changed since"):
        ALL["kaldi"](cuts, tmp_path / "out")


@pytest.mark.parametrize("command", ["cat {}/a.wav", "cd {} && cat *.wav"])
def test_changed_audio_behind_a_command_is_noticed(tmp_path, caplog, command):
    save(tmp_path / "in" / "a.wav", array_audio())
    (tmp_path / "in" / "wav.scp").write_text(f"a {command.format(tmp_path / 'in')} |\n")
    arguments = "enhance", tmp_path / "in", tmp_path / "out", "--method", "none", "--allow-commands"
    for _ in range(2):
        cli(*arguments)
    assert "already finished" in caplog.text
    save(tmp_path / "in" / "a.wav", array_audio(seed=1))
    assert "a differs" in refusal(*arguments)
    cli(*arguments, "--overwrite")
    assert (load_manifest(tmp_path / "out" / "cuts.jsonl.gz")[0].load_audio() == array_audio(seed=1)[0]).all()


def test_two_threads_cannot_share_a_folder(tmp_path, cuts):
    def from_another_process():
        with pytest.raises(InputError, match="another run is writing here"):
            Enhance(PlainFbank(), tmp_path)(cuts)

    with open_journal(tmp_path), ThreadPoolExecutor(1) as pool:
        pool.submit(from_another_process).result()
        assert in_child(from_another_process) == 0  # the refused thread has not dropped the lock
    assert len(Enhance(PlainFbank(), tmp_path)(cuts)) == 3


class Stopped(Executor):
    def submit(self, *_):
        future = Future()
        future.cancel()
        return future


def test_an_executor_that_stops_gives_one_line(tmp_path, cuts):
    with pytest.raises(InputError, match=r"^[^\n]*executor stopped[^\n]*$"):
        Enhance(PlainFbank(), tmp_path / "out", executor=Stopped())(cuts)


def test_a_read_only_file_system_is_named_as_the_cause(tmp_path, cuts, monkeypatch):
    def refuse(path, **_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    monkeypatch.setattr(Path, "mkdir", refuse)
    line = refusal("enhance", tmp_path / "audio", tmp_path / "out")
    assert line.endswith("out: Read-only file system; pick a folder that can be written")


def test_a_copy_of_the_output_leaves_the_original_alone(tmp_path, cuts):
    Enhance(PlainFbank(), tmp_path / "out")(cuts)
    before = values(tmp_path / "out")
    shutil.copytree(tmp_path / "out", tmp_path / "copy")
    EnhanceFeatures(PlainFbank(), tmp_path / "copy", overwrite=True)(cuts)
    assert values(tmp_path / "out") == before
