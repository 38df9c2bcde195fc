"""One changed cell in a valid table changes at most that value, or gives an error."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tonguearray as ta
from tests.trace_files import aaa_rows, fan

FRAMES, POINTS = 12, 7
RADIUS, ANGLE, TRUTH = fan(FRAMES, POINTS)
TRUTH = TRUTH.round(2)


def long():
    frame, point = np.indices((FRAMES, POINTS)).reshape(2, -1)
    columns = {
        "speaker": np.array(["s01", "s02"])[frame // 6],
        "word": np.array(["tap", "dab"])[frame // 3 % 2],
    }
    columns |= {"frame": frame % 6, "time": frame % 6 / 20, "point": point}
    return pd.DataFrame(
        columns | {"x": TRUTH[frame, point, 0], "y": TRUTH[frame, point, 1], "confidence": 0.9}
    )


def wide(names):
    numbers = pd.DataFrame(TRUTH[:, : len(names) // 2].reshape(FRAMES, -1), columns=names)
    return (
        long()[::POINTS][["word", "frame", "time"]]
        .assign(frame=range(12), time=np.arange(12) / 20)
        .reset_index(drop=True)
        .join(numbers)
    )


TABLES = {
    "long": long(),
    "shuffled": long().sample(frac=1, random_state=0),
    "no point column": long().drop(columns="point"),
    "told apart by the word": long()
    .drop(columns="frame")
    .assign(time=lambda rows: (rows.time * 20).round() % 3),
    "polar": long()
    .drop(columns=["point", "x", "y"])
    .assign(r=RADIUS.ravel().round(2), theta=ANGLE.ravel().round(4)),
    "wide": wide([f"{axis}{n}" for n in range(POINTS) for axis in "xy"]),
    "AAA": pd.DataFrame(aaa_rows(fan(FRAMES)[2].round(2))),
    "sensors, long": long().query("point < 3").assign(point=["TT", "TB", "TD"] * FRAMES),
    "sensors, wide": wide([f"{name}_{axis}" for name in ("TT", "TB", "TD") for axis in "xy"]),
}
TYPED = [
    "",
    "NA",
    "?",
    "0",
    "1",
    "3",
    "7",
    "-1",
    "1.0000001",
    "55",
    "40421",
    "1,5",
    "pal",
    "palate",
    "S01",
    "s1",
    "Total",
]


def read(name, cells, path):
    cells.to_csv(path, index=False, header=name != "AAA")
    return (ta.io.read_ema if name.startswith("sensors") else ta.io.read_contours)(path)


def changes(before, after):
    """Count the points and the cells of frames that differ, over all variables."""
    assert dict(after.sizes) == dict(before.sizes)
    count = 0
    for name in {*before.variables} & {*after.variables} - {"confidence"}:
        old, new = (
            array.broadcast_like(before["time"] if "subject" in array.dims else array)
            for array in (before[name], after[name])
        )
        if old.dtype != new.dtype:  # a column of numbers that gets a word is text
            new = new.copy(data=pd.to_numeric(new.values.ravel(), errors="coerce").reshape(new.shape))
        differs = (old != new) & ~(old.isnull() & new.isnull())
        count += int(
            (differs.any("space") if "point" in differs.dims and "space" in differs.dims else differs).sum()
        )
    if "confidence" in before:
        count = max(count, int((before["confidence"] != after["confidence"]).sum()))
    return count


def check(name, row, column, text, path, before):
    cells = TABLES[name].astype(str).astype(object)
    cells.iloc[row, column] = text
    try:
        after = read(name, cells, path)
    except ta.InputError:
        return
    assert changes(before, after) <= 1


@pytest.mark.parametrize("name", TABLES)
def test_one_changed_cell(tmp_path, name):
    table, path = TABLES[name], tmp_path / "a.csv"
    before = read(name, table, path)

    @settings(max_examples=8, derandomize=True, deadline=None, database=None)
    @given(st.randoms(use_true_random=True))
    def change(random):
        row, other = (random.randrange(len(table)) for _ in range(2))
        column = random.randrange(min(table.shape[1], 9))
        check(
            name,
            row,
            column,
            random.choice([random.choice(TYPED), str(table.iloc[other, column])]),
            path,
            before,
        )

    change()
