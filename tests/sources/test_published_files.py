"""Made-up numbers in the layouts that agencies publish. Only their rows of data are fitted."""

import csv
import io
import sys
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sources.reading import kind, levels, numbers, refused

import betahat as bh

pytestmark = pytest.mark.usefixtures("every_reader")

rng = np.random.default_rng(3)
N = 96
X, Y = rng.uniform(1, 20, (2, N)).round(1)
YEARS, MONTHS = 1990 + np.arange(N) // 12, 1 + np.arange(N) % 12


def rows(form, start=0, stop=N):
    return "".join(
        form.format(x=X[at], y=Y[at], n=at, year=YEARS[at], month=MONTHS[at]) + "\n"
        for at in range(start, stop)
    )


QUALTRICS = (
    "StartDate,Status,ResponseId,x,y,Q9\n"
    'Start Date,Response Type,Response ID,"Calm, from 1 to 20?","How well\ndid you sleep?",Why?\n'
    + ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(6))
    + "\n"
    + rows("{year}-{month:02}-03 09:15:00,IP Address,R_{n},{x},{y},")
)
MET_OFFICE = (
    "Northtown\nLocation: 450900E 207200N, Lat 51.761 Lon -1.262, 63 metres amsl\n"
    "Estimates have a * after them.\nMissing values are marked by  ---.\n"
    "   yyyy  mm      x       y     sun\n"
    "              degC      mm   hours\n"
    + rows("   {year}  {month:2}   {x:4}    {y:4}     ---", 0, 40)
    + rows("   {year}  {month:2}   {x:4}*   {y:4}    50.1", 40, 42)
    + rows("   {year}  {month:2}   {x:4}    {y:4}    61.3#", 42, 90)
    + rows("   {year}  {month:2}   {x:4}    {y:4}    70.2#  Provisional", 90)
)
FACTORS = (
    "This file was made from invented prices.\nThe bill rate is from Someone and Others, Inc.\n\n"
    ",x,y,RF\n"
    + rows("{year}{month:02},{x:8},{y:8},    0.22", 0, 80)
    + "\n Annual Factors: January-December \n,x,y,RF\n"
    + rows("  19{n},{x:8},{y:8},    3.12", 80, 92)
    + "\n Number of Firms\n,x,y\n"
    + rows("  19{n},{x:8},{y:8}", 92)
    + "\nCopyright 2024 Someone\n"
)
COMMENTS = "".join(f"# Use of these data, part {n}: see the terms\n#\n" for n in range(12))
NIST = (
    "Dataset Name:  Invented\n\nData:          1 Response Variable (y)\n"
    "               96 Observations\n\n   Parameter   Estimate   Deviation\n"
    "     B0   -0.26   0.23\n     B1   1.002   0.43E-03\n\n"
    "Data:       y          x\n" + rows("          {y:4}       {x:4}") + "     \n"
)
FORMS = {
    "Qualtrics": QUALTRICS,
    "Met Office": MET_OFFICE,
    "NOAA": COMMENTS + "year,month,x,y\n" + rows("{year},{month},{x},{y}"),
    "NOAA text": COMMENTS + "# year     x      y\n" + rows("  {year}  {x:4}   {y:4}"),
    "NumPy": "# x,y\n" + rows("{x},{y}"),
    "NIST": NIST,
    "World Bank": '\ufeff"Data Source","Indicators",\n\n"Last Updated Date","2024-06-28",\n\n'
    '"Country Name","Code","1960","x","y",\n' + rows('"Land {n}, The","L{n}","","{x}","{y}",'),
    "DataBank": "Country,Code,x,y\n"
    + rows("Land {n},L{n},{x},{y}")
    + ",,,\n,,,\nData from database: Indicators,,,\nLast Updated: 06/28/2024,,,\n",
    "BLS": "series_id     \tyear\tperiod\t  x\t  y\tfootnote_codes\n"
    + rows("LNS14000000   \t{year}\tM{month:02}\t  {x}\t  {y}\t"),
    "ONS": '"Title","x","y"\n"CDID","MGSX","LF24"\n"PreUnit","",""\n"Unit","%","%"\n'
    '"Release date","16-01-2024","16-01-2024"\n"Important notes","",""\n'
    + rows('"{year} M{month:02}","{x}","{y}"'),
    "Eurostat": "Data extracted on 01/02/2024 10:00:00,,\nDataset:,Prices [prc],\n,,\nTIME,x,y\n"
    "GEO (Labels),,\n" + rows("Land {n},{x},{y}") + ",,\nSpecial value,,\n:,not available,\n",
    "FRED": "observation_date,x,y\n" + rows("{year}-{month:02}-01,{x},{y}"),
    "FRED-MD": "sasdate,x,y\nTransform:,5,2\n" + rows("{month}/15/{year},{x},{y}"),
    "ABS": ",x,y\nUnit,000,Percent\nMultiplier,1,1\nSeries ID,A1L,A2X\n"
    + rows("{year}-{month:02}-01,{x},{y}"),
    "yearbook": "District,x,y\n(1),(2),(3)\n" + rows("Land {n},{x},{y}"),
    "thousands": "t,x,y\n,%,'000\n" + rows("{n},{x},{y}"),
    "numbered": "District,x,y\n1,2,3\n" + rows("Land {n},{x},{y}"),
    "closed station": "yyyy  mm     x     y\n          degC    mm\n"
    + rows("{year}  {month:2}  {x:4}  {y:4}")
    + "Site closed\n",
    "USGS": "# Provisional data\nagency\tsite\tx\ty\n5s\t15s\t14n\t14n\n"
    + rows("USGS\t0123\t{x}\t{y}"),
    "remarks": "t,x,y,z\n" + rows("{n},{x},{y},1") + ",Last x is a mid-month close,,An estimate\n",
}


