"""What would be lost if one store replaced another."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from tonguearray.blocks import Box, filled_boxes, is_filled, piece, source_of
from tonguearray.schema.measures import ALIGNED
from tonguearray.store.arrays import StoredArray
from tonguearray.store.reading import open_store
from tonguearray.tasks import compute, task


def first_loss(old_url: str, new_url: str) -> str | None:
    """Name something that the old store holds and the new one does not. Filling a gap loses nothing."""
    old, new = open_store(old_url).drop_vars(ALIGNED, errors="ignore"), open_store(new_url)
    for dim, labels in old.indexes.items():
        if (lost := labels.difference(new.indexes.get(dim, []), sort=False)).size:
            return f"its {dim} {lost.tolist()[0]!r}"
    for name, variable in old.variables.items():
        if name not in new.variables or new.variables[name].dims != variable.dims:
            return f"its {name}"
    if shorter := [dim for dim, size in old.sizes.items() if new.sizes[dim] < size]:
        return f"a part along {shorter[0]}"
    places = {dim: _places(old, new, str(dim)) for dim in old.dims}
    names, tasks = [], []
    for name, before in old.variables.items():
        after = new.variables[name]
        if moved := {dim: places[dim] for dim in before.dims if not isinstance(places[dim], slice)}:
            after = after.isel(moved)
        for box in _differing(before, after):
            names.append(name)
            tasks.append(task(_changed, piece(before, box), piece(after, box)))
    changed = compute(tasks, label="Comparing")
    return next((f"values of its {name}" for name, lost in zip(names, changed, strict=True) if lost), None)


def _places(old: xr.Dataset, new: xr.Dataset, dim: str) -> slice | np.ndarray:
    """Find where the old positions along a dimension lie in the new store."""
    size = old.sizes[dim]
    if dim not in old.indexes or new.indexes[dim][:size].equals(old.indexes[dim]):
        return slice(size)
    return new.indexes[dim].get_indexer(old.indexes[dim])


def _differing(old: xr.Variable, new: xr.Variable) -> Iterator[Box]:
    """Yield the boxes of the old variable's files, less those that the new store has just as they were."""
    before, after = source_of(old), source_of(new)
    if not isinstance(before, StoredArray):
        yield from filled_boxes(old, old.shape)
        return
    for index, entry in before.entries.items():
        if not (after and (same := after.file(before.layout, index)) and same.entry == entry):
            yield before.layout.box(index)


def _changed(old: np.ndarray, new: np.ndarray) -> bool:
    """Tell whether any value differs, other than those that stand for "not measured"."""
    given = is_filled(old)
    if new.dtype.kind == "O" != old.dtype.kind:  # merging turns a covariate into text if another lab's is
        old = old.astype(str).astype(object)
    return bool(np.any(given & (old != new)))
