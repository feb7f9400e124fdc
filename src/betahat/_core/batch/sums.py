"""Sum the moments of groups and windows, always in double-double.

Both are runs `order[start:stop]` of the rows of a table, so one kernel sums them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import isqrt
from typing import Any, TypeAlias

import numpy as np

from betahat._core.batch.moments import Indices, RowTable, entries, sorted_by_code, work_space
from betahat._core.columns import Codes
from betahat._core.dd import Floats, bands
from betahat._kernels import kernels
from betahat._kernels.batch.layout import BLOCK_ROWS

# `map`, or a version of it that uses threads.
Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class RunSummer:
    """Sums successive runs, of which no two share more than `overlap` rows.

    Their stops must never fall. The time is linear in the rows if their starts seldom do.
    """

    def __init__(self, table: RowTable, order: Indices, overlap: int) -> None:
        self._rows, self._state = (table.cells, order), np.full(4, -1)
        # Segments as long as the overlap's square root take the least memory. A short overlap is
        # left as one segment, which saves summing checkpoints.
        segment = max(min(overlap, 256), isqrt(overlap), 1)
        records = [work_space(table.width, n) for n in (4, segment, overlap // segment + 1)]
        block = work_space(table.width, 1, rows=2 * BLOCK_ROWS)[0]
        self._space = *records, block, np.empty(BLOCK_ROWS, np.int64)

    def fill(self, batch: Floats, starts: Indices, stops: Indices) -> None:
        kernels("batch.sums").sum_runs(*self._rows, starts, stops, batch, self._state, *self._space)


def group_moments(table: RowTable, codes: Codes, count: int, each: Mapper = map) -> Floats:
    """The moments of the rows with each of `count` codes. A row with -1 is in no group."""
    order, edges = sorted_by_code(codes, count)
    batch = np.empty((count, entries(table.width), 2))

    def fill(groups: slice) -> None:
        RunSummer(table, order, 0).fill(batch[groups], edges[:-1][groups], edges[1:][groups])

    list(each(fill, bands(count, entries(table.width), cells=1 << 18)))
    return batch
