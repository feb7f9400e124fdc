"""Stata, SPSS and SAS files: their times, their encodings, and columns that are not used."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import betahat as bh

WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}
COUNTS = np.array([-3.0, 0, 1, 5, 51, 52, 53, 119, 700, np.nan])


@pytest.fixture
def rows():
    x, y = np.random.default_rng(0).normal(size=(2, len(COUNTS)))
    return pd.DataFrame({"x": x, "y": y})


def assert_same(formula, path, frame):
    got, want = bh.ols(formula, path), bh.ols(formula, frame)
    assert got.names == want.names
    np.testing.assert_allclose(got.coef, want.coef, rtol=1e-10)


@pytest.mark.parametrize("shown", ["%tm", "%tq", "%th", "%tw", "%td", "%tc", "%tmCCYY!mNN"])
def test_stata_periods_are_the_dates_that_pandas_reads(rows, tmp_path, shown):
    path = tmp_path / "a.dta"
    pyreadstat.write_dta(rows.assign(t=COUNTS), path, variable_format={"t": shown})
    assert_same("y ~ t", path, pd.read_stata(path))


def test_a_stata_year_stays_its_number(rows, tmp_path):
    rows["t"] = 1990 + COUNTS
    pyreadstat.write_dta(rows, path := tmp_path / "a.dta", variable_format={"t": "%ty"})
    assert_same("y ~ t", path, rows)


@pytest.mark.parametrize(
    ("suffix", "shown", "origin", "unit"),
    [
        ("sav", "TIME8", None, "s"),
        ("sav", "DTIME11", None, "s"),
        ("xpt", "TIME8.", None, "s"),
        ("xpt", "HHMM5.", None, "s"),
        ("sav", "DATETIME20", "1582-10-14", "s"),
        ("xpt", "DATETIME20.", "1960-01-01", "s"),
        ("xpt", "DATE9.", "1960-01-01", "D"),
        ("xpt", "YYMMDD10.", "1960-01-01", "D"),
    ],
)
def test_durations_do_not_wrap_and_dates_have_their_origin(
    rows, tmp_path, suffix, shown, origin, unit
):
    counts, path = COUNTS * (3600 if unit == "s" else 1), tmp_path / f"a.{suffix}"
    WRITERS[suffix](rows.assign(t=counts), path, variable_format={"t": shown})
    times = counts.astype(f"m8[{unit}]").astype("m8[s]")
    assert_same("y ~ t", path, rows.assign(t=np.datetime64(origin) + times if origin else times))


def write_latin(path, rows, where):
    """A file with a byte that is not UTF-8 in one place; `town` and `kind` hold the same levels."""
    plain = ["MalmQ x", "Lund"]
    towns = np.tile([0, 1], len(rows) // 2)
    frame = rows.assign(town=np.take(plain if where == "cell" else ["a", "b"], towns), kind=towns)
    labels = {"variable_value_labels": {"kind": dict(enumerate(plain))}} if where == "label" else {}
    titles = {"town": plain[0]} if where == "title" else None
    WRITERS[path.suffix[1:]](frame, path, column_labels=titles, **labels)
    path.write_bytes(path.read_bytes().replace(b"MalmQ", b"Malm\xf6"))


@pytest.mark.parametrize(
    ("suffix", "where", "column"),
    [
        ("dta", "cell", "town"),
        ("dta", "label", "kind"),
        ("sav", "cell", "town"),
        ("sav", "label", "kind"),
        ("xpt", "cell", "town"),
    ],
)
def test_text_in_another_encoding_matters_only_if_it_is_used(rows, tmp_path, suffix, where, column):
    write_latin(path := tmp_path / f"a.{suffix}", rows, where)
    assert_same("y ~ x", path, rows)
    with pytest.raises(bh.BetahatError, match=f"'{column}'.*encoding="):
        bh.ols(f"y ~ {column}", path)
    for encoding in "latin-1", "cp1252", "iso8859_15":
        fit = bh.ols(f"y ~ 0 + {column}", bh.file(path, encoding=encoding))
        assert f"{column}[Malmö x]" in fit.names


def test_a_bad_title_leaves_the_other_text_as_it_is(rows, tmp_path):
    rows["år"] = ["Tromsø", "Oslo"] * 5
    write_latin(path := tmp_path / "a.dta", rows, "title")
    assert_same("y ~ år", path, rows)


def test_a_wild_date_matters_only_if_it_is_used(rows, tmp_path):
    frame = rows.assign(day=np.r_[1e9, COUNTS[1:]], month=COUNTS, town="MalmQ x", lap=9.03e7)
    path = tmp_path / "a.dta"
    pyreadstat.write_dta(
        frame, path, variable_format={"day": "%td", "month": "%tm", "lap": "%tcHH:MM"}
    )
    path.write_bytes(path.read_bytes().replace(b"MalmQ", b"Malm\xf6"))
    assert_same("y ~ x", path, rows)
    with pytest.raises(bh.BetahatError, match=r"'day'.*1e\+09"):
        bh.ols("y ~ day", path)
    bh.ols("y ~ x", path).save(model := tmp_path / "model.json")
    command = [sys.executable, "-m", "betahat", "predict", model, path, "-o", tmp_path / "out.csv"]
    subprocess.run(command, check=True)
    copied = pd.read_csv(tmp_path / "out.csv").iloc[0]
    assert (copied.day, copied.month, copied.town) == (1e9, "1959-10-01", "Malmö x")
    assert copied.lap == "25:05:00"
