"""Importing a long table of contours, beside ``pandas.read_csv``, which only parses it.

Run as ``python -m benchmarks.tables``. Times are the best of five in CPU seconds. Memory is how far the
resident size of a fresh process rises during one import, after a small one has loaded the libraries.
Parquet is set beside the same rows as CSV.
"""

import gzip
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

import tonguearray as ta
from benchmarks.common import DATA, cpu_time, table

ROWS = 180_000


def tables(folder: Path) -> Iterator[tuple[str, Path, dict]]:
    """Yield each table's description, its file, and the options with which pandas reads it."""
    if (real := DATA / "contours/coretta-dlc/italian.csv.gz").exists():
        with gzip.open(real) as file:
            (folder / "real.csv").write_bytes(b"".join(islice(file, 1 + ROWS // 11 * 11)))
        yield "Coretta's DeepLabCut knots", folder / "real.csv", {}
        pd.read_csv(folder / "real.csv").to_parquet(folder / "real.parquet")
        yield "the same as Parquet", folder / "real.parquet", {}
    rows = ta.io.long_table(ta.phantom.contour_cohort(3, frames=ROWS // 72, points=24))
    ta.io.write_csv(rows, folder / "own.csv")
    yield "our own export", folder / "own.csv", {}
    bare = rows[["subject", "frame", "point", "x", "y"]].round(3)
    for name, own, options in [
        ("three decimals", bare, {}),
        ("semicolons and decimal commas", bare, {"sep": ";", "decimal": ","}),
        ("rows shuffled", bare.sample(frac=1, random_state=0), {}),
        ("no point column", bare.drop(columns="point"), {}),
        ("ten speakers' words, 42 fan lines", words := _words(), {}),
        (
            "the same, with a tenth of the rows absent",
            words.sample(frac=0.9, random_state=0).sort_index(),
            {},
        ),
        ("the same, in the order of the fan lines", words.sort_values("fan_line", kind="stable"), {}),
    ]:
        own.to_csv(folder / "made.csv", index=False, **options)
        yield name, folder / "made.csv", options


def _words() -> pd.DataFrame:
    """Return a table in which the word and the repetition tell apart frames with the same time."""
    rows = ta.io.long_table(ta.phantom.contour_cohort(10, frames=ROWS // 420, points=42)).round(2)
    token, frame = divmod(rows["frame"], 20)
    word = np.array(["pata", "kada", "tota", "ʃipa"])[token % 4]
    columns = {"speaker": rows["subject"], "word": word, "rep": token // 4, "time": (frame / 60).round(4)}
    return pd.DataFrame(columns | {"fan_line": rows["point"] + 1, "X": rows["x"], "Y": rows["y"]})


def memory(path: Path) -> int:
    """Return the bytes that importing adds to this process's peak. Linux only."""
    small = path.with_name("small.csv")
    with path.with_suffix(".csv").open("rb") as file:
        small.write_bytes(b"".join(islice(file, 265)))
    ta.io.read_contours(small, units="mm")
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from the present size
    before = _peak()
    ta.io.read_contours(path)
    return _peak() - before


def _peak() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, path, options in tables(Path(folder)):
            jobs = (
                partial(ta.io.read_contours, path),
                partial(pd.read_csv, path.with_suffix(".csv"), **options),
            )
            ours, theirs = np.min([[cpu_time(job)[1] for job in jobs] for _ in range(5)], axis=0)
            used = int(subprocess.check_output([sys.executable, "-m", "benchmarks.tables", path]))
            size = path.with_suffix(".csv").stat().st_size
            rows.append(
                {"table": name, "MB": size / 1e6, "import, s": ours, "read_csv, s": theirs}
                | {"times read_csv": ours / theirs, "memory, times the file": used / size}
            )
    table(rows)


if __name__ == "__main__":
    print(memory(Path(sys.argv[1]))) if sys.argv[1:] else main()
