"""Only the rows of data of one table are fitted, and none of them is lost."""

import gzip
import io
import sys
from datetime import date, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

import betahat as bh

pytestmark = pytest.mark.usefixtures("every_reader")

rng = np.random.default_rng(7)
REGIONS = ["North", "South", "East", "West"]
DATA = pd.DataFrame(
    {
        "region": np.repeat(REGIONS, [3, 150, 40, 70]),
        "year": 2024,
        "y": rng.normal(50, 30, 263).round(2),
        "x": rng.integers(1, 40, 263),
    }
)
HEAD, *LINES = DATA.to_csv(index=False).splitlines(keepends=True)
TEXT = HEAD + "".join(LINES)


@pytest.fixture(params=["file", "pipe"])
def source(request, write, monkeypatch):
    def source(text):
        if request.param == "file":
            return write(text)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return "-"

    return source


def assert_fits(data, rows=DATA, formula="y ~ x"):
    fit, clean = bh.ols(formula, data), bh.ols(formula, rows)
    assert fit.stats.nobs == clean.stats.nobs
    np.testing.assert_allclose(fit.coef, clean.coef, rtol=1e-12)
    return " ".join(fit.notes)


def summary(label, rows, statistic="sum"):
    return f"{label},2024,{rows.y.agg(statistic):.2f},{rows.x.agg(statistic):.2f}\n"


def grouped(label, statistic="sum", gap="", is_above=False):
    text = HEAD
    for region, rows in DATA.groupby("region", sort=False):
        parts = (
            rows.to_csv(index=False, header=False),
            summary(label.format(region), rows, statistic),
        )
        text += "".join(parts[:: -1 if is_above else 1]) + gap
    return text


def inserted(text, at=200):
    return HEAD + "".join(LINES[:at]) + text + "".join(LINES[at:])


@pytest.mark.parametrize("grand", ["", summary("Grand Total", DATA), summary("Total", DATA)])
@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("label", ["Subtotal", "{} Total", "Total {}", "SUB-TOTAL:", "Total"])
def test_proven_subtotals_are_left_out(source, label, gap, grand):
    assert "Left out line 5 of" in assert_fits(source(grouped(label, gap=gap) + grand))


def test_the_means_of_groups_are_left_out(source):
    assert_fits(source(grouped("{} average", "mean")))


def test_the_means_of_pairs_are_not_fitted(source):
    text = (
        "g,y,x\nEast,0.04,3.5\nEast,0.5,15.4\nEast mean,0.27,9.45\n"
        "North,-0.96,187.1\nNorth mean,-0.96,187.1\n"
        "South,0.3,0.6\nSouth,-1.48,220.6\nSouth mean,-0.59,110.6\n"
    )
    with pytest.raises(bh.BetahatError, match=r"Line 4 of .*'East mean'"):
        bh.ols("y ~ x", source(text))


def test_a_first_subtotal_far_down_is_proven(source):
    rows = DATA[DATA.region != "West"], DATA[DATA.region == "West"]
    parts = (part.to_csv(index=False, header=False) + summary("Total", part) for part in rows)
    assert_fits(source(HEAD + "".join(parts)))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (inserted("Subtotal,2024,77,5\n"), 202),
        (inserted(summary("South Total", DATA[3:9]), 9), 11),
        (inserted(summary("Total", DATA[:200])), 202),
        (grouped(""), 5),
        (grouped("{} region"), 5),
        (grouped("{} region", is_above=True), 2),
        (grouped("{} Total", is_above=True), 2),
        (TEXT + f"Total,2024,{DATA.y.sum():.2f},7\n", 265),
    ],
    ids=range(8),
)
def test_doubtful_subtotals_are_refused_by_line(source, text, line):
    with pytest.raises(bh.BetahatError, match=rf"Line {line} of .*subtotal.*table"):
        bh.ols("y ~ x", source(text))


def test_a_total_is_known_by_its_numbers_wherever_sorting_puts_it(tmp_path):
    rows = DATA[:20]
    text = HEAD + "".join([*LINES[:9], summary("World", rows), *LINES[9:20]])
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(bh.BetahatError, match=r"Line 11 of .*summarise"):
        bh.ols("y ~ x", tmp_path / "a.csv")


