import signal
import threading
import time
from contextlib import suppress

import pytest

from lhotse_enh.corpus.parallel import dask_executor
from tests.corpora import array_cuts, cli, refusal

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster():
    """It has no workers, so a run waits."""
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster


def once_waiting(cluster, action):
    def wait():
        while not cluster.scheduler.tasks:
            time.sleep(0.02)
        action()

    thread = threading.Thread(target=wait, daemon=True)
    thread.start()
    return thread


def arguments(folder, cluster):
    array_cuts(folder / "in", 2)
    return "extract", folder / "in", folder / "out", "-q", "--scheduler", cluster.scheduler_address


def test_a_scheduler_that_dies_gives_one_line(tmp_path, cluster):
    thread = once_waiting(cluster, cluster.close)
    assert "the scheduler or executor stopped" in refusal(*arguments(tmp_path, cluster))
    thread.join()


def test_ctrl_c_is_a_failure(tmp_path, cluster):
    once_waiting(cluster, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    assert cli(*arguments(tmp_path, cluster), ok=False).stderr.split() == ["Aborted!"]


def test_ctrl_c_that_something_swallows_is_not_lost(cluster):
    with pytest.raises(KeyboardInterrupt), dask_executor(cluster.scheduler_address), suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
