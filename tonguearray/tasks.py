"""Running Dask tasks: on the current client or on threads, one thread a task, with progress on request."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import dask.callbacks
import dask.local
import dask.system
import dask.threaded
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from threadpoolctl import ThreadpoolController

from tonguearray.errors import TongueArrayError

Listener = Callable[[str, int, int], None]
Task = partial | Delayed
ITK_THREADS = "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_thread = threading.local()


def compute(objects: Sequence[Any], *, label: str = "") -> list[Any]:
    """Compute Dask objects together, on the current ``distributed.Client`` or else on threads.

    Parameters
    ----------
    objects
        Delayed calls, lazy arrays and datasets, or `functools.partial` calls, which cost least.
    label
        What to call this work when showing progress. Without one, none is shown.

    Returns
    -------
    list
        One result for each object. An error in a task is raised here as it was raised there.
    """
    if not len(objects):
        return []
    lazy = {n: dask.delayed(item) for n, item in enumerate(objects) if not isinstance(item, partial)}
    # Dask starts with the highest key. So these count down, and short tasks that come last fill the gaps.
    name, count = f"call-{uuid4().hex}", len(objects)
    keys = [lazy[n].key if n in lazy else (name, f"{count - n:07}") for n in range(count)]
    plain: dict = {keys[n]: (item,) for n, item in enumerate(objects) if n not in lazy}
    # One graph, merged once: dask.compute optimises each object's graph apart, in quadratic time.
    graphs = {id(item.dask): item.dask for item in lazy.values()}
    graph = HighLevelGraph.merge(HighLevelGraph.from_collections(name, plain), *graphs.values())
    graph = graph.cull(set(keys)) if lazy else graph
    listener = _listener.get() if label else None

    def report(done: int, total: int) -> None:
        if listener:
            listener(label, done, total)

    if _inside_task():
        return list(dask.local.get_sync(graph, keys))
    get = dask.base.get_scheduler() or dask.threaded.get
    client = getattr(get, "__self__", None)
    if hasattr(client, "scheduler_info"):
        return _on_cluster(client, graph, keys, report)
    return _on_this_machine(get, graph, keys, report)


def blocks_of(array: Any, **sizes: int) -> np.ndarray:
    """A labelled array's delayed blocks: these sizes along its leading dimensions, and whole along others."""
    variable = array.variable
    chunks = tuple(sizes.get(dim, -1) for dim in variable.dims)
    lazy = variable.chunks is not None
    blocks = variable.data.rechunk(chunks, method="tasks") if lazy else da.from_array(variable.values, chunks)
    return blocks.to_delayed(optimize_graph=False).reshape(blocks.numblocks[: len(sizes)])


def call(function: Callable[..., Any], *blocks: Delayed) -> Task:
    """Return the task that calls a function on some blocks of arrays.

    Blocks that need no other task, as those of a store, are made inside it. They then never travel between
    workers, and the scheduler has fewer tasks.
    """
    makers = [maker_of(block) for block in blocks]
    return partial(_on_made, function, *makers) if all(makers) else dask.delayed(function)(*blocks)


def maker_of(block: Delayed) -> Any:
    """Return the function that makes a block of an array without any other task, or else None."""
    layer = block.dask.layers.get(block.key[0])
    task = layer.get(block.key) if isinstance(layer, MaterializedLayer) else None
    return task[0] if isinstance(task, tuple) and len(task) == 1 and callable(task[0]) else None


def _on_made(function: Callable[..., Any], *makers: Callable[[], Any]) -> Any:
    return function(*(make() for make in makers))


def together(items: Any) -> Any:
    """Delayed values in nested lists or tuples, as one argument for a delayed call, which receives lists.

    Dask would optimise each one's graph apart. On a cluster, blocks of an array that was rechunked peer to
    peer then silently all come out as the same block.
    """
    if not isinstance(items, list | tuple):
        return items
    return dask.delayed(_listed)(*map(together, items))


def _listed(*items: Any) -> list[Any]:
    return list(items)


@contextmanager
def reporting(listener: Listener) -> Iterator[None]:
    """Call ``listener(label, done, total)`` as the labelled work inside this block goes on."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _inside_task() -> bool:
    """Whether a task is asking. It must not wait for the workers, which may all be waiting likewise."""
    worker = sys.modules.get("distributed.worker")
    return getattr(_thread, "pooled", False) or hasattr(getattr(worker, "thread_state", None), "key")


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

    class OneThread(distributed.WorkerPlugin):
        idempotent = True

        def setup(self, worker: Any) -> None:
            worker.thread_limits = ExitStack()
            worker.thread_limits.enter_context(one_thread())

    client.register_plugin(OneThread(), name="tonguearray-one-thread")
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
    """Keep BLAS and ITK to one thread: Dask is the parallelism, and sums differ with the thread count."""
    with ExitStack() as stack:
        stack.enter_context(_libraries(len(sys.modules)).limit(limits=1))
        if itk := sys.modules.get("SimpleITK"):
            threads = itk.ProcessObject.GetGlobalDefaultNumberOfThreads()
            stack.callback(itk.ProcessObject.SetGlobalDefaultNumberOfThreads, threads)
            itk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
        for name in {ITK_THREADS, "OPENBLAS_NUM_THREADS"} - set(os.environ):  # for what a task imports
            os.environ[name] = "1"
            stack.callback(os.environ.pop, name, None)
        yield


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """The loaded thread pools. Finding them is slow, so it is done again only after an import."""
    return ThreadpoolController()
