"""Finding files, and the formats that are not text."""

import gzip
import io
import sys
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from sources.reading import chunks, kind, levels, notes_in, numbers, refused

from betahat._sources import file, open_source
from betahat._sources.chunk import Request
from betahat._sources.files import stats_files

DATA = pl.DataFrame({"X": [1.5, None, 3e-30], "g": ["a", "b", "a"], "day": [date(1970, 1, 2)] * 3})
PANDAS = pd.DataFrame(DATA.to_dict(as_series=False))
WRITERS = {
    "a.parquet": DATA.write_parquet,
    "index.parquet": PANDAS.set_axis([5, 1, 9]).to_parquet,
    "no-suffix [1]": DATA.write_parquet,
    "a.arrow": DATA.write_ipc,
    "a.arrows": DATA.write_ipc_stream,
    "a.xlsx": lambda path: PANDAS.to_excel(path, startrow=2, startcol=1),
    "a.dta": lambda path: pyreadstat.write_dta(PANDAS, path),
    "a.sav": lambda path: pyreadstat.write_sav(PANDAS, path),
    "a.xpt": lambda path: pyreadstat.write_xport(PANDAS, path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats(tmp_path, name, monkeypatch):
    monkeypatch.setattr(stats_files, "_BATCH_CELLS", 2)
    WRITERS[name](path := tmp_path / name)
    source = open_source(path, ["x"])
    assert (list(source.names), source.paths) == (["x", "g", "day"], [str(path)])
    assert [kind(source, name) for name in source.names] == ["number", "text", "time"]
    assert numbers(source) == [1.5, None, 3e-30]
    assert (levels(source, "g"), numbers(source, "day")) == (["a", "b", "a"], [1, 1, 1])
    cells = pl.concat(cells for _, cells in source.with_cells(Request(("x",))))
    assert list(cells["g"]) == ["a", "b", "a"] and "X" in cells


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.xlsx", "a.dta", "a.sav"])
def test_a_file_that_was_cut_short_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    refused(lambda: numbers(path), name)


@pytest.mark.parametrize("group", [7, 100, 5000])
def test_parquet_row_groups_of_any_size(tmp_path, group):
    pl.DataFrame({"x": range(1000)}).write_parquet(tmp_path / "a.pq", row_group_size=group)
    assert numbers(tmp_path / "a.pq", rows=64) == list(range(1000))
    assert max(chunk.size for chunk in chunks(tmp_path / "a.pq", ["x"], rows=64)) <= 64


def test_value_labels_make_a_factor_only_if_they_name_every_value(tmp_path):
    data = pd.DataFrame({"x": [2, 1, np.nan], "age": [30, 99, 41]})
    labels = {"x": {1: "low", 2: "high"}, "age": {99: "99 or more"}}
    pyreadstat.write_sav(data, path := tmp_path / "a.sav", variable_value_labels=labels)
    assert open_source(path).column_type("x").levels == ("low", "high")
    assert (levels(path), numbers(path, "age")) == (["high", "low", None], [30, 99, 41])


def test_codes_stay_apart_under_one_label_and_are_the_numbers(tmp_path):
    data, labels = pd.DataFrame({"x": [0, 1, 2]}), {"x": {0: "10", 1: "Salem", 2: "Salem"}}
    pyreadstat.write_dta(data, path := tmp_path / "a.dta", variable_value_labels=labels)
    assert (levels(path), numbers(path)) == (["10", "Salem", "Salem (2)"], [0, 1, 2])
    pyreadstat.write_dta(data, bare := tmp_path / "b.dta")
    refused(lambda: levels([path, bare]), "a.dta", "b.dta", "Label all")


@pytest.mark.parametrize(
    ("shown", "stored", "suffix"),
    [
        ("%tdDD/NN/CCYY", 3654, "dta"),
        ("%tdMon_DD,_CCYY", 3654, "dta"),
        ("%tcDDmonCCYY_HH:MM", 3654 * 86_400_000, "dta"),
        ("MOYR8", 141_429 * 86_400, "sav"),
    ],
)
def test_dates_count_from_1970_however_they_are_displayed(tmp_path, shown, stored, suffix):
    write, path = getattr(pyreadstat, f"write_{suffix}"), tmp_path / f"a.{suffix}"
    write(pd.DataFrame({"x": [float(stored)]}), path, variable_format={"x": shown})
    assert (kind(path), numbers(path)) == ("time", [1])


def test_an_empty_column_of_the_first_parquet_file_sets_no_type(tmp_path):
    pd.DataFrame({"x": [np.nan]}).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"x": ["a"]}).to_parquet(tmp_path / "1.parquet")
    assert (kind(tmp_path), levels(tmp_path)) == ("text", [None, "a"])


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook(write_only=True)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return workbook


