"""Apply a function to contours one run of frames at a time, lazily if they are lazy.

A run has a fixed place and length, and sees some frames of the runs beside it. So the result does not depend
on how the input was chunked, on the other subjects, or on the number of workers.
"""

import math
from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from tonguearray.blocks import assembled, fill_of, filled_lengths, piece
from tonguearray.contours.core import inputs
from tonguearray.tasks import compute, task

_MARGIN = 256  # frames: enough to learn from, for a subject's last run, which may be a single frame


class Run(NamedTuple):
    """Some frames of one subject, margins included. Names are empty and times are NaN if not known."""

    subject: str
    values: np.ndarray
    time: np.ndarray
    recording: np.ndarray
    session: np.ndarray


Job = Callable[[Run], Sequence[np.ndarray]]
Output = tuple[dict[str, int], Any]  # the sizes of a frame's result, and its type


def over_runs(jobs: Sequence[Job], array: xr.DataArray, outputs: Sequence[Output]) -> list[xr.Variable]:
    """Return the outputs of each subject's job for ``(..., point, space)`` positions. Padding is skipped."""
    leading = sorted(array.dims[:-2], key=lambda dim: {"subject": 0, "frame": 2}.get(str(dim), 1))
    sizes = {dim: array.sizes[dim] for dim in leading}
    table = sizes.get("subject", 1), math.prod(n for dim, n in sizes.items() if dim != "subject")

    def tabled(variable: xr.Variable, tail: Sequence[Any] = ()) -> Any:
        data = variable.set_dims(sizes | {dim: variable.sizes[dim] for dim in tail}).data
        return data.reshape(*table, *data.shape[len(sizes) :])

    time = array.coords.get("time")
    time = time if time is not None and time.dtype.kind in "fiu" else xr.DataArray(np.nan)
    recording = array.coords.get("recording", inputs.UNNAMED)
    labels = [tabled(label.variable) for label in (time, recording, inputs.sessions(array))]
    values, names, tasks = tabled(array.variable, array.dims[-2:]), inputs.subjects(array), {}
    counts = inputs.reach(values)
    for span in inputs.blocks(values, math.prod(outputs[0][0].values())):
        wide = slice(max(span.start - _MARGIN, 0), min(span.stop + _MARGIN, counts[span.subject]))
        pieces = [piece(source, (span.subject, wide)) for source in (values, *labels)]
        own = range(span.start - wide.start, span.stop - wide.start)
        tasks[span] = task(_run, jobs[span.subject], names[span.subject], own, outputs, *pieces)
    done = {} if array.chunks else dict(zip(tasks, compute([*tasks.values()]), strict=True))
    variables = []
    for number, (tail, dtype) in enumerate(outputs):
        blocks = {span: done[span][number] if done else task(getitem, tasks[span], number) for span in tasks}
        data = inputs.like(array, assembled((*table, *tail.values()), dtype, blocks))
        whole = xr.Variable([*sizes, *tail], data.reshape((*sizes.values(), *tail.values())))
        variables.append(whole.transpose(*array.dims[:-2], ...))
    return variables


def _run(job: Job, subject: str, own: range, outputs: Sequence[Output], *arrays: Any) -> list[np.ndarray]:
    """``own`` counts the run's frames within the arrays, which have its margins too."""
    results = [np.full((len(own), *tail.values()), fill_of(dtype), dtype) for tail, dtype in outputs]
    count = filled_lengths(arrays[0][None])[0]
    if count > own.start:
        values, time, recording, session = (each[:count] for each in arrays)
        found = job(Run(subject, values, time.astype(float), recording.astype(object), session))
        for result, part in zip(results, found, strict=True):
            result[: count - own.start] = part[own.start : own.stop]
    return results
