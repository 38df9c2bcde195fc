"""Masks for every speaker, from regions that are traced once on the atlas."""

import os

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.atlas.core.reading import position_of
from tonguearray.atlas.maps import transform
from tonguearray.cine.added import Tracing, read_tracing, with_masks
from tonguearray.cine.from_atlas import mean_speaker
from tonguearray.cine.marks import checked_marks
from tonguearray.cine.movies import own_grid
from tonguearray.cine.segmentation import segment
from tonguearray.errors import InputError
from tonguearray.grid import grid_of, on_grid
from tonguearray.schema import require, validate
from tonguearray.schema.cine import DOUBTS

Tracings = dict[int, np.ndarray]  # labels (z, y, x) by the position of their frame

_OF_EARLIER_MASKS = ["mask", "has_mask", "tissue", "mark", "mark_position", *DOUBTS]


def trace(
    atlas: xr.Dataset,
    tracing: Tracing,
    url: str | os.PathLike,
    *,
    frame: int | None = None,
    cine: xr.Dataset | None = None,
    marks: pd.DataFrame | None = None,
    overwrite: bool = False,
) -> xr.Dataset:
    """Give every frame of every speaker a mask, from a tracing of one frame of their atlas.

    The atlas's maps carry the tracing to the matching frame of each speaker. From there, ``ta.cine.segment``
    fits it to the speaker's own edges and follows it through the movie. The speakers' tracings count as
    ``borrowed``, until you add one of their own.

    Parameters
    ----------
    atlas
        An atlas.
    tracing
        Labels on the atlas's voxels: a volume, or a file that holds one volume or all the atlas's frames.
    url
        Where to write the store.
    frame
        The atlas frame that was traced, if the tracing is one volume.
    cine
        The speakers' movies. Any masks that they have are left out of the result. By default, the atlas's own
        mean movie gets the masks, as the one subject "atlas".
    marks
        Points on the traced frame, for ``ta.measures.measure``. They are carried to each speaker as well.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        The ``cine`` store, opened, with a ``mask`` in every frame that has an image.

    Examples
    --------
    >>> atlas = ta.open_store("atlas.zarr")
    >>> tracing = ta.volume(atlas.sel(frame=0), "mask")
    >>> traced = ta.atlas.trace(atlas, tracing, "traced.zarr", frame=0, cine=ta.open_store("cine.zarr"))
    >>> bool(traced.has_mask.all())
    True
    """
    atlas = validate(atlas, "atlas")
    position = None if frame is None else position_of(atlas, frame)
    tracings = read_tracing(tracing, grid_of(atlas), atlas.sizes["frame"], position)
    points = None if marks is None else checked_marks(marks).groupby("point")[["x", "y", "z"]].mean()
    if cine is None:
        cine, seeds, carried = mean_speaker(atlas), [tracings], [points]
    else:
        cine = validate(cine, "cine")
        seeds, carried = _in_speakers(atlas, cine, tracings, points)
    plain = cine.drop_vars(_OF_EARLIER_MASKS, errors="ignore")
    seeded = with_masks(plain, dict(enumerate(seeds)), traced=seeds[0] is tracings)
    if points is not None:
        positions = [np.full(points.shape, np.nan) if own is None else own for own in carried]
        seeded = seeded.assign(mark_position=(("subject", "mark", "component"), np.array(positions)))
        seeded = seeded.assign_coords(mark=points.index.to_numpy(object))
    return segment(seeded, url, overwrite=overwrite)


def _in_speakers(
    atlas: xr.Dataset, cine: xr.Dataset, tracings: Tracings, points: pd.DataFrame | None
) -> tuple[list[Tracings], list]:
    """Each speaker's tracings and marks. One whom the atlas lacks gets none, and `segment` finds theirs."""
    require(atlas, "source_frame", "included")
    seeds: list[Tracings] = [{} for _ in range(cine.sizes["subject"])]
    carried: list = [None] * len(seeds)
    for n, name in enumerate(cine["subject"].values):
        if name not in atlas["subject"].values:
            continue
        grid, own = own_grid(cine, n), atlas[["source_frame", "included"]].sel(subject=name).compute()
        for position, labels in tracings.items():
            shown = np.flatnonzero(cine["frame"].values == np.rint(own["source_frame"].values[position]))
            if not (len(shown) and own["included"].values[position]):
                continue
            to_speaker = transform(atlas, name, atlas["frame"].values[position].item())
            onto = on_grid(np.zeros(grid.shape, np.uint8), grid)
            seed = to_speaker.inverse.resample(on_grid(labels, grid_of(atlas)), labels=True, onto=onto)
            seeds[n][int(shown[0])] = seed.values
            if points is not None and carried[n] is None:
                carried[n] = to_speaker.map_points(points.to_numpy())
    if not any(seed.any() for own in seeds for seed in own.values()):
        raise InputError("The traced frame shows none of these subjects. Give the cine that built the atlas.")
    return seeds, carried
