"""Real worker processes. They are slow to start, so the tests share one cluster, in this order."""

import json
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
from tonguearray.tasks import compute, reporting, task


@pytest.fixture(scope="module")
def client(on_threads):
    with connect(2) as started:
        yield started
        workers, address = (
            [psutil.Process(nanny.pid) for nanny in started.cluster.workers.values()],
            started.scheduler.address,
        )
        certificate = certificate_of(started) | {"distributed.comm.timeouts.connect": "0.1s"}
    assert not any(worker.is_running() for worker in workers)
    with (
        dask.config.set(certificate),
        pytest.raises(ta.TongueArrayError, match="Cannot connect to the scheduler"),
        connect(address),
    ):
        pass


def certificate_of(client):
    """The settings by which another client may join this one's cluster."""
    names = {"ca-file": "tls_ca_file", "client.cert": "tls_client_cert", "client.key": "tls_client_key"}
    return {f"distributed.comm.tls.{key}": getattr(client.security, name) for key, name in names.items()}


def test_two_processes_give_the_same_bytes_though_one_is_killed(client, inputs, on_threads, tmp_path):
    killed = []

    def kill_a_worker(label, done, total):
        if label.startswith("Atlas frames") and done < total and not killed:
            killed.append(psutil.Process(client.cluster.workers[1].pid))
            killed[0].kill()

    with reporting(kill_a_worker):
        for job in on_threads:
            JOBS[job](inputs, tmp_path / job)
    client.wait_for_workers(2, timeout=60)
    assert killed[0].pid not in [nanny.pid for nanny in client.cluster.workers.values()]
    assert {job: contents(tmp_path / job) for job in on_threads} == on_threads


def test_one_process_gives_the_same_bytes_and_errors(client, inputs, on_threads, tmp_path):
    client.cluster.scale(1)
    client.sync(client.cluster._correct_state)
    assert len(client.nthreads()) == 1
    for job in on_threads:
        JOBS[job](inputs, tmp_path / job)
        assert contents(tmp_path / job) == on_threads[job]
    shutil.copytree(inputs / "cine.zarr", tmp_path / "cine.zarr")
    (tmp_path / "cine.zarr/image/c/1/0/0/0/0").unlink()
    with pytest.raises(ta.StoreError, match="image/c/1/0/0/0/0 is missing"):
        JOBS["atlas"](tmp_path, tmp_path / "never")


def test_the_cluster_listens_on_loopback_and_serves_no_stranger(client):
    processes = [psutil.Process(), psutil.Process(client.cluster.workers[0].pid)]
    listening = [
        each for process in processes for each in process.net_connections() if each.status == "LISTEN"
    ]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
    certificates = (client.security, None, distributed.Security.temporary())
    for address in (client.scheduler.address, *client.nthreads()):
        assert [is_greeted(address, each) for each in certificates] == [True, False, False]
    with pytest.raises(OSError, match=r"closed|Timed out"):
        distributed.Client(
            client.scheduler.address.replace("tls:", "tcp:"), timeout=0.5, set_as_default=False
        )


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


def test_a_running_scheduler_is_joined_by_address_or_file_and_left_running(client, inputs, tmp_path, cli):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    for name in (client.scheduler.address, tmp_path / "scheduler.json"):
        before = client.cluster.scheduler.n_tasks
        with dask.config.set(certificate_of(client), scheduler="threads"):
            assert cli("verify", inputs / "cine.zarr", "--cluster", name)[0] == 0
        assert client.cluster.scheduler.n_tasks > before
    assert client.submit(abs, -1).result() == 1


def test_blocks_stay_distinct_when_dask_rechunks_peer_to_peer(client):
    """As it does on a user's own client, where it would mix up blocks that come in lists."""
    values = np.random.default_rng(0).random((12, 6))
    blocks = (
        da.from_array(values, chunks=(12, 1)).rechunk((1, 6), method="p2p").to_delayed(optimize_graph=False)
    )
    sums = compute([task(np.sum, [[block]]) for block in blocks.flat])
    np.testing.assert_allclose(sums, values.sum(axis=1))
