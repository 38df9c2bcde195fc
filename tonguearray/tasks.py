"""Making tasks, and running them on the current Dask client or on threads, with one thread a task."""

import operator
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any
from uuid import uuid4

import dask
import dask.callbacks
import dask.local
import dask.system
import dask.threaded
from dask.delayed import Delayed
from threadpoolctl import ThreadpoolController

from tonguearray.errors import TongueArrayError

BLOCK_BYTES = 8 << 20  # of input to one task
ITK_THREADS = "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"
_GROUP_BYTES = 64 << 20  # of input to tasks that are joined, which read it in turn
_ENOUGH_TASKS = 256  # small tasks are joined only while this many remain, to keep a cluster's cores busy

Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_thread = threading.local()
_limits, _limit_lock, _limited = ExitStack(), threading.Lock(), 0
_keeper = ThreadPoolExecutor(1)  # starts its thread only on first use


@dataclass(frozen=True, eq=False)
class Piece:
    """Values that are read inside the task that needs them, so that they never travel between workers."""

    read: Callable[[], Any]
    nbytes: int = 0


@dataclass(frozen=True, eq=False)
class Call:
    """A task that waits for no other, and so can be called anywhere. It reads ``nbytes`` of pieces."""

    function: Callable[..., Any]
    arguments: tuple[tuple, dict]
    nbytes: int
    key: str = field(default_factory=lambda: f"task-{uuid4().hex}")

    def __call__(self, *results: Any) -> Any:
        def value(item: Any) -> Any:
            if isinstance(item, _Result):
                return results[item.number]
            return item.read() if isinstance(item, Piece) else item

        with one_thread():
            args, kwargs = _mapped(value, self.arguments)
            return self.function(*args, **kwargs)


@dataclass(frozen=True)
class _Result:
    """Stands among a task's arguments for the result of another task."""

    number: int


Task = Call | Piece | partial | Delayed


