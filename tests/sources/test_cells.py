"""What the cells of a text file mean."""

from datetime import date, datetime, timedelta

import numpy as np
import pytest
from sources.reading import chunks, kind, levels, notes_in, numbers, refused

from betahat import file

pytestmark = pytest.mark.usefixtures("every_reader")
LONG = 400  # rows that put the next one past the first blocks


@pytest.fixture
def column(write):
    def column(cells, sep=",", other="7", **options):
        quoted = (f'"{cell}"' if sep in cell else cell for cell in cells)
        return file(write(f"x{sep}y\n" + "".join(f"{c}{sep}{other}\n" for c in quoted)), **options)

    return column


def test_missing_values_and_their_spellings(column):
    data = column(["1.5"] * LONG + ["", "NA", "n/a", "#N/A", "NaN", "null"])
    assert numbers(data)[LONG:] == [None] * 6
    spellings = {word for chunk in chunks(data, ["x"]) for word in chunk.spellings.get("x", ())}
    assert spellings == {"NA", "n/a", "#N/A", "NaN", "null"}
    assert chunks(column(["1.5"] * LONG + ["nan"]), ["x"])[-1].spellings == {"x": {"nan"}}
    assert levels(column(["a", "None", "Na", "NA", " "])) == ["a", "None", "Na", None, None]


def test_na_replaces_the_spellings(column):
    assert levels(column(["EU", "NA", "?", ""], na="?")) == ["EU", "NA", None, None]
    data = column(["1"] * LONG + ["-999", "-999.0"], na=[-999])
    assert numbers(data)[LONG:] == levels(data)[LONG:] == [None, None]


@pytest.mark.parametrize(
    ("usual", "spelling"),
    [
        ("2024-01-31 10:00:00", "9999-12-31 23:59:59"),
        ("31/01/2024 10:00", "01/01/1900 00:00"),
        ("1.5", "inf"),
        ("1.5", "-Infinity"),
    ],
)
def test_a_spelling_that_could_be_read_as_a_value_is_missing(column, usual, spelling):
    found = numbers(column([usual] * LONG + [spelling, usual], na=[spelling]))
    assert found[LONG:] == [None, found[0]]


def test_a_thousand_times_a_spelling_is_not_missing(column):
    data = column(["1,234.5"] * LONG + ["999,000", "999.000"], na=[999])
    assert numbers(data)[LONG:] == [999_000, None]


def test_the_unit_of_whole_amounts_is_noted(column):
    assert "€" in notes_in(chunks(column([f"{k} €" for k in range(LONG)], sep=";"), ["x"]))


def test_a_numeric_spelling_is_missing_among_whole_numbers_of_unknown_mark(column):
    assert numbers(column(["1"] * LONG + ["-999", "2"], sep=";", na=[-999]))[LONG:] == [None, 2]


@pytest.mark.parametrize(
    ("cell", "expected"), [("a", "text"), ("2", "number"), ("2024-01-31", "time")]
)
def test_a_long_run_of_missing_values_does_not_decide_the_type(column, cell, expected):
    assert kind(column(["NA"] * 3 * LONG + [cell])) == expected


@pytest.mark.parametrize(("sep", "cell"), [(",", "0.1"), (";", "0,1"), (";", "0.1")])
def test_decimals_after_many_whole_numbers(column, sep, cell):
    assert numbers(column(["1"] * LONG + [cell], sep))[-1] == 0.1


def test_every_digit_is_read(column):
    rng = np.random.default_rng(2)
    values = (rng.normal(size=LONG) * 10.0 ** rng.integers(-300, 300, LONG)).tolist()
    assert numbers(column(map(repr, values))) == values
    assert numbers(column([repr(v).replace(".", ",") for v in values], ";")) == values


@pytest.mark.parametrize("start", [[], ["1"] * LONG])
@pytest.mark.parametrize(
    ("sep", "cell"), [(",", "1,234"), ("\t", "1,234"), (";", "1,234"), (";", "1.234")]
)
def test_an_ambiguous_mark_is_refused_until_it_is_named(column, start, sep, cell):
    cells = [*start, cell, "5"]
    refused(lambda: numbers(column(cells, sep)), repr(cell), "decimal=")
    for mark in ".,":
        assert numbers(column(cells, sep, decimal=mark))[-2] == (1.234 if mark in cell else 1234)


def test_other_cells_settle_the_mark(column):
    assert numbers(column(["1,234"] * LONG + ["1,234,567"]))[0] == 1234
    assert numbers(column(["1,234"] * LONG + ["0,5"]))[0] == 1.234
    assert numbers(column(["1.234"] * LONG, ";", other="2,5"))[-1] == 1234
    assert numbers(column(["1,5"] * LONG + ["1.234"], ";"))[-1] == 1234
    assert numbers(column(["1.234"] * LONG))[-1] == 1.234
    assert numbers(column(["12,34,567"])) == [1234567]