def assert_has_rows(data, start=0, stop=N):
    fit = bh.ols("y ~ x", data)
    assert fit.stats.nobs == stop - start
    np.testing.assert_allclose(fit.coef, np.polyfit(X[start:stop], Y[start:stop], 1)[::-1])
    return " ".join(fit.notes)


@pytest.fixture(params=["file", "pipe", "workbook"])
def source(request, write, monkeypatch, tmp_path):
    def source(text, **options):
        if request.param == "file":
            return bh.file(write(text), **options)
        if request.param == "pipe":
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
            return bh.file("-", **options)
        book = openpyxl.Workbook()
        for row in csv.reader(io.StringIO(text)):
            book.active.append(
                [float(c) if c.replace(".", "").strip().isdigit() else c for c in row]
            )
        book.save(tmp_path / "a.xlsx")
        return bh.file(tmp_path / "a.xlsx", **options)

    return source


@pytest.mark.parametrize("form", FORMS)
def test_the_table_is_found_without_options(write, form):
    assert_has_rows(write(FORMS[form]))


def test_comments_may_run_to_any_length_above_the_header(write, monkeypatch):
    monkeypatch.setattr("betahat._sources.text.blocks.HEAD_BYTES", 1 << 18)
    assert_has_rows(write(COMMENTS * 20 + FORMS["NOAA"]))
    assert_has_rows(bh.file(write(COMMENTS * 20 + rows("{x} {y}")), names="x,y"))


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("Qualtrics", "Skipped 2"),
        ("ONS", "Skipped"),
        ("Eurostat", "Left out the note"),
        ("DataBank", "Left out the note"),
        ("remarks", "Left out the note"),
    ],
)
def test_what_is_left_out_is_noted(source, form, note):
    assert note in assert_has_rows(source(FORMS[form]))


def test_several_tables_are_refused_until_one_is_chosen(source):
    refused(lambda: bh.ols("y ~ x", source(FACTORS)), " 86 of", "table=")
    refused(lambda: bh.ols("y ~ x", source(FACTORS, table=3)), "0 at", "1 at", "2 at")


@pytest.mark.parametrize(
    ("table", "start", "stop"), [(0, 0, 80), (1, 80, 92), ("annual", 80, 92), ("2", 92, N)]
)
def test_a_table_is_chosen_by_position_or_title(source, table, start, stop):
    assert "Read one table" in assert_has_rows(source(FACTORS, table=table), start, stop)


def test_lines_keep_their_numbers_in_a_later_table(source):
    text = FACTORS.replace(f"1985,{X[85]:8}", "1985,tbc")
    refused(lambda: bh.ols("y ~ x", source(text, table=1)), "'tbc'", " 93 of")


@pytest.mark.parametrize("above", ["", "Measured in spring\n\n", "a,b,c\n"])
def test_names_stand_in_for_a_header(source, above):
    text = above + rows("{x},{y},Iris-setosa")
    assert_has_rows(source(text, names=["x", "y", "species"]))
    if "," not in above:
        refused(lambda: bh.ols("y ~ x", source(text)), "header", "names=")


@pytest.mark.parametrize("form", ["  {x:5}  {y:5}", "{x};{y}", "{x}, {y}"])
def test_names_need_no_separator(write, form):
    assert_has_rows(bh.file(write(rows(form)), names="x,y"))
    refused(lambda: bh.ols("y ~ x", bh.file(write(rows(form)), names="x,y,z")), "Line 1 ")


@pytest.mark.parametrize("sep", [";", "\t", "|", " "])
def test_names_do_not_make_a_decimal_comma_the_separator(write, sep):
    path = write("".join(f"{n},25{sep}{n + 40}\n" for n in range(9)))
    assert numbers(bh.file(path, names="x,y")) == [n + 0.25 for n in range(9)]


