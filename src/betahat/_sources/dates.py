"""Dates and times: from text to ticks, and from ticks to days."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

NANOSECONDS_PER_DAY = 86_400 * 10**9
TIME_ROUNDING = 2.0**-80  # of days together with their remainders

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)
}
_CLOCK = (
    r"(?:[T ,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT|(?P<east>[-+]\d\d):?(?P<east_minutes>\d\d)?)?)?"
)
_DATES = (
    r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
    r"(?P<a>\d\d?)([-/.])(?P<b>\d\d?)\2(?P<year>\d{4})",
    r"(?P<a>\d\d?)([-/]|(?<=\d\d)\.(?=\d\d))(?P<b>\d\d?)\2(?P<year>\d\d)",
    r"(?P<day>\d\d?)\.?[- /]?(?P<month>[a-z]{3,9})\.?[- /,]*(?P<year>\d{4}|\d\d)",
    r"(?P<month>[a-z]{3,9})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ](?P<year>\d{4})",
)


@cache
def _forms() -> list[re.Pattern[str]]:
    return [re.compile(date + _CLOCK, re.IGNORECASE | re.ASCII) for date in _DATES]


def _fields(cell: str) -> dict[str, str]:
    if cell.isalpha():  # spares most files the compiling
        return {}
    return next((found.groupdict("") for form in _forms() if (found := form.fullmatch(cell))), {})


def shown_order(cells: Iterable[str]) -> str:
    """`dm` or `md` if a cell shows which comes first, `?` if that matters and none does."""
    order = ""
    for fields in map(_fields, cells):
        if "a" in fields:
            if int(fields["b"]) > 12:
                return "md"
            if int(fields["a"]) > 12 and len(fields["year"]) == 4:  # 24/01/31 may start with a year
                return "dm"
            order = "?"
    return order


def _since_1970(moment: datetime) -> int:
    epoch = datetime(1970, 1, 1, tzinfo=UTC if moment.tzinfo else None)
    return (moment - epoch) // timedelta(microseconds=1) * 1000


def formatted_time(cell: str, date_format: str) -> int | None:
    """Nanoseconds since 1970 of a cell that is written in the user's format."""
    with suppress(ValueError, re.error):
        moment = datetime.strptime(cell, date_format)
        # strptime would also take the number 202411 for 20240101.
        if not cell.isdigit() or moment.strftime(date_format) == cell:
            return _since_1970(moment)
    return None


def written_time(cell: str, order: str) -> int | None:
    """Nanoseconds since 1970 (UTC, if the cell has a zone), or None if it is no date."""
    fields = _fields(cell)
    if "a" in fields and order in ("dm", "md"):
        fields["day"], fields["month"] = (fields[key] for key in ("ab" if order == "dm" else "ba"))
    if "day" not in fields:
        return None
    year, hour = int(fields["year"]), int(fields["hour"] or 0)
    if len(fields["year"]) == 2:
        year += 1900 if year >= 69 else 2000
    if fields["half"]:
        hour = hour % 12 + 12 * (fields["half"].lower() == "pm")
    try:
        month = _MONTHS.get(fields["month"].lower()) or int(fields["month"])
        clock = hour, int(fields["minute"] or 0), int(fields["second"] or 0)
        local = _since_1970(datetime(year, month, int(fields["day"]), *clock))
    except ValueError:
        return None
    east = fields["east"] or "+0"
    minutes_east = 60 * int(east) + int(east[0] + (fields["east_minutes"] or "0"))
    return local - minutes_east * 60 * 10**9 + int(fields["fraction"].ljust(9, "0"))


def time_name(nanoseconds: int) -> str:
    """The name of a time as a level: ISO 8601, with no more digits than it needs."""
    seconds, fraction = divmod(nanoseconds, 10**9)
    name = str(np.datetime64(seconds, "s"))
    return f"{name}.{fraction:09}".rstrip("0") if fraction else name.removesuffix("T00:00:00")


def ticks_of(times: NDArray[Any]) -> tuple[NDArray[np.int64], int]:
    """NumPy times or durations as whole ticks, and the number of ticks in a day."""
    unit, step = np.datetime_data(times.dtype)
    if unit not in ("ms", "us", "ns") or step != 1:
        unit = "us" if unit.endswith("s") and unit != "s" else "s"
        times = times.astype(f"{times.dtype.kind}8[{unit}]")
    return times.view(np.int64), 86_400 * 1000 ** ("s", "ms", "us", "ns").index(unit)


def split_days(
    days: NDArray[Any], ticks: NDArray[Any], per_day: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """`days + ticks / per_day` rounded to float64, and what the rounding leaves out."""
    coarse = np.floor(ticks * (2.0**20 / per_day)) * 2.0**-20  # short, so the product is exact
    fine = (ticks - coarse * per_day) / per_day
    coarse += days
    rounded = coarse + fine
    return rounded, (coarse - rounded) + fine
