"""Which rows each window of a rolling fit holds."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, timedelta, tzinfo
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from betahat._core.batch.moments import Indices, sorted_by_code
from betahat._core.columns import Codes, Mask
from betahat._core.dd import Floats
from betahat._design.batch.wall_clock import from_wall_clock, wall_clock
from betahat._errors import BetahatError, count
from betahat._sources.cells.dates import NANOSECONDS_PER_DAY as DAY

_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": DAY // 1440}
_NANOSECONDS |= {"h": DAY // 24}
_DAYS = {"d": 1, "w": 7}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_WORDS = {
    "second": "s",
    "minute": "min",
    "min": "min",
    "hour": "h",
    "day": "d",
    "week": "w",
    "month": "mo",
}
_WORDS |= {"quarter": "q", "year": "y", "sec": "s"}
_PART = r" *(\d{1,18}) *([a-zA-Z]+)"
_LONGEST = 2**62

Ticks: TypeAlias = NDArray[np.int64]


class Window(NamedTuple):
    """A number of rows, or a span of the column `on`; neither for an expanding window.

    Months and days are those of the calendar in `zone`, where a day may have 23 or 25 hours.
    """

    label: str
    rows: int = 0
    nanoseconds: int = 0
    days: int = 0
    months: int = 0
    units: int = 0  # of a numeric column
    zone: tzinfo = UTC

    @property
    def is_timed(self) -> bool:
        return bool(self.nanoseconds or self.days or self.months)

    def least(self, coefficients: int) -> int:
        """The usable rows that a window needs by default."""
        return min(coefficients, self.rows or coefficients)

    @staticmethod
    def of(window: Any) -> Window:
        if window is None or (isinstance(window, str) and window == "expanding"):
            return Window("all rows so far")
        if isinstance(window, timedelta | np.timedelta64):
            window = _spelt(window)
        elif isinstance(window, str) and re.fullmatch(r"\d{1,18}", window):
            window = int(window)
        if isinstance(window, Integral) and not isinstance(window, bool) and int(window) > 0:
            return Window(count(int(window), "row"), rows=min(int(window), _LONGEST))
        if isinstance(window, str) and (span := _span(window)):
            return span
        raise BetahatError(
            f"Cannot use {window!r:.60} as a window. Give a number of rows from 1, 'expanding', "
            "or a span such as '30d' (in ns, us, ms, s, min, h, d, w, mo, q or y; or i, for the "
            "units of a numeric column)."
        )

    @staticmethod
    def of_halflife(halflife: Any) -> Window:
        """A span, or a number of rows, which need not be whole."""
        with suppress(BetahatError, TypeError, ValueError):
            if isinstance(halflife, timedelta | np.timedelta64) or _span(str(halflife)):
                return Window.of(halflife)
            if 0 < (rows := float(halflife)) < np.inf and halflife is not True:
                return Window(f"{rows:g} row" + "s" * (rows != 1), rows)  # type: ignore[arg-type]
        raise BetahatError(
            f"Cannot use {halflife!r:.60} as a half-life. Give a number of rows above 0, or a span "
            "of on=, such as '30d', '6mo' or '5i'."
        )


def _spelt(span: Any) -> str:
    if isinstance(span, np.timedelta64):
        unit, step = np.datetime_data(span.dtype)
        return f"{int(span.astype(np.int64)) * step}{ {'M': 'mo', 'm': 'min'}.get(unit, unit) }"
    ticks = span // timedelta(microseconds=1) * 1000 + getattr(span, "nanoseconds", 0)
    lengths = reversed((_NANOSECONDS | {"d": DAY}).items())
    return next(f"{ticks // length}{unit}" for unit, length in lengths if ticks % length == 0)


def _span(text: str) -> Window | None:
    if not re.fullmatch(f"(?:{_PART})+", text):
        return None
    nanoseconds = days = months = units = 0
    for digits, word in re.findall(_PART, text):
        if word in ("M", "MS"):  # months to pandas, but minutes and milliseconds in lower case
            return None
        unit = "min" if word == "m" else _WORDS.get(word.lower().removesuffix("s"), word.lower())
        if unit not in (*_NANOSECONDS, *_DAYS, *_MONTHS, "i"):
            return None
        nanoseconds += int(digits) * _NANOSECONDS.get(unit, 0)
        days += int(digits) * _DAYS.get(unit, 0)
        months += int(digits) * _MONTHS.get(unit, 0)
        units += int(digits) * (unit == "i")
    if bool(units) == bool(nanoseconds or days or months):
        return None
    return Window(
        text.strip(), 0, nanoseconds, min(days, 366 * 50_000), min(months, 12 * 50_000), units
    )


def as_times(days: Floats, remainders: Floats | float) -> NDArray[np.datetime64]:
    """Days since 1970 as whole ticks, in which the edge of a window is exact."""
    missing = np.isnan(days)
    whole = np.floor(np.where(missing, 0, days))
    within = np.rint(np.where(missing, 0, (days - whole) + remainders) * DAY).astype(np.int64)
    fine = (within % 1000).any() and np.abs(whole).max() < 106_000  # the range of nanoseconds
    unit, tick = ("ns", 1) if fine else ("us", 1000) if within.any() else ("D", DAY)
    times = (whole.astype(np.int64) * (DAY // tick) + within // tick).view(f"M8[{unit}]")
    times[missing] = "NaT"
    return times


def _days_in(months: int, times: NDArray[np.datetime64]) -> NDArray[np.int64]:
    """The days since the same date some months earlier, or since the end of a shorter month."""
    day = times.astype("M8[D]")
    month = day.astype("M8[M]")
    then = month - np.timedelta64(months, "M")
    last = (then + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
    return (day - np.minimum(then + (day - month), last)).astype(np.int64)


def _shortest_step(values: NDArray[Any]) -> Any:
    steps = np.diff(values)
    return steps[steps > 0].min() if (steps > 0).any() else 0


def _edges(values: NDArray[Any], window: Window) -> tuple[NDArray[Any], NDArray[Any]]:
    """For distinct ascending values: the last value before each window, and one step after that.

    A window holds what is later than the first. It is full if the data begin by the second: 30
    daily rows fill 30 days, though the first and the last are only 29 apart.
    """
    if values.dtype.kind == "M":
        return _edges_in_time(values, window)
    if values.dtype.kind == "f":
        # In tenths, t - 1 may round to either side of the row that lies on the edge.
        slack = 2 * np.spacing(np.abs(values) + window.units) * (values % 1 > 0)
        edges = np.minimum(values - window.units + slack, np.nextafter(values, -np.inf))
    else:
        edges = _less(values, min(window.units, 2 * _LONGEST - 1))
    return edges, edges + _shortest_step(values)


def _edges_in_time(times: NDArray[np.datetime64], window: Window) -> tuple[Ticks, Ticks]:
    """Months and days are counted back on the zone's wall clock, and then the rest in real time."""
    tick = {"ns": 1, "us": 1000, "D": DAY}[np.datetime_data(times.dtype)[0]]
    local, longest = wall_clock(times, window.zone), 2 * _LONGEST - 1
    days = np.int64(window.days) + (_days_in(window.months, local) if window.months else 0)
    edges = _less(local.view(np.int64), days.clip(max=longest // (DAY // tick)) * (DAY // tick))
    edges = edges.clip(min=DAY // tick - longest)  # so that taking off an offset cannot wrap around
    span = min(-(-window.nanoseconds // tick), longest)

    def real(ticks: Ticks) -> Ticks:
        instants = from_wall_clock(ticks.view(times.dtype), window.zone, local - times)
        return _less(instants.view(np.int64), span)

    return real(edges), real(edges + _shortest_step(local.view(np.int64)))


def _less(ticks: Ticks, span: Any) -> Ticks:
    """A difference that stops at the smallest integer instead of wrapping around."""
    return np.maximum(ticks, np.iinfo(np.int64).min + span) - span


class Runs(NamedTuple):
    """The window of row `order[i]` holds the rows `order[starts[i]:stops[i]]`."""

    order: Indices
    starts: Indices
    stops: Indices
    firsts: Indices  # where each row's group begins
    previous: Indices  # the last window to end before each row; before `firsts` if there is none
    full: Mask  # whether the window lies wholly within its group's data


def runs(window: Window, size: int, groups: Codes | None, on: NDArray[Any] | None) -> Runs:
    """The windows of `size` rows. A row without a group (-1) or a value of `on` is in none."""
    order = np.arange(size)
    if on is not None:
        if window.zone != UTC and on.dtype == "M8[D]":
            on = on.astype("M8[us]")  # midnight in UTC is another time of day there
        if on.dtype.kind in "fM" and (missing := np.isnan(on)).any():
            order, on = order[~missing], on[~missing]
        if (on[1:] < on[:-1]).any():
            ascending = np.argsort(on, kind="stable")
            order, on = order[ascending], on[ascending]
    size, firsts, by_group = len(order), np.zeros(len(order), np.intp), None
    if groups is not None:
        by_group, bounds = sorted_by_code(groups[order], int(groups.max(initial=-1)) + 1)
        order, firsts = order[by_group], np.repeat(bounds[:-1], np.diff(bounds))
    stops = np.arange(1, len(order) + 1)
    if window.rows or on is None:
        starts = np.maximum(stops - window.rows, firsts) if window.rows else firsts
        return Runs(order, starts, stops, firsts, stops - 2, stops - starts >= window.rows)

    # Rows of one time enter and leave together, so their order in the data does not matter.
    ticks = on.view(np.int64) if on.dtype.kind == "M" else on
    is_new = np.concatenate([[True], ticks[1:] != ticks[:-1]])[:size]
    ranks = is_new.cumsum() - 1
    distinct = ticks[is_new]
    lowest, covered = np.zeros(size, np.intp), np.full(size, size)
    if window.is_timed or window.units:
        edges = _edges(on[is_new], window)
        lowest, covered = (np.searchsorted(distinct, edge, "right")[ranks] for edge in edges)
    full = covered > 0
    if by_group is not None:
        full = covered[by_group] > ranks[by_group][firsts]
        # Lifting each group's ranks above the last one's lets one search serve them all.
        ranks, lowest = firsts * size + ranks[by_group], firsts * size + lowest[by_group]
    ties = np.flatnonzero(np.diff(ranks, prepend=-1, append=-1))
    lengths = np.diff(ties)
    starts = np.searchsorted(ranks, lowest)
    stops, previous = ties[1:].repeat(lengths), ties[:-1].repeat(lengths) - 1
    return Runs(order, starts, stops, firsts, previous, full)
