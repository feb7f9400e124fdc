"""Copy a cache-sized block of rows from columns of any type and stride into one buffer.

The buffer holds `BLOCK` rows of each column of z = scale * (1, x - shift), column after column.
Columns are passed by address, so one compiled function serves every layout without copying.
`table[j, part]` is the (address, stride, type) of column j's high or low part, and column 0 is the
scale. Rows marked in `skip` become zeros, and rows that are not finite are marked there.
"""

from typing import Any

import numpy as np

from betahat._kernels.declare import helper, subroutine
from betahat._kernels.simd import (
    LANES,
    dd_multiply,
    load,
    prefetch,
    read,
    read_lanes,
    splat,
    store,
    total,
    two_sum,
)
from betahat._kernels.sizes import BLOCK, PITCH


@helper
def _copy_as(out: Any, at: int, address: int, stride: int, rows: int, kind: Any) -> None:
    whole = rows - rows % LANES
    for row in range(0, whole, LANES):
        store(out, at + row, read_lanes(address + row * stride, stride, kind))
    for row in range(whole, rows):
        out[at + row] = read(address + row * stride, kind)


@helper
def _copy(out: Any, table: Any, j: int, part: int, start: int, rows: int) -> None:
    stride, code = table[j, part, 1], table[j, part, 2]
    address, at = table[j, part, 0] + start * stride, j * PITCH
    if stride == 0 and code == 0:
        constant = splat(read(address, np.float64))
        for row in range(0, BLOCK, LANES):
            store(out, at + row, constant)
    elif code == 0:
        _copy_as(out, at, address, stride, rows, np.float64)
    elif code == 1:
        _copy_as(out, at, address, stride, rows, np.float32)
    elif code == 2:
        _copy_as(out, at, address, stride, rows, np.int64)
    elif code == 3:
        _copy_as(out, at, address, stride, rows, np.int32)
    else:
        _copy_as(out, at, address, stride, rows, np.uint8)


@helper
def upcoming(table: Any, j: int, start: int) -> int:
    """The address from which to prefetch BLOCK float64s of the next block, on behalf of column j.

    Columns that are interleaved in one row-major array get consecutive stretches of it, so that
    between them they cover it once. Packing prefetches the first half of each stretch and the
    sums the second, so that memory is never idle.
    """
    j = min(j, len(table) - 1)
    address, stride = table[j, 0, 0], table[j, 0, 1]
    share = (j - 1) * 8
    while share >= stride > 8:
        share -= stride
    return address + (start + BLOCK) * stride + (share * BLOCK if stride > 8 else 0)


@helper
def _clear_row(high: Any, low: Any, width: int, row: int) -> None:
    for j in range(width):
        high[j * PITCH + row] = low[j * PITCH + row] = 0.0


@subroutine
def _pack(
    table: Any, shift: Any, skip: Any, start: int, high: Any, low: Any, exact: bool, gain: float
) -> None:
    width, rows, zero = len(table), min(BLOCK, len(skip) - start), splat(0.0)
    is_finite, is_scaled = True, table[0, 0, 1] != 0 or read(table[0, 0, 0], np.float64) != 1
    for j in range(width):
        has_low = exact and (j == 0 or is_scaled or table[j, 1, 1] != 0)
        for part in range(1 + has_low):
            _copy(low if part else high, table, j, part, start, rows)
        if j == 0:
            for row in range(0, BLOCK if gain != 1 else 0, LANES):
                store(high, row, load(high, row) * splat(gain))
            continue
        minus_shift, probe, at = splat(-shift[j - 1]), zero, j * PITCH
        ahead = upcoming(table, j, start)
        for row in range(0, BLOCK, LANES):
            prefetch(ahead + 4 * row)
            x, scale = load(high, at + row), load(high, row)
            probe = probe + x * zero  # This stays 0 unless a value is infinite or NaN.
            if exact:
                x, error = two_sum(x, minus_shift)
                if has_low:
                    x, error = two_sum(x, error + load(low, at + row))
                    x, error = dd_multiply(x, error, scale, load(low, row))
                store(low, at + row, error)
            else:
                x = (x + minus_shift) * scale
            store(high, at + row, x)
        if total(probe) != 0:  # Make those rows' scale NaN, so that one search finds them all.
            is_finite = False
            for row in range(0, BLOCK, LANES):
                store(high, row, load(high, row) + load(high, at + row) * zero)
    if not is_finite:
        for row in range(rows):
            skip[start + row] |= np.isnan(high[row])
    skipped = 0
    for flag in skip[start : start + rows]:
        skipped |= flag
    for row in range(0 if skipped else rows, BLOCK):
        if row >= rows or skip[start + row]:
            _clear_row(high, low, width, row)


@helper
def pack(table: Any, shift: Any, skip: Any, start: int, high: Any, low: Any) -> None:
    """Fill `high` and `low` with the block of z that begins at row `start`."""
    _pack(table, shift, skip, start, high, low, True, 1.0)


@helper
def pack_rounded(table: Any, shift: Any, skip: Any, start: int, z: Any, gain: float) -> None:
    """Fill `z` with that block times `gain`, in float64."""
    _pack(table, shift, skip, start, z, z, False, gain)
