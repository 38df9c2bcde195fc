"""The contour paper's experiments, in its own measure of error (landmarks included); and speed.

``python -m benchmarks.contours`` runs all but ``uneven`` and ``scale``; name parts to run only those.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

import tonguearray as ta
from benchmarks.common import cpu_time
from benchmarks.contours_data import (
    LANDMARKS,
    SPEAKERS,
    band,
    distance,
    drawn,
    fans,
    gappy,
    miss,
    own_model,
    prepared,
    qin,
    reference,
    show,
    split,
    with_mean,
)
from tonguearray.blocks import Span, assembled
from tonguearray.contours.core.gaps import spline_imputed


def fitting(methods=("rbf", "paper", "linear")) -> list[dict]:
    """Error in mm on the qin speaker."""
    train, test = split(qin())
    ta.contours.fit(gappy(train[:20], 0.3, LANDMARKS))  # compile
    rows = []
    for landmarks, share in ((LANDMARKS, 0.0), (LANDMARKS, 0.6), ([1, 7, 13, 19], 0.0)):
        row, traced = {"landmarks": landmarks, "missing": f"{share:.0%}"}, gappy(train, share, landmarks)
        for method in methods:
            start = time.process_time()
            model = ta.contours.fit(traced, landmarks=landmarks, method=method)
            row |= {"CPU s": time.process_time() - start} if method == "rbf" else {}
            row[method] = miss(model, test)
        row["rbf, predicted points only"] = row["rbf"] * 24 / (24 - len(landmarks))
        rows.append(row)
    return rows


def real_gaps(speakers=SPEAKERS) -> list[dict]:
    """Coretta's fan splines as they come, with default landmarks: error in mm on other recordings."""
    rows = []
    for speaker in speakers:
        contour = fans(speaker).contour[0].dropna("frame", how="all")
        train, test = split(contour)
        model, seen = ta.contours.fit(train), (contour.notnull().mean(["frame", "space"]) >= 0.9).values
        predicted = ta.contours.predict(model, test).contour
        errors = {"well-seen points": distance(predicted[:, seen], test[:, seen])}
        rows.append({"speaker": speaker, "landmarks": model["landmarks"].values.tolist()} | errors)
    return rows


def adaptation(speakers=SPEAKERS, draws=5, methods=("regularised", "paper")) -> list[dict]:
    """The qin model adapted with 60% of the other points missing: mm above the speaker's own model."""
    rows = []
    for speaker in speakers:
        train, test = split(prepared(speaker))
        row = {"speaker": speaker, "own model": miss(own_model(speaker), test)}
        for count in (5, 10, 30):
            for method in methods if count > 5 else methods[:1]:
                samples = [drawn(train, count, seed) for seed in range(draws)]
                errors = [miss(ta.contours.adapt(reference(), few, method=method), test) for few in samples]
                average = np.median if method == "paper" else np.mean  # it is now and then off by metres
                row[f"{method}, {count}"] = float(average(errors)) - row["own model"]
        row["CPU s, 30"] = cpu_time(lambda few=samples[0]: ta.contours.adapt(reference(), few))[1]
        rows.append(row)
    return with_mean(rows)


def error_bars(speakers=("qin", *SPEAKERS)) -> list[dict]:
    """Coverage (%) of the 95% band, and r between sd and error."""
    rows = []
    for speaker in speakers:
        train, test = split(prepared(speaker))
        models = {
            "own": own_model(speaker),
            "own, 30": ta.contours.fit(drawn(train, 30, 0), landmarks=LANDMARKS),
        }
        if speaker != "qin":
            models |= {f"adapted, {n}": ta.contours.adapt(reference(), drawn(train, n, 0)) for n in (10, 30)}
        row = {"speaker": speaker}
        for name, model in models.items():
            row[f"{name}: %"], row[f"{name}: r"] = band(ta.contours.predict(model, test), test, LANDMARKS)
        rows.append(row)
    return rows


def filling(speakers=("qin", *SPEAKERS)) -> list[dict]:
    """A hidden run of 8: error over a cubic spline's at the 15 interior places, and in mm at the ends."""
    rows = []
    for speaker in speakers:
        test, ours, spline, covered = split(prepared(speaker))[1], [], [], []
        for start in range(17):
            traced, run = test.copy(), slice(start, start + 8)
            traced[:, run] = np.nan
            result = ta.contours.fill(own_model(speaker), traced)
            ours.append(distance(result.contour[:, run], test[:, run]))
            spline.append(distance(spline_imputed(traced.values)[:, run], test[:, run]))
            covered.append(band(result, test, np.delete(np.arange(24), run))[0])
        inside = {
            "interior": sum(ours[1:-1]) / sum(spline[1:-1]),
            "worst place": max(np.divide(ours, spline)),
        }
        ends = {"tip, mm": ours[0], "root, mm": ours[-1], "band, %": float(np.mean(covered))}
        rows.append({"speaker": speaker} | inside | ends)
    return rows


def pooling() -> list[dict]:
    """Error in mm after adapting to 10 contours: from the qin model, and from the other seven speakers'."""
    rows = []
    for speaker in SPEAKERS:
        others = [prepared(name).reset_coords(drop=True) for name in SPEAKERS if name != speaker]
        pooled = ta.contours.fit(xr.concat(others, "subject", join="outer"), landmarks=LANDMARKS)
        train, test = split(prepared(speaker))
        row = {"speaker": speaker}
        for name, model in (("qin", reference()), ("pooled", pooled)):
            row[name] = float(
                np.mean([miss(ta.contours.adapt(model, drawn(train, 10, s)), test) for s in range(5)])
            )
        rows.append(row)
    return [{name: float(np.mean([row[name] for row in rows])) for name in ("qin", "pooled")}]


