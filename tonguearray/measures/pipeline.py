"""`measure`: pick the measures that suit a dataset, and gather them with its times and labels."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import Span, assembled, filled_lengths, piece
from tonguearray.cine.surface import contours_of, small_in_memory
from tonguearray.errors import InputError
from tonguearray.measures.brightness import measure_brightness, read_discs
from tonguearray.measures.filters import CUTOFF
from tonguearray.measures.kinematics import kinematics
from tonguearray.schema import KINDS, validate
from tonguearray.schema.cine import DOUBTS
from tonguearray.store import fingerprint, provenance
from tonguearray.tasks import compute

AnyRegions: TypeAlias = Mapping[str, int | Sequence[int]] | pd.DataFrame | str | os.PathLike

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
    regions: AnyRegions | None = None,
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
        MRI: which labels make up the "lower", "upper" and "rear" region, if there are more than three.
        Any other names, such as ``{"velum": 4}``, give the brightness where those labels were traced. So
        does a table of discs, or its file, which needs no mask: its columns are ``region``, ``x``, ``y``,
        ``z`` (LPS mm), ``radius`` and, unless a disc serves everyone, ``subject``.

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
          same for ``body`` and ``root``, with `segment`'s ``confidence``. The velum and the root are NaN for
          a speaker whose tracing was ``borrowed``.
        - Regions of interest: ``brightness`` and ``relative_brightness``.

    Examples
    --------
    >>> measures = ta.measures.measure(ta.phantom.contour_cohort(2, frames=20))
    >>> measures["mci"].dims
    ('subject', 'frame')
    """
    data = validate(data)
    kind = data.attrs["kind"]
    if kind not in _OPTIONS:
        advice = " Measure its source, and take tokens of the measures." if kind == "tokens" else ""
        raise InputError(f"Measures are taken from contours, EMA, a cine or an atlas, not {kind}.{advice}")
    if isinstance(regions, str | os.PathLike):
        regions = read_discs(regions)
    given = {"root_height": root_height, "cutoff": cutoff, "lips": lips, "marks": marks, "regions": regions}
    if unused := {name for name, value in given.items() if value is not None} - _OPTIONS[kind]:
        raise InputError(f"The option {min(unused)} does not apply to {kind}. Leave it out.")
    settings = {name: given[name] for name in sorted(_OPTIONS[kind])}
    if kind == "ema":
        cutoff = CUTOFF if cutoff is None else cutoff
        settings["cutoff"] = cutoff if np.isfinite(cutoff) else None
        result = _of_ema(data, cutoff, lips).assign_attrs(cutoff_given=int(given["cutoff"] is not None))
    elif kind == "contours":
        result = _of_contours(data, root_height)
    else:
        result = _of_images(data, marks, regions, root_height)
    settings |= {name: own.to_dict("list") for name, own in given.items() if isinstance(own, pd.DataFrame)}
    result.attrs |= {name: data.attrs[name] for name in ("template",) if name in data.attrs}
    result.attrs |= {"kind": "measures", "source_kind": kind}
    return validate(small_in_memory(result).assign_attrs(provenance(settings, fingerprint(data))))


def _of_contours(contours: xr.Dataset, root_height: float | None) -> xr.Dataset:
    from tonguearray.measures.shape import HARMONICS, POINTS, measure_contours

    blocks, heights = measure_contours(contours, root_height)
    result = _gathered(contours, blocks, heights, along=np.linspace(0, 1, POINTS), harmonic=HARMONICS)
    shares = np.concatenate([own["predicted_share"] for own in blocks.values()])
    predicted = np.nansum(shares, dtype=float) / max(np.isfinite(shares).sum(), 1)
    rests_on = (
        f"contours of which {predicted:.0%} was predicted. Predictions are smoother than tongues, so compare "
        "their MCI and NINFL only with those of other predictions"
    )
    return result.assign_attrs(rests_on=rests_on if predicted else "traced contours")


