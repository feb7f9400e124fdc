"""Times in a long file are those that `datetime` reads, or that a short file would give."""

import random
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from sources.reading import numbers, refused

import betahat as bh

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
USUAL = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%f%z",
    "%d/%m/%Y %H:%M",
    "%d.%m.%y %H:%M:%S,%f",
    "%d/%m/%y",
    "%d %b %Y %I:%M:%S %p",
    "%B %d, %Y",
]
NAMED = ["%Y%m%d%H%M%S", "%a %d %b %Y %Hh%M", "%Y年%m月%d日 %H時", "%y%m%d_%H%M%z", "%Y-%j"]


def written(form, rng, size=500):
    start, span = (1969, 80) if "%y" in form else (1500, 900)
    zones = [timezone(timedelta(minutes=east)) for east in (0, 330, -30, -480)]
    first = datetime(start, 1, 1)
    moments = (first + timedelta(rng.uniform(0, 365 * span)) for _ in range(size))
    return [moment.replace(tzinfo=rng.choice(zones)).strftime(form) for moment in moments]


@pytest.fixture
def column(write):
    def column(cells, **options):
        return bh.file(write("x\ty\n" + "".join(f"{cell}\t1\n" for cell in cells)), **options)

    return column


@pytest.mark.usefixtures("every_reader")
@pytest.mark.parametrize(
    ("form", "is_named"), [(form, False) for form in USUAL] + [(f, True) for f in USUAL + NAMED]
)
def test_every_cell_has_the_time_that_strptime_gives(column, form, is_named):
    cells = written(form, random.Random(form))
    moments = (datetime.strptime(cell, form) for cell in cells)
    days = [(m.replace(tzinfo=m.tzinfo or UTC) - EPOCH) / timedelta(1) for m in moments]
    assert numbers(column(cells, date_format=form if is_named else None)) == days


@pytest.mark.parametrize("form", USUAL)
def test_a_damaged_cell_means_the_same_to_polars_as_to_python(form):
    rng = random.Random(form)
    cells = written(form, rng, 40)

    def outcome(data):
        try:
            return numbers(data)
        except bh.BetahatError as refusal:
            return str(refusal)

    for cell in written(form, rng, 60):
        at = rng.randrange(len(cell))
        damaged = cell[:at] + rng.choice([*"0123456789", "", " ", "x"]) + cell[at + 1 :]
        data = {"x": [*cells, damaged]}
        assert outcome(pl.DataFrame(data)) == outcome(data), damaged


@pytest.mark.usefixtures("every_reader")
@pytest.mark.parametrize("odd", ["2023-02-29 00:00:00", "2024-01-01 00:00:60", "24-01-01 00:00:0"])
def test_a_time_that_does_not_exist_is_refused(column, odd):
    refused(lambda: numbers(column(["2024-01-31 10:00:00"] * 400 + [odd])), odd)


def test_nanoseconds_are_kept():
    cells = [f"2024-01-31 10:00:00.{tick * 1001:09}" for tick in range(400)]
    fit = bh.ols("y ~ I(x)", pl.DataFrame({"x": cells, "y": np.arange(400.0)}))
    np.testing.assert_allclose(fit.coef[1], 86_400e9 / 1001, rtol=1e-9)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["2024-01-05", "2024-01-07", "45301", "2024-02-01"], ["'45301'", "Excel's serial"]),
        (["25/11/63", "02/03/71", "14/07/58"], ["'25/11/63'", "century", "%y"]),
        (["25/11/13", "02/03/11", "14/07/18"], ["order", "'%d/%m/%y'"]),
    ],
)
def test_a_refusal_names_what_is_unclear_about_a_date(column, cells, words):
    refused(lambda: bh.ols("y ~ x", column(cells)), *words)


def test_a_year_past_31_shows_that_the_day_comes_first(column):
    assert numbers(column(["25/01/70", "02/01/70"])) == [24, 1]


def test_a_duration_is_not_said_to_count_from_1970():
    waits = np.array([5, 90, 200, 310], "timedelta64[m]")
    fit = bh.ols("y ~ wait", {"wait": waits, "y": [1, 2, 4, 4]})
    assert fit.notes == ["Durations are measured in days: wait."]