def task(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Call | Delayed:
    """Return the task that calls a function.

    An argument may be a piece of an array or another task, also inside lists, tuples and dicts. The function
    gets their values. A piece is read inside this task. Another task runs once, for all that need it.
    """
    needs: list[Delayed] = []
    sizes: list[int] = []

    def mark(item: Any) -> Any:
        if isinstance(item, Piece):
            sizes.append(item.nbytes)
        elif isinstance(item, Call | Delayed):
            needs.append(delayed(item))
            return _Result(len(needs) - 1)
        return item

    made = Call(function, _mapped(mark, (args, kwargs)), sum(sizes))
    return dask.delayed(partial(made), name="task")(*needs, dask_key_name=made.key) if needs else made


def inside(item: Any) -> Any:
    """Mark a task as one to run inside the task that is given it, unless it has to wait for others."""
    return (
        Piece(item, getattr(item, "nbytes", 0)) if callable(item) and not isinstance(item, Delayed) else item
    )


def delayed(item: Any, key: Any = None) -> Delayed:
    """Return a task, a piece or a lazy array as Dask's own kind of task."""
    if isinstance(item, Piece | partial):
        item = task(item.read if isinstance(item, Piece) else item)
    if isinstance(item, Call):  # in a partial, or Dask would search all of its arguments
        return dask.delayed(partial(item), name="task")(dask_key_name=key or item.key)
    return dask.delayed(item)


def _mapped(function: Callable[[Any], Any], item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(_mapped(function, each) for each in item)
    if type(item) is dict:
        return {key: _mapped(function, each) for key, each in item.items()}
    return function(item)


def compute(objects: Sequence[Any], *, label: str = "") -> list[Any]:
    """Run tasks together, on the current ``distributed.Client`` or else on threads.

    Parameters
    ----------
    objects
        Tasks, pieces, calls of `functools.partial`, or lazy arrays and datasets. Neighbours that read
        little share one of Dask's tasks.
    label
        What to call this work when showing progress. Without one, none is shown.

    Returns
    -------
    list
        One result for each object. An error in a task is raised here as it was raised there.
    """
    if not len(objects):
        return []
    groups, name = _grouped(objects), f"task-{uuid4().hex}"
    # Dask starts with the highest key. So these count down, and short tasks that come last fill the gaps.
    tasks = [
        delayed(group[0] if len(group) == 1 else task(list, list(map(inside, group))), key)
        for group, key in zip(groups, (f"{name}-{n:07}" for n in range(len(groups), 0, -1)), strict=True)
    ]
    keys = [each.key for each in tasks]
    # One graph, merged once: dask.compute optimises each object's graph apart, in quadratic time.
    graph = dask.delayed(zip)(*tasks).dask.cull(set(keys))
    listener = _listener.get() if label else None

    def report(done: int, total: int) -> None:
        if listener:
            listener(label, done, total)

    get = dask.base.get_scheduler() or dask.threaded.get
    if (
        getattr(_thread, "pooled", False) or _on_worker()
    ):  # a task must not wait for workers that wait likewise
        results = list(dask.local.get_sync(graph, keys))
    elif hasattr(client := getattr(get, "__self__", None), "scheduler_info"):
        results = _on_cluster(client, graph, keys, report)
    else:
        results = _on_this_machine(get, graph, keys, report)
    return [
        each for own, group in zip(results, groups, strict=True) for each in (own if group[1:] else [own])
    ]


def _grouped(objects: Sequence[Any]) -> list[list[Any]]:
    """Join neighbouring tasks into equal shares of what they read, as each costs the scheduler 1 or 2 ms."""
    sizes = [item.nbytes if isinstance(item, Call | Piece) else 0 for item in objects]
    share = min(_GROUP_BYTES, sum(sizes) // _ENOUGH_TASKS + 1)
    groups: list[list[Any]] = []
    start, last = 0, None
    for item, size in zip(objects, sizes, strict=True):
        place = start // share if size else None  # a task of unknown size stays alone, for it may take long
        if place is None or place != last:
            groups.append([])
        groups[-1].append(item)
        start, last = start + size, place
    return groups


@contextmanager
def reporting(listener: Listener) -> Iterator[None]:
    """Call ``listener(label, done, total)`` as the labelled work inside this block goes on."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _on_worker() -> bool:
    return hasattr(getattr(sys.modules.get("distributed.worker"), "thread_state", None), "key")


def _on_this_machine(get: Any, graph: Any, keys: list, report: Callable[[int, int], None]) -> list[Any]:
    def finished(key: Any, result: Any, tasks: Any, state: dict, worker: Any) -> None:
        done = len(state["finished"])
        report(done, done + len(state["waiting"]) + len(state["ready"]) + len(state["running"]))

    with ExitStack() as stack:
        stack.enter_context(one_thread())
        options: dict[str, Any] = {
            "callbacks": [*dask.callbacks.Callback.active, (None, None, None, finished, None)]
        }
        if get is dask.threaded.get:
            # A pool of our own, so that after a failure no task is still writing when we return.
            size = dask.config.get("num_workers", None) or dask.system.CPU_COUNT
            pool = ThreadPoolExecutor(size, initializer=setattr, initargs=(_thread, "pooled", True))
            options["pool"] = stack.enter_context(pool)
        return list(get(graph, keys, **options))


def _on_cluster(client: Any, graph: Any, keys: list, report: Callable[[int, int], None]) -> list[Any]:
    import distributed

    futures = client.get(graph, list(dict.fromkeys(keys)), sync=False)
    results: dict[Any, Any] = {}
    try:
        report(0, len(futures))
        for batch in distributed.as_completed(futures).batches():
            for future, result in zip(batch, client.gather(batch), strict=True):
                results[future.key] = result
                future.release()  # or the loss of its worker would have it computed again
            report(len(results), len(futures))
            if len(futures) - len(results) > 100:
                time.sleep(0.05)  # fetching results one by one would cost the scheduler half as much again
        return [results[key] for key in keys]
    except distributed.KilledWorker as error:
        raise TongueArrayError(
            "Several workers died on the same task, most often for lack of memory. Give each worker more "
            "and run the same command again: finished work is kept."
        ) from error
    except distributed.client.FutureCancelledError as error:
        raise TongueArrayError(
            "The scheduler was lost or the work was cancelled. Run the same command again: finished work "
            "is kept."
        ) from error
    finally:
        for future in futures:
            future.release()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep BLAS and ITK to one thread: Dask is the parallelism, and sums differ with the thread count.

    The limits belong to the process, so the first task to start sets them and the last to end lifts them.
    """
    global _limited
    # Only the thread that limited OpenBLAS can lift that, so a worker's threads leave both to one thread.
    run = (lambda job: _keeper.submit(job).result()) if _on_worker() else operator.call
    with _limit_lock:
        if not _limited:
            run(partial(_limit, _limits))
        _limited += 1
    try:
        yield
    finally:
        with _limit_lock:
            _limited -= 1
            if not _limited:
                run(_limits.close)


def _limit(stack: ExitStack) -> None:
    stack.enter_context(_libraries(len(sys.modules)).limit(limits=1))
    if itk := getattr(sys.modules.get("SimpleITK"), "ProcessObject", None):
        stack.callback(itk.SetGlobalDefaultNumberOfThreads, itk.GetGlobalDefaultNumberOfThreads())
        itk.SetGlobalDefaultNumberOfThreads(1)
    for name in (ITK_THREADS, "OPENBLAS_NUM_THREADS"):  # for what a task imports
        if name not in os.environ:
            os.environ[name] = "1"
            stack.callback(os.environ.pop, name, None)


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """The loaded thread pools. Finding them is slow, so it is done again only after an import."""
    return ThreadpoolController()
