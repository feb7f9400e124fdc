"""The moments of many runs of rows at once: groups, or windows that overlap.

A batch is an array of fits x entries x (high, low). The entries are the count, the weight, the
means, and the upper triangle of the centred cross-products. Moments are only ever merged, so a row
leaves no trace in a run that does not hold it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import isqrt
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from betahat._core.columns import Column, Mask
from betahat._core.dd import DD, Floats, bands, rounded
from betahat._core.moments import Moments

Indices: TypeAlias = NDArray[np.intp]

COUNT, WEIGHT, MEAN = 0, 1, 2
SPARE = 8  # numbers after a table, so that a vector can be loaded at any of its cells


def entries(width: int) -> int:
    return MEAN + width * (width + 3) // 2


def width_of(batch: Floats) -> int:
    return (isqrt(9 + 8 * (batch.shape[1] - MEAN)) - 3) // 2


@cache
def triangle(width: int) -> tuple[Indices, ...]:
    """The two columns of each cross-product."""
    return np.triu_indices(width)


def cross_entries(width: int) -> Indices:
    """The entry that holds the cross-product of each two columns."""
    first, second = triangle(width)
    place = np.empty((width, width), np.intp)
    place[first, second] = place[second, first] = MEAN + width + np.arange(len(first))
    return place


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

    def fill(
        self,
        start: int,
        values: Sequence[Column],
        skip: Mask,
        weights: Floats | None = None,
        freq: Floats | None = None,
    ) -> RowTable:
        """Write rows from `start` on. A skipped one keeps its values, and gets a weight of 0."""
        cells = self.cells[start : start + len(skip)]
        columns = [1.0 if column is None else column for column in (freq, weights)]
        columns += map(rounded, values)
        columns += [column.lo if isinstance(column, DD) else 0.0 for column in values]
        for band in bands(len(cells), cells.shape[1], cells=1 << 16):
            for j, column in enumerate(columns[: cells.shape[1]]):
                cells[band, j] = column if isinstance(column, float) else column[band]
        cells[np.flatnonzero(skip), :MEAN] = 0
        return self

    def values(self, rows: Indices) -> DD:
        """Columns x rows."""
        high, low = np.split(self.cells[rows, MEAN:].T.copy(), [self.width])
        return DD(high, low if len(low) else None)


def _by_entry(batch: Floats) -> DD:
    return DD(*batch.T.copy())


def _by_fit(moments: DD) -> Floats:
    return np.stack([moments.hi.T, moments.lo.T], axis=-1).copy(order="C")


def _merged(a: DD, b: DD, width: int) -> DD:
    """`Moments.merge` for entries x fits."""
    total, means = a + b, slice(MEAN, MEAN + width)
    weight = total[WEIGHT]
    gap = b[means] - a[means]
    step = gap * (b[WEIGHT] / DD(weight.hi + (weight.hi == 0), weight.lo))
    first, second = triangle(width)
    total[means] = a[means] + step
    total[means.stop :] += (step * a[WEIGHT])[first] * gap[second]
    return total


def merge_into(batch: Floats, places: Indices, other: Floats) -> None:
    """Merge each fit of `other` into its own place in `batch`."""
    width = width_of(batch)
    if other.size >= 1 << 19:
        from betahat._core.batch_scan import merge_at

        merge_at(batch, places, other, width)
    else:
        batch[places] = _by_fit(_merged(_by_entry(batch[places]), _by_entry(other), width))


def _by_tree(table: RowTable, order: Indices, starts: Indices, stops: Indices) -> Floats:
    """Cover each run with aligned blocks of 1, 2, 4... rows, which takes NumPy few steps."""
    width = table.width
    blocks, total = DD.zeros(entries(width), len(order)), DD.zeros(entries(width), len(starts))
    blocks.hi[:MEAN] = table.cells[order, :MEAN].T
    used = np.flatnonzero(blocks.hi[WEIGHT])
    blocks[MEAN : MEAN + width, used] = table.values(order[used])
    while (starts < stops).any():
        for edge, inside in (starts, 0), (stops, -1):
            if len(odd := np.flatnonzero((starts < stops) & (edge % 2 == 1))):
                total[:, odd] = _merged(total[:, odd], blocks[:, edge[odd] + inside], width)
        starts, stops = (starts + 1) // 2, stops // 2
        blocks = _merged(blocks[:, :-1:2], blocks[:, 1::2], width)
    return _by_fit(total)


def run_moments(
    table: RowTable, order: Indices, starts: Indices, stops: Indices, compiled: bool, step: int
) -> Iterator[tuple[slice, Floats]]:
    """The moments of each run of rows `order[start:stop]`, `step` runs at a time.

    `stops` never fall. The cost is linear in the rows if `starts` seldom do.
    """
    tiles = [slice(at, min(at + step, len(starts))) for at in range(0, len(starts), step)]
    if compiled and tiles:
        from betahat._core.batch_scan import Scan

        scan = Scan(table, order, int((stops - starts).max()))
        return ((tile, scan(starts[tile], stops[tile])) for tile in tiles)
    batch = _by_tree(table, order, starts, stops)
    return ((tile, batch[tile]) for tile in tiles)


def take_columns(batch: Floats, columns: Sequence[int]) -> Floats:
    """The moments of some columns; -1 stands for a column of zeros."""
    width, chosen = width_of(batch), np.asarray(columns, np.intp)
    if np.array_equal(chosen, np.arange(width)):
        return batch
    first, second = (chosen[side] for side in triangle(len(chosen)))
    wanted = [COUNT, WEIGHT, *(MEAN + chosen), *cross_entries(width)[first, second]]
    taken = batch.take(wanted, axis=1)
    taken[:, MEAN + np.flatnonzero(np.concatenate([chosen, np.minimum(first, second)]) < 0)] = 0
    return taken


def combine_columns(batch: Floats, combine: Callable[[DD], DD]) -> Floats:
    """The moments of new columns; `combine` makes their rows of an array from the old ones'."""
    width, results = width_of(batch), []
    for band in bands(len(batch), width * width, cells=1 << 20):
        moments = _by_entry(batch[band])
        means, half = combine(moments[MEAN : MEAN + width]), combine(moments[cross_entries(width)])
        cross = combine(DD(half.hi.swapaxes(0, 1), half.lo.swapaxes(0, 1)))
        parts = [moments[:MEAN], means, cross[triangle(len(means.hi))]]
        results.append(_by_fit(DD.concatenate(parts)))
    return np.concatenate(results)


def clear_columns(batch: Floats, cleared: Mask) -> None:
    """Make zeros of the columns that are marked in `cleared`, which is fits x columns."""
    place = cross_entries(width_of(batch))
    for column in np.flatnonzero(cleared.any(axis=0)):
        batch[np.ix_(cleared[:, column], [MEAN + column, *place[column]])] = 0


def one_fit(batch: Floats, index: int) -> Moments:
    width, moments = width_of(batch), _by_entry(batch[index])
    return Moments(moments[WEIGHT], moments[MEAN : MEAN + width], moments[cross_entries(width)])


def sorted_by_code(codes: NDArray[np.signedinteger], count: int) -> tuple[Indices, Indices]:
    """The rows whose code is not -1, stably sorted by it, and where each code's begin and end."""
    tagged = np.left_shift(codes, 32, dtype=np.int64)
    tagged |= np.arange(len(codes))
    tagged.sort()  # NumPy sorts values several times faster than it sorts indices
    edges = np.searchsorted(tagged, np.arange(count + 1) << 32)
    tagged &= 0xFFFFFFFF
    return tagged[edges[0] :], edges - edges[0]
