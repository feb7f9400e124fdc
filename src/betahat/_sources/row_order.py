"""Whether a query gives its rows in the same order each time, and whichever columns are read.

Two runs that agree prove nothing, so every engine is judged by its plan. The order is fixed if no
step moves rows about freely, or if a later step sorts them by columns that identify each row.
"""

import re

from betahat._errors import BetahatError
from betahat._sources.chunk import Source


def require_order(source: Source) -> None:
    """Call it after a pass whose result depends on the order of the rows."""
    if not source.keeps_order:
        raise BetahatError(
            "This depends on the order of the rows, and the query may give them in another order "
            "each time, as after a join, a shuffle, group_by, unique or a sort with ties. Sort it "
            "by columns that identify each row, and keep those. Or fix its rows first: collect() "
            "in Polars, persist() in Dask, localCheckpoint() in Spark. In SQL, end with ORDER BY."
        )


def split_plan(plan: str, step: str) -> tuple[str, str]:
    """The first step whose line matches, with the steps indented under it; and all the others."""
    lines = plan.splitlines()
    depths = [len(line) - len(line.lstrip(" :+-")) for line in lines]
    first = next((at for at, line in enumerate(lines) if re.match(step, line[depths[at] :])), None)
    if first is None:
        return "", plan
    later = range(first + 1, len(lines))
    end = next((at for at in later if depths[at] <= depths[first]), len(lines))
    return "\n".join(lines[first:end]), "\n".join(lines[:first] + lines[end:])
