"""Write contour and EMA files to a store, with a record of how they were read."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import xarray as xr

from tonguearray.io.file_names import FilePath, Paths
from tonguearray.io.options import Options, settings_of, takes_options
from tonguearray.io.traces.contours import gather_contours
from tonguearray.io.traces.ema import gather_ema
from tonguearray.io.traces.gather import Gathered
from tonguearray.store import fingerprint, provenance, staging


@takes_options("contours")
def import_contours(
    paths: Paths, url: FilePath, *, overwrite: bool = False, **options: Any
) -> tuple[xr.Dataset, dict[str, str]]:
    """Write what `read_contours` reads to a store, with only one file in memory at a time.

    Parameters
    ----------
    paths
        As for `read_contours`.
    url
        The store to write: a folder, a ``.zip`` file or an ``s3://`` address.
    overwrite
        Replace an earlier store of contours, once the new one is whole.
    **options

    Returns
    -------
    contours : xarray.Dataset
        The store, opened.
    facts : dict
        For each subject, a line on its frames, recordings, missing points, palate and sound.

    Examples
    --------
    >>> _ = ta.io.write_csv(ta.io.long_table(ta.phantom.contour_cohort(1, frames=5)), "traces.csv")
    >>> ta.io.import_contours("traces.csv", "traces.zarr")[0].sizes["frame"]
    5
    """
    return _stored(gather_contours, "contours", paths, url, overwrite, options)


@takes_options("ema")
def import_ema(
    paths: Paths, url: FilePath, *, overwrite: bool = False, **options: Any
) -> tuple[xr.Dataset, dict[str, str]]:
    """Write what `read_ema` reads to a store.

    Parameters
    ----------
    paths, url, overwrite
        As for `import_contours`.
    **options

    Returns
    -------
    tuple
        The opened store, and a line on each subject.

    Examples
    --------
    >>> with open("ann.csv", "w") as file:
    ...     print("time,TT_x,TT_y", "0.00,-12,2", "0.01,-11,4", sep="\\n", file=file)
    >>> ta.io.import_ema("ann.csv", "ema.zarr")[1]
    {'ann': '2 frames in 1 recording, 0% of points missing'}
    """
    return _stored(gather_ema, "ema", paths, url, overwrite, options)


def _stored(
    gather: Callable[..., Gathered], kind: str, paths: Any, url: FilePath, overwrite: bool, options: dict
) -> Gathered:
    with (
        staging(url, overwrite=overwrite, kind=kind) as stage,
        TemporaryDirectory(dir=stage.parts.folder) as shelf,
    ):
        dataset, facts = gather(paths, Options(**options), Path(shelf).absolute())
        return stage.seal(dataset.assign_attrs(provenance(settings_of(options), fingerprint(dataset)))), facts
