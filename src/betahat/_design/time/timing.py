"""The columns that say when a row was observed, and how their values count periods."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._arguments import named_columns
from betahat._errors import BetahatError
from betahat._sources.chunk import ColumnType, Request

# A code such as 202001 is a year times a radix, plus a part of that year. For each radix, these are
# the largest parts that a year may have: halves, quarters, months, weeks, days, and 31 December.
_CODES = {10: (2, 4), 100: (4, 12, 53), 1000: (366,), 10_000: (1231,)}
_PARTS = {2: "half-years", 4: "quarters", 12: "months"}
_YEARS = range(1500, 2201)
# Fractions are rounded when they are written, as a month is in 2020.083.
_MOST_STEP_ERROR = 0.15
# New dates are not consecutive if they are this many times as far apart as any fitted ones were.
# That lets a month or a weekend be a day longer, but not a whole period be skipped.
_SKIPPED_PERIOD = 1.5


def _days_between(dates: NDArray[Any]) -> NDArray[Any]:
    return np.diff(dates) / np.timedelta64(1, "D")


class Clock(NamedTuple):
    """How times count periods. A model keeps it, so that a lag means the same in new data."""

    step: float = 0  # between periods; 0 if each distinct time is the next period, as for dates
    radix: int = 0  # if the times are codes of a year and a part of it
    parts: int = 0  # in a year
    longest: float = 0  # for dates, the most days from one fitted period to the next

    @staticmethod
    def of(times: NDArray[Any]) -> Clock:
        """From distinct ascending times. As in fixest, the step is their gaps' common divisor."""
        if times.dtype.kind == "M":
            return Clock(longest=float(_days_between(times).max(initial=0)))
        if times.dtype.kind == "f":
            for radix in 10, 100:  # Some programs write the second quarter of 1990 as 1990.2.
                codes = np.rint(times * radix)
                if (codes / radix == times).all() and times[-1] < _YEARS.stop:
                    clock = Clock.of(codes.astype(int))
                    if clock.radix == radix:
                        return clock
            return Clock(float(np.diff(times).min()) if len(times) > 1 else 1)
        clock = Clock()
        for radix, lengths in _CODES.items():
            if all(int(end) // radix in _YEARS for end in times[[0, -1]]):
                years, parts = np.divmod(times, radix)
                possible = [n for n in lengths if 1 <= parts.min() <= parts.max() <= n]
                is_day = radix == 10_000 and parts.min() > 100 and (parts % 100).max() <= 31
                if possible and (years[0] < years[-1] or is_day):
                    if possible[0] not in _PARTS:
                        return clock
                    clock = Clock(1, radix, possible[0])
        return clock._replace(step=int(np.gcd.reduce(np.diff(clock._decoded(times)))) or 1)

    def _decoded(self, times: NDArray[Any]) -> NDArray[Any]:
        if not self.radix:
            return times
        codes = np.rint(times * self.radix) if times.dtype.kind == "f" else times
        return codes // self.radix * self.parts + codes % self.radix

    def gaps(self, name: str, times: NDArray[Any]) -> NDArray[Any]:
        """The periods from each of these distinct ascending times to the next."""
        if self.longest and times.dtype.kind == "M":
            return np.where(_days_between(times) < _SKIPPED_PERIOD * self.longest, 1, np.inf)
        if not self.step:
            return np.ones(len(times[1:]))
        exact = np.diff(self._decoded(times)) / self.step
        gaps, allowed = np.rint(exact), _MOST_STEP_ERROR * (times.dtype.kind == "f")
        if (uneven := (np.abs(exact - gaps) > allowed) | (gaps < 1)).any():
            first, second = times[uneven.argmax() :][:2]
            raise BetahatError(
                f"{self.in_words(name, times)}, but {first} and {second} are not a whole number of "
                "periods apart. Number the periods 1, 2, 3... in a column, and pass that as time=."
            )
        return gaps

    def in_words(self, name: str, times: NDArray[Any]) -> str:
        if self.radix:
            return f"One period is {self.step:g} of the {_PARTS[self.parts]} that {name} codes"
        if self.step:
            return f"One period is a step of {self.step:g} in {name}"
        words = f"Each of the {len(times):,} distinct dates in {name} is one period"
        if times.dtype.kind == "M" and len(times) > 1:
            days = _days_between(times)
            words += f" (they are {days.min():g} to {days.max():g} days apart)"
        return words


class Timing(NamedTuple):
    """`time=` and `unit=`. A row that lacks either is left out of the fit."""

    time: str
    unit: tuple[str, ...] = ()
    clock: Clock | None = None  # only if the formula has lags

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.time, *self.unit)

    def request(self, types: Mapping[str, ColumnType]) -> Request:
        kind = types[self.time].as_dates()
        is_period = kind.notation in ("month", "quarter")  # As text, it shows its gaps.
        is_text = is_period or (kind.kind == "text" and kind.form != "digits")
        return Request((), self.columns) if is_text else Request((self.time,), self.unit)


def timing_of(time: Any, unit: Any) -> Timing | None:
    """The user's options, checked."""
    if time is None and unit is None:
        return None
    if not (isinstance(time, str) and time):
        raise BetahatError(
            "time= (--time) names the column of dates or periods, and unit= (--unit) needs it."
        )
    return Timing(time, () if unit is None else named_columns("unit", unit))