def _of_ema(ema: xr.Dataset, cutoff: float, lips: Sequence[str] | None) -> xr.Dataset:
    result = _gathered(
        ema, kinematics(ema, cutoff, lips), {}, point=ema["point"].values, space=ema["space"].values
    )
    filtered = np.isfinite(cutoff) and "time" in ema and filled_lengths(ema["time"]).any()
    return result.assign_attrs(rests_on=f"sensors filtered at {cutoff:g} Hz" if filtered else "raw sensors")


def _of_images(
    data: xr.Dataset, marks: pd.DataFrame | None, regions: Any, root_height: float | None
) -> xr.Dataset:
    from tonguearray.cine.from_atlas import NAME, mean_speaker
    from tonguearray.cine.gridlines import LINES, ZONES
    from tonguearray.cine.regions import NAMES, WHAT_TO_TRACE, Masks
    from tonguearray.measures.tract import measure_tract

    cine = data
    if data.attrs["kind"] == "atlas":
        cine, marks = mean_speaker(data), None if marks is None else marks.assign(subject=NAME)
    if isinstance(regions, pd.DataFrame) or not (regions is None or set(regions) & set(NAMES)):
        if marks is not None or root_height is not None:
            raise InputError("Brightness in regions takes neither marks nor root_height. Leave them out.")
        names, found = measure_brightness(cine, regions)
        return _gathered(cine, found, {}, region=names).assign_attrs(rests_on="brightness in fixed regions")
    if regions is not None and set(regions) != set(NAMES):
        raise InputError(f"Name the labels of lower, upper and rear, not of {', '.join(regions)}.")
    if cine is not data and "mask" not in data:
        raise InputError("The atlas has no masks. Trace one of its frames, and give that to `atlas trace`.")
    masks = Masks(cine)
    doubts = {name: cine[name].variable for name in DOUBTS if name in cine}
    if regions is None and len(masks.labels) < len(NAMES):
        try:
            contours = contours_of(masks, marks, _SURFACE_POINTS, None)
        except InputError as error:
            raise InputError(f"{error} That gives the tongue's shape. {WHAT_TO_TRACE}") from error
        surfaces = _of_contours(contours, root_height).assign(_gathered(cine, {}, {})).assign(doubts)
        return surfaces.assign_attrs(rests_on="the tongue's surface in masks")
    if root_height is not None:
        raise InputError("The option root_height applies to the tongue's contour, not to the vocal tract.")
    coords = {"along": np.linspace(0, 1, LINES), "zone": [*ZONES], "space": ["x", "y"]}
    blocks, whole = measure_tract(masks, marks, regions)
    result = _gathered(cine, blocks, whole, **coords).assign(doubts)
    coarse = "masks of whole pixels, whose gaps seldom close. Run `segment` to take edges from the images"
    return result.assign_attrs(rests_on="masks with edges from the images" if "tissue" in cine else coarse)


def _gathered(data: xr.Dataset, blocks: Mapping[Span, dict], whole: dict, **coords: Any) -> xr.Dataset:
    """The frames' measures and those of ``whole`` subjects, beside whatever describes subjects and frames.

    Each of the ``blocks`` holds a run of frames, as values or as tasks. They stay lazy if the data is.
    """
    sizes, found = dict(data.sizes), {}
    sizes |= {dim: len(each) for dim, each in coords.items()}
    declared, source = KINDS["measures"].variables, KINDS[data.attrs["kind"]].variables
    for name in next(iter(blocks.values()), ()):
        shape = [sizes[dim] for dim in declared[name].dims]
        found[name] = assembled(shape, np.float32, {span: own[name] for span, own in blocks.items()})
    if not any(data[name].chunks for name in ("contour", "position", "image") if name in data):
        found = dict(zip(found, compute([*map(piece, found.values())]), strict=True))
    found |= {name: np.asarray(own, np.float32) for name, own in whole.items()}
    kept = [
        name
        for name, variable in data.variables.items()
        if set(variable.dims) <= _LABEL_DIMS
        and (name in data.coords or name not in source or {"interval", "event"} & set(variable.dims))
    ]
    labels = data[kept].drop_attrs(deep=False)
    if clash := set(kept) & {*found, *coords}:
        labels = labels.rename({name: f"given_{name}" for name in clash})
    return labels.assign({name: (declared[name].dims, own) for name, own in found.items()}).assign_coords(
        coords
    )