def test_the_sheet_is_the_one_with_the_columns(workbook):
    path = workbook(notes=[["Read me"]], empty=[], other=[["z"], [1]], data=[["x", "y"], [2, 3]])
    assert numbers(path) == [2]


def test_sheets_that_fit_equally_are_refused_until_one_is_named(workbook):
    path = workbook(north=[["x", "y"], [1, 1]], south=[["x", "y"], [2, 2]])
    refused(lambda: numbers(path), "'north'", "'south'", "sheet=")
    assert numbers(file(path, sheet="south")) == numbers(file(path, sheet=1)) == [2]
    refused(lambda: numbers(file(path, sheet="suoth")), "'south'")


def test_a_workbook_names_the_row_of_a_fault(workbook):
    rows = [[], ["x", "g"], *[[1, "two\nlines"]] * 5, ["tbc", "a"]]
    refused(lambda: numbers(workbook(data=rows)), "'tbc'", "row 8 of")


def test_a_workbooks_own_numbers_never_change_with_the_decimal_mark(workbook):
    path = workbook(data=[["x", "y"], [1.234, "2,5"], [5.678, "3,5"]])
    assert numbers(path) == numbers(file(path, decimal=",")) == [1.234, 5.678]
    assert numbers(path, "y") == [2.5, 3.5]


def test_globs_lists_and_folders(write, tmp_path):
    paths = [write("x,g\n1,\n", "d/p-2.csv"), write("G;X\nb;2,5\n", "d/p-10.csv")]
    write("", "d/_SUCCESS")
    for data in (
        paths,
        tmp_path / "d",
        f"{tmp_path}/**/p-*.csv",
        file(paths),
        list(map(file, paths)),
    ):
        assert (numbers(data), kind(data, "g")) == ([1, 2.5], "text")
    assert [(c.file, c.start) for c in chunks(paths, ["x"])] == [
        (str(paths[0]), 0),
        (str(paths[1]), 1),
    ]
    refused(lambda: numbers([*paths, write("y\n1\n")]), "'x'", "data.csv")
    refused(lambda: numbers([*paths, paths[0]]), "twice")
    refused(lambda: numbers(tmp_path / "date.csv"), "'data.csv'")
    write("About these files", "d/readme.txt")
    refused(lambda: numbers(tmp_path / "d"), ".csv", ".txt", "glob")


def test_partitioned_folders(tmp_path):
    data = pl.DataFrame({"x": [1, 2, 3], "year": [2023, 2024, 2024], "g": ["a/b", None, "c d"]})
    data.to_pandas().to_parquet(tmp_path / "k=v", partition_cols=["year", "g"])
    source = open_source(tmp_path / "k=v")
    assert [kind(source, name) for name in source.names] == ["number", "number", "text"]
    assert (numbers(source, "year"), levels(source, "g")) == (list(data["year"]), list(data["g"]))
    cells = pl.concat(cells for _, cells in source.with_cells(Request(("x",))))
    assert cells.equals(data.cast({"year": pl.String}))


def test_a_file_that_changed_between_passes_is_refused(write):
    source = open_source(write("x\n1\n"))
    assert numbers(source) == numbers(source) == [1]
    write("x\n1\n2\n")
    refused(lambda: numbers(source), "changed", "data.csv")