@pytest.mark.parametrize("word", ["baseline", "not known", "n.d.", "pre-test"])
def test_a_first_row_with_a_word_for_its_date_may_be_a_label_or_data(source, word):
    text = f"day,x,y\n{word},2,3\n" + rows("{year}-{month:02}-01,{x},{y}")
    refused(lambda: bh.ols("y ~ x", source(text)), " 2 of", repr(word), "comment=", "na=")
    assert_has_rows(source(text, comment=word))
    assert bh.ols("y ~ x", source(text, na=word)).stats.nobs == N + 1


def test_skip_and_comment_settle_the_rest(source):
    text = "x,y\n1,2\n\nx,y\n% 3,4\n" + rows("{x},{y}", 0, 50) + "%5,6\n" + rows("{x},{y}", 50)
    assert_has_rows(source(text, skip=3, comment="%"))
    assert_has_rows(source("2019,2020\n" + rows("{x},{y}"), skip=1, names="x,y"))


@pytest.mark.parametrize("at", [0, 40, N])
@pytest.mark.parametrize("row", ["a,tbc,4\n", "a,tbc,tbc\n"])
def test_a_row_with_a_stray_word_is_refused_and_not_dropped(source, at, row):
    text = "g,x,y\n" + rows("a,{x},{y}", 0, at) + row + rows("a,{x},{y}", at)
    refused(lambda: bh.ols("y ~ x", source(text)), "'tbc'", f" {at + 2} of")
    assert_has_rows(source(text, na="tbc"))


@pytest.mark.parametrize(
    ("head", "form", "odd"),
    [
        ("id,x,y", "{n},{x} kg,{y} kg", "C7,3 kg,4 kg"),
        ("id," + "c," * 50 + "x,y", "{n}," + "," * 50 + "{x},{y}", "C7," + "," * 50 + "3,4"),
        ("g,x,y", "a{n},{x},{y}", "b,1999,2005"),
    ],
    ids=["measures", "wide", "like years"],
)
def test_an_unusual_first_or_last_row_is_data(write, head, form, odd):
    assert bh.ols("y ~ x", write(f"{head}\n{odd}\n{rows(form)}{odd}\n")).stats.nobs == N + 2


@pytest.mark.parametrize(
    "odd", ["b,<5,<0.1\n", "b,1999,2000\n", "a00,ND,ND\n", "b,10-12,2..5\n", "Smith, John,5,6\n"]
)
def test_a_doubtful_first_or_last_row_is_refused(write, odd):
    for body, line in (odd + rows("a{n},{x},{y}"), 2), (rows("a{n},{x},{y}") + odd, N + 2):
        with pytest.raises(bh.BetahatError, match=f"(?i)line {line} of"):
            bh.ols("y ~ x", write("g,x,y\n" + body))


@pytest.mark.parametrize(
    "options", [{"skip": -1}, {"skip": "2"}, {"names": []}, {"names": 3}, {"comment": 1}]
)
def test_bad_options_are_refused(options):
    refused(lambda: bh.file("a.csv", **options), f"{next(iter(options))}=")


def test_a_typed_file_has_no_layout(tmp_path):
    pd.DataFrame({"x": X}).to_parquet(path := tmp_path / "a.parquet")
    refused(lambda: numbers(bh.file(path, skip=1)), "skip=", "text file")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'"5\" pipe"', '5" pipe'),
        (r'"say \"a\", b"', 'say "a", b'),
        (r'"ends in 5\""', 'ends in 5"'),
        ('"C:\\"', "C:\\"),
    ],
)
def test_a_backslash_may_escape_a_quote(write, written, meant):
    path = write('"g","x","y"\n' + rows(written + ",{x},{y}"))
    assert_has_rows(path)
    assert levels(path, "g") == [meant] * N


