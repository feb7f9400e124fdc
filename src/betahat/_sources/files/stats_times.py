"""Dates and durations in Stata, SPSS and SAS: numbers whose display format says what they count.

pyreadstat's own conversion knows only some formats, wraps durations at 24 hours, and fails for the
whole file if one value is out of range.
"""

import re
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_FIRST, _LAST = np.datetime64("0001-01-01"), np.datetime64("9999-12-31")
_MOST_TICKS = 2.0**62


class Clock(NamedTuple):
    """A stored number n stands for `origin` plus n * `step` of NumPy's `unit`."""

    origin: str  # empty for a duration
    unit: str
    step: float = 1

    def times(self, counts: NDArray[np.float64]) -> NDArray[Any]:
        """NaT where a count is missing, or outside the years 1 to 9999."""
        ticks = counts * self.step
        ticks = np.rint(ticks) if self.unit == "us" else np.floor(ticks)
        most = _MOST_TICKS if self.unit == "us" else (_LAST - _FIRST).astype(int)
        ticks = np.where(np.abs(ticks) <= most, ticks, np.nan)
        if not self.origin:
            return ticks.astype("m8[us]")
        origin = np.datetime64(self.origin)
        if self.unit == "W":  # Stata's years have 52 weeks, and the last takes the spare days
            times = origin + (ticks // 52).astype("m8[Y]") + (ticks % 52 * 7).astype("m8[D]")
        else:
            times = origin + ticks.astype(f"m8[{self.unit}]")
        times = times.astype("M8[us]" if self.unit == "us" else "M8[D]")
        return np.where((times >= _FIRST) & (times < _LAST + 1), times, np.datetime64("NaT"))


# The first pattern that matches the start of a format holds. Stata's %ty is the year's own number.
_STATA = {
    r"%-?t?d": Clock("1960", "D"),
    r"%-?t[cC]($|.*(YY|yy|DD|dd|JJJ))": Clock("1960", "us", 1e3),
    r"%-?t[cC]": Clock("", "us", 1e3),
    r"%-?tw": Clock("1960", "W"),
    r"%-?tm": Clock("1960", "M"),
    r"%-?tq": Clock("1960", "M", 3),
    r"%-?th": Clock("1960", "M", 6),
}
_SPSS = {
    r"DATETIME|YMDHMS": Clock("1582-10-14", "us", 1e6),
    r"[AEJS]?DATE|MOYR|QYR|WKYR": Clock("1582-10-14", "D", 1 / 86_400),
    r"[DM]?TIME": Clock("", "us", 1e6),
}
_SAS = {
    r"(DATETIME|DATEAMPM|MDYAMPM|DTDATE|(IS|[BE])8601D[TN])(?![A-Z_])": Clock("1960", "us", 1e6),
    r"(DATE|(WEEK|WORD)DAT[EX]|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|JULIAN"
    r"|(IS|[BE])8601DA)(?![A-Z_])": Clock("1960", "D"),
    r"(TIME|TIMEAMPM|TOD|HHMM|MMSS|(IS|[BE])8601TM)(?![A-Z_])": Clock("", "us", 1e6),
}
_CLOCKS = {"read_dta": _STATA, "read_sav": _SPSS, "read_por": _SPSS}


def clock_of(reader: str, shown: str) -> Clock | None:
    """What a column counts, if the format in which it is `shown` is one for times."""
    clocks = _CLOCKS.get(reader, _SAS)
    return next((clock for pattern, clock in clocks.items() if re.match(pattern, shown)), None)


def clock_text(duration: timedelta) -> str:
    """As these packages show it, such as 36:30:00."""
    hours, rest = divmod(abs(duration), timedelta(hours=1))
    minutes = (datetime.min + rest).time().isoformat()[2:]
    return f"{'-' * (duration.days < 0)}{hours:02}{minutes}"
