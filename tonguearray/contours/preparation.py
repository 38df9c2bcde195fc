"""Traced contours made ready for a model: cleaned, turned to the bite plane, and evenly resampled."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import xarray as xr

from tonguearray import curves, io
from tonguearray.blocks import Span, assembled, lengths, padded, piece
from tonguearray.contours.core.geometry import with_polar
from tonguearray.contours.core.inputs import like
from tonguearray.errors import InputError
from tonguearray.schema import validate
from tonguearray.store import fingerprint, open_store, provenance
from tonguearray.store.merging import joined
from tonguearray.tasks import compute, inside, task

_MAX_POINTS = 1000


def prepare(
    contours: xr.Dataset | Sequence[xr.Dataset],
    *,
    points: int | None = 24,
    span: tuple[int, int] | Literal["usual"] | None = None,
    smooth: bool = True,
    min_confidence: float = 0.0,
    bite_plane: float | xr.Dataset | str | Path | None = None,
    polar: bool = False,
    origin: tuple[float, float] | None = None,
) -> xr.Dataset:
    """Clean traced contours, and give them evenly spaced points. What was not traced stays NaN.

    Parameters
    ----------
    contours
        A ``contours`` dataset, or several with different subjects, whose point counts may differ.
    points
        How many points, at equal arc length. None keeps the points as they are.
    span
        The first and last ``point`` to keep. By default, all that was traced. ``"usual"`` keeps only the
        stretch that nearly every frame of the subject has.
    smooth
        Whether new points lie on a cubic spline through the old ones, or on straight segments.
    min_confidence
        Points of lower ``confidence``, from 0 to 1, become missing.
    bite_plane
        The angle in degrees by which the bite plane rises towards the lips, or traces of it by subject:
        a ``contours`` dataset, a store or a file. Contours and palates turn about (0, 0) until it is level.
    polar
        Add each point's ``radius`` (mm) and ``angle`` (radians from forward towards up) about ``origin``.
    origin
        The polar origin before any turning. By default it is where the rays of the subject's fan meet.

    Returns
    -------
    Dataset
        The same frames, with what was dropped as NaN. For each subject it counts the ``unsure_points``,
        ``stray_points`` and ``collapsed_splines``, and gives ``first_point`` and ``last_point`` of the span.
        Times, labels, tiers, sound, markers, ``sd``, ``filled`` and the fan's ``origin`` are kept.

    Examples
    --------
    >>> traced = ta.phantom.contour_cohort(1, frames=10, points=42)
    >>> ta.contours.prepare(traced).contour.shape
    (1, 10, 24, 2)
    """
    given = [contours] if isinstance(contours, xr.Dataset) else contours
    datasets = [validate(dataset, "contours") for dataset in given]
    _check(datasets, points, min_confidence)
    angles = _bite_angles(bite_plane, datasets)

    def steps(own: xr.Dataset) -> xr.Dataset:
        own = _with_origin(_clean(own, min_confidence), origin, needed=polar)
        own = _resample(_cut(own, span, points), points, smooth, whole=span is None)
        own = _turn(own, angles[own["subject"].item()])
        return with_polar(own) if polar else own

    parts = [_each_subject(dataset, steps, resampled=points is not None) for dataset in datasets]
    if len(counts := {part.sizes["point"] for part in parts}) > 1:
        raise InputError(
            f"The stores have {' and '.join(map(str, sorted(counts)))} points, but a store has one "
            "point count. Resample them with 'tonguearray contours prepare STORE... --points 24 -o OUT'."
        )
    settings: dict = {"points": points, "span": span, "min_confidence": min_confidence, "origin": origin}
    settings |= {"smooth": smooth, "bite_plane": angles}
    record = provenance(settings, " ".join(map(fingerprint, datasets)))
    result = joined(parts) if len(parts) > 1 else parts[0]
    return validate(result.drop_attrs(deep=False).assign_attrs(record), "contours")


def _check(datasets: list[xr.Dataset], points: int | None, min_confidence: float) -> None:
    if points is not None and not 2 <= points <= _MAX_POINTS:
        raise InputError(f"--points must be from 2 to {_MAX_POINTS}, not {points}.")
    if not 0 <= min_confidence <= 1:
        raise InputError(f"--min-confidence must be from 0 to 1, not {min_confidence}. For 50%, give 0.5.")
    if min_confidence and not any("confidence" in dataset for dataset in datasets):
        raise InputError(
            "These contours have no confidences. Leave out --min-confidence, or export them too."
        )
    if len({dataset.sizes["space"] for dataset in datasets}) != 1:
        raise InputError("Give one or more stores, whose points are all 2D or all 3D.")
    names = [name for dataset in datasets for name in dataset["subject"].values]
    if repeated := [name for name in set(names) if names.count(name) > 1]:
        raise InputError(
            f"Subject {min(repeated)!r} is in two of the stores. Import its files together, which "
            "checks that they share a coordinate frame, or under two names with --subject."
        )


def _each_subject(dataset: xr.Dataset, steps: Callable, *, resampled: bool) -> xr.Dataset:
    """Prepare each subject's points in a task of its own, without its padding. The rest stays as it is."""
    dataset, tasks = dataset.drop_vars(["radius", "angle"], errors="ignore"), []
    moved = {
        name: array.variable.set_dims({"subject": dataset.sizes["subject"], **array.sizes})
        for name, array in dataset.data_vars.items()
        if {"point", "space"} & set(array.dims)
    }
    for number, (name, count) in enumerate(zip(dataset["subject"].values, lengths(dataset), strict=True)):
        frames = number, slice(max(count, 1))
        arrays = {
            key: (v.dims[1:], piece(v, frames if v.dims[1] == "frame" else number), v.attrs)
            for key, v in moved.items()
        }
        own = task(xr.Dataset, arrays, {"subject": name, "point": dataset["point"].values})
        tasks.append(task(steps, inside(own)))
    subjects = compute(tasks, label="Preparing contours")
    # Unless they were resampled, subjects may have been cut to different stretches.
    labels = np.unique(np.concatenate([own["point"].values for own in subjects]))
    subjects = [own.reindex(point=labels, fill_value={"filled": False}, copy=False) for own in subjects]
    rest = dataset.drop_vars(moved)
    result = rest.drop_dims("point").assign_coords(point=labels) if resampled else rest.sel(point=labels)
    for key, first in {key: array for own in subjects for key, array in own.data_vars.items()}.items():
        rows = [own[key].values if key in own else np.full(first.shape, np.nan) for own in subjects]
        if first.dims[:1] == ("frame",):
            blocks = {Span(number, 0, len(row)): row for number, row in enumerate(rows)}
            shape = *dataset["contour"].shape[:2], *first.shape[1:]
            values = like(dataset["contour"], assembled(shape, first.dtype, blocks))
        else:
            values = padded(rows)
        result[key] = ("subject", *first.dims), values, first.attrs
    return result