def speed() -> list[dict]:
    """CPU seconds of a whole fit on qin, beside scikit-learn's search over the same model, grid and folds."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    class Features(Nystroem):
        """Gaussians on centres that are given, which spares the peer k-means; and the linear term."""

        def fit(self, inputs, y=None):
            return super().fit(centres)

        def transform(self, inputs):
            return np.hstack([10 * inputs, super().transform(inputs)])

    train, test = split(qin())
    fits = [cpu_time(lambda: ta.contours.fit(train, landmarks=LANDMARKS)) for _ in range(3)]
    model, ours = fits[0][0], min(seconds for _, seconds in fits)
    inputs, tested = (
        (part.values[:, LANDMARKS].reshape(-1, 6) - model["origin"].values) @ model["metric"].values
        for part in (train, test)
    )
    centres = model["centres"].values
    grid = {
        "features__gamma": 0.5 / model["cv_width"].values ** 2,
        "ridge__alpha": model["cv_penalty"].values,
    }
    search = GridSearchCV(make_pipeline(Features(n_components=len(centres)), Ridge()), grid, cv=5)
    peer = min(
        cpu_time(lambda: search.fit(inputs, train.values.reshape(len(train), -1)))[1] for _ in range(3)
    )
    errors = miss(model, test), distance(search.predict(tested).reshape(test.shape), test)
    return [
        {"program": name, "CPU s": seconds, "ratio": seconds / ours, "error, mm": error}
        for name, seconds, error in zip(("tonguearray", "scikit-learn"), (ours, peer), errors, strict=True)
    ]


def uneven(subjects=100, frames=150) -> list[dict]:
    """CPU seconds from store to store. In the uneven corpus one subject is 30 times as long as the others.
    The even one has as many subjects and frames."""
    total = frames * (subjects + 29)
    made = ta.phantom.contour_cohort(1, frames=30 * frames, gaps="runs", keep=LANDMARKS)
    model = ta.contours.fit(made, landmarks=LANDMARKS, centres=50)
    sources = {"contour": made["contour"][0], "position": ta.phantom.contour_sensors(made)["position"][0]}
    jobs = {
        "prepare": lambda stores: ta.contours.prepare(stores["contour"]),
        "fit": lambda stores: ta.contours.fit(stores["contour"], landmarks=LANDMARKS, centres=50),
        "predict": lambda stores: ta.contours.predict(model, stores["contour"]),
        "fill": lambda stores: ta.contours.fill(model, stores["contour"]),
        "from_ema": lambda stores: ta.contours.from_ema(stores["position"]),
        "measure": lambda stores: ta.measures.measure(stores["contour"]),
    }
    corpora = {"even": [total // subjects] * subjects, "uneven": [30 * frames] + [frames] * (subjects - 1)}
    rows = {name: {"job": name} for name in jobs}
    with tempfile.TemporaryDirectory() as folder:
        for corpus, counts in {"warm-up": [frames] * 2, **corpora}.items():
            stores = {}
            for (name, array), kind in zip(sources.items(), ("contours", "ema"), strict=True):
                blocks = {Span(n, 0, count): array.values[:count] for n, count in enumerate(counts)}
                values = assembled((len(counts), max(counts), *array.shape[1:]), "float32", blocks)
                coords = {"subject": [f"s{n}" for n in range(len(counts))], "frame": range(max(counts))}
                coords |= {dim: array[dim].values for dim in ("point", "space")}
                data = xr.Dataset({name: (list(coords), values)}, coords, {"kind": kind})
                stores[name] = ta.write_store(data, Path(folder, f"{corpus}-{name}"))
            for name, job in jobs.items():
                start = time.process_time()
                ta.write_store(job(stores), Path(folder, f"{corpus}-{name}.zarr"))
                rows[name] |= {corpus: time.process_time() - start} if corpus in corpora else {}
    return [row | {"ratio": row["uneven"] / row["even"]} for row in rows.values()]


def scale() -> list[dict]:
    """Store to store through the command line, on the phantom, 2 threads. Needs 4 GB of disk, and Unix."""
    made = ta.phantom.contour_cohort(1, frames=20_000, gaps="runs", keep=LANDMARKS)[["contour"]]
    made = made.reset_coords(drop=True).astype("float32")

    def repeated(dataset: xr.Dataset, times: int) -> xr.Dataset:
        contour = da.tile(da.from_array(dataset["contour"].values), (1, times, 1, 1))
        coords = dict(dataset.coords) | {"frame": np.arange(contour.shape[1])}
        return xr.Dataset({"contour": (dataset["contour"].dims, contour)}, coords, {"kind": "contours"})

    jobs = {
        "fit, 1,000,000 frames": "fit train.zarr --landmarks 1,8,18 -o model.zarr",
        "predict, 10,000,000 frames": "predict model.zarr landmarks.zarr -o out.zarr",
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        ta.write_store(repeated(made, 50), Path(folder, "train.zarr"))
        ta.write_store(repeated(made.sel(point=LANDMARKS), 500), Path(folder, "landmarks.zarr"))
        for name, arguments in jobs.items():
            command = [sys.executable, "-m", "tonguearray", "contours", *arguments.split()]
            environment = os.environ | {"DASK_NUM_WORKERS": "2"}
            child = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
            _, child.returncode, usage = os.wait4(child.pid, 0)
            assert child.returncode == 0
            megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
            rows.append({"job": name, "CPU s": usage.ru_utime + usage.ru_stime, "peak MB": megabytes})
    return rows


if __name__ == "__main__":
    show([fitting, real_gaps, adaptation, error_bars, filling, pooling, speed], on_request=[uneven, scale])
