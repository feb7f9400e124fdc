"""Times that are read many at once are those that `datetime` reads one by one."""

import random
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction

import numpy as np
import pytest

from betahat._sources.cells.alike_times import read_alike
from betahat._sources.cells.dates import formatted_time, written_time

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
USUAL = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%f%z",
    "%d/%m/%Y %H:%M",
    "%d.%m.%y %H:%M:%S,%f",
    "%d %b %Y %I:%M:%S %p",
    "%B %d, %Y",
]
NAMED = ["%Y%m%d%H%M%S", "%a %d %b %Y %Hh%M", "%Y年%m月%d日 %H時", "%y%m%d_%H%M%z"]


def written(form, rng, size=1500):
    start, span = (1969, 80) if "%y" in form else (1000, 8000)
    zones = [timezone(timedelta(minutes=east)) for east in (0, 330, -30, -480)]
    first = datetime(start, 1, 1)
    moments = (first + timedelta(rng.uniform(0, 365 * span)) for _ in range(size))
    return [moment.replace(tzinfo=rng.choice(zones)).strftime(form) for moment in moments]


def read(cells, date_format):
    """Nanoseconds since 1970, or None."""
    found = read_alike("\n".join(cells).encode(), len(cells), "dm", date_format)
    return [
        None if np.isnan(days) else round((Fraction(days) + Fraction(rest)) * 86_400 * 10**9)
        for days, rest in zip(*found, strict=True)
    ]


@pytest.mark.parametrize(
    ("form", "is_named"), [(form, False) for form in USUAL] + [(f, True) for f in USUAL + NAMED]
)
def test_every_cell_has_the_time_that_strptime_gives(form, is_named):
    cells = written(form, random.Random(form), 4000 if "%a" in form else 1500)
    moments = (datetime.strptime(cell, form) for cell in cells)
    since = (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH for moment in moments)
    expected = [gap // timedelta(microseconds=1) * 1000 for gap in since]
    assert read(cells, form * is_named) == expected


@pytest.mark.parametrize("form", USUAL + NAMED)
@pytest.mark.parametrize("date_format", ["", "own", "%m/%d/%Y %H:%M", "%Y-%j"])
def test_damaged_cells_are_left_unread_or_read_as_they_would_be_alone(form, date_format):
    rng, date_format = random.Random(form), form if date_format == "own" else date_format

    def damaged(cell):
        at = rng.randrange(len(cell))
        return cell[:at] + rng.choice([*"0123456789", "", " ", "x"]) + cell[at + 1 :]

    cells = [rng.choice(["", " "]) + damaged(cell) for cell in written(form, rng)]
    for cell, time in zip(map(str.strip, cells), read(cells, date_format), strict=True):
        alone = formatted_time(cell, date_format) if date_format else None
        assert time in (None, written_time(cell, "dm") if alone is None else alone), cell


def test_the_calendar_is_that_of_datetime():
    for year in 1, 1900, 2000, 2023, 2024, 9999:
        for month in range(14):
            for day in 0, 1, 28, 29, 30, 31, 32:
                cell = f"{year:04}-{month:02}-{day:02}"
                assert written_time(cell, "") == formatted_time(cell, "%Y-%m-%d"), cell


def test_a_cell_of_several_lines_shifts_no_other():
    cells = ["2024-01-01", "2024-01-02\n2024-01-03"] * 30
    assert read(cells, "")[1::2] == [None] * 30