@pytest.mark.parametrize("form", ["%Y-%m", "%b %Y", "%B %Y", "%YM%m", "%Y %b", "%m/%Y", "Q"])
def test_periods_are_times_unless_they_work_as_a_factor(write, form):
    days = [date(2000 + n // 4, 1 + n % 4 * 3, 1) for n in range(40)]
    cells = [f"{d.year}Q{d.month // 3 + 1}" if form == "Q" else d.strftime(form) for d in days]
    lines = [f"{cell},{y}\n" for cell, y in zip(cells, Y, strict=False)]
    series, panel = write("x,y\n" + "".join(lines)), write("x,y\n" + "".join(lines * 3), "b.csv")
    assert (kind(series), kind(panel)) == ("time", "text")
    assert numbers(series) == [(day - date(1970, 1, 1)).days for day in days]
    trend, factor = bh.ols("y ~ x", series), bh.ols("y ~ x", panel)
    np.testing.assert_allclose(bh.ols("y ~ I(x)", panel).coef, trend.coef)
    # New rows mean what they did in the fit, however many there are.
    np.testing.assert_allclose(factor.predict(series), Y[:40])
    few = write("x,y\n" + "".join(lines[:3]), "c.csv")
    np.testing.assert_allclose(trend.predict(few), trend.predict(series)[:3])
    gap = write("x,y\n" + "".join(lines[:9] + lines[10:]), "d.csv")
    assert bh.ols("y ~ lag(y)", gap, time="x").stats.nobs == 37


def test_months_and_quarters_do_not_mix(write):
    path = write("x,y\n" + rows("{year}-{month:02},{y}") + "1990Q1,3\n")
    refused(lambda: numbers(path), "'1990Q1'", "month")


def test_fiscal_years_are_no_months(write):
    assert kind(write("x,y\n" + "".join(f"{2000 + n}-{n + 1:02},1\n" for n in range(11)))) == "text"


def test_durations_are_days(write):
    cells = [f"{n}:09:37.5" for n in range(20, 40)]
    path = write("x,y\n" + "".join(f"{cell},1\n" for cell in cells))
    assert kind(path) == "time"
    assert numbers(path) == pytest.approx([(3600 * n + 577.5) / 86400 for n in range(20, 40)])


@pytest.mark.parametrize("remark", ["Provisional", "Moved to the new site"])
def test_a_remark_may_follow_the_last_number_long_after_a_row_of_units(write, remark):
    form = "   {year}   {x:4}    {y:4}"
    head = "   yyyy      x       y\n          degC   hours\n"
    path = write(head + rows(form) * 2 + rows(form + "#  " + remark))
    assert numbers(path) == X.tolist() * 3
    np.testing.assert_allclose(bh.ols("y ~ x", path).coef, np.polyfit(X, Y, 1)[::-1])


def test_a_scale_after_the_last_number_is_no_remark(write):
    refused(lambda: bh.ols("y ~ x", write("x y\n" + rows("{x} {y}") + "3 4 million\n5 6\n")), "98")


def test_a_comment_that_names_only_some_columns_is_no_header(write):
    head = COMMENTS + "#            x   mean y\n"
    path = write(head + rows("{year} {month:2}   {x:4}     {y:4}"))
    refused(lambda: bh.ols("y ~ x", path), "4 columns", "names=")
    assert_has_rows(bh.file(path, names="year,month,x,y"))


def test_a_column_may_be_named_with_a_hash(write):
    assert_has_rows(write("# x y\n" + rows("{n} {x} {y}")))


def test_columns_are_counted_by_their_spaces_despite_one_tab(write):
    refused(lambda: bh.ols("y ~ x", write(rows('{x}   {y}   1\t"car {n}"'))), "4 columns")


def test_sentences_above_the_first_table_are_not_its_title(source):
    text = "The annual returns are compounded. \n\n" + FACTORS
    assert_has_rows(source(text, table="annual"), 80, 92)


def test_a_repeated_header_is_left_out_as_a_comment(source):
    text = "\n".join("Year,x,y\n" + rows("{year},{x},{y}", at, at + 24) for at in range(0, N, 24))
    refused(lambda: bh.ols("y ~ x", source(text)), "table=", "comment=")
    assert_has_rows(source(text, comment="Year"))


def test_years_quarters_and_months_are_separate_tables(source):
    text = "CDID,x,y\nUnit,%,%\n" + rows("{year},{x},{y}", 0, 30)
    text += rows("{year} Q1,{x},{y}", 30, 60) + rows("{year} JAN,{x},{y}", 60)
    refused(lambda: bh.ols("y ~ x", source(text)), " 33 of", "table=", "names=")
    assert_has_rows(source(text, table=0), 0, 30)
    assert_has_rows(source(text, table=1, names="t,x,y"), 30, 60)
    assert_has_rows(source(text, table=2, names="t,x,y"), 60)


def test_tied_race_times_are_times_but_hours_of_the_day_are_levels(write):
    assert kind(write("x,y\n" + rows("0:21:{month:02},{y}"))) == "time"
    assert kind(write("x,y\n" + rows("{month}:00:00,{y}"), "b.csv")) == "text"


def test_a_small_code_is_found_among_small_values(write):
    path = write("x,y\n" + rows("-0.99,{y}", 0, 20) + rows("0.{n},{y}", 20))
    refused(lambda: bh.ols("y ~ x", path), "x=-0.99")
    assert bh.ols("y ~ x", bh.file(path, na="x=-0.99")).stats.nobs == N - 20


def test_json_is_named(write):
    path = write('[["x","y"],\n' + rows('["{x}","{y}"],') + '["1","2"]]')
    refused(lambda: bh.ols("y ~ x", path), "JSON")
