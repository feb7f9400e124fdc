"""Sum the moments of groups or of windows.

Each fit is summed in float64, checked as `summarise` checks a chunk, and summed again in extended
precision if it fails. Only the compiled scan of windows always works in extended precision.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from betahat._core import batch_numpy
from betahat._core.batch_moments import (
    COUNT,
    WEIGHT,
    Indices,
    RowTable,
    Weighted,
    by_fit,
    cross_entries,
    entries,
    sorted_by_code,
)
from betahat._core.columns import Codes, Mask
from betahat._core.dd import DD, Floats, bands
from betahat._core.numpy_kernels import SMALLEST_EIGENVALUE


def _exceed(moments: Floats, floor: Floats) -> Mask:
    """`summary.exceeds` for each of entries x fits."""
    width, passed = len(floor), np.empty(floor.shape[1], bool)
    for band in bands(len(passed), width * width, cells=1 << 16):
        work = moments[:, band][cross_entries(width)]
        pivots = work.reshape(width * width, work.shape[2])[:: width + 1]
        pivots += (floor[:, band] == 0) - floor[:, band]
        for j in range(width - 1):
            row = work[j, j + 1 :]
            work[j + 1 :, j + 1 :] -= (row / pivots[j])[:, None] * row
        passed[band] = (pivots > 0).all(axis=0)
    return passed


def _checked(
    sum_fits: Callable[[Indices, bool], tuple[DD, Floats]],
    sizes: Indices,
    width: int,
    exact: bool = False,
    least: Floats | None = None,
) -> Floats:
    """The batch of fits that have these numbers of rows, perhaps 0."""
    if not len(fits := sizes.nonzero()[0]):
        return np.zeros((len(sizes), entries(width), 2))
    moments, squares = sum_fits(fits, exact)
    if not exact:
        fails = ~_exceed(moments.hi, SMALLEST_EIGENVALUE * squares)
        if least is not None:
            fails &= moments.hi[COUNT] >= least[fits]
        if len(failed := fails.nonzero()[0]):
            moments[:, failed] = sum_fits(fits[failed], True)[0]
    if len(fits) < len(sizes):
        some, moments = moments, DD.zeros(entries(width), len(sizes))
        moments[:, fits] = some
    return by_fit(moments)


def code_sizes(codes: Codes, count: int, compiled: bool) -> Indices:
    """The number of rows that have each code; -1 is none."""
    if compiled:
        from betahat._core.batch_buckets import count_codes

        return count_codes(codes, count)
    return np.bincount(codes + 1, minlength=count + 1)[1:]


def group_moments(
    rows: Weighted, codes: Codes, count: int, compiled: bool, exact: bool = False
) -> Floats:
    """The moments of the rows with each of `count` codes. Only a skipped row may have -1.

    Ask for `exact` if the check would fail, as it does on the indicators of a factor.
    """
    if compiled:
        from betahat._core.batch_buckets import sum_groups

        return sum_groups(rows, codes, count, exact)
    order, edges = sorted_by_code(np.where(rows.skip, -1, codes), count)
    sizes = edges[1:] - edges[:-1]

    def sum_fits(fits: Indices, exact: bool) -> tuple[DD, Floats]:
        chosen = np.zeros(count, bool)
        chosen[fits] = True
        return batch_numpy.sum_groups(rows, order[chosen.repeat(sizes)], sizes[fits], exact)

    return _checked(sum_fits, sizes, len(rows.values), exact)


def window_moments(
    table: RowTable,
    order: Indices,
    starts: Indices,
    stops: Indices,
    compiled: bool,
    least: Floats | None = None,
) -> Iterator[tuple[slice, Floats]]:
    """The moments of each window `order[start:stop]`, as many at a time as stay in the cache.

    `stops` never fall. The cost is linear in the rows if `starts` seldom do. Of a window that
    counts fewer rows than its `least`, only that count need be right.
    """
    if compiled:
        from betahat._core.batch_scan import Scan

        scan = Scan(table, order, int((stops - starts).max()))
        for at in range(0, len(starts), step := max((1 << 17) // entries(table.width), 16)):
            tile = slice(at, min(at + step, len(starts)))
            yield tile, scan(starts[tile], stops[tile])
        return
    if not (used := table.cells[order, WEIGHT] > 0).all():
        before = np.append(0, used.cumsum())
        order, starts, stops = order[used], before[starts], before[stops]

    def sum_fits(fits: Indices, exact: bool) -> tuple[DD, Floats]:
        return batch_numpy.sum_windows(table, order, starts[fits], stops[fits], exact)

    yield slice(0, len(starts)), _checked(sum_fits, stops - starts, table.width, least=least)
