"""The moments of one set of rows, laid out for vector arithmetic, and the ways to form them.

A record is a matrix of DDs, each of which covers `LANES` neighbouring columns. Its rows are the
count and the weight, repeated in every lane, then the means, and then a row of cross-products for
each column. Only the upper triangle is kept up to date. Lanes beyond the last column may hold
anything, and are never read.
"""

from typing import Any

from betahat._kernels.batch.layout import BLOCK_ROWS, COUNT, MEAN, WEIGHT
from betahat._kernels.batch.vectors import DD, as_dds, extended, where_greater
from betahat._kernels.declare import helper
from betahat._kernels.simd import LANES, load, prefetch, splat, two_sum

_CROSS = MEAN + 1


@helper
def _broadcast(matrix: Any, row: int, column: int) -> Any:
    """One element of a matrix that is laid out like a record, in every lane."""
    parts, lane = matrix[row, column // LANES], column % LANES
    return DD(splat(parts[0, lane]), splat(parts[1, lane]))


@helper
def clear(record: Any) -> None:
    moments = as_dds(record)
    for row in range(len(moments)):
        for v in range(moments.shape[1]):
            moments[row, v] = extended(splat(0.0))


@helper
def copy_entries(record: Any, entries: Any, to_record: bool) -> None:
    """Copy between a record and the entries of one fit of a batch, in either direction."""
    width, entry = len(record) - _CROSS, MEAN
    for row in range(MEAN):
        if to_record:
            as_dds(record)[row, 0] = DD(splat(entries[row, 0]), splat(entries[row, 1]))
        else:
            entries[row, 0], entries[row, 1] = record[row, 0, 0, 0], record[row, 0, 1, 0]
    for row in range(MEAN, len(record)):
        for column in range(max(row - _CROSS, 0), width):
            parts, lane = record[row, column // LANES], column % LANES
            if to_record:
                parts[0, lane], parts[1, lane] = entries[entry, 0], entries[entry, 1]
            else:
                entries[entry, 0], entries[entry, 1] = parts[0, lane], parts[1, lane]
            entry += 1


@helper
def merge(target: Any, first: Any, second: Any, work: Any, has_cross: bool = True) -> None:
    """Give `target` the moments of the union of two sets of rows. It may be one of the two.

    This is the pairwise update of Chan, Golub and LeVeque: with d the difference of the means,
    C = C_a + C_b + d d' w_a w_b / (w_a + w_b). If the second set is a single row, it has no
    cross-products, and the formula is Welford's update.
    """
    union, a, b, terms = as_dds(target), as_dds(first), as_dds(second), as_dds(work)
    # The mean moves from that of the heavier set, so a light outlier cannot cost it any digits.
    heavy, light = (b, a) if second[WEIGHT, 0, 0, 0] > first[WEIGHT, 0, 0, 0] else (a, b)
    heavy_weight, weight = heavy[WEIGHT, 0], a[WEIGHT, 0] + b[WEIGHT, 0]
    divisor = DD(where_greater(weight.hi, splat(0.0), weight.hi, splat(1.0)), weight.lo)
    share = light[WEIGHT, 0] / divisor
    union[COUNT, 0], union[WEIGHT, 0] = extended(a[COUNT, 0].hi + b[COUNT, 0].hi), weight
    for v in range(union.shape[1]):
        difference = light[MEAN, v] - heavy[MEAN, v]
        step = difference * share
        union[MEAN, v] = heavy[MEAN, v] + step
        terms[0, v], terms[1, v] = difference, step * heavy_weight
    for column in range(len(union) - _CROSS):
        row, factor = _CROSS + column, _broadcast(work, 1, column)
        for v in range(column // LANES, union.shape[1]):
            increase = factor * terms[0, v]
            if has_cross:
                increase += b[row, v]
            union[row, v] = a[row, v] + increase


@helper
def _values(cells: Any, row: int, v: int, width: int) -> Any:
    """The values of a row of a table, in the columns of a record's vector `v`."""
    at, has_low_parts = row * cells.shape[1] + MEAN + v * LANES, cells.shape[1] > MEAN + width
    return DD(load(cells, at), load(cells, at + width) if has_low_parts else splat(0.0))


@helper
def _accumulate(total: Any, term: Any) -> Any:
    """A step of Ogita, Rump and Oishi's compensated sum, which is renormalised only at its end."""
    high, error = two_sum(total.hi, term.hi)
    return DD(high, total.lo + (error + term.lo))


@helper
def _renormalised(total: Any) -> Any:
    return DD(*two_sum(total.hi, total.lo))


@helper
def _sum_block(record: Any, cells: Any, rows: Any, heaviest: int, work: Any) -> None:
    """The moments of a few rows by the two-pass algorithm: the means, then centred products."""
    moments, width, zero = as_dds(record), len(record) - _CROSS, extended(splat(0.0))
    centred, weighted = as_dds(work[:BLOCK_ROWS]), work[BLOCK_ROWS:]
    count, weight = 0.0, zero
    for row in rows:
        count += cells[row, COUNT]
        weight = _accumulate(weight, extended(splat(cells[row, WEIGHT])))
    weight = _renormalised(weight)
    moments[COUNT, 0], moments[WEIGHT, 0] = extended(splat(count)), weight
    for v in range(moments.shape[1]):
        # Summing the differences from one row makes the mean of a constant column exact.
        origin, total = _values(cells, heaviest, v, width), zero
        for row in rows:
            difference = _values(cells, row, v, width) - origin
            total = _accumulate(total, difference * extended(splat(cells[row, WEIGHT])))
        moments[MEAN, v] = mean = origin + _renormalised(total) / weight
        for i, row in enumerate(rows):
            centred[i, v] = deviation = _values(cells, row, v, width) - mean
            as_dds(weighted)[i, v] = deviation * extended(splat(cells[row, WEIGHT]))
    for column in range(width):
        for v in range(column // LANES, moments.shape[1]):
            total = zero
            for i in range(len(rows)):
                total = _accumulate(total, _broadcast(weighted, i, column) * centred[i, v])
            moments[_CROSS + column, v] = _renormalised(total)


@helper
def add_row(target: Any, source: Any, cells: Any, row: int, scratch: Any) -> None:
    """Give `target` the moments of `source` and one more row of a table.

    `scratch` is a spare record, a matrix of `2 * BLOCK_ROWS` rows, and `BLOCK_ROWS` integers.
    """
    record, work, _ = scratch
    single, width = as_dds(record), len(record) - _CROSS
    single[COUNT, 0] = extended(splat(cells[row, COUNT]))
    single[WEIGHT, 0] = extended(splat(cells[row, WEIGHT]))
    for v in range(single.shape[1]):
        # A row of weight 0 is one that is left out, and its values need not be finite.
        is_used = cells[row, WEIGHT] > 0
        single[MEAN, v] = _values(cells, row, v, width) if is_used else extended(splat(0.0))
    merge(target, source, record, work, False)


@helper
def add_rows(target: Any, cells: Any, order: Any, start: int, stop: int, scratch: Any) -> None:
    """Add the rows `order[start:stop]` of a table to `target`, a block at a time."""
    record, work, used = scratch
    for first in range(start, stop, BLOCK_ROWS):
        count, heaviest = 0, order[first]
        for at in range(first, min(first + BLOCK_ROWS, stop)):
            # The rows of a group are scattered, so those of the next block are fetched early.
            address = cells[order[min(at + BLOCK_ROWS, len(order) - 1)]].ctypes.data
            prefetch(address)
            prefetch(address + cells.strides[0] - 8)
            row = order[at]
            if cells[row, WEIGHT] > 0:
                used[count], count = row, count + 1
            if cells[row, WEIGHT] > cells[heaviest, WEIGHT]:
                heaviest = row
        if count == 1:
            add_row(target, target, cells, heaviest, scratch)
        elif count:
            _sum_block(record, cells, used[:count], heaviest, work)
            merge(target, target, record, work)
