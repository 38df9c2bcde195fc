"""The page of a landmark-to-contour model: what it predicts, and how well."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from tonguearray.contours.model.dataset import from_dataset
from tonguearray.report.pages.section import Section
from tonguearray.report.pages.traces import draw_prediction
from tonguearray.report.style import BLUE, COLOURS, GREY, RED, checked, legend, panels, whole_ticks
from tonguearray.schema import require

_CROSS_VALIDATION = "Mean distance over predicted points on held-out recordings, for each setting tried."


def model_sections(model: xr.Dataset) -> Iterator[Section]:
    """Yield what the model predicts, and how well."""
    if finding := _headline(model):
        yield Section(
            "Error",
            finding=finding,
            table=partial(_sensor_errors, model) if "sensor_error" in model else None,
        )
    note = "The landmarks are moved 2 SD each way along their main directions, and the model gives the rest."
    linear = model.sizes["feature"] == 1 + model.sizes["axis"]
    if linear or ("centres" in model and "width" in model):
        yield Section("Predictions", note, partial(model_predictions, model))
    yield Section("Error along the tongue", figure=partial(error_along_tongue, model))
    if "cv_error" in model:
        yield Section("Cross-validation", _CROSS_VALIDATION, partial(cross_validation, model))


def _headline(model: xr.Dataset) -> str:
    error = model.attrs.get("held_out_error")
    if error is None or not np.isfinite(error):
        return ""
    if "sensor_error" in model:
        return f"{error:.2f} mm, the mean distance from a hidden sensor to the contour."
    if "paper_error" not in model.attrs:  # as in a model that version 0.1.0 fitted
        return f"{error:.2f} mm, the mean distance on held-out recordings, landmarks included."
    return f"{error:.2f} mm, the mean distance over predicted points on held-out recordings."


def _sensor_errors(model: xr.Dataset) -> pd.DataFrame:
    return pd.DataFrame({"sensor": model["sensor"].values, "error (mm)": model["sensor_error"].values})


def model_predictions(model: xr.Dataset) -> Figure:
    """Draw the contours that a model predicts as its landmarks move 2 SD along their main directions.

    Parameters
    ----------
    model
        The result of ``ta.contours.fit`` or ``ta.contours.adapt``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> model = ta.open_store("model.zarr")
    >>> ta.report.model_predictions(model).savefig("model-predictions.pdf")
    """
    fitted = from_dataset(model)
    variances, directions = np.linalg.eigh(fitted.covariance[np.ix_(fitted.given, fitted.given)])
    steps = (directions * np.sqrt(variances.clip(0))).T[::-1][:3]
    shares = [step @ step / variances.sum() for step in steps]
    titles = [f"Direction {number}: {share:.0%} of variance" for number, share in enumerate(shares, 1)]
    figure, found = panels(titles, height=3.0)
    for axes, step in zip(found, steps, strict=True):
        known = np.full((2, fitted.mean.size), np.nan)
        known[:, fitted.given] = fitted.mean.ravel()[fitted.given] + np.outer([-2, 2], step)
        for contour, variance in zip(*fitted.complete(known.reshape(2, *fitted.mean.shape)), strict=True):
            draw_prediction(axes, contour[:, :2], variance[:, :2] ** 0.5, fitted.landmarks, "landmarks")
        axes.plot(*fitted.mean.T[:2], ":", color=GREY, label="mean contour")
    return legend(figure)


def error_along_tongue(model: xr.Dataset) -> Figure:
    """Draw each point's expected RMS error in mm, beside that of always guessing the mean contour.

    Parameters
    ----------
    model
        The result of ``ta.contours.fit`` or ``ta.contours.adapt``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> model = ta.open_store("model.zarr")
    >>> ta.report.error_along_tongue(model).savefig("error-along-tongue.pdf")
    """
    model = checked(model, "contour-model")
    points, variance = model["point"].values, model["variance"].values
    error = np.sqrt(variance.sum(axis=1))
    spread = np.sqrt(np.diag(model["covariance"]).reshape(variance.shape).sum(axis=1))
    given = np.isin(points, model["landmarks"])
    figure, (axes,) = panels(1, height=3.4)
    axes.plot(points, error, "o-", color=BLUE, markersize=3, label="the model")
    axes.plot(points, np.where(np.isnan(error), np.nan, spread), color=GREY, label="the mean contour alone")
    axes.plot(points[given], error[given], "o", color=RED, clip_on=False, label="landmarks")
    axes.set(xlabel="point, from tip to root", ylabel="RMS error (mm)", ylim=(0, None))
    whole_ticks(axes)
    return legend(figure)


def cross_validation(model: xr.Dataset) -> Figure:
    """Draw the held-out error against the penalty, for each width of the Gaussians that was tried.

    Parameters
    ----------
    model
        The result of ``ta.contours.fit``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> model = ta.open_store("model.zarr")
    >>> ta.report.cross_validation(model).savefig("cross-validation.pdf")
    """
    require(model, "cv_error")
    errors = model["cv_error"].to_pandas()
    figure, (axes,) = panels(1, height=3.4)
    axes.set_prop_cycle(color=COLOURS)
    lines = axes.plot(errors.columns, errors.T, "o-", markersize=3)
    best = errors.stack().idxmin()
    lines += axes.plot(best[1], errors.loc[best], "o", color="black", fillstyle="none", markersize=11)
    axes.set(xscale="log", xlabel="penalty λ", ylabel="held-out error (mm)")
    widths = [f"width {width:g}" if np.isfinite(width) else "linear" for width in errors.index]
    return legend(figure, zip([*widths, f"chosen: {errors.loc[best]:.2f} mm"], lines, strict=True))
