"""Contour models on tracings as they really come: cut short, mistyped, mistracked, or of someone else.

``python -m benchmarks.contours_tracings`` runs all the parts; name some to run only those.
"""

import tempfile
from itertools import permutations
from pathlib import Path
from unittest import mock

import numpy as np
import xarray as xr
from scipy.ndimage import median_filter

import tonguearray as ta
from benchmarks.contours_data import (
    LANDMARKS,
    SPEAKERS,
    band,
    distance,
    fans,
    gappy,
    miss,
    own_model,
    prepared,
    reference,
    show,
    split,
    tracked_model,
    tracked_speakers,
    with_mean,
)
from tonguearray import curves
from tonguearray.contours.training import slips as screening


def kept(speakers=SPEAKERS) -> list[dict]:
    """Percent of each speaker's traced points that lie within 2 mm of the prepared contour."""
    rows = []
    for speaker in speakers:
        traced, row = fans(speaker).contour.values[0], {"speaker": speaker}
        for name, span in (("default", None), ("usual span", "usual")):
            contour = ta.contours.prepare(fans(speaker), span=span).contour.values[0]
            away = np.linalg.norm(curves.nearest(contour, traced)[1], axis=-1)
            row[f"{name}, %"] = 100 * float((away[curves.present(traced)] < 2).mean())
        rows.append(row)
    return rows


def bends(speakers=SPEAKERS) -> list[dict]:
    """The median NINFL of fan splines: as traced, after `prepare`, and if resampled to 100 points first."""
    rows = []
    for speaker in speakers:
        traced = fans(speaker).isel(frame=slice(None, None, 3))
        forms = {"traced": traced} | {f"{n} points": ta.contours.prepare(traced, points=n) for n in (24, 100)}
        medians = {
            name: float(ta.measures.measure(data)["ninfl"].compute().median()) for name, data in forms.items()
        }
        rows.append({"speaker": speaker} | medians)
    return rows


def spoilt(contour: xr.DataArray, slip: str) -> xr.DataArray:
    values = contour.values.copy()
    if slip == "decimal point":
        values[5, 8, 0] *= 1000
    elif slip == "0 at the root":
        values[::5, -4:] = 0
    elif slip != "clean":
        values[np.random.default_rng(0).random(values.shape[:2]) < 0.02] = float(slip)
    return contour.copy(data=values)


def slips() -> list[dict]:
    """Error with a slip in the training array, over the error without: of a fit to 600 contours, and of an
    adaptation to 30. The slips are one lost decimal point, 2% of points written as 0 or as -999, and the
    last four points of every fifth frame written as 0."""
    rows = []
    for speaker in ("qin", *SPEAKERS):
        (train, test), row = split(prepared(speaker)), {"speaker": speaker}
        few = train[np.linspace(0, len(train) - 1, 30).astype(int)]
        for name, job, given in (
            ("fit", lambda contour: ta.contours.fit(contour, landmarks=LANDMARKS, centres=100), train[:600]),
            ("adapt", lambda contour: ta.contours.adapt(reference(), contour), few),
        ):
            clean = miss(job(given), test)
            row |= {
                f"{name}, {s}": miss(job(spoilt(given, s)), test) / clean
                for s in ("decimal point", "0", "-999", "0 at the root")
            }
        rows.append(row)
    return with_mean(rows)


def clean_contours(speakers=SPEAKERS, draws=20, tracked=True) -> list[dict]:
    """Error after adapting to 10 real contours, over that without the filter for slips. Each draw is tried
    whole, and with 60% of the other points hidden. DeepLabCut's contours are not clean: it loses points."""
    sets = {name: (reference(), prepared(name)) for name in speakers}
    for name in speakers:
        sets[f"{name}, all traced"] = (
            reference(),
            ta.contours.prepare(fans(name)).contour[0].dropna("frame", how="all"),
        )
    for name, contour in tracked_speakers().items() if tracked else ():
        sets[f"{name}, DeepLabCut"] = tracked_model("it05" if name == "it03" else "it03"), contour
    rows = []
    for name, (model, contour) in sets.items():
        (train, test), keep, lost, ratios = split(contour), model["landmarks"].values, 0, []
        for seed in range(draws):
            few = train[np.sort(np.random.default_rng(100 + seed).choice(len(train), 10, replace=False))]
            for given in (few, gappy(few, 0.6, keep, seed)):
                clean = screening.without_slips(given.values.astype(float))
                count, ratio = int((curves.present(given.values) & ~curves.present(clean)).sum()), 1.0
                if count:
                    with mock.patch.object(screening, "without_slips", lambda values: values):
                        unfiltered = ta.contours.adapt(model, given)
                    ratio = miss(ta.contours.adapt(model, given), test) / miss(unfiltered, test)
                lost, ratios = lost + count, [*ratios, ratio]
        rows.append({"speaker": name, "points left out": lost, "mean": np.mean(ratios), "worst": max(ratios)})
    return rows


