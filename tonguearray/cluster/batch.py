"""Workers from a batch system such as SLURM or PBS, described by a dask-jobqueue profile."""

import asyncio
import getpass
import logging
import math
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
import yaml
from dask.utils import parse_timedelta
from distributed import Adaptive, Client, Future, Security, Status
from distributed.deploy.utils import nprocesses_nthreads

from tonguearray.errors import InputError, TongueArrayError

LOOPBACK = "127.0.0.1:0"
SYSTEMS = {
    name.lower(): f"{name}Cluster" for name in ("SLURM", "PBS", "SGE", "LSF", "OAR", "Moab", "HTCondor")
}

# Dask has glibc give each freed volume back at once, and page faults then take a sixth of the time.
MALLOC = {"MALLOC_TRIM_THRESHOLD_": 128 << 20, "MALLOC_MMAP_THRESHOLD_": 32 << 20}

# Settings that dask-jobqueue has renamed. It would drop the old one wherever the new one is given too.
_RENAMED = {
    "env-extra": "job-script-prologue",
    "extra": "worker-extra-args",
    "job-extra": "job-extra-directives",
    "header-skip": "job-directives-skip",
}
_DEFAULT_JOBS = 8
_FAILED_STARTS = 3
_IDLE_CHECKS = 60  # of a second each: a worker outlasts the pause between two stages, and is not queued anew


@contextmanager
def batch_client(profile: str) -> Iterator[Client]:
    """Give a client of a cluster that grows and shrinks with the work, up to the profile's limit."""
    with configured(profile) as system, start(system, profile) as cluster, Client(cluster) as client:
        processes = cluster.new_spec["options"]["processes"]
        most = dask.config.get("distributed.adaptive.maximum")
        most = _DEFAULT_JOBS * processes if math.isinf(most) else max(most, processes)
        cluster.sync(_submit_first_job, cluster, profile)
        supervisor = cluster.adapt(
            partial(_Supervisor, client), minimum=processes, maximum=most, wait_count=_IDLE_CHECKS
        )
        try:
            yield client
        except Exception as error:
            if supervisor.failed_starts >= _FAILED_STARTS:
                raise TongueArrayError(
                    "The workers' jobs end before they connect. Read their logs, and check the interface "
                    f"and job-script-prologue in {profile}."
                ) from error
            raise


@contextmanager
def configured(profile: str) -> Iterator[str]:
    """Put a profile into Dask's configuration, and give the name of its batch system."""
    try:
        import dask_jobqueue  # noqa: F401  (its import adds its defaults to the configuration)
    except ImportError as error:
        raise InputError("A batch system needs dask-jobqueue: install tonguearray's [hpc] extra.") from error
    if profile in SYSTEMS:
        with dask.config.set(_under_new_names(profile)):
            yield profile
        return
    try:
        document = yaml.safe_load(Path(profile).read_bytes())
        (system,) = document["jobqueue"]
        known = {key.replace("_", "-") for key in dask.config.get(f"jobqueue.{system}")}
        unknown = {key.replace("_", "-") for key in document["jobqueue"][system]} - known - {*_RENAMED}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the profile {profile}: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{profile} needs `jobqueue:` with one section, of {', '.join(SYSTEMS)}.") from error
    if unknown or system not in SYSTEMS:
        raise InputError(f"{profile}: {min(unknown, default=system)} is not a setting of a {system} profile.")
    with (
        dask.config.set(dask.config.merge({key: dask.config.get(key, {}) for key in document}, document)),
        dask.config.set(_under_new_names(system)),
    ):
        yield system


def _under_new_names(system: str) -> dict[str, Any]:
    """Return the settings that join each old list to its new one. A lone line counts as a list of one."""
    settings: dict[str, Any] = {}
    for old, new in _RENAMED.items():
        given = [value for key in (old, new) if (value := dask.config.get(f"jobqueue.{system}.{key}", None))]
        if given and all(isinstance(value, dict) for value in given):  # HTCondor's directives
            settings[new] = dask.config.merge(*given)
        elif given:
            settings[new] = [
                str(line) for lines in given for line in (lines if isinstance(lines, list) else [lines])
            ]
        settings[old] = None
    return {f"jobqueue.{system}.{key}": value for key, value in settings.items()}


@contextmanager
def _new_certificate(parent: str) -> Iterator[Security]:
    """Give TLS settings whose files the workers can read, in a private folder that goes afterwards."""
    made = Security.temporary()
    with TemporaryDirectory(
        prefix=".tonguearray-tls-", dir=Path(os.path.expandvars(parent)).expanduser()
    ) as folder:
        key, cert = Path(folder, "key").absolute(), Path(folder, "cert").absolute()
        for path, text in ((key, made.tls_worker_key), (cert, made.tls_worker_cert)):
            path.touch(0o600)
            path.write_text(text, "ascii")
        files = {
            f"tls_{role}_{part}": str(path)
            for role in ("client", "scheduler", "worker")
            for part, path in (("key", key), ("cert", cert))
        }
        yield Security(require_encryption=True, tls_ca_file=str(cert), **files)


