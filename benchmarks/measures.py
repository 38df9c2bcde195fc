"""Measures against published values, known truth and clicked landmarks, and their speed."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.fft import dct

import tonguearray as ta
from benchmarks.common import DATA, cpu_time, table
from tonguearray.grid import grid_of

GAPS = ("lip_aperture", "tip_degree", "body_degree", "root_degree", "velum_opening")


def as_contours(curves: np.ndarray) -> xr.Dataset:
    """One subject's contours, from ``(frame, point, 2)``."""
    coords = {"subject": ["A"], "frame": np.arange(len(curves)), "point": np.arange(curves.shape[1])}
    contour = ("subject", "frame", "point", "space"), curves[None]
    return xr.Dataset({"contour": contour}, coords | {"space": ["x", "y"]}, {"kind": "contours"})


def dawson(data: Path = DATA) -> tuple[np.ndarray, pd.DataFrame]:
    """Dawson, Tiede and Whalen's contours, tip first with y up, and the authors' values for them."""
    folder = data / "contours/dawson"
    values = pd.read_csv(folder / "reference_values.csv")
    files = {name: np.loadtxt(folder / f"01_FC_{name}.csv", delimiter=",") for name in set(values["symbol"])}
    curves = [files[row.symbol][::-1, 2 * row.repetition :][:, :2] for row in values.itertuples()]
    return np.array(curves) * [0.25, -0.25], values


def published() -> None:
    curves, values = dawson()
    found = ta.measures.measure(as_contours(curves)).isel(subject=0)
    errors = {
        "MCI": found["mci"].values / values["mci"] - 1,
        "first Fourier modulus": found["fourier_modulus"].values[:, 0] / values["mod_1"] - 1,
    }
    rows = [
        {"measure": name, "median error (%)": 100 * each.abs().median(), "worst (%)": 100 * each.abs().max()}
        for name, each in errors.items()
    ]
    table(
        [
            *rows,
            {"measure": "NINFL", "the same, of 48": int((found["ninfl"].values == values["ninfl"]).sum())},
        ]
    )


def arcs() -> None:
    """Arcs of a circle of 35 mm, and of an ellipse of 45 by 30 mm."""
    rows, fine = [], np.linspace(0.4, 2.9, 100_001)
    for name, (wide, high) in {"circle": (35, 35), "ellipse": (45, 30)}.items():
        length = np.hypot(np.diff(wide * np.cos(fine)), np.diff(high * np.sin(fine))).sum()
        turn = np.ptp(np.unwrap(np.arctan2(high * np.cos(fine), -wide * np.sin(fine))))
        for points in (8, 11, 24, 100):
            angles = np.linspace(fine[0], fine[-1], points)
            curve = np.column_stack([wide * np.cos(angles), high * np.sin(angles)])
            found = ta.measures.measure(as_contours(curve[None]), root_height=high / 2).squeeze()
            rows.append(
                {
                    "curve": name,
                    "points": points,
                    "length (%)": 100 * (found["length"].item() / length - 1),
                    "MCI (%)": 100 * (found["mci"].item() / turn - 1),
                    "highest point (mm)": float(np.hypot(found["highest_x"], found["highest_y"] - high)),
                    "root (mm)": found["root_advancement"].item() + wide * 0.75**0.5,
                }
            )
    table(rows)


def gaps() -> None:
    rows = []
    for pixels in (68, 84, 136):
        cine = ta.phantom.airway_study(4, pixels=pixels, seed=1)
        for name, given in {"edge shares": cine, "whole pixels": cine.drop_vars("tissue")}.items():
            found = ta.measures.measure(given)
            errors = {gap: float(np.sqrt(((found[gap] - cine[f"true_{gap}"]) ** 2).mean())) for gap in GAPS}
            rows.append({"pixel (mm)": 200 / pixels, "RMS error (mm) from": name} | errors)
    table(rows)


def clicked_aperture(cine: xr.Dataset) -> np.ndarray:
    """The distance between the lips' landmarks. Clicks over 25 mm from their median are slips."""
    clicks = pd.read_csv(DATA / "mri/speech/359/landmarks.csv")
    medians = clicks.groupby(["subject", "point"])[["y", "z"]].transform("median")
    clicks = clicks[np.hypot(*(clicks[["y", "z"]] - medians).to_numpy().T) <= 25]
    points = clicks.set_index(["subject", "frame", "point"])[["y", "z"]].to_xarray().to_dataarray()
    points = points.reindex(subject=cine["subject"].values, frame=cine["frame"].values)
    return np.hypot(*(points.sel(point="UL") - points.sel(point="LL")).values)


