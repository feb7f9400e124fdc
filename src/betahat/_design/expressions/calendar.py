"""The day that an instant falls on, for functions such as month(), in its column's time zone."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import tzinfo

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._design.batch.wall_clock import wall_clock
from betahat._design.expressions.dates import net_dates, zone_columns
from betahat._errors import BetahatError
from betahat._formula import Node
from betahat._sources.cells.dates import NANOSECONDS_PER_DAY
from betahat._sources.cells.zones import as_tzinfo, common_zone
from betahat._sources.chunk import ColumnType


def zone_of(call: Node, types: Mapping[str, ColumnType]) -> tzinfo:
    """The zone of a call's input, which is refused unless it is a date with one known zone."""
    date = call.args[0]
    if net_dates(date, types) != 1:
        raise BetahatError(
            f"{call.label} needs dates, and {date.label} does not hold them. Convert it; for a "
            "file, give its date_format."
        )
    if (zone := as_tzinfo(common_zone(types[n].zone for n in zone_columns(call, types)))) is None:
        raise BetahatError(
            f"{date.label} has no one known time zone, so {call.label} cannot tell when its days "
            "begin. Convert it to a named zone, such as 'Europe/Oslo', or to local times."
        )
    return zone


def local_days(instants: DD, zone: tzinfo) -> Floats:
    """Whole days since 1970 by the zone's clocks. It is exact a nanosecond before midnight."""
    whole = np.floor(instants.hi)
    within = np.rint((instants - whole).hi * NANOSECONDS_PER_DAY) // 1e9
    seconds = np.nan_to_num(whole * 86400 + within).astype("M8[s]")
    return wall_clock(seconds, zone).astype("M8[D]").astype(float) + 0 * whole
