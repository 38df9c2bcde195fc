"""Gestures against known truth and published landmarks, and their speed."""

import sys

import numpy as np
import pandas as pd
import xarray as xr

import tonguearray as ta
from benchmarks.common import DATA, cpu_time, table
from tonguearray.io.speech.labels import tiers_of
from tonguearray.io.speech.recording import Speech, speech_variables
from tonguearray.schema.gestures import LANDMARKS

CORETTA = {"GONS": "onset", "peak1": "peak_speed_time", "NONS": "target", "max": "greatest_constriction"}
CORETTA |= {"NOFF": "release", "peak2": "release_peak_speed_time"}


def simulated() -> None:
    rows = []
    for rate, noise in ((100, 0.1), (100, 0.3), (200, 0.1), (200, 0.3), (400, 0.1)):
        ema = ta.phantom.gesture_study(4, repeats=10, rate=rate, noise=noise, seed=1)
        found = ta.measures.gestures(ema)
        row = {"Hz": rate, "noise (mm)": noise, "found, of 120": int(found["found"].sum())}
        for name in LANDMARKS:
            misses = np.abs(found[name].values - ema[f"true_{name}"].values)
            if name == "greatest_constriction":  # any moment of the hold is as good
                misses = (misses - ema["true_hold"].values / 2).clip(0)
            row[name] = f"{np.mean(misses <= 1 / rate):.0%}, {1000 * np.nanmedian(misses):.1f} ms"
        rows.append(row)
    print("The share within a sample of the truth, and the median miss:\n")
    table(rows)


def sensors() -> None:
    """How many consonants of real sentences have a gesture, and how many of those share it."""
    folder, rows = DATA / "formats", []
    corpora = {
        "Haskins": ta.io.read_ema(folder / "mview"),
        "MOCHA": ta.io.read_ema(folder / "mocha/fsew0_001.ema"),
    }
    for name, ema in corpora.items():
        found, along = ta.measures.gestures(ema), ta.measures.gestures(ema, tangential=True)
        counts = {"consonants": found["start"].notnull(), "found": found["found"], "shared": found["shared"]}
        counts["found with tangential"] = along["found"]
        rows.append({"corpus": name} | {title: int(each.sum()) for title, each in counts.items()})
    table(rows)


def coretta() -> tuple[xr.Dataset, pd.DataFrame]:
    """Tracked points of the tongue as sensors, and Coretta's own landmarks in the same recordings.

    Each token is the 60 ms that follow the acoustic closure which she marked.
    """
    files = sorted((DATA / "contours/coretta").glob("it*-tongue-cart.tsv"))
    names = ["subject", "time", "recording", "prompt", "mark"]
    marks = pd.concat(pd.read_csv(path, sep="\t", usecols=range(5), names=names) for path in files)
    marks = marks.pivot_table(
        "time", ["subject", "recording"], marks["mark"].str.split("_").str[0].to_numpy()
    )
    points = pd.read_csv(DATA / "contours/coretta-dlc/italian.csv.gz")
    points = points.rename(columns={"participant": "subject", "date": "recording", "time_rec": "time"})
    points["point"] = points["knot"].map({5: "TD", 9: "TT"})
    points = points.dropna(subset="point").join(
        marks["closure"].dropna(), on=["subject", "recording"], how="inner"
    )
    points["frame"] = points.groupby(["subject", "point"]).cumcount()
    frames = points.set_index(["subject", "frame", "point"]).to_xarray()
    first = frames.isel(point=0, drop=True)
    ema = xr.Dataset(
        {"position": frames[["X", "Y"]].to_dataarray("space").assign_coords(space=["x", "y"])},
        {"time": first["time"], "recording": first["recording"].fillna("")},
        {"kind": "ema"},
    )
    speech = [
        {
            row.recording: Speech(tiers_of([("phones", [(row.closure, row.closure + 0.06, row.consonant)])]))
            for row in own.drop_duplicates("recording").itertuples()
        }
        for _, own in points.groupby("subject")
    ]
    return ema.assign(speech_variables(speech)), marks


def ultrasound() -> None:
    """Landmarks beside Coretta's, which she took from other tracings of the same frames."""
    (ema, marks), rows = coretta(), []
    for tangential in (False, True):
        found = ta.measures.gestures(ema, tangential=tangential)
        both = found[[*CORETTA.values(), "found"]].to_dataframe().dropna(subset="start").reset_index()
        both = both.join(marks, on=["subject", "recording"])
        row = {"tangential": tangential, "tokens": len(both), "found": both["found"].sum()}
        rows.append(
            row | {own: 1000 * (both[own] - both[hers]).abs().median() for hers, own in CORETTA.items()}
        )
    lags = {own: both[hers] - both["closure"] for hers, own in CORETTA.items()}
    baseline = {own: 1000 * (lag - lag.median()).abs().median() for own, lag in lags.items()}
    print("The median miss in ms. The last row puts each landmark at its median lag from the closure:\n")
    table([*rows, {"tangential": "no search", "tokens": len(both), "found": len(both)} | baseline])


def speed() -> None:
    long = ta.measures.measure(ta.phantom.gesture_study(10, repeats=100))
    short = ta.measures.measure(ta.io.read_ema(DATA / "formats/mview", audio=False))
    short = short.isel(subject=[0, 1] * 100).assign_coords(subject=[f"S{n}" for n in range(200)])
    ta.measures.gestures(short.isel(subject=[0]))
    rows = []
    for name, data in {"10 recordings of 4 minutes": long, "200 real sentences": short}.items():
        found, seconds = cpu_time(lambda data=data: ta.measures.gestures(data))
        count = int(found["start"].notnull().sum())
        rows.append(
            {"gestures in": name, "tokens": count, "CPU s": seconds, "ms each": 1000 * seconds / count}
        )
    table(rows)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (simulated, sensors, ultrasound, speed)}
    for part in sys.argv[1:] or parts:
        parts[part]()