def noise_ceiling(series: np.ndarray) -> float:
    """The r that a perfect measure would reach, if the top quarter of the spectrum is the clicks' noise."""
    whole = pd.Series(series).interpolate(limit_area="inside").dropna().to_numpy()
    power = dct(whole, norm="ortho")[1:] ** 2
    return float(np.sqrt(1 - power[-len(power) // 4 :].mean() / power.mean()))


def model_tracing(atlas: xr.Dataset, frame: int, folder: Path) -> xr.DataArray:
    """Nobody has traced this atlas, so its one frame is model-labelled from other speakers' tracings."""
    source, names = DATA / "mri/speech/391", ["F4", "F5", "M1", "M4", "M5"]
    images, masks = {"atlas": np.nan_to_num(atlas["image"].values)}, {}
    for name in names:
        images[name] = ta.io.read_cine(source / f"{name}.nii.gz")["image"].values[0, 15:27]
        masks[name] = ta.io.read_cine(source / f"{name}_regions.nii.gz")["image"].values[0, 15:27]
    spacing = {name: [200 / 68, 200 / 68, 5] for name in images} | {"atlas": grid_of(atlas).spacing[::-1]}
    cine = ta.io.cine_from_arrays(images, masks=masks, spacing=spacing, frame_rate=23.18)
    labels = ta.cine.segment(cine, folder / "tracing")["mask"].sel(subject="atlas").values
    like = ta.volume(atlas.sel(frame=frame))
    return like.copy(data=labels[frame][*map(slice, like.shape)])


def lips() -> None:
    cine = ta.io.read_cine(DATA / "mri/speech/359/cohort.csv").compute()
    clicked = clicked_aperture(cine)
    rows = {"the clicks' noise allows": [noise_ceiling(own) for own in clicked]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        atlas = ta.atlas.build(cine, folder / "atlas")
        for frame in (atlas.sizes["frame"] // 3, 2 * atlas.sizes["frame"] // 3):
            tracing = model_tracing(atlas, frame, folder / f"{frame}")
            masked = ta.atlas.trace(atlas, tracing, folder / f"masked{frame}", frame=frame, cine=cine)
            found = ta.measures.measure(masked)["lip_aperture"].values
            pairs = zip(found, clicked, strict=True)
            rows[f"atlas frame {frame} traced"] = [pd.Series(a).corr(pd.Series(b)) for a, b in pairs]
    names = cine["subject"].values
    table([{"r": row, **dict(zip(names, rs, strict=True)), "mean": np.mean(rs)} for row, rs in rows.items()])


def speed() -> None:
    curves = dawson()[0].astype(np.float32)
    many = np.resize(curves, (100_000, *curves.shape[1:]))
    movie = ta.phantom.airway_study(1, frames=50, pixels=84).isel(frame=np.arange(3000) % 50)
    movie = movie.assign_coords(frame=np.arange(3000)).assign(length=movie["length"] * 60)
    ema = ta.phantom.gesture_study(10, repeats=30)
    predicted = as_contours(many[:10_000, ::4])
    jobs = {
        "contours of 25 points": (ta.measures.measure, as_contours(many[:, ::4].copy()), 100_000),
        "contours of 100 points": (ta.measures.measure, as_contours(many), 100_000),
        "with error bars": (
            ta.measures.measure,
            predicted.assign(sd=xr.ones_like(predicted["contour"])),
            10_000,
        ),
        "MRI frames of 84 x 84": (ta.measures.measure, movie, 3000),
        "EMA samples of 4 sensors": (ta.measures.measure, ema, ema["time"].size),
    }
    rows = []
    for name, (job, data, count) in jobs.items():
        job(data.isel(subject=[0], frame=slice(200)))
        seconds = cpu_time(lambda job=job, data=data: job(data))[1]
        rows.append({"what": name, "count": count, "CPU s": seconds, "a second": count / seconds})
    table(rows)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (published, arcs, gaps, lips, speed)}
    for part in sys.argv[1:] or parts:
        parts[part]()
