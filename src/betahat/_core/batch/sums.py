"""Sum the moments of groups or of windows.

Each fit is summed in float64, checked as `summarise` checks a chunk, and summed again in extended
precision if it fails. The compiled scan of windows always works in extended precision. So do rows
with frequencies, which shrink the standard errors but do not average the roundings.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from betahat._core.batch import numpy_sums
from betahat._core.batch.moments import (
    COUNT,
    MEAN,
    WEIGHT,
    Indices,
    RowTable,
    Weighted,
    cross_entries,
    entries,
    sorted_by_code,
)
from betahat._core.columns import Codes, Mask
from betahat._core.dd import DD, Floats
from betahat._core.numpy_kernels import SMALLEST_EIGENVALUE

_BAND = 1 << 15  # numbers in an array; NumPy is twice as quick while its temporaries stay in cache


def _exceed(moments: Floats, floor: Floats) -> Mask:
    """`moments.exceeds` for each of entries x fits."""
    width, work = len(floor), moments[cross_entries(len(floor))]
    pivots = work.reshape(width * width, work.shape[2])[:: width + 1]
    pivots += (floor == 0) - floor
    for j in range(width - 1):
        row = work[j, j + 1 :]
        work[j + 1 :, j + 1 :] -= (row / pivots[j])[:, None] * row
    return np.logical_and.reduce(pivots > 0)


def _bands(fits: Indices, sizes: Indices, stops: Indices, step: int) -> list[Indices]:
    """Cut some fits into sets that each bring about `step` rows that the earlier ones did not."""
    if not len(fits) or stops[-1] <= step:
        return [fits] if len(fits) else []
    rows = np.minimum(sizes[fits], np.diff(stops[fits], prepend=0)).cumsum()
    cuts = rows.searchsorted(np.linspace(0, rows[-1], -(-rows[-1] // step), endpoint=False)[1:])
    return [band for band in np.split(fits, cuts) if len(band)]


def _checked(
    sum_fits: Callable[[Indices, bool], tuple[DD, Floats]],
    cut: Callable[[Indices], list[Indices]],
    sizes: Indices,
    width: int,
    exact: bool = False,
    least: Floats | float = 0.0,
) -> Floats:
    """The batch of fits that have these numbers of rows, perhaps 0."""
    high, low = parts = np.zeros((2, entries(width), len(sizes)))
    means, fails = slice(MEAN, MEAN + width), sizes > 0
    for fits in [] if exact else cut(fails.nonzero()[0]):
        moments, squares = sum_fits(fits, False)
        at = slice(fits[0], fits[-1] + 1) if fits[-1] - fits[0] < len(fits) else fits
        high[:, at], low[means, at] = moments.hi, moments.lo[means]
        fails[at] = ~_exceed(moments.hi, SMALLEST_EIGENVALUE * squares)
    for fits in cut((fails if exact else fails & (high[COUNT] >= least)).nonzero()[0]):
        moments, _ = sum_fits(fits, True)
        high[:, fits], low[:, fits] = moments.hi, moments.lo
    return parts.T


def code_sizes(codes: Codes, count: int, compiled: bool) -> Indices:
    """The number of rows that have each code; -1 is none."""
    if compiled:
        from betahat._core.batch.buckets import count_codes

        return count_codes(codes, count)
    return np.bincount(codes + 1, minlength=count + 1)[1:]


def group_moments(
    rows: Weighted, codes: Codes, count: int, compiled: bool, exact: bool = False
) -> Floats:
    """The moments of the rows with each of `count` codes. Only a skipped row may have -1.

    Ask for `exact` if the check would fail, as it does on the indicators of a factor.
    """
    exact |= rows.freq is not None
    if compiled:
        from betahat._core.batch.buckets import sum_groups

        return sum_groups(rows, codes, count, exact)
    order, edges = sorted_by_code(np.where(rows.skip, -1, codes), count)
    sizes, width = edges[1:] - edges[:-1], len(rows.values)

    def sum_fits(fits: Indices, exact: bool) -> tuple[DD, Floats]:
        own, first, end = sizes[fits], fits[0], fits[-1] + 1
        members = order[edges[first] : edges[end]]
        if len(fits) < end - first:
            members = members[np.isin(np.arange(first, end), fits).repeat(sizes[first:end])]
        return numpy_sums.sum_groups(rows, members, own, exact)

    cut = partial(_bands, sizes=sizes, stops=edges[1:], step=max(2 * _BAND // width, 4096))
    return _checked(sum_fits, cut, sizes, width, exact)


def window_moments(
    table: RowTable,
    order: Indices,
    starts: Indices,
    stops: Indices,
    compiled: bool,
    least: Floats | float = 0.0,
) -> Iterator[tuple[slice, Floats]]:
    """The moments of each window `order[start:stop]`, as many at a time as stay in the cache.

    `stops` never fall. The cost is linear in the rows if `starts` seldom do. Of a window that
    counts fewer rows than its `least`, only that count need be right.
    """
    if compiled:
        from betahat._core.batch.scan import Scan

        scan = Scan(table, order, int((stops - starts).max()))
        for at in range(0, len(starts), step := max((1 << 17) // entries(table.width), 16)):
            tile = slice(at, min(at + step, len(starts)))
            yield tile, scan(starts[tile], stops[tile])
        return
    if not (used := table.cells[order, WEIGHT] > 0).all():
        before = np.append(0, used.cumsum())
        order, starts, stops = order[used], before[starts], before[stops]

    def sum_fits(fits: Indices, exact: bool) -> tuple[DD, Floats]:
        return numpy_sums.sum_windows(table, order, starts[fits], stops[fits], exact)

    sizes = stops - starts  # each band sums one window afresh, so it should be no shorter
    step = max(_BAND // entries(table.width), int(sizes.max()), 256)
    cut = partial(_bands, sizes=sizes, stops=stops, step=step)
    has_freq = bool(table.cells[:, COUNT].max() > 1)
    yield slice(0, len(starts)), _checked(sum_fits, cut, sizes, table.width, has_freq, least)
