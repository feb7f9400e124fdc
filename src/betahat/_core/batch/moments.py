"""The moments of many sets of rows at once: groups, or windows that overlap.

A batch is an array of fits x entries x (high, low). The entries are the count, the weight, the
means, and the upper triangle of the centred cross-products. Moments are only ever merged, so a row
leaves no trace in a set that does not hold it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from math import isqrt
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from betahat._core.buffers import aligned_zeros
from betahat._core.columns import Codes, Column, Mask
from betahat._core.dd import DD, Floats, bands, rounded
from betahat._core.moments import CentredMoments
from betahat._kernels import kernels, lanes
from betahat._kernels.batch.layout import COUNT, MEAN, WEIGHT

Indices: TypeAlias = NDArray[np.intp]

SPARE = 8  # numbers after a table, so that a vector can be loaded at any of its cells


def entries(width: int) -> int:
    return MEAN + width * (width + 3) // 2


def width_of(batch: Floats) -> int:
    return (isqrt(9 + 8 * (batch.shape[1] - MEAN)) - 3) // 2


@cache
def triangle(width: int) -> tuple[Indices, ...]:
    """The two columns of each cross-product."""
    return np.triu_indices(width)


@cache
def cross_entries(width: int) -> Indices:
    """The entry that holds the cross-product of each two columns."""
    first, second = triangle(width)
    place = np.empty((width, width), np.intp)
    place[first, second] = place[second, first] = MEAN + width + np.arange(len(first))
    return place


class Weighted(NamedTuple):
    """Columns of equal length, which are finite in the rows that are not skipped."""

    values: Sequence[Column]
    skip: Mask
    weights: Floats | None = None  # frequencies included
    freq: Floats | None = None


class RowTable(NamedTuple):
    """Rows, each in one piece: count, weight, values and, if any has one, their low parts."""

    cells: Floats
    width: int

    @staticmethod
    def blank(rows: int, width: int, exact: bool) -> RowTable:
        size = MEAN + width * (1 + exact)
        space = np.empty(rows * size + SPARE)
        space[-SPARE:] = 0
        return RowTable(space[:-SPARE].reshape(rows, size), width)

    @staticmethod
    def of(rows: Weighted) -> RowTable:
        exact = any(isinstance(column, DD) for column in rows.values)
        return RowTable.blank(len(rows.skip), len(rows.values), exact).fill(0, rows)

    def fill(self, start: int, rows: Weighted) -> RowTable:
        """Write rows from `start` on. A skipped one keeps its values, and gets a weight of 0."""
        values, skip, weights, freq = rows
        cells = self.cells[start : start + len(skip)]
        columns = [1.0 if column is None else column for column in (freq, weights)]
        columns += map(rounded, values)
        columns += [column.lo if isinstance(column, DD) else 0.0 for column in values]
        for band in bands(len(cells), cells.shape[1], cells=1 << 16):
            for j, column in enumerate(columns[: cells.shape[1]]):
                cells[band, j] = column if isinstance(column, float) else column[band]
        cells[np.flatnonzero(skip), :MEAN] = 0
        return self

    def take(self, rows: Indices) -> RowTable:
        table = RowTable.blank(len(rows), self.width, self.cells.shape[1] > MEAN + self.width)
        self.cells.take(rows, axis=0, out=table.cells, mode="clip")
        return table

    def values(self, rows: Indices) -> Any:
        """Columns x rows; a DD if there are low parts."""
        parts = self.cells.take(rows, axis=0)[:, MEAN:].T.copy()
        return DD(parts[: self.width], parts[self.width :]) if len(parts) > self.width else parts


def work_space(width: int, records: int, rows: int = 0) -> Floats:
    """Records as `_kernels/batch/records.py` describes them, or matrices of so many such rows."""
    return aligned_zeros(records, rows or MEAN + 1 + width, -(-width // lanes()), 2, lanes())


def merge_into(batch: Floats, places: Indices, other: Floats) -> None:
    """Merge each fit of `other` into its own place in `batch`."""
    records, other = work_space(width_of(batch), 3), np.ascontiguousarray(other)
    kernels("batch.sums").merge_into(batch, places.astype(np.int64), other, records)


def take_columns(batch: Floats, columns: Sequence[int]) -> Floats:
    """The moments of some columns; -1 stands for a column of zeros."""
    if list(columns) == list(range(width := width_of(batch))):
        return batch
    chosen = np.asarray(columns, np.intp)
    first, second = (chosen[side] for side in triangle(len(chosen)))
    wanted = [COUNT, WEIGHT, *(MEAN + chosen), *cross_entries(width)[first, second]]
    taken = batch.take(wanted, axis=1)
    taken[:, MEAN + np.flatnonzero(np.concatenate([chosen, np.minimum(first, second)]) < 0)] = 0
    return taken


def combine_columns(batch: Floats, combine: Callable[[DD], DD]) -> Floats:
    """The moments of new columns; `combine` makes their rows of an array from the old ones'."""
    width, results = width_of(batch), []
    for band in bands(len(batch), width * width, cells=1 << 20):
        moments = DD(*batch[band].T.copy())
        means, half = combine(moments[MEAN : MEAN + width]), combine(moments[cross_entries(width)])
        cross = combine(DD(half.hi.swapaxes(0, 1), half.lo.swapaxes(0, 1)))
        joined = DD.concatenate([moments[:MEAN], means, cross[triangle(len(means.hi))]])
        results.append(np.array([joined.hi, joined.lo]).T)
    return np.concatenate(results)


def clear_columns(batch: Floats, cleared: Mask) -> None:
    """Make zeros of the columns that are marked in `cleared`, which is fits x columns."""
    place = cross_entries(width_of(batch))
    for column in np.flatnonzero(cleared.any(axis=0)):
        batch[np.ix_(cleared[:, column], [MEAN + column, *place[column]])] = 0


def one_fit(batch: Floats, index: int) -> CentredMoments:
    width, moments = width_of(batch), DD(*batch[index].T.copy())
    return CentredMoments(
        moments[WEIGHT], moments[MEAN : MEAN + width], moments[cross_entries(width)]
    )


def sorted_by_code(codes: Codes, count: int) -> tuple[Indices, Indices]:
    """The rows whose code is not -1, stably sorted by it, and the edges of each code's rows."""
    edges, order = np.zeros(count + 2, np.intp), np.empty(len(codes), np.intp)
    kernels("batch.sums").counting_sort(np.ascontiguousarray(codes, np.int32), edges, order)
    return order[: edges[-1]], edges[:-1]


def copied_runs(starts: Indices, stops: Indices, leaders: Indices) -> tuple[Indices, ...]:
    """Give each cluster of windows, which begins at one of `leaders`, its own copy of its rows.

    It returns where each copied row came from, its cluster, and how far each window moves.
    """
    lows, highs = np.minimum.reduceat(starts, leaders), np.maximum.reduceat(stops, leaders)
    moves, clusters = np.cumsum(highs - lows) - highs, np.arange(len(leaders)).repeat(highs - lows)
    places = np.arange(len(clusters)) - moves[clusters]
    return places, clusters, moves.repeat(np.diff(leaders, append=len(starts)))


def cluster_leaders(starts: Indices, stops: Indices) -> Indices:
    """The first window of each cluster: that window, and the next ones that begin within it."""
    following = np.maximum.accumulate(starts).searchsorted(stops)
    leaders = [0]
    while (after := following.item(leaders[-1])) < len(starts):
        leaders.append(after)
    return np.array(leaders)
