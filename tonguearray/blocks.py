"""Padded arrays, at the cost of their data.

An array of ``(subject, frame, ...)`` is as long as its longest subject. `spans` cuts only the recorded frames
into blocks, `piece` hands one to a task, and `assembled` makes a lazy array of such blocks. The second
dimension may as well be tokens or samples of sound.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from operator import getitem
from typing import Any, NamedTuple
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakValueDictionary, finalize

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import Delayed

from tonguearray.errors import InputError
from tonguearray.tasks import BLOCK_BYTES, Piece, compute, delayed, inside, task

Box = tuple[slice, ...]  # a start and a stop along every dimension

# Dask gives an array a new name whenever its values change, so an array of this name is still its source.
_sources: WeakValueDictionary[str, "Source"] = WeakValueDictionary()
_seen: WeakKeyDictionary["Source", tuple[pd.Index, Any]] = WeakKeyDictionary()  # its subjects and chunks


class Span(NamedTuple):
    """Frames ``start`` to ``stop`` of one subject, all counted by position."""

    subject: int
    start: int
    stop: int

    @property
    def frames(self) -> slice:
        return slice(self.start, self.stop)


class Row(NamedTuple):
    """One subject of a ``(subject, frame, ...)`` array, by position."""

    array: Any
    subject: int


class Source:
    """An array of which any task can read any part, by indexing it as it would a NumPy array.

    Along the second dimension, all is padding from each subject's ``reach`` on, and reading less than
    ``run`` positions saves nothing.
    """

    shape: Any
    dtype: Any
    reach: Any
    run: int = 1
    exact: Any = False  # whether each reach ends at a value, and not merely after the last
    waits: bool = False  # for other tasks, so that only `piece` can read it

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def piece(self, box: Box) -> Any:
        """Return the values in a box, as an argument for a task."""
        raise NotImplementedError

    def file(self, layout: Any, index: tuple[int, ...]) -> Any:
        """Return a stored file that an array of that layout would have too, if there is one."""
        return None

    def __getitem__(self, key: Any) -> np.ndarray:
        box, rest = _bounded(key, self.shape)
        return self.piece(box).read()[rest]

    def lazy(self, chunks: Any, name: str) -> da.Array:
        """Return the source as a Dask array. Equal names must mean equal values."""
        if not math.prod(self.shape):
            return da.empty(self.shape, dtype=self.dtype, chunks=-1)
        if not self.waits:
            meta = np.empty((0,) * self.ndim, self.dtype)
            return da.from_array(_sources.setdefault(name, self), chunks, name=name, meta=meta)
        padding = cache(partial(da.full, fill_value=fill_of(self.dtype), dtype=self.dtype, chunks=-1))

        def block(*leading: slice) -> da.Array:
            box = _bounded(leading, self.shape)[0]
            if box[1].start >= self.reach[box[0]].max():
                return padding(size_of(box))
            return da.from_delayed(delayed(self.piece(box)), size_of(box), self.dtype)

        rows, runs = _cuts(self.shape[0], chunks[0]), _cuts(self.shape[1], chunks[1])
        array = da.concatenate([da.concatenate([block(row, run) for run in runs], axis=1) for row in rows])
        _sources[array.name] = self
        finalize(array.dask, id, self)  # which keeps the source for as long as the graph is in use
        return array


def source_of(array: Any, *, waiting: bool = False) -> Source | None:
    """Return the source of a variable that is just as `open_store` or `assembled` gave it, or else None.

    One that waits for other tasks cannot be indexed, and is returned only on request.
    """
    data = _data(array)
    source = _sources.get(data.name) if isinstance(data, da.Array) else None
    return source if source and (waiting or not source.waits) else None


def with_source(variable: xr.Variable, subjects: pd.Index) -> Any:
    """Return a ``(subject, ...)`` variable's values, with a source if they are just some subjects of one.

    The subjects' names suggest which rows were selected, and Dask's name for the array proves it.
    """
    data: Any = variable.data
    if source := source_of(data):
        _seen[source] = subjects, data.chunks
        return data
    for name in data.dask.layers:
        if not (source := _sources.get(name)) or source not in _seen or source.shape[1:] != data.shape[1:]:
            continue
        known, chunks = _seen[source]
        rows, whole = known.get_indexer(subjects), xr.Variable(variable.dims, source.lazy(chunks, name))
        ways = (rows, slice(rows[0], rows[-1] + 1), rows[0]) if (np.diff(rows) == 1).all() else (rows,)
        if rows.min() >= 0 and any(whole[way].set_dims(variable.dims).data.name == data.name for way in ways):
            return stacked(data.shape, data.dtype, [Row(whole.data, row) for row in rows.tolist()])
    return data


def lengths(data: xr.Dataset) -> np.ndarray:
    """Count each subject's frames up to the last one that is not padding."""
    if "extent" in data and "length" in data and data["length"].dims == ("subject",):
        recorded = data["frame"].values
        own = {size: np.flatnonzero(recorded < size).max(initial=-1) + 1 for size in set(data.length.values)}
        return np.array([own[size] for size in data.length.values])
    timed = [v for v in data.variables.values() if v.dims[:2] == ("subject", "frame") and v.dtype.kind == "f"]
    found = np.zeros(data.sizes["subject"], int)
    for variable in sorted(timed, key=lambda each: each.size):
        source = source_of(variable, waiting=True)
        if (found < (source.reach if source else data.sizes["frame"])).any():
            found = np.maximum(found, filled_lengths(variable))
    return found


