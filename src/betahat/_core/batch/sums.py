"""Sum the moments of groups and windows, always in double-double.

Both are runs `order[start:stop]` of the rows of a table, so one kernel sums them.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import isqrt

import numpy as np

from betahat._core.batch.moments import (
    Indices,
    RowTable,
    Weighted,
    entries,
    sorted_by_code,
    work_space,
)
from betahat._core.columns import Codes
from betahat._core.dd import DD, Floats
from betahat._kernels import kernels
from betahat._kernels.batch.layout import BLOCK_ROWS


def run_moments(
    table: RowTable, order: Indices, starts: Indices, stops: Indices, tiles: list[slice]
) -> Iterator[Floats]:
    """A batch with the moments of `order[start:stop]`, for each of some consecutive tiles of runs.

    The stops must never fall. The time is linear in the rows if the starts seldom do.
    """
    width, overlap = table.width, int((stops[:-1] - starts[1:]).max(initial=0))
    # Segments of the overlap's square root would take the least memory. A short overlap is one
    # segment, which saves summing checkpoints.
    segment = max(min(overlap, 256), isqrt(overlap), 1)
    records = [work_space(width, count) for count in (4, segment, overlap // segment + 1)]
    scratch = work_space(width, 1, 2 * BLOCK_ROWS)[0], np.empty(BLOCK_ROWS, np.int64)
    state = np.full(4, -1)
    for tile in tiles:
        batch = np.empty((len(starts[tile]), entries(width), 2))
        runs = order, starts[tile], stops[tile]
        kernels("batch.sums").sum_runs(table.cells, *runs, batch, state, *records, *scratch)
        yield batch


def code_sizes(codes: Codes, count: int, compiled: bool = False) -> Indices:
    """The number of rows that have each code; -1 is none."""
    return np.bincount(codes + 1, minlength=count + 1)[1:]


def group_moments(
    rows: Weighted, codes: Codes, count: int, compiled: bool = False, exact: bool = False
) -> Floats:
    """The moments of the rows with each of `count` codes. Only a skipped row may have -1."""
    has_low_parts = any(isinstance(column, DD) for column in rows.values)
    table = RowTable.blank(len(codes), len(rows.values), has_low_parts).fill(0, rows)
    order, edges = sorted_by_code(codes, count)
    return next(run_moments(table, order, edges[:-1], edges[1:], [slice(None)]))
