"""`measure`: pick the measures that suit a dataset, and gather them with its times and labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.measures.filters import CUTOFF
from tonguearray.measures.kinematics import measure_ema
from tonguearray.schema import KINDS, validate
from tonguearray.store import fingerprint, provenance

_OPTIONS = {
    "contours": {"root_height"},
    "ema": {"cutoff", "lips"},
    "cine": {"marks", "regions", "root_height"},
    "atlas": {"marks", "regions", "root_height"},
}
_SURFACE_POINTS = 16  # more would follow the pixels' steps, which add to curvature
_LABEL_DIMS = {"subject", "frame", "interval", "event"}


def measure(
    data: xr.Dataset,
    *,
    root_height: float | None = None,
    cutoff: float | None = None,
    lips: Sequence[str] | None = None,
    marks: pd.DataFrame | None = None,
    regions: Mapping[str, int | Sequence[int]] | None = None,
) -> xr.Dataset:
    """Take the measures that speech papers report, in every frame. docs/measures.md defines each one.

    Parameters
    ----------
    data
        Contours, EMA, or a cine or atlas with masks. Masks of the three regions around the airway give the
        vocal tract's measures. Masks of the tongue alone give those of its contour.
    root_height
        Contours: the height in mm at which the root is measured. By default, one that suits each subject.
    cutoff
        EMA: the low-pass filter's cutoff, by default 20 Hz. ``inf`` leaves the tracks unfiltered.
    lips
        EMA: the upper and the lower lip's sensors, if they are not called something like UL and LL.
    marks
        MRI: points that correct what is found automatically, as from ``ta.io.read_marks``. They may be
        called lips, tip, body, root and larynx. Marks on one subject serve the others too.
    regions
        MRI: which labels make up the "lower", "upper" and "rear" region. Needed for more than three labels.

    Returns
    -------
    xarray.Dataset
        Of kind ``measures``, with the data's times, annotations and covariates, but not its sound.

        - Contours: ``length``, ``highest_x``, ``highest_y``, ``root_advancement``, ``curvature``, ``mci``,
          ``ninfl``, ``fourier_real``, ``fourier_imaginary``, ``fourier_modulus`` and ``predicted_share``.
          With a palate, ``constriction_degree`` and ``constriction_place``. With ``sd``, error bars such
          as ``mci_sd``.
        - EMA: ``position``, ``velocity``, ``speed``, ``lip_aperture`` and ``palate_distance``.
        - MRI: ``airway``, ``lip_aperture``, ``velum_opening``, and ``tip_degree``, ``tip_place`` and the
          same for ``body`` and ``root``.

    Examples
    --------
    >>> measures = ta.measures.measure(ta.phantom.contour_cohort(2, frames=20))
    >>> measures["mci"].dims
    ('subject', 'frame')
    """
    data = validate(data)
    kind = data.attrs["kind"]
    if kind not in _OPTIONS:
        advice = " Measure its source, and take tokens of the measures." * (kind == "tokens")
        raise InputError(f"Measures are taken from contours, EMA, a cine or an atlas, not {kind}.{advice}")
    given = {"root_height": root_height, "cutoff": cutoff, "lips": lips, "marks": marks, "regions": regions}
    if unused := {name for name, value in given.items() if value is not None} - _OPTIONS[kind]:
        raise InputError(f"The option {min(unused)} does not apply to {kind}. Leave it out.")
    settings = {name: given[name] for name in sorted(_OPTIONS[kind])}
    if kind == "ema":
        cutoff = CUTOFF if cutoff is None else cutoff
        settings["cutoff"] = cutoff if np.isfinite(cutoff) else None
        result = _of_ema(data, cutoff, lips)
    elif kind == "contours":
        result = _of_contours(data, root_height)
    else:
        result = _of_images(data, marks, regions, root_height)
    if marks is not None:
        settings["marks"] = marks.to_dict("list")
    result.attrs |= {"kind": "measures", "source_kind": kind}
    return validate(result.assign_attrs(provenance(settings, fingerprint(data))))


def _of_contours(contours: xr.Dataset, root_height: float | None) -> xr.Dataset:
    from tonguearray.measures.shape import HARMONICS, POINTS, measure_contours

    found = measure_contours(contours, root_height)
    result = _gathered(contours, found, along=np.linspace(0, 1, POINTS), harmonic=HARMONICS)
    shares = result["predicted_share"].values
    predicted = np.nanmean(shares) if (shares > 0).any() else 0
    rests_on = (
        f"contours of which {predicted:.0%} was predicted. Predictions are smoother than tongues, so compare "
        "their MCI and NINFL only with those of other predictions"
    )
    return result.assign_attrs(rests_on=rests_on if predicted else "traced contours")


def _of_ema(ema: xr.Dataset, cutoff: float, lips: Sequence[str] | None) -> xr.Dataset:
    found = measure_ema(ema, cutoff, lips)
    result = _gathered(ema, found, point=ema["point"].values, space=ema["space"].values)
    filtered = np.isfinite(cutoff) and result["speed"].notnull().any()
    return result.assign_attrs(rests_on=f"sensors filtered at {cutoff:g} Hz" if filtered else "raw sensors")


def _of_images(
    data: xr.Dataset,
    marks: pd.DataFrame | None,
    regions: Mapping[str, int | Sequence[int]] | None,
    root_height: float | None,
) -> xr.Dataset:
    from tonguearray.cine import surface_contours
    from tonguearray.cine.from_atlas import NAME, mean_speaker
    from tonguearray.cine.movies import survey
    from tonguearray.measures.gridlines import LINES, ZONES
    from tonguearray.measures.regions import WHAT_TO_TRACE
    from tonguearray.measures.tract import measure_tract

    cine = data
    if data.attrs["kind"] == "atlas":
        if "mask" not in data:
            raise InputError(
                "The atlas has no masks. Trace one of its frames, and give that to `atlas trace`."
            )
        cine, marks = mean_speaker(data), None if marks is None else marks.assign(subject=NAME)
    # The images serve only to find the midsagittal plane, so a single slice's need not be read.
    movies = survey(cine.assign(image=cine["mask"]) if cine.sizes["x"] == 1 and "mask" in cine else cine)
    if regions is None and np.any([movie.labels.any(axis=0) for movie in movies], axis=0).sum() < 3:
        try:
            contours = surface_contours(cine, marks=marks, points=_SURFACE_POINTS)
        except InputError as error:
            raise InputError(f"{error} That gives the tongue's shape. {WHAT_TO_TRACE}") from error
        surfaces = _of_contours(contours, root_height)
        return surfaces.assign(_gathered(cine, [{}])).assign_attrs(rests_on="the tongue's surface in masks")
    if root_height is not None:
        raise InputError("The option root_height applies to the tongue's contour, not to the vocal tract.")
    coords = {"along": np.linspace(0, 1, LINES), "zone": [*ZONES], "space": ["x", "y"]}
    result = _gathered(cine, measure_tract(cine, movies, marks, regions), **coords)
    edges = "with edges from the images" if "tissue" in cine else "of whole pixels"
    return result.assign_attrs(rests_on=f"masks {edges}")


def _gathered(data: xr.Dataset, subjects: Any, **coords: Any) -> xr.Dataset:
    """The subjects' measures, beside whatever describes the data's subjects and frames."""
    declared, source = KINDS["measures"].variables, KINDS[data.attrs["kind"]].variables
    kept = [
        name
        for name, variable in data.variables.items()
        if set(variable.dims) <= _LABEL_DIMS
        and (name in data.coords or name not in source or {"interval", "event"} & set(variable.dims))
    ]
    whole = isinstance(subjects, dict)
    found = {name: (declared[name].dims, own) for name, own in subjects.items()} if whole else {}
    for name, like in () if whole else max(subjects, key=len).items():
        each = [own[name] if own else np.full_like(like, np.nan) for own in subjects]
        found[name] = declared[name].dims, np.stack(each, dtype=np.float32)
    labels = data[kept].drop_attrs(deep=False)
    if clash := set(kept) & {*found, *coords}:
        labels = labels.rename({name: f"given_{name}" for name in clash})
    return labels.assign(found).assign_coords(coords)
