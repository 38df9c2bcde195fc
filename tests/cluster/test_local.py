"""Real worker processes on this machine."""

import shutil
import socket
import ssl

import dask
import dask.array as da
import distributed
import numpy as np
import psutil
import pytest

import tonguearray as ta
from tests.cluster.jobs import JOBS
from tests.store.cohorts import contents
from tonguearray.cluster import connect
from tonguearray.tasks import compute, reporting, together


def test_a_default_run_opens_no_port(inputs, tmp_path, monkeypatch):
    for method in ("bind", "listen", "connect"):
        monkeypatch.setattr(socket.socket, method, lambda *_: pytest.fail("used a socket"))
    for job in ("atlas", "fit"):
        JOBS[job](inputs, tmp_path / job)
        assert ta.store.verify(tmp_path / job) == {}


def test_two_processes_give_the_same_bytes_though_one_is_killed(inputs, on_threads, tmp_path):
    killed = []

    def kill_a_worker(label, done, total):
        if label.startswith("Atlas frames") and done < total and not killed:
            killed.append(psutil.Process(client.cluster.workers[0].pid))
            killed[0].kill()

    with connect(2) as client, reporting(kill_a_worker):
        for job in on_threads:
            JOBS[job](inputs, tmp_path / job)
        client.wait_for_workers(2, timeout=60)
        workers = [psutil.Process(nanny.pid) for nanny in client.cluster.workers.values()]
    assert killed[0] not in workers
    assert not any(worker.is_running() for worker in workers)
    assert {job: contents(tmp_path / job) for job in on_threads} == on_threads


def test_one_process_gives_the_same_bytes_and_errors_and_serves_no_stranger(inputs, on_threads, tmp_path):
    with connect(1) as client:
        for job in on_threads:
            JOBS[job](inputs, tmp_path / job)
            assert contents(tmp_path / job) == on_threads[job]

        shutil.copytree(inputs / "cine.zarr", tmp_path / "cine.zarr")
        (tmp_path / "cine.zarr/image/c/1/0/0/0/0").unlink()
        with pytest.raises(ta.StoreError, match="image/c/1/0/0/0/0 is missing"):
            JOBS["atlas"](tmp_path, tmp_path / "never")

        processes = [psutil.Process(), psutil.Process(client.cluster.workers[0].pid)]
        listening = [
            each for process in processes for each in process.net_connections() if each.status == "LISTEN"
        ]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        for address in (client.scheduler.address, *client.nthreads()):
            certificates = (client.security, None, distributed.Security.temporary())
            assert [is_greeted(address, each) for each in certificates] == [True, False, False]
        with pytest.raises(OSError, match=r"closed|Timed out"):
            distributed.Client(client.scheduler.address.replace("tls:", "tcp:"), timeout=0.5)


def is_greeted(address, security):
    """Whether Dask opens its protocol to a client that has this certificate, or none."""
    context = (
        security.get_connection_args("client")["ssl_context"] if security else ssl.create_default_context()
    )
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # only the server's check is tested
    try:
        line = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=30)
        with line, context.wrap_socket(line) as secured:
            return bool(secured.recv(64))
    except (ssl.SSLError, ConnectionError):
        return False


def test_a_running_scheduler_is_joined_by_address_or_file_and_left_running(inputs, tmp_path, cli):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        with cluster.get_client() as client:
            client.write_scheduler_file(str(tmp_path / "scheduler.json"))
            assert_blocks_stay_distinct()
        for name in (cluster.scheduler_address, tmp_path / "scheduler.json"):
            before = cluster.scheduler.n_tasks
            assert cli("verify", inputs / "cine.zarr", "--cluster", name)[0] == 0
            assert cluster.scheduler.n_tasks > before
        address = cluster.scheduler_address
    with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        status, printed = cli("verify", inputs / "cine.zarr", "--cluster", address)
    assert status == 1
    assert "Cannot connect to the scheduler" in printed


def assert_blocks_stay_distinct():
    """On a user's own client, where Dask rechunks peer to peer and would mix up blocks that come in lists."""
    values = np.random.default_rng(0).random((12, 6))
    blocks = (
        da.from_array(values, chunks=(12, 1)).rechunk((1, 6), method="p2p").to_delayed(optimize_graph=False)
    )
    sums = compute([dask.delayed(np.sum)(together([[block]])) for block in blocks.flat])
    np.testing.assert_allclose(sums, values.sum(axis=1))