def by_sex():
    """A row for the men of each town, one for the women and one for their total."""
    parts = DATA[["y", "x"]][:240].assign(town=np.arange(240) // 2, sex=["M", "F"] * 120)
    totals = parts.groupby("town", as_index=False)[["y", "x"]].sum().round(2).assign(sex="Total")
    return parts, pd.concat([parts, totals])


def test_totals_among_levels_are_data_only_in_a_factor_of_the_model(source):
    parts, rows = by_sex()
    text = rows.sort_values("town", kind="stable").to_csv(index=False)
    assert "Left out line 4 of" in assert_fits(source(text), parts)
    assert not assert_fits(source(text), rows, "y ~ x + sex")


def test_totals_that_were_sorted_away_from_their_rows_are_refused(source):
    text = by_sex()[1].sort_values("sex", kind="stable").to_csv(index=False)
    with pytest.raises(bh.BetahatError, match=r"Line 242 of .*'Total'"):
        bh.ols("y ~ x", source(text))


def test_subtotals_are_no_level_of_the_factor_that_they_sum(write):
    assert_fits(write(grouped("Total")), DATA, "y ~ x + region")


@pytest.mark.parametrize("label", ["", "Total"])
def test_a_pipe_too_long_to_hold_never_fits_its_total(source, monkeypatch, label):
    monkeypatch.setattr("betahat._sources.files.formats._PIPE_LOOK_AHEAD", 1000)
    assert not assert_fits(source(TEXT))
    try:
        assert "Left out line 265" in assert_fits(source(TEXT + summary(label, DATA)))
    except bh.BetahatError as refusal:
        assert "Line 265 of standard input" in str(refusal)


@pytest.mark.parametrize(
    "rows",
    [
        [("Low", 1, 10), ("High", 3, 30), ("Average", 2, 20)],
        [
            (level, at + 1, 10 * at + 3 * run + at**2)
            for run in range(8)
            for at, level in enumerate(["Low", "Average", "High"])
        ],
        [("Overall" if n % 5 else "Major", 40 + n // 5, 30.0123 + n // 5) for n in range(90)],
        [("a", sold, 250 * sold) for sold in (31, 48, 79, 12, 55, 66, 20)],
        [("a", 2**n, 3 * 2**n) for n in (0, *range(8))],
    ],
    ids=["three rows", "design", "repeated subjects", "multiples", "doubling"],
)
def test_rows_that_match_a_mean_or_a_sum_by_design_are_data(write, rows):
    rows = pd.DataFrame(rows, columns=["g", "x", "y"])
    assert_fits(write(rows.to_csv(index=False)), rows)


def test_a_header_of_years_needs_no_blank_line_above_it(tmp_path):
    rows = "".join(f"a,{n},{n * n}\n" for n in range(9))
    (tmp_path / "a.csv").write_text(f"g,x,y\n{rows}region,2023,2024\n{rows}")
    with pytest.raises(bh.BetahatError, match=r"Line 11 of .*another table"):
        bh.ols("y ~ x", tmp_path / "a.csv")


def test_a_total_may_hold_a_rate_beside_its_sums(write):
    rows = DATA.assign(year=(DATA.y / DATA.x).round(3))
    total = summary("Total", DATA).replace("2024", f"{DATA.y.sum() / DATA.x.sum():.3f}", 1)
    assert_fits(write(rows.to_csv(index=False) + total))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("share", [0.01, 0.3])
@pytest.mark.parametrize("name", ["Total", "Average", "All", "Total SA", "#N/A", "#ff0000", "#12"])
def test_names_that_look_like_labels_are_data(write, name, share, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.integers(1, 6, (300, 2)), columns=["y", "x"])
    rows.insert(0, "g", np.where(rng.random(300) < share, name, "Other"))
    assert_fits(write(rows.to_csv(index=False)), rows)


@pytest.mark.parametrize("last", [f"Average,2024,{DATA.y.mean():.0f},900", "West,2024,9e6,8e5"])
def test_a_last_row_is_not_dropped_without_proof(source, last):
    rows = pd.read_csv(io.StringIO(TEXT + last))
    try:
        assert_fits(source(TEXT + last), rows)
    except bh.BetahatError as refusal:
        assert "Line 265" in str(refusal) and "'Average'" in str(refusal)


def test_ids_that_start_with_a_hash_are_data(source):
    assert_fits(
        source(DATA.assign(region=[f"#{1000 + n}" for n in DATA.index]).to_csv(index=False))
    )


@pytest.mark.parametrize("comment", ["# recalibrated\n", "# recalibrated,,,\n", "#checked\n"])
def test_comments_are_left_out(source, comment):
    assert "Left out the comment at line 202" in assert_fits(source(inserted(comment)))


@pytest.mark.parametrize("row", ["#West,2024,900,1\n", "# West,2024,900,1\n"])
def test_a_row_that_was_commented_out_is_refused(source, row):
    with pytest.raises(bh.BetahatError, match=r"Line 202 of .*#.*table"):
        bh.ols("y ~ x", source(inserted(row)))


def test_a_hash_between_quotes_is_no_comment(write):
    assert_fits(write(TEXT.replace("West", '"West\n# side"')))


@pytest.mark.parametrize(
    "start", ["Table 2,,,\n", "Women,,,\n", "Last year\n", "town,when,cost,size\n", HEAD]
)
@pytest.mark.parametrize("gap", ["\n", ",,,\r\n\r\n"])
def test_a_second_table_is_refused(source, gap, start):
    line = 202 + gap.count("\n")
    with pytest.raises(bh.BetahatError, match=f"Line {line} of .*another table"):
        bh.ols("y ~ x", source(inserted(gap + start)))


@pytest.mark.parametrize("start", ["\ncity,2021,2022\n", "country,2019,2020\n", "Table 2,,\n"])
def test_a_second_header_of_years_is_refused(write, start):
    rows = DATA[["region", "y", "x"]].to_csv(index=False, header=False)
    with pytest.raises(bh.BetahatError, match="another table"):
        bh.ols("`2020` ~ `2019`", write("country,2019,2020\n" + rows + start + rows))


@pytest.mark.parametrize(("name", "end"), [("Table {}", "\n"), ("Ann {}", "\n\n")])
def test_a_row_with_only_its_name_is_no_title(write, name, end):
    rows = DATA[["y", "x"]].drop(index=9).reindex(DATA.index).rename(index=name.format)
    assert_fits(write(rows.to_csv(index_label="name", lineterminator=end)), rows)


def test_blank_lines_between_groups_are_skipped(source):
    groups = (rows.to_csv(index=False, header=False) for _, rows in DATA.groupby("region"))
    assert_fits(source(HEAD + "\n".join(groups)))


@pytest.mark.parametrize(
    ("first", "formula"), [("a,3.5,7", "y ~ x"), ("a,3.5,7", "`3.5` ~ ."), ("1,9,4", "`9` ~ .")]
)
def test_a_first_row_of_numbers_is_no_header(write, first, formula):
    rows = DATA[["region", "y", "x"]].to_csv(index=False, header=False)
    with pytest.raises(bh.BetahatError, match=r"Line 1 of .*header"):
        bh.ols(formula, write(f"{first}\n{rows}"))


@pytest.mark.parametrize(
    "header", ["country,2019,2020", "0,1,2", ",0,1", "id,y,450", "id,400,410", "10,20,30"]
)
def test_numbers_can_be_names(write, header):
    rows = DATA[["year", "y", "x"]].set_axis(header.split(","), axis=1)
    formula = "`{}` ~ `{}`".format(*rows.columns[1:])
    assert_fits(write(rows.to_csv(index=False)), rows, formula)


def test_notes_quote_neither_titles_nor_footnotes(write):
    notes = assert_fits(write(f"Secret title\n\n{TEXT}\nSource: a secret\n"))
    assert "Left out the note at line 268 of" in notes and "secret" not in notes.lower()


@pytest.fixture
def workbook(tmp_path):
    def workbook(cells):
        book = openpyxl.Workbook()
        for row in [("x", "y", "z"), *((cell, at % 3, at) for at, cell in enumerate(cells))]:
            book.active.append(row)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return workbook


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ C(x)"])
@pytest.mark.parametrize("serials", [1, 5, 9])
def test_serial_numbers_among_dates_are_refused_if_used(workbook, serials, formula):
    days = [45292 + n if n < serials else date(2024, 1, 1) + timedelta(n) for n in range(10)]
    with pytest.raises(bh.BetahatError, match=r"Row 2 of .*serial"):
        bh.ols(formula, workbook(days))
    assert bh.ols("y ~ z", workbook(days)).stats.nobs == 10


def test_a_vast_sheet_with_few_cells_is_refused_only_if_it_is_read(workbook):
    book = openpyxl.load_workbook(path := workbook(range(9)))
    book.active["XFD1048576"].number_format = "0.0"  # A format alone fills no cell.
    book.create_sheet("stray").append(["a"])
    book["stray"]["AY1048576"] = 1
    book.save(path)
    with pytest.raises(bh.BetahatError, match=r"'stray'.*column AY and row 1048576"):
        bh.ols("y ~ x", path)
    assert bh.ols("y ~ x", bh.file(path, sheet=0)).stats.nobs == 9


@pytest.mark.parametrize("above", ["", TEXT], ids=["first", "last"])
def test_a_line_with_no_end_is_refused(write, above):
    with pytest.raises(bh.BetahatError, match="line breaks"):
        bh.ols("y ~ x", write(gzip.compress(above.encode() + b"1," * 10_000_000, 1)))


def test_text_with_a_point_among_whole_numbers_needs_the_decimal_mark(workbook):
    path = workbook([4000, 950, "5.091", 6200])
    with pytest.raises(bh.BetahatError, match=r"'5\.091' at row 4 of .*decimal="):
        bh.ols("y ~ x", path)
    assert_fits(bh.file(path, decimal=","), {"x": [4000, 950, 5091, 6200], "y": [0, 1, 2, 0]})