@pytest.mark.parametrize(
    ("usual", "odd"), [("$5", "€5"), ("5%", "5"), ("1,000.5", "1,00.5"), ("1", "10²")]
)
def test_a_cell_unlike_its_column_is_refused(column, usual, odd):
    refused(lambda: numbers(column([usual] * LONG + [odd])), repr(odd))


def test_a_few_values_with_a_unit_are_levels(column):
    assert kind(column(["10 mg", "20 mg", "40 mg"] * 20)) == "text"


@pytest.mark.parametrize("pair", [("TRUE", "FALSE"), ("true", "False"), ("T", "F")])
def test_booleans(column, pair):
    data = column(pair * LONG)
    assert (kind(data), numbers(data)[-2:], levels(data)[-2:]) == ("number", [1, 0], ["1", "0"])


def test_letters_and_answers_are_levels(column):
    assert kind(column(["F"] * LONG + ["M"])) == kind(column(["yes", "no"])) == "text"


def test_numeric_levels_match_by_value_but_codes_stay_apart(column):
    cells = ["1", "1.0", "2.50", "007", "7", "9007199254740993", "9007199254740992", "136A", "1e3"]
    assert levels(column(["1"] * LONG + cells))[LONG:] == ["1", "1", "2.5", *cells[3:]]


def test_whole_numbers_past_float64_keep_their_remainders(column):
    chunk = chunks(column(["1"] * LONG + [str(2**60 + 3)]), ["x"])[-1]
    assert (chunk.numbers["x"][-1], chunk.remainders["x"][-1]) == (2**60, 3)


DAYS = [0] * LONG + list(range(20))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d %b %Y",
        "%B %d, %Y",
        "%d-%b-%y",
    ],
)
def test_dates(column, form):
    data = column([f"{date(1970, 1, 1) + timedelta(day):{form}}" for day in DAYS])
    assert (kind(data), numbers(data), levels(data)[-1]) == ("time", DAYS, "1970-01-20")


@pytest.mark.parametrize(
    "cell",
    [
        "1970-01-01 18:00",
        "1970-01-01T18:00:00.000Z",
        "1970-01-01 17:30:00-00:30",
        "1 Jan 1970 6:00 PM",
    ],
)
def test_times(column, cell):
    assert numbers(column([cell] * LONG + ["NA"])) == [0.75] * LONG + [None]


def test_dates_that_show_no_order_are_refused_until_it_is_named(column):
    cells = ["2/1/1970", "3/1/1970"]
    refused(lambda: numbers(column(cells)), "'2/1/1970'", "date_format=")
    refused(lambda: numbers(column(["24/01/31"])), "date_format=")
    assert levels(column(cells)) == cells
    assert numbers(column(cells, date_format="%d/%m/%Y")) == [1, 2]
    assert numbers(column(["19700105"], date_format="%Y%m%d")) == [4]


def test_years_of_two_digits_that_may_be_of_either_century_are_refused(column):
    cells = ["20-Mar-79"] * LONG + ["20-Mar-58"] * 30
    refused(lambda: numbers(column(cells)), "'20-Mar-58'", "century", "%y")
    assert (
        numbers(column(cells, date_format="%d-%b-%y"))[-1]
        == date(2058, 3, 20).toordinal() - 719_163
    )
    assert levels(column(cells))[-1] == "2058-03-20"


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%d %b %Y, %I:%M %p", "%Y%m%d%H%M"])
def test_distinct_times_among_missing_ones(column, form):
    hours = range(0, 7 * LONG, 7)
    cells = [f"{datetime(1970, 1, 1) + timedelta(hours=hour):{form}}" for hour in hours]
    data = column([*cells, "NA", "", cells[1]], date_format=form if "%Y%" in form else None)
    assert numbers(data) == [*(hour / 24 for hour in hours), None, None, 7 / 24]
    assert levels(data)[-3:] == [None, None, "1970-01-01T07:00:00"]


def test_ones_and_zeros_among_true_and_false_are_booleans(column):
    for cells in ["1", *["TRUE", "FALSE"] * LONG, "0"], ["TRUE", *["1", "0"] * 5, "FALSE"]:
        assert numbers(column(cells)) == [1, *[1, 0] * (len(cells) // 2 - 1), 0]


def test_a_spelling_is_missing_with_further_zeros(column):
    assert numbers(column(["1.25", "-99.50", "-99.5"], na=[-99.5])) == [1.25, None, None]


def test_a_date_that_does_not_exist_is_refused(column):
    refused(
        lambda: numbers(column(["2023-02-28 00:00:00"] * LONG + ["2023-02-30 00:00:00"])), "02-30"
    )


def test_codes_that_end_in_a_letter_are_levels(column):
    assert kind(column([f"{year}{stream}" for year in range(1, 9) for stream in "ABC"])) == "text"
