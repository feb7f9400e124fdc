"""`betahat predict` does not rewrite the cells that it only copies."""

from datetime import date, time, timedelta
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import betahat as bh

pytestmark = pytest.mark.parametrize("output", ["out.csv", "out.parquet"])


def copied(run, formula, rows, path, output):
    bh.ols(formula, rows).save("m.json")
    assert run("predict", "m.json", path, "-o", output)[0] == 0
    table = pl.read_parquet(output) if "parq" in output else pl.read_csv(output, infer_schema=False)
    return table.drop("fit").cast(pl.String).rows()


def test_a_text_files_cells_keep_their_spelling(run, folder, output):
    rows = [
        ("1", "007", "true", "1.10", "0.12345678901234567890123", "09:30", "31/01/2024", "1"),
        ("2", "007", "false", "1.1", "0.5", "10:00", "01/02/2024", "3"),
        ("4", "1.10", "true", "2", "0.5", "10:00", "01/02/2024", "2"),
        ("7", "1.10", "true", "2", "0.5", "10:00", "01/02/2024", "9"),
    ]
    Path("a.csv").write_text("x,g,b,version,long,at,day,y\n" + "\n".join(map(",".join, rows)))
    assert copied(run, "y ~ x + C(g) + b", "a.csv", "a.csv", output) == rows


def test_a_workbooks_cells_are_copied_as_they_are_shown(run, folder, output):
    cells = {
        "09:30": time(9, 30),
        "09:30:05": time(9, 30, 5),
        "26:30": timedelta(hours=26.5),
        "2024-01-31": date(2024, 1, 31),
        "TRUE": True,
        "1.234": 1.234,
        **{text: text for text in ("1.10", "007", "two\nlines")},
    }
    book = openpyxl.Workbook()
    for row in [], ["x", *"abcdefghi"], [2, *cells.values()], [], [3, *cells.values()]:
        book.active.append(row)
    book.save("a.xlsx")
    found = copied(run, "y ~ x", {"x": [1, 2, 4], "y": [1, 3, 4]}, "a.xlsx", output)
    assert found == [("2", *cells), ("3", *cells)]
