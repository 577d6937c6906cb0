import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from threadpoolctl import threadpool_info, threadpool_limits

from lhotse_enh.threads import one_thread


def counts():
    return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}


def test_threads_that_overlap_leave_the_limits_as_they_were():
    inside, first_left = threading.Event(), threading.Event()

    def second():
        with one_thread():
            inside.set()
            first_left.wait()
            return torch.get_num_threads()

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with threadpool_limits(2), ThreadPoolExecutor(1) as pool, ThreadPoolExecutor(1) as fresh:
            expected = counts()
            with one_thread():
                held = pool.submit(second)
                inside.wait()
            first_left.set()
            assert held.result() == 1
            assert counts() == expected
            assert pool.submit(torch.get_num_threads).result() == fresh.submit(torch.get_num_threads).result() == 2
    finally:
        torch.set_num_threads(before)