@contextmanager
def start(system: str, profile: str) -> Iterator[Any]:
    """Give the configured cluster, with its scheduler running, and no job yet."""
    import dask_jobqueue

    def setting(key: str) -> Any:
        return dask.config.get(f"jobqueue.{system}.{key}", None)

    if not setting("cores") or not setting("memory"):
        raise InputError(f"{profile} must give the cores and memory of one job. See the examples in deploy/.")
    if not isinstance(setting("walltime") or "", str):  # YAML reads 12:00:00 as 43200, and SLURM as minutes
        raise InputError(f'{profile}: put the walltime in quotes, as in walltime: "12:00:00".')
    scheduler = {key.replace("-", "_"): value for key, value in (setting("scheduler-options") or {}).items()}
    if not setting("interface") and "interface" not in scheduler:
        scheduler.setdefault("host", socket.gethostname())
    scheduler.setdefault("dashboard", "dashboard_address" in scheduler)
    host, _, port = str(scheduler.get("dashboard_address") or LOOPBACK).rpartition(":")
    scheduler["dashboard_address"] = f"{host or '127.0.0.1'}:{port}"
    with _new_certificate(setting("shared-temp-directory") or "~") as security:
        try:
            cluster = getattr(dask_jobqueue, SYSTEMS[system])(
                processes=setting("processes") or nprocesses_nthreads(setting("cores"))[0],
                python=setting("python") or shlex.quote(sys.executable),
                job_script_prologue=[
                    *(f"export {k}={v}" for k, v in MALLOC.items()),
                    *(setting("job-script-prologue") or ()),
                ],
                security=security,
                scheduler_options=scheduler,
                worker_extra_args=[
                    "--dashboard-address",
                    LOOPBACK,
                    "--no-dashboard",
                    *(setting("worker-extra-args") or ()),
                ],
                silence_logs=logging.CRITICAL,
            )
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"Cannot start a cluster from {profile}: {error}") from error
        with cluster:
            yield cluster


async def _submit_first_job(cluster: Any, profile: str) -> None:
    """As ``scale``, but a job that is refused is an error for the caller, and not a line in a log."""
    cluster.worker_spec.update(cluster.new_worker_spec())
    try:
        await cluster
    except (OSError, RuntimeError, ValueError) as error:
        for job in cluster.workers.values():
            job.status = Status.failed  # or the cluster will not close
        reason = " ".join(str(error).rpartition("stderr:")[2].split())
        raise TongueArrayError(
            f"Cannot submit a worker's job: {reason}. Check {profile}, and that this machine can submit jobs."
        ) from error


class _Supervisor(Adaptive):
    """Dask's adaptive scaling, which here also notices jobs that have ended.

    Dask itself waits for ever for a job that dies before it connects, or that had several processes.
    """

    def __init__(self, client: Client, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.client = client
        self.failed_starts = 0
        self.connected: set[str] = set()
        self.last_seen: dict[str, float] = {}
        self.asked = 0.0
        self.checking = False

    async def adapt(self) -> None:
        if self.failed_starts >= _FAILED_STARTS:
            await self.client.cancel(
                [Future(key, self.client) for key in list(self.client.futures)], asynchronous=True
            )
        elif not self.checking:
            self.checking = True
            try:
                await self._forget_ended_jobs()
                await super().adapt()
            finally:
                self.checking = False

    async def _forget_ended_jobs(self) -> None:
        cluster: Any = self.cluster
        now = time.monotonic()
        patience = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        workers = {str(worker.name) for worker in cluster.scheduler.workers.values()}
        live = workers | {name.rpartition("-")[0] for name in workers}  # a job's processes are NAME-0, ...
        self.last_seen = {
            name: now if name in live else self.last_seen.get(name, now) for name in cluster.worker_spec
        }
        self.connected = (self.connected | live) & set(cluster.worker_spec)
        silent = {name for name in cluster.worker_spec if now - self.last_seen[name] > patience}
        waiting = silent - self.connected
        stillborn = set()
        if waiting and now - self.asked > patience:
            self.asked = now
            jobs = {name: cluster.workers[name].job_id for name in waiting if name in cluster.workers}
            queue = await asyncio.to_thread(_slurm_queue) if cluster.job_cls.config_name == "slurm" else None
            stillborn = {name for name, job in jobs.items() if queue is not None and job not in queue}
            stillborn |= {name for name, job in jobs.items() if job is None}  # refused, as over a limit
        for name in (silent - waiting) | stillborn:
            if name in cluster.workers:
                cluster.workers[name].status = Status.failed
            del cluster.worker_spec[name], self.last_seen[name]
            self.connected.discard(name)
            await cluster  # cancels the job, before its replacement takes its name
        self.failed_starts = 0 if workers else self.failed_starts + bool(stillborn)


def _slurm_queue() -> list[str] | None:
    """List the user's jobs that wait or run, or return None if SLURM does not answer."""
    command = ["squeue", "--noheader", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if answer.returncode else answer.stdout.split()