@pytest.mark.usefixtures("every_reader")
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input_is_read_once(monkeypatch, pack):
    text = "x,y,g\n" + "1,2,\n" * 900 + "1,2,a\n901,1802,Total\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack(text.encode()))))
    source = open_source("-")
    assert (source.rereadable, source.paths, kind(source, "g")) == (False, [], "text")
    found = chunks(source, ["x"])
    assert sum(chunk.size for chunk in found) == 901 and "totals" in notes_in(found)
    refused(lambda: numbers(source), "only once")


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";;"},
        {"decimal": ";"},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"date_format": "dmy"},
    ],
)
def test_bad_options_are_refused(options):
    refused(lambda: file("a.csv", **options), *options)


def test_dates_and_numbers_in_one_column_are_refused(write):
    paths = [write("x,y\n2024-01-31,1\n", "a.csv"), write("x,y\n45322,1\n", "b.csv")]
    refused(lambda: numbers(paths), "'x'", "b.csv")


def test_a_merged_cell_holds_for_each_row_that_it_covers(tmp_path):
    book = openpyxl.Workbook()
    for row in [], ["x", "y"], [], ["a", 1], [None, 2], ["b", 3], [None, 4], [None, 5]:
        book.active.append([None, *row])
    for cells in "B2:B3", "C2:C3", "B4:B5", "B6:B7":
        book.active.merge_cells(cells)
    book.save(path := tmp_path / "merged.xlsx")
    assert levels(path) == ["a", "a", "b", "b", None]


def test_the_names_of_a_tall_header_are_read_once(tmp_path):
    book = openpyxl.Workbook()
    for row in ["x", "y", "Other"], [None, None, "g", "h"], [1, 2, "a", "b"], [3, 4, "c", "d"]:
        book.active.append(row)
    for cells in "A1:A2", "B1:B2", "C1:D1":
        book.active.merge_cells(cells)
    book.save(path := tmp_path / "tall.xlsx")
    assert (numbers(path), levels(path, "h")) == ([1, 3], ["b", "d"])


@pytest.mark.parametrize("beside", [7, "1,5", ",5"])
def test_na_holds_for_a_workbooks_numbers(workbook, beside):
    path = workbook(data=[["x", "y"], [-99.999, beside], [1.125, beside]])
    assert numbers(file(path, na="-99.999")) == [None, 1.125]


def test_many_numbers_of_a_workbook_keep_their_digits(workbook):
    values = [0.1234567890123456, -1e-7, 3.0, 2.0**53, 1e22, 1.5e-20, -2.5]
    assert numbers(workbook(data=[["x", "y"], *([v, 'a "b"\tc'] for v in values)])) == values


@pytest.mark.parametrize(("saved", "expected"), [((0, 0), [None, None]), ((0, 6), [0, 6])])
def test_the_zeros_that_xlsxwriter_saves_for_formulas_are_missing(tmp_path, saved, expected):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "y"])
        sheet.write_column(1, 1, [0, 3, 4])
        for row, value in enumerate(saved, 1):
            sheet.write_formula(row, 0, f"=2*B{row + 1}", value=value)
        sheet.write(3, 0, 0)
    assert numbers(path) == [*expected, 0]


def test_a_hidden_sheet_is_read_only_by_name(workbook):
    book = openpyxl.load_workbook(path := workbook(front=[["a"], [1]], **{"2024": [["x"], [5]]}))
    book["2024"].sheet_state = "hidden"
    book.save(path)
    refused(lambda: numbers(path), "hidden", "'2024'", "sheet=")
    assert numbers(file(path, sheet=2024)) == [5]


def test_a_glob_passes_over_the_lock_of_an_open_workbook(workbook, write):
    path = workbook(data=[["x"], [5]])
    write(b"\x05owner", "~$a.xlsx")
    assert numbers(str(path.parent / "*.xlsx")) == [5]


def test_a_merged_label_beside_numbers_in_text_is_no_header(workbook):
    book = openpyxl.load_workbook(
        path := workbook(a=[["x", "y"], ["a", "1"], [None, "2"], ["b", 3]])
    )
    book["a"].merge_cells("A2:A3")
    book.save(path)
    assert levels(path) == ["a", "a", "b"]
