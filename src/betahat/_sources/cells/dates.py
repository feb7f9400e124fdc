"""Dates and times: from text to ticks, and from ticks to days."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._sources.cells import zones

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
ZONE = r"(?P<sign>[-+])(?P<east>\d\d):?(?P<east_minutes>\d\d)"
_CLOCK = (
    r"(?:[T ,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    rf" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT|{ZONE}?)?)?"
)
_ZONE_AT_END = re.compile(
    r":\d\d(?:[.,]\d+)? ?(?:[ap]m ?)?(?:Z|UTC|GMT|([-+]\d\d):?(\d\d)?) *$", re.I | re.M
).findall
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


def match_form(cell: str) -> re.Match[str] | None:
    """The cell's fields under the first of the accepted forms that it has."""
    if cell.isalpha():  # spares most files the compiling
        return None
    return next(filter(None, (form.fullmatch(cell) for form in _forms())), None)


def shown_order(cells: Iterable[str]) -> str:
    """`dm` or `md` if a cell shows which comes first, `?` if that matters and none does."""
    order = ""
    by_date = {cell[:10]: cell for cell in cells}
    for fields in filter(None, map(match_form, by_date.values())):
        if "a" in fields.re.groupindex:
            if int(fields["b"]) > 12:
                return "md"
            if int(fields["a"]) > 12 and len(fields["year"]) == 4:  # 24/01/31 may start with a year
                return "dm"
            order = "?"
    return order


def shown_zone(cells: Iterable[str]) -> str:
    """The zone that times in text end in."""
    endings = set(_ZONE_AT_END("\n".join(cells)))
    return zones.common_zone(
        zones.zone_name(f"{hours}:{minutes or '00'}") if hours else "UTC"
        for hours, minutes in endings
    )


def _since_1970(moment: datetime) -> int:
    epoch = datetime(1970, 1, 1, tzinfo=UTC if moment.tzinfo else None)
    return (moment - epoch) // timedelta(microseconds=1) * 1000


def formatted_time(cell: str, date_format: str) -> int | None:
    """Nanoseconds since 1970 of a cell that is written in the user's format."""
    with suppress(ValueError, re.error):
        moment = datetime.strptime(cell, date_format)
        # strptime would also take the number 202411 for 20240101.
        if not cell.isdigit() or len(cell) == len(datetime(2000, 1, 1).strftime(date_format)):
            return _since_1970(moment)
    return None


def _days_since_1970(year: Any, month: Any) -> Any:
    """Of the first of a month. Years are counted from March, so that leap days come last."""
    year, month = year - (month < 3), (month + 9) % 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468


def instant(
    fields: dict[str, str], number: Callable[[str], Any], order: str
) -> tuple[Any, Any, Any]:
    """Days since 1970, further nanoseconds, and whether there is such a time.

    `number` gives the value of one of the `fields`: an int, or an array for cells written alike.
    """

    def value(name: str) -> Any:
        return number(name) if fields.get(name) else 0

    if "a" in fields:
        day, month = map(value, "ba" if order == "md" else "ab")
    elif fields["month"].isalpha():
        day, month = value("day"), _MONTHS.get(fields["month"].lower(), 0)
    else:
        day, month = value("day"), value("month")
    year, hour, minute, second = map(value, ("year", "hour", "minute", "second"))
    if len(fields["year"]) == 2:
        year = year + 1900 + 100 * (year < 69)
    first, later = (
        _days_since_1970(year, month),
        _days_since_1970(year + month // 12, month % 12 + 1),
    )
    east, east_minutes = value("east"), value("east_minutes")
    is_real = (year > 0) & (month > 0) & (month < 13) & (day > 0) & (day <= later - first)
    is_real &= (hour < 24) & (minute < 60) & (second < 60) & (east < 24) & (east_minutes < 60)
    if half := fields.get("half"):
        hour = hour % 12 + 12 * (half.lower() == "pm")
    zone = (60 * east + east_minutes) * (-1 if fields.get("sign") == "-" else 1)
    fraction = value("fraction") * 10 ** (9 - len(fields.get("fraction", "")))
    nanoseconds = ((60 * hour + minute - zone) * 60 + second) * 10**9 + fraction
    return first + day - 1, nanoseconds, is_real & ("a" not in fields or order in ("dm", "md"))


def is_of_either_century(year: Any) -> Any:
    """Of two digits. `strptime` puts these in 2050 to 2068, but most are years of birth."""
    return (year >= 50) & (year < 69)


def hides_century(cell: str) -> bool:
    found = match_form(cell)
    return bool(found and len(found["year"]) == 2 and is_of_either_century(int(found["year"])))


def written_time(cell: str, order: str) -> int | None:
    """Nanoseconds since 1970 (UTC, if the cell has a zone), or None if it is no date."""
    if not (found := match_form(cell)):
        return None
    fields = found.groupdict("")
    days, nanoseconds, is_real = instant(fields, lambda name: int(fields[name]), order)
    return days * NANOSECONDS_PER_DAY + nanoseconds if is_real else None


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