def _clean(own: xr.Dataset, min_confidence: float) -> xr.Dataset:
    values = own["contour"].values.copy()
    unsure = curves.present(values) & (np.asarray(own.get("confidence", 1)) < min_confidence)
    collapsed = curves.collapsed(values)
    values[collapsed] = np.nan
    stray = curves.stray_ends(values)
    values[unsure | stray] = np.nan
    if not curves.present(values).any():
        raise InputError(
            f"No point of {own['subject'].item()!r} is left. Lower --min-confidence, or leave it out."
        )
    own = own.assign(contour=(own["contour"].dims, values), collapsed_splines=collapsed.sum())
    return own.assign(unsure_points=unsure.sum(), stray_points=(stray & ~unsure).sum())


def _with_origin(own: xr.Dataset, origin: tuple[float, float] | None, *, needed: bool) -> xr.Dataset:
    """Record the origin of the ultrasound fan, which can no longer be found once points are resampled."""
    if origin is None and "origin" in own and own["origin"].notnull().any():
        return own
    fan = curves.find_fan(own["contour"].values) if origin is None else None
    if (place := fan.origin if fan else origin) is not None:
        return own.assign(origin=("space", [*place, 0.0][: own.sizes["space"]]))
    if needed:
        raise InputError(
            f"The points of {own['subject'].item()!r} lie on no fan. Give the polar origin: --origin X Y."
        )
    return own