def filled_lengths(array: Any) -> np.ndarray:
    """Count each subject's positions along the second dimension, up to the last that holds a value."""
    data = _data(array)
    if not isinstance(data, da.Array):
        return _last_filled(data, 0)
    if (source := source_of(data)) and source.exact:
        return source.reach.copy()
    found = np.zeros(len(data), int)
    boxes = list(filled_boxes(data, [int(size) for size in data.chunksize]))
    ends = compute([task(_last_filled, piece(data, box), box[1].start) for box in boxes])
    for box, own in zip(boxes, ends, strict=True):
        found[box[0]] = np.maximum(found[box[0]], own)
    return found


def _last_filled(values: np.ndarray, start: int) -> np.ndarray:
    filled = np.asarray(is_filled(values).any(axis=tuple(range(2, values.ndim))))
    filled = np.column_stack([np.ones(len(filled), bool), filled])
    last = filled.shape[1] - 1 - filled[:, ::-1].argmax(axis=1)
    return np.where(last, start + last, 0)


def spans(counts: Iterable[int], *arrays: Any, most: int | None = None) -> list[Span]:
    """Cut each subject's first ``counts`` frames into blocks, in order.

    A block holds a few megabytes of these ``(subject, frame, ...)`` arrays, and at ``most`` so many frames.
    Its length is a power of two, as that of a store's chunks is, and does not depend on other subjects.
    """
    frame = sum(math.prod(array.shape[2:]) * array.dtype.itemsize for array in arrays)
    run = power_of_two(min(BLOCK_BYTES // max(frame, 1), most or BLOCK_BYTES))
    return [
        Span(subject, start, min(start + run, int(count)))
        for subject, count in enumerate(counts)
        for start in range(0, count, run)
    ]


def power_of_two(most: int) -> int:
    """Return the largest power of two up to ``most``, and at least 1."""
    return 1 << max(int(most).bit_length() - 1, 0)


def piece(array: Any, key: Any = ()) -> Any:
    """Return ``array[key]`` as an argument for `task`, or an object for `compute`, without reading it yet.

    ``key`` is a `Span`, which gives ``(frame, ...)``, or positions and slices of the leading dimensions.
    """
    data, key = _data(array), (key.subject, key.frames) if isinstance(key, Span) else key
    if source := source_of(data, waiting=True):
        box, rest = _bounded(key, source.shape)
        around = source.piece(box)
        if isinstance(around, Piece):
            return Piece(partial(_selected, around, rest), around.nbytes)
        return task(getitem, around, rest)
    values = data[key]
    if isinstance(values, da.Array):
        return values.rechunk(-1, method="tasks").to_delayed(optimize_graph=False).item()
    return Piece(partial(np.asarray, values), np.asarray(values).nbytes)


def _selected(around: Piece, key: tuple) -> np.ndarray:
    return around.read()[key]


def filled_boxes(array: Any, size: Sequence[int], step: int = 1) -> Iterator[Box]:
    """Yield the boxes of this size that cover an array, less what its source knows to be padding.

    Along the second dimension a box may stop early, at a multiple of ``step``.
    """
    source, shape = source_of(array, waiting=True), array.shape
    cuts = [_cuts(*pair) for pair in zip(shape, size, strict=True)]
    if source is None or len(shape) < 2:
        yield from itertools.product(*cuts)
        return
    for subjects in cuts[0]:
        reach = min(-(-int(source.reach[subjects].max()) // step) * step, shape[1])
        yield from itertools.product([subjects], _cuts(reach, size[1]), *cuts[2:])


def assembled(shape: Sequence[int], dtype: Any, blocks: Mapping[Span, Any]) -> da.Array:
    """Return a lazy ``(subject, frame, ...)`` array of these blocks, with padding that costs nothing.

    Each block is an array of ``(frame, ...)``, or a task, a piece or a `functools.partial` that gives one
    whenever it is read. Where it is smaller than ``shape`` along the later dimensions, it is padded.
    """
    source = _Assembled(tuple(map(int, shape)), np.dtype(dtype), blocks)
    frame = max(math.prod(shape[2:]) * source.dtype.itemsize, 1)
    run = max(source.run, power_of_two(BLOCK_BYTES // frame))
    chunks = (max(BLOCK_BYTES // (frame * max(shape[1], 1)), 1), run, *shape[2:])
    return source.lazy(chunks, f"assembled-{uuid4().hex}")


def stacked(shape: Sequence[int], dtype: Any, rows: Sequence[Row]) -> da.Array:
    """Return a lazy array of other arrays' subjects, each padded. One whose array is None is all padding."""
    blocks = {}
    for subject, row in enumerate(rows):
        if row.array is not None:
            source = source_of(row.array, waiting=True)
            blocks[Span(subject, 0, int(source.reach[row.subject]) if source else row.array.shape[1])] = row
    return assembled(shape, dtype, blocks)


class _Assembled(Source):
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, blocks: Mapping[Span, Any]) -> None:
        self.shape, self.dtype, self.reach, self.exact = shape, dtype, np.zeros(shape[0], int), True
        self._blocks: dict[int, list[tuple[Span, Any]]] = defaultdict(list)
        for span, block in blocks.items():
            block = Row(block[None], 0) if isinstance(block, np.ndarray) else block
            values = block.array if isinstance(block, Row) else block
            source = source_of(values)
            self.waits |= isinstance(values, Delayed | da.Array) and not source
            self.exact &= bool(source and source.exact)
            self._blocks[span.subject].append((span, inside(block)))
            self.reach[span.subject] = max(self.reach[span.subject], span.stop)
            self.run = max(self.run, 1 if isinstance(block, Row) else int(span.stop - span.start))

    def piece(self, box: Box) -> Any:
        own = []
        for subject in range(box[0].start, box[0].stop):
            for span, block in self._blocks.get(subject, ()):
                shared = span._replace(start=max(span.start, box[1].start), stop=min(span.stop, box[1].stop))
                if shared.start < shared.stop and isinstance(block, Row):  # only this part travels
                    frames = slice(shared.start - span.start, shared.stop - span.start)
                    own.append((shared, piece(block.array, (block.subject, frames))))
                elif shared.start < shared.stop:
                    own.append((span, block))
        made = task(_composed, box, self.dtype, own)
        return (
            made if isinstance(made, Delayed) else Piece(made, math.prod(size_of(box)) * self.dtype.itemsize)
        )

    def file(self, layout: Any, index: tuple[int, ...]) -> Any:
        for _, block in self._blocks.get(index[0], ()) if layout.shard[0] == 1 else ():
            if isinstance(block, Row) and (source := source_of(block.array)):
                return source.file(layout, (block.subject, *index[1:]))
        return None


def _composed(box: Box, dtype: np.dtype, blocks: list[tuple[Span, np.ndarray]]) -> np.ndarray:
    result = np.full(size_of(box), fill_of(dtype), dtype)
    for span, values in blocks:
        if len(values) != span.stop - span.start:
            raise InputError(f"A block has {len(values)} frames where it promised {span.stop - span.start}.")
        values = values[max(box[1].start - span.start, 0) : box[1].stop - span.start, *box[2:]]
        place = result[span.subject - box[0].start, max(span.start - box[1].start, 0) :]
        place[tuple(map(slice, values.shape))] = values
    return result


def padded(arrays: Sequence[Any], shape: Sequence[int] | None = None, dtype: Any = None) -> np.ndarray:
    """Stack small arrays of unequal size in memory, each padded to ``shape``, or else to the largest."""
    arrays = [np.asarray(array) for array in arrays]
    shape = tuple(map(max, zip(*(array.shape for array in arrays), strict=True))) if shape is None else shape
    dtype = np.result_type(*{array.dtype for array in arrays}) if dtype is None else dtype
    result = np.full((len(arrays), *shape), fill_of(dtype), dtype)
    for number, array in enumerate(arrays):
        place: Any = (number, *map(slice, array.shape), ...)
        result[place] = array
    return result


def fill_of(dtype: Any) -> Any:
    """Return what pads values of this type: NaN, empty text, no date, or else 0."""
    kind = np.dtype(dtype).kind
    return "" if kind in "OUT" else np.array({"f": np.nan, "M": "NaT", "m": "NaT"}.get(kind, 0), dtype)[()]


def is_filled(values: np.ndarray) -> np.ndarray:
    """Tell which values differ from padding."""
    return values == values if values.dtype.kind in "fMm" else values != fill_of(values.dtype)


def _data(array: Any) -> Any:
    return array.data if isinstance(array, xr.DataArray | xr.Variable) else array


def _cuts(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, max(step, 1))]


def size_of(box: Box) -> tuple[int, ...]:
    """Return the shape of a box."""
    return tuple(part.stop - part.start for part in box)


def _bounded(key: Any, shape: tuple[int, ...]) -> tuple[Box, tuple]:
    """Split an index into the box around what it selects, and the index that selects that from the box."""
    key = key if isinstance(key, tuple) else (key,)
    box: list[slice] = []
    rest: list[Any] = []
    for part in key:
        if part is None:
            rest.append(None)
        elif isinstance(part, slice):
            chosen = range(shape[len(box)])[part]
            low, high = sorted((chosen[0], chosen[-1])) if chosen else (0, -1)
            box.append(slice(low, high + 1))
            rest.append(slice(None, None, chosen.step))
        elif isinstance(part, int):
            place = range(shape[len(box)])[part]
            box.append(slice(place, place + 1))
            rest.append(0)
        else:
            whole = range(shape[len(box)])
            places = np.array([whole[each] for each in np.ravel(part)], int).reshape(np.shape(part))
            low, high = (int(places.min()), int(places.max())) if places.size else (0, -1)
            box.append(slice(low, high + 1))
            rest.append(places - low if places.ndim else 0)
    return (*box, *(slice(0, size) for size in shape[len(box) :])), (*rest, ...)
