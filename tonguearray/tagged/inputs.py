"""Match each subject's tagged movies across the stores, and check that they can be tracked together."""

import re
from collections.abc import Sequence

import numpy as np
import xarray as xr

from tonguearray.cine.stacks import Scan, check_in_step, scans_by_subject
from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.registration.pair import check_alike, check_grid
from tonguearray.tagged.pattern import Tags, described, find_tags
from tonguearray.tagged.strain import own_axes, spanned


def match(stores: Sequence[xr.Dataset], frames: slice) -> dict[str, list[Scan]]:
    """Return each subject's scan in each store. Names may differ by words that mark a store, as ``_h``."""
    words = [[re.split(r"[_. -]+", name) for name in store.subject.values] for store in stores]
    everywhere = set.intersection(*({word for name in listed for word in name} for listed in words))
    plain = [["_".join(w for w in name if w in everywhere) or "subject" for name in each] for each in words]
    subjects = scans_by_subject(stores, plain, len(stores), frames)
    grids = {f"Movie {scan.store + 1} of {name}": scan.grid for name, own in subjects.items() for scan in own}
    for title, grid in grids.items():
        check_grid(grid, title)
    check_alike(grids)
    for name, scans in subjects.items():
        if (fewest := min(len(scan.frames) for scan in scans)) < 2:
            raise InputError(f"Tracking needs two or more frames, but a movie of {name} has {fewest}.")
        check_in_step(name, scans, 1.1)
        _check_planes(name, scans)
    return subjects


def tags_in(name: str, movies: Sequence[tuple[np.ndarray, Grid]]) -> list[list[Tags]]:
    """Return each movie's tags. They must run in as many directions as the tissue can move."""
    tags, grid = [find_tags(*movie) for movie in movies], movies[0][1]
    if not all(tags):
        values, own = movies[number := tags.index([])]
        remedy = "Give tagged movies: strain cannot be measured from an untagged cine."
        if later := [n for n in range(1, min(len(values), 4)) if find_tags(values[n:], own)]:
            remedy = f"They appear {later[0]} later, so move the start on by {later[0]} with --start."
        raise InputError(f"Movie {number + 1} of {name} shows no tags in its first frame. {remedy}")
    if not spanned(tags, np.ones(len(tags), bool), grid):
        ways = ", ".join(sorted({described(each.spacing, each.direction) for some in tags for each in some}))
        remedy = "A volume needs three. Add a stack with the missing tags, or track a single slice."
        if min(grid.shape) == 1:
            remedy = "A single slice needs two. Give a grid-tagged movie, or add one with tags the other way."
        raise InputError(f"The tags of {name} run in too few directions: {ways}. {remedy}")
    return tags


def _check_planes(name: str, scans: Sequence[Scan]) -> None:
    first = scans[0].grid
    for scan in scans[1:] if min(first.shape) == 1 else ():
        tilt = np.linalg.det(own_axes(first).T @ own_axes(scan.grid))
        if abs(tilt) < 0.995 or abs(first.to_index(scan.grid.centre)[first.size.argmin()]) > 0.5:
            raise InputError(
                f"Movie {scan.store + 1} of {name} does not lie in the plane of the first. Give movies of "
                "one and the same slice, or three stacks that cover a volume."
            )
