import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tonguearray as ta
from tonguearray import InputError
from tonguearray.errors import TongueArrayWarning
from tonguearray.io import table_files
from tonguearray.io.tables import Sheet, read_table, to_numbers

ROWS = [["Subject", " Image ", "AGE"], ["007", "é, b.nii", "1.5"], ["NA", "c d.nii", ""], ["#1", "e", "-20"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_a_table_reads_the_same_however_it_is_saved(tmp_path, separator, encoding):
    rows = [[cell.replace("1.5", "1,5") if separator != "," else cell for cell in row] for row in ROWS]
    with (path := tmp_path / "t.csv").open("w", encoding=encoding, newline="") as file:
        above = [["Study 2"], ["Exported", "2020"], ["# a remark"], []]
        csv.writer(file, delimiter=separator).writerows([*above, *rows[:2], ["", "", ""], *rows[2:]])
    table = read_table(path, required=["subject", "image"])
    assert list(table) == ["subject", "image", "age"]
    assert table["subject"].tolist() == ["007", "NA", "#1"]
    assert table["image"].tolist() == ["é, b.nii", "c d.nii", "e"]
    assert table.index.tolist() == [6, 8, 9]
    np.testing.assert_array_equal(to_numbers(table["age"], path), [1.5, np.nan, -20])


@pytest.mark.parametrize("text", ["ʃ̃ɕʑ", "e\u0301", "a\xa0b", "−", "张"])
def test_odd_utf8_is_not_taken_for_another_encoding(tmp_path, text):
    (path := tmp_path / "t.csv").write_bytes(f"a,b\n{text},1\n".encode())
    assert read_table(path)["a"].item() == text


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("# one\n# two\n1\t2\t3\n4\t\t6\n", [["1", "2", "3"], ["4", "", "6"]]),
        ("Session 3\n1\t2\t3\n4\t\t6\n", [["Session 3", "", ""], ["1", "2", "3"], ["4", "", "6"]]),
        (" 3,5   -8,7\n 4,5   1,0\n", [["3,5", "-8,7"], ["4,5", "1,0"]]),
        ("0.0\t1 \t6.3 2.5 \n", [["0.0", "1", "6.3", "2.5"]]),
        ('a\t"say\t1\nb\t"say\t2\n', [["a", '"say', "1"], ["b", '"say', "2"]]),
        ('a, "b, c", 1\nd,"e\nf",2,3\n', [["a", "b, c", "1", ""], ["d", "e\nf", "2", "3"]]),
        ("tap,1\ntotal,2\n", [["tap", "1"], ["total", "2"]]),
        ("tap,t\ntotal,t\n", [["tap", "t"], ["total", "t"]]),
    ],
)
def test_cells(tmp_path, text, cells):
    (path := tmp_path / "t.txt").write_text(text)
    assert Sheet(path).cells().to_numpy().tolist() == cells


def test_row_names_of_r_are_left_out(tmp_path):
    (path := tmp_path / "t.txt").write_text('"x" "word"\n"1" 2.5 "a b"\n"2" NA "c"\n')
    assert read_table(path).to_dict("list") == {"x": ["2.5", "NA"], "word": ["a b", "c"]}