def _cut(own: xr.Dataset, span: tuple[int, int] | str | None, points: int | None) -> xr.Dataset:
    labels, values = own["point"].values, own["contour"].values
    if span is None:
        first, last = labels[list(curves.traced_span(values)) if points else [0, -1]]
    elif isinstance(span, str) and span == "usual":
        first, last = labels[list(curves.usual_span(values))]
    elif len(span) == 2 and np.isin(span, labels).all() and np.less(*span):
        first, last = span[0], span[1]
    else:
        raise InputError(
            f"--span must be two rising point numbers from {labels[0]} to {labels[-1]}, not {span}."
        )
    if points and first == last:
        raise InputError(f"{own['subject'].item()!r} has no run of points that is usually seen. Give --span.")
    return own.sel(point=slice(first, last)).assign(first_point=first, last_point=last)


def _resample(own: xr.Dataset, points: int | None, smooth: bool, whole: bool) -> xr.Dataset:
    """Move the contour to evenly spaced points, along with what is known about each point."""
    if points is None:
        return own
    places = curves.even_places(own["contour"].values, points)
    if whole:
        places = curves.onto_trace(places, curves.present(own["contour"].values))
    result = own.drop_dims("point").assign_coords(point=np.arange(points))
    for name in ("contour", "sd", "confidence", "surprise", "filled"):
        if name in own:
            values = curves.at_places(own[name].values, places, smooth=smooth and name == "contour")
            result[name] = own[name].dims, values > 0 if name == "filled" else values
    return result


def _bite_angles(bite_plane: float | xr.Dataset | str | Path | None, datasets: list[xr.Dataset]) -> dict:
    """Return the slope of each subject's bite plane in degrees: as given, or from their traces of it."""
    speakers = {
        name: speaker
        for each in datasets
        for name, speaker in zip(
            each["subject"].values, each.get("speaker", each["subject"]).values, strict=True
        )
    }
    if isinstance(bite_plane, str | Path):
        path = bite_plane
        bite_plane = io.read_contours(path) if Path(path).is_file() else open_store(path, kind="contours")
        if len(speakers) == bite_plane.sizes["subject"] == 1:  # a lone subject's need not name the subject
            bite_plane = bite_plane.assign_coords(subject=[*speakers])
    if isinstance(bite_plane, xr.Dataset):
        return {name: _traced_angle(bite_plane, [name, speaker]) for name, speaker in speakers.items()}
    if not abs(bite_plane or 0) <= 90:
        raise InputError(f"--bite-plane must be from -90 to 90 degrees, not {bite_plane}.")
    return dict.fromkeys(speakers, float(bite_plane or 0))


def _traced_angle(bite_plane: xr.Dataset, names: list[str]) -> float:
    """Return the median direction of the traces under the first of these names that has any."""
    traced = list(bite_plane["subject"].values)
    name = next((name for name in names if name in traced), None)
    if name is None:
        raise InputError(
            f"There is no bite plane for {names[0]!r}, only for {', '.join(traced)}. Add its trace."
        )
    traces = bite_plane["contour"].sel(subject=name).values[..., :2]
    traces = np.where(curves.stray_ends(traces)[..., None], np.nan, traces)
    first, last = curves.ends(traces)
    traces = traces[np.linalg.norm(first - last, axis=1) > 0]
    if not traces.size:
        raise InputError(f"The bite plane of {name!r} has fewer than two points. Trace it again.")
    x, y = np.moveaxis(np.nan_to_num(traces - np.nanmean(traces, axis=1, keepdims=True)), -1, 0)
    return float(np.degrees(np.median(np.arctan2(2 * (x * y).sum(axis=1), (x * x - y * y).sum(axis=1)) / 2)))


def _turn(own: xr.Dataset, degrees: float) -> xr.Dataset:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn = np.array([[cos, -sin], [sin, cos]])
    for name, array in own.data_vars.items() if degrees else ():
        if array.dims[-1:] == ("space",):
            values = array.values.copy()
            flat = values[..., :2]
            flat[:] = np.sqrt(flat**2 @ turn**2) if name == "sd" else flat @ turn
            own = own.assign({name: array.copy(data=values)})
    return own
