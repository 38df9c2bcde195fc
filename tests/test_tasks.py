import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array as da
import pytest
import SimpleITK as sitk
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info, threadpool_limits

import tonguearray as ta
from tonguearray.tasks import Piece, compute, reporting, task


def test_results_come_in_order_and_progress_is_reported():
    seen = []
    with reporting(lambda *event: seen.append(event)):
        results = compute([da.ones(4, chunks=2).sum(), dask.delayed(abs)(-3), 7], label="Adding")
    assert results == [4, 3, 7]
    assert seen[-1][0] == "Adding"
    assert seen[-1][1] == seen[-1][2]


def test_a_task_has_one_thread_and_the_limits_return_afterwards():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    itk = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads
    with threadpool_limits(2):
        before = threads(), itk()
        assert compute([dask.delayed(threads)(), dask.delayed(itk, name="itk", pure=False)()]) == [{1}, 1]
        assert (threads(), itk()) == before


def test_a_task_has_one_thread_on_a_users_cluster_and_leaves_no_limit_there():
    def threads(seconds):
        time.sleep(seconds)
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def allow_two():  # in a thread that ends, as the one that sets a limit owns it
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: (da.ones(1), threadpool_limits(2)))

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster, Client(cluster) as client:
        client.run(allow_two)
        assert compute([task(threads, n / 50) for n in range(1, 4)]) == [{1}] * 3
        assert client.submit(threads, 0).result() == {2}


def test_after_an_error_no_task_is_left_running():
    started, ended = threading.Event(), []

    def slow():
        started.set()
        time.sleep(0.1)
        ended.append(True)

    def fail():
        started.wait(10)
        raise ta.InputError("clear")

    with dask.config.set(num_workers=2), pytest.raises(ta.InputError, match=r"^clear$"):
        compute([dask.delayed(slow)(), dask.delayed(fail)()])
    assert ended


def test_a_task_that_computes_stays_on_its_thread():
    def outer():
        return threading.get_ident(), compute([dask.delayed(threading.get_ident)()])[0]

    ((own, inner),) = compute([dask.delayed(outer)()])
    assert own == inner


@pytest.mark.parametrize(("size", "tasks"), [(1000, 256), (0, 1024), (32 << 20, 512)])
def test_small_tasks_of_known_size_share_dasks_tasks_evenly(size, tasks):
    seen = []
    with dask.config.set(scheduler="sync"), reporting(lambda *event: seen.append(event)):
        results = compute([Piece(partial(abs, n), size) for n in range(1024)], label="Reading")
    assert results == list(range(1024))
    assert seen[-1] == ("Reading", tasks, tasks)