@given(st.lists(st.floats(allow_infinity=False), min_size=1), st.booleans())
def test_numbers_keep_every_digit(tmp_path_factory, values, comma):
    text = "name;value\n" + "".join(f"a;{value!r}\n" for value in values)
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text(text.replace(".", ",") if comma else text)
    np.testing.assert_array_equal(to_numbers(read_table(path)["value"], path), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1;2\n1;3 mm\n", "line 3, column 'b': '3 mm' is not a number"),
        ("a;b\n1;2.5\n1;1,234\n", "line 3.*'1,234'"),
        ("a;b\n1;inf\n", "'inf' is not"),
        ("a;c\n1;2\n", "no column 'b'; its header is: a, c"),
        ("a;b;B\n1;2;3\n", "two columns named 'b'"),
        ("a,b\nx,2\ny,2,5\n", "line 3: more cells"),
        ("\n\n", "is empty"),
        ("a\0\0\0\0b\0\0\0", "not a text file"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        to_numbers(read_table(path, required=["a", "b"])["b"], path)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS"])
def test_size_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(table_files, limit, 3)
    (path := tmp_path / "t.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="Split it"):
        read_table(path)


def test_an_identifier_too_long_for_a_float_stays_text(tmp_path):
    codes = ["12345678901234567", "12345678901234568"]
    rows = [f"{n},{code},{x},{y}" for n, code in enumerate(codes) for x, y in [(60, 5), (35, 20), (10, 0)]]
    (tmp_path / "a.csv").write_text("\n".join(["frame,code,x,y", *rows]))
    assert ta.io.read_contours(tmp_path / "a.csv")["code"].values.tolist() == [codes]


def test_a_windows_letter_far_down_a_table_is_not_taken_for_utf8(tmp_path):
    rows = [
        f"{n},{'é' if n == 1999 else 'a'},{x},{y}"
        for n in range(2000)
        for x, y in [(60, 5), (35, 20), (9, 0)]
    ]
    (tmp_path / "a.csv").write_text("\n".join(["frame,word,x,y", *rows]), encoding="cp1252")
    assert ta.io.read_contours(tmp_path / "a.csv")["word"].values[0, -1] == "é"


def test_a_last_row_of_sums_is_named(tmp_path):
    (path := tmp_path / "t.csv").write_text("word,n\na,1\nb,2\nTotal,3\n")
    with pytest.warns(TongueArrayWarning, match="the last row holds sums"):
        assert read_table(path)["word"].tolist() == ["a", "b"]


def workbook(path, merged=(), **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(path)
    return path


def test_merged_cells_fill_their_rows(tmp_path):
    rows = [["Our study"], ["group", "subject"], ["old", "a"], [None, "b"], ["young", "c"], [None, "d"]]
    path = workbook(tmp_path / "t.xlsx", ["A1:B1", "A3:A4"], data=rows)
    assert read_table(path).to_dict("list") == {"group": ["old", "old", "young", ""], "subject": [*"abcd"]}


def test_sheets_are_read_or_named(tmp_path):
    def rows(y):
        return [["frame", "x", "y"], [1, 60, y], [1, 35, 20], [1, 10, 0]]

    path = workbook(tmp_path / "t.xlsx", cover=[["Study"]], ann=rows(5), bob=rows(6), ages=[["ann", 31]])
    dataset = ta.io.read_contours(path, columns="subject=sheet")
    assert dataset["contour"].sel(subject=["ann", "bob"], point=0, space="y").values.tolist() == [[5], [6]]
    assert "these are left out: cover, ages" in str(dataset.attrs["assumed"])
    with pytest.warns(TongueArrayWarning, match="sheet"):
        assert len(read_table(path)) == 6
    with pytest.raises(InputError, match="line 2 of sheet 'bob', column 'y'"):
        ta.io.read_contours(workbook(path, ann=rows(5), bob=rows("?")))


def test_a_formula_with_no_saved_value_is_named(tmp_path):
    with pytest.raises(InputError, match="sheet 'data', cell B2: its formula has no saved value"):
        read_table(workbook(tmp_path / "t.xlsx", data=[["a", "b"], [1, "=A2*2"]]))


def test_parquets_types_read_as_their_text_would(tmp_path):
    columns = {"n": [1, 2], "x": [0.5, None], "word": pd.Categorical(["a", None]), "late": [True, False]}
    pd.DataFrame(columns | {"date": pd.to_datetime(["2016-11-29 15:10:47"] * 2)}).to_parquet(
        tmp_path / "t.parquet"
    )
    assert read_table(tmp_path / "t.parquet").to_numpy().tolist() == [
        ["1", "0.5", "a", "True", "2016-11-29 15:10:47"],
        ["2", "", "", "False", "2016-11-29 15:10:47"],
    ]


@pytest.mark.parametrize(
    "late",
    [
        ["", "# a remark", ";;", " tap ; 1,5 ;2"],
        ['"say;1,5;2', '"say;2,5;3'],
        ['"a;b";1,5;2', '"two\nlines";NA;3'],
        ["tap;2.5", "é;*;"],
        ["Total;3000;2000"],
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_rows_far_below_the_start_read_as_they_do_as_text(tmp_path, late, encoding):
    rows = ["word;x;n", *["a longer word;1,5;1"] * 2000, *late]
    (path := tmp_path / "t.csv").write_text("\n".join(rows), encoding)
    table, cells = Sheet(path).table(0, numbers=["x"]), Sheet(path).cells()[1:]
    assert table.index.tolist() == cells.index.tolist()
    assert table[["word", "n"]].to_numpy().tolist() == cells[[0, 2]].to_numpy().tolist()
    np.testing.assert_array_equal(table["x"], to_numbers(cells[1], path))
