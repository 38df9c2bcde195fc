"""Write contour and EMA files to a store, with a record of how they were read."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from tonguearray.curves import collapsed
from tonguearray.io.options import settings_of, takes_options
from tonguearray.io.tables import FilePath
from tonguearray.io.traces.contours import read_contours
from tonguearray.io.traces.ema import read_ema
from tonguearray.store import fingerprint, open_store, provenance, staging


@takes_options("contours")
def import_contours(
    paths: FilePath | Iterable[FilePath], url: FilePath, *, overwrite: bool = False, **options: Any
) -> tuple[xr.Dataset, dict[str, str]]:
    """Write what `read_contours` reads to a store.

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
    return _stored(read_contours, "contours", paths, url, overwrite, options)


@takes_options("ema")
def import_ema(
    paths: FilePath | Iterable[FilePath], url: FilePath, *, overwrite: bool = False, **options: Any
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
    return _stored(read_ema, "ema", paths, url, overwrite, options)


def read_bite_plane(given: FilePath | float, subjects: Sequence[str]) -> float | xr.Dataset:
    """Read a bite plane for `ta.contours.prepare`.

    Parameters
    ----------
    given
        Its rise towards the lips in degrees, or a file or store with a trace of it for each subject.
    subjects
        The subjects that it is for. A lone subject's file need not name the subject.

    Returns
    -------
    float or xarray.Dataset
        The angle, or the traces.

    Examples
    --------
    >>> ta.io.read_bite_plane("12.5", ["ann"])
    12.5
    """
    try:
        return float(str(given))
    except ValueError:
        source = str(given)
    traces = read_contours(source) if Path(source).is_file() else open_store(source, kind="contours")
    return (
        traces.assign_coords(subject=[*subjects]) if len(subjects) == traces.sizes["subject"] == 1 else traces
    )


def _stored(
    read: Callable[..., xr.Dataset], kind: str, paths: Any, url: FilePath, overwrite: bool, options: dict
) -> tuple[xr.Dataset, dict[str, str]]:
    with staging(url, overwrite=overwrite, kind=kind) as stage:
        dataset = read(paths, **options)
        stored = stage.seal(dataset.assign_attrs(provenance(settings_of(options), fingerprint(dataset))))
    return stored, {name: _facts(dataset.sel(subject=name)) for name in dataset["subject"].values}


def _facts(own: xr.Dataset) -> str:
    main = "contour" if "contour" in own else "position"
    real = own["recording"].values != ""
    missing, count = own[main][..., 0].isnull().values[real], len(set(own["recording"].values[real]))
    facts = [f"{real.sum():,} frames in {count} recording{'s' * (count > 1)}"]
    facts.append(f"{missing.mean():.0%} of points missing")
    if main == "contour" and (specks := collapsed(own[main].values).sum()):
        facts.append(f"{specks} collapsed splines ('contours prepare' drops them)")
    if "palate" in own and own["palate"].notnull().any():
        facts.append("a palate")
    if "audio_count" in own and (takes := int((own["audio_count"] > 0).sum())):
        facts.append(f"sound for {takes}")
    return ", ".join(facts)
