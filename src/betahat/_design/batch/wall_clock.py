"""Between instants in UTC and the times that a zone's clocks show."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Times: TypeAlias = NDArray[np.datetime64]

# Python's dates end at the years 1 and 9999, and converting them needs a day to spare.
_FIRST, _LAST = np.array(["0001-01-03", "9999-12-29"], "M8[15m]")


def _offsets(
    times: Times, offset_at: Callable[[datetime], timedelta | None]
) -> NDArray[np.timedelta64]:
    """Clocks change on the quarter of an hour, so the zone is asked once for each that occurs."""
    quarters, inverse = np.unique(times.astype("M8[15m]").clip(_FIRST, _LAST), return_inverse=True)
    return np.array([at and offset_at(at) for at in quarters.tolist()], "m8[s]")[inverse]


def wall_clock(times: Times, zone: tzinfo) -> Times:
    if zone == UTC:
        return times
    return times + _offsets(times, lambda at: at.replace(tzinfo=UTC).astimezone(zone).utcoffset())


def from_wall_clock(times: Times, zone: tzinfo, preferred: NDArray[np.timedelta64]) -> Times:
    """Polars' rule: a time that the clocks show twice keeps its `preferred` offset from UTC.

    One that they skip has the offset from before the change, as in RFC 5545.
    """
    if zone == UTC:
        return times
    is_shown = wall_clock(times - preferred, zone) == times
    return times - np.where(is_shown, preferred, _offsets(times, zone.utcoffset))
