"""Dates written in a formula: what they may be compared with, and which instant they are."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from betahat._errors import BetahatError
from betahat._formula import Node, transform_of
from betahat._sources.cells.zones import as_tzinfo, common_zone
from betahat._sources.chunk import ColumnType

_DATE = re.compile(
    r"(?P<local>(?!0000)\d{4}(-\d\d(-\d\d(?P<time>[T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?)?)?)"
    r"(?(time) ?(?P<offset>Z|[+-]\d\d(:?\d\d)?)?)"
)
_DATE_AS_NUMBER = re.compile(r"([12]\d{3})(?:-?(0[1-9]|1[0-2])(?:-?([0-3]\d))?)?")


def not_a_date(text: str) -> BetahatError:
    return BetahatError(
        f"{text!r} is text: compare it with a text column by == or !=, "
        "or write a date as '2024-01-31'."
    )


def net_dates(node: Node, types: Mapping[str, ColumnType]) -> int | None:
    """The dates that a value adds, less those that it subtracts; None if that is unknown.

    So it is 1 for an instant, and 0 for a duration or a plain number.
    """
    if node.kind == "name":
        column = types[node.value]
        return 1 if column.form == "date" else None if column.kind == "text" else 0
    if node.kind == "text":
        return 1
    if node.is_comparison or transform_of(node).removes_origin:
        return 0
    counts = [n for arg in node.args if (n := net_dates(arg, types)) is not None]
    if len(counts) < len(node.args):
        return None
    if node.kind == "group" or node.calls("I"):
        return counts[0]
    if node.is_sum:
        signs = ("+", *node.value)
        return sum(n if sign == "+" else -n for sign, n in zip(signs, counts, strict=True))
    return None if any(counts) else 0


def require_comparable(comparison: Node, types: Mapping[str, ColumnType]) -> None:
    """Refuse to compare a date with a number, which would be taken for days since 1970."""
    for side in comparison.args:
        if side.kind == "text" and not _DATE.fullmatch(side.value.strip()):
            raise not_a_date(side.value)
    counts = [net_dates(side, types) for side in comparison.args]
    if set(counts) != {0, 1}:
        return
    date, number = comparison.args if counts[0] else comparison.args[::-1]
    remedy = "Compare it with a date, or compare a difference of dates with a number of days."
    if date.kind == "text":
        remedy = f"Compare {number.label} with a number; a duration counts in days."
    elif not number.columns():
        found = _DATE_AS_NUMBER.fullmatch(number.label.replace(" ", ""))
        spelling = "-".join(found.groups("01")) if found else "2024-01-31"
        remedy = f"Write a date in quotes, as '{spelling}'."
    raise BetahatError(
        f"In {comparison.label}, {date.label} is a date but {number.label} is not. {remedy}"
    )


def zone_columns(node: Node, types: Mapping[str, ColumnType]) -> Iterator[str]:
    """The columns of dates whose zone a comparison reads its date in, or a call its calendar."""
    if transform_of(node).reads_calendar or any(side.kind == "text" for side in node.args):
        yield from (name for name in node.columns() if types[name].form == "date")


def with_utc_dates(comparison: Node, types: Mapping[str, ColumnType]) -> Node:
    """The comparison with its written date in UTC, which is what columns of dates hold."""
    zone = common_zone(types[name].zone for name in zone_columns(comparison, types))
    sides = (
        replace(side, value=_in_utc(side.value, zone)) if side.kind == "text" else side
        for side in comparison.args
    )
    return replace(comparison, args=tuple(sides))


def _in_utc(text: str, zone: str) -> str:
    if not (found := _DATE.fullmatch(text.strip())):
        return text  # Only a saved model can have another spelling, and that was read as UTC.
    try:
        local = np.datetime64(found["local"])
        offset = datetime.fromisoformat(f"2000-01-01T00{found['offset'] or ''}").utcoffset()
    except ValueError:
        raise not_a_date(text) from None
    if offset is None:
        offset = _offset(local, bool(found["time"]), zone)
    return str(local - np.timedelta64(offset // timedelta(seconds=1), "s"))


def _offset(local: np.datetime64, has_time: bool, zone: str) -> timedelta:
    """How far the zone's clocks are ahead of UTC when they show this time."""
    clock = np.datetime_as_string(local, "s")
    remedy = f"Write it with its offset from UTC, as in '{clock}+01:00'."
    if (rules := as_tzinfo(zone)) is None:
        raise BetahatError(
            f"The date '{local}' is compared with times that have no one known time zone. {remedy}"
        )
    moment = datetime.fromisoformat(clock)
    before, after = (rules.utcoffset(moment.replace(fold=fold)) for fold in (0, 1))
    # Where the clocks change at midnight, the earlier offset gives the first instant of the day.
    if has_time and before != after:
        raise BetahatError(f"The clocks of the time zone {zone} skip or repeat '{local}'. {remedy}")
    return before or timedelta()
