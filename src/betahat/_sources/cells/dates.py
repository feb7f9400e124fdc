"""Dates and times: from text to ticks, and from ticks to days."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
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
_CLOCK = (
    r"(?:[T ,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<half>[ap]m)? ?"
    r"(?:Z|UTC|GMT|(?P<offset>(?P<sign>[-+])(?P<east>\d\d):?(?P<east_minutes>\d\d)?))?)?"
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
# These may be levels as well as times. A quarter or a month stands for its first day.
_PERIODS = {
    "quarter": r"([12]\d{3})[-: ]?Q([1-4])|Q([1-4])[-/ ]?([12]\d{3})",
    "month": r"([12]\d{3})(?:[-/ ]|[- ]?M)(\d\d?|[a-z]{3,9})"
    r"|([a-z]{3,9}|\d\d?(?=/))\.?[-/ ]([12]\d{3})",
}
_DURATION = re.compile(r"(-?)(\d{1,6}):([0-5]\d):([0-5]\d)(?:[.,](\d{1,9}))?", re.ASCII).fullmatch
_NUMBERS = "year", "day", "hour", "minute", "second", "east", "east_minutes"
_CODES = {
    "day": "%d",
    "minute": "%M",
    "second": "%S",
    "fraction": "%f",
    "half": "%p",
    "offset": "%z",
}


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
            # 24/01/31 may start with its year, but 25/11/63 cannot end with its day.
            if int(fields["a"]) > 12 and not 1 <= int(fields["year"]) <= 31:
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


def hides_century(cell: str) -> bool:
    """Whether the year is 50 to 68. `strptime` puts those after 2000, but most are of birth."""
    found = match_form(cell)
    return bool(found and len(found["year"]) == 2 and 50 <= int(found["year"]) < 69)


def written_time(cell: str, order: str) -> int | None:
    """Nanoseconds since 1970 (UTC, if the cell has a zone), or None if it is no date."""
    if not (found := match_form(cell)):
        return None
    fields = found.groupdict("")
    if "a" in fields:
        if order not in ("dm", "md"):
            return None
        fields["day"], fields["month"] = (
            found.group("a", "b") if order == "dm" else found.group("b", "a")
        )
    year, day, hour, minute, second, east, east_minutes = (int(fields[n] or 0) for n in _NUMBERS)
    if len(fields["year"]) == 2:
        year += 2000 if year < 69 else 1900
    try:
        month = _MONTHS.get(fields["month"].lower()) or int(fields["month"])
        moment = datetime(year, month, day, hour, minute, second)
        time(east, east_minutes)  # It refuses an offset that no zone has.
    except ValueError:
        return None
    if half := fields["half"].lower():
        moment = moment.replace(hour=hour % 12 + 12 * (half == "pm"))
    offset = (60 * east + east_minutes) * (-60 if fields["sign"] == "-" else 60)
    return _since_1970(moment) - offset * 10**9 + int(fields["fraction"].ljust(9, "0"))


def period_start(cell: str) -> tuple[int, int, str] | None:
    """The year and the first month of `2020Q1`, `1960-01` or `Jul 2011`, and the kind of period."""
    for period, form in _PERIODS.items():
        if found := re.fullmatch(form, cell, re.IGNORECASE | re.ASCII):
            part, year = found[2] or found[3], int(found[1] or found[4])
            month = int(part) if part.isdecimal() else _MONTHS.get(part.lower(), 0)
            if 1 <= month <= 12:
                return year, 3 * month - 2 if period == "quarter" else month, period
    return None


def period_of(cell: str) -> str:
    """`quarter`, `month`, `duration` as in 2:09:37, or nothing."""
    return "duration" if _DURATION(cell) else (period_start(cell) or ("",))[-1]


def period_time(cell: str) -> int:
    """A duration in nanoseconds, or the start of a period in nanoseconds since 1970."""
    if start := period_start(cell):
        return _since_1970(datetime(start[0], start[1], 1))
    sign, hours, minutes, seconds, fraction = _DURATION(cell).groups("")  # type: ignore[union-attr]
    return int(f"{sign}{3600 * int(hours) + 60 * int(minutes) + int(seconds)}{fraction:0<9}")


def format_of(cell: str, order: str) -> str:
    """The form of a date in the codes of `strptime`; empty if `written_time` cannot read it."""
    if written_time(cell, order) is None or not (found := match_form(cell)):
        return ""
    fields = found.groupdict("")
    codes = {
        "year": "%Y" if len(fields["year"]) == 4 else "%y",
        "month": "%B" if fields.get("month", "").isalpha() else "%m",
        "a": "%m" if order == "md" else "%d",
        "b": "%d" if order == "md" else "%m",
        "hour": "%I" if fields["half"] else "%H",
        **_CODES,
    }
    present = [name for name in codes if fields.get(name)]
    for name in sorted(present, key=found.start, reverse=True):
        cell = cell[: found.start(name)] + codes[name] + cell[found.end(name) :]
    return cell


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