def slips_in_a_table() -> list[dict]:
    """The same from a table of 14,400 rows of the qin speaker, through the import."""
    train, test = split(prepared("qin").drop_vars("subject"))
    rows = []
    for slip in ("clean", "decimal point", "0", "-999", "s1 for s01", "cm"):
        contour = train[:600] if slip[0] in "sc" else spoilt(train[:600], slip)
        table = (
            (contour / (10 if slip == "cm" else 1)).round(3).to_dataset("space").to_dataframe().reset_index()
        )
        table["subject"] = np.where((table["frame"] == table["frame"][200]) & (slip[0] == "s"), "s1", "s01")
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(path := Path(folder, "table.csv"), index=False)
            try:
                model = ta.contours.fit(ta.io.read_contours(path), landmarks=LANDMARKS)
            except ta.InputError:
                rows.append({"slip": slip, "error, mm": "refused"})
                continue
        result = ta.contours.predict(model, test)
        rows.append({"slip": slip, "error, mm": miss(model, test), "mean sd, mm": float(result.sd.mean())})
    return rows


def jumps() -> list[dict]:
    """Jumps of 5 mm, planted in held-out DeepLabCut recordings: percent found, and of other points marked.

    The data has jumps of its own. A frame is calm if no point of it lies 5 mm or more from the median of the
    five frames around it. Jumps are planted in calm frames, at 0.5% of all points.
    """
    shapes = {"1 point": (1, 1), "for 3 frames": (3, 1), "3 points": (1, 3), "whole contour": (1, 11)}
    rows, totals = [], []
    for speaker, contour in tracked_speakers().items():
        test, counts, random = split(contour)[1], {}, np.random.default_rng(0)
        calm = (np.linalg.norm(test - median_filter(test.values, (5, 1, 1)), axis=-1) < 5).all(axis=1)
        counts["calm frames"] = calm.sum(), len(calm)
        for name, (frames, points) in shapes.items():
            shift = np.zeros(test.shape[:2], complex)
            for frame in random.choice(np.flatnonzero(calm), max(shift.size // (200 * frames * points), 10)):
                point, direction = random.integers(12 - points), random.uniform(0, 2 * np.pi)
                shift[frame : frame + frames, point : point + points] = 5 * np.exp(1j * direction)
            planted = test + np.stack([shift.real, shift.imag], axis=-1)
            marked = ta.contours.fill(tracked_model(speaker), planted).surprise.values > 1
            groups = {f"found: {name}": shift != 0}
            if name == "1 point":
                groups |= {"marked: calm": (shift == 0) & calm[:, None], "marked: all": shift == 0}
            counts |= {label: (marked[group].sum(), group.sum()) for label, group in groups.items()}
        totals.append(list(counts.values()))
        rows.append({"speaker": speaker} | {label: float(100 * a / b) for label, (a, b) in counts.items()})
    pooled = {label: float(100 * a / b) for label, (a, b) in zip(counts, np.sum(totals, axis=0), strict=True)}
    return [*rows, {"speaker": "all"} | pooled]


def strangers() -> list[dict]:
    """A speaker's own model, given other landmarks: how many cases are refused, and the rest's coverage."""
    groups = [
        [(own_model(name), split(prepared(name))[1]) for name in ("qin", *SPEAKERS)],
        [(tracked_model(name), split(contour)[1]) for name, contour in tracked_speakers().items()],
    ]
    own = [(model, test[:: 1 + len(test) // 150]) for group in groups for model, test in group]

    def moved(contour: xr.DataArray, shift: complex, degrees: float) -> xr.DataArray:
        points = contour.values @ [1, 1j]
        probe = points.mean() - 40j
        points = probe + (points - probe) * np.exp(1j * np.radians(degrees)) + shift
        return contour.copy(data=np.stack([points.real, points.imag], axis=-1))

    def laid_over(model: xr.Dataset, contour: xr.DataArray) -> xr.DataArray:
        """The worst case: a stranger whose landmarks lie where the model's own speaker has them."""
        points = model["landmarks"].values
        pose = curves.procrustes(
            contour.values[:, points].mean(0), model["mean_contour"].values[points], scale=True
        )
        return contour.copy(data=pose(contour.values))

    pairs = [(a[0], b[1]) for a, b in permutations(own, 2) if a[1].shape[1] == b[1].shape[1]]
    named = [(model, test.assign_coords(subject="another")) for model, test in pairs]
    cases = {"the same speaker": own, "another speaker": named}
    cases["the same, laid over the model's"] = overlaid = [(m, laid_over(m, c)) for m, c in named]
    cases["laid over, and unnamed"] = [(m, c.drop_vars("subject")) for m, c in overlaid]
    for mm in (2, 5, 10):
        cases[f"probe moved {mm} mm"] = [(m, moved(c, mm * 1j**n, 0)) for m, c in own for n in range(4)]
    cases["probe turned 10°"] = [(m, moved(c, 0, degrees)) for m, c in own for degrees in (-10, 10)]
    rows = []
    for name, trials in cases.items():
        covered = []
        for model, test in trials:
            try:
                covered.append(band(ta.contours.predict(model, test), test, model["landmarks"].values)[0])
            except ta.InputError:
                continue
        counts = {"cases": len(trials), "refused": len(trials) - len(covered)}
        rows.append({"input": name} | counts | {"in band, mean %": np.mean(covered), "least": min(covered)})
    return rows


def in_time(speakers=SPEAKERS, tracked=True) -> list[dict]:
    """A third of the contour hidden in 1 or 3 consecutive frames of held-out recordings: error in mm.

    The hidden frames have traced neighbours within 30 ms on both sides. The run takes five places in turn.
    """
    sets = {name: (own_model(name), split(prepared(name))[1]) for name in speakers}
    for name, contour in tracked_speakers().items() if tracked else ():
        sets[f"{name}, DeepLabCut"] = tracked_model(name), split(contour)[1]
    rows = []
    for name, (model, test) in sets.items():
        since, recording, row = np.diff(test["time"]), test["recording"].values, {"speaker": name}
        linked = (since > 0) & (since < 0.03) & (recording[1:] == recording[:-1])
        for length in (1, 3):
            hidden, run = np.zeros(test.shape[:2], bool), round(test.shape[1] / 3)
            frame, count, starts = 1, 0, np.linspace(0, test.shape[1] - run, 5).astype(int)
            while frame < len(test) - length:
                if fits := linked[frame - 1 : frame + length].all():
                    hidden[frame : frame + length, starts[count % 5] :][:, :run] = True
                frame, count = frame + (length + 3 if fits else 1), count + fits
            if count < 10:
                break
            traced, truth = test.where(~hidden[..., None]), test.values[hidden]
            timed, alone = (ta.contours.fill(model, traced, use_time=use) for use in (True, False))
            row[f"{length}, without time"] = distance(alone.contour.values[hidden], truth)
            row[f"{length} frame{'s' * (length > 1)}"] = distance(timed.contour.values[hidden], truth)
            row[f"{length}: in band, %"] = (
                100 * (abs(timed.contour - test) < 1.96 * timed.sd).values[hidden].mean()
            )
        else:
            rows.append(row)
    fanned = [row for row in rows if row["speaker"] in speakers]
    return with_mean(fanned) + (with_mean(rows[len(fanned) :]) if tracked else [])


if __name__ == "__main__":
    show([kept, bends, slips, clean_contours, slips_in_a_table, jumps, strangers, in_time])
