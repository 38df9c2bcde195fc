"""The only code that starts a cluster. What it starts uses TLS, and serves HTTP on loopback alone."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
import dask.system
from distributed import Client, LocalCluster

from tonguearray.cluster.batch import LOOPBACK, MALLOC, SYSTEMS, batch_client
from tonguearray.errors import InputError, TongueArrayError

# Jobs that reach their time limit take healthy tasks with them, which must not count as faulty too soon.
# Rechunking by plain tasks loses only those tasks with a worker.
_DEFAULTS = {"distributed.scheduler.allowed-failures": 6, "array.rechunk.method": "tasks"} | {
    f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in MALLOC.items()
}
_PROCESSES_PER_CORE = 8


@contextmanager
def connect(cluster: int | str | os.PathLike[str]) -> Iterator[Client]:
    """Run the work inside the block on a cluster, and afterwards close whatever was started for it.

    Parameters
    ----------
    cluster
        A number of local processes; a running scheduler's address or scheduler file (``.json``); a
        dask-jobqueue profile (``.yaml``); or the name of a section of your own ``jobqueue.yaml``, such as
        ``"slurm"``.

    Yields
    ------
    distributed.Client
        The current client until the block ends. Lost workers are replaced meanwhile.

    Examples
    --------
    >>> with ta.cluster.connect(1) as client:  # or "slurm.yaml"; call ta.atlas.build and the like in here
    ...     len(client.nthreads())
    1
    """
    text = str(cluster)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_DEFAULTS))
        if threading.current_thread() is threading.main_thread():
            # A batch system ends the driver with SIGTERM: unwind, so that its workers' jobs are cancelled.
            earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, earlier)
        if text.removeprefix("-").isdecimal():
            yield stack.enter_context(Client(stack.enter_context(_local(int(text)))))
        elif text in SYSTEMS or text.lower().endswith((".yaml", ".yml")):
            yield stack.enter_context(batch_client(text))
        else:
            yield stack.enter_context(_join(text))


def _local(processes: int) -> LocalCluster:
    most = _PROCESSES_PER_CORE * dask.system.CPU_COUNT
    if not 1 <= processes <= most:
        raise InputError(f"--cluster takes 1 to {most} local processes on this machine, not {processes}.")
    return LocalCluster(
        n_workers=processes,
        threads_per_worker=1,
        host="127.0.0.1",
        security=True,
        dashboard_address=LOOPBACK,
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


def _join(text: str) -> Client:
    is_file = Path(text).is_file()
    if not is_file and not text.rpartition(":")[2].isdecimal():
        raise InputError(
            f"--cluster {text} is not a number of processes, a scheduler's address (tls://host:port), "
            "a scheduler file that exists, or a dask-jobqueue profile (.yaml)."
        )
    try:
        return Client(scheduler_file=text) if is_file else Client(text)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise TongueArrayError(
            f"Cannot connect to the scheduler at {text}: {error}. Check that it is running, and for TLS that "
            "Dask's configuration names your certificate."
        ) from error
