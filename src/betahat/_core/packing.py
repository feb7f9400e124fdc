"""Copy a cache-sized block of rows from columns of any type and stride into one buffer.

The buffer holds `BLOCK` rows of each column of z = scale * (1, x - shift), column after column.
Columns are passed by address, so one compiled function serves every layout without copying.
"""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats
from betahat._core.simd import (
    LANES,
    dd_multiply,
    helper,
    kernel,
    load,
    prefetch,
    read,
    read_lanes,
    shorthand,
    splat,
    store,
    total,
    two_sum,
)

BLOCK = 256
PITCH = BLOCK + 8  # columns a power of two apart would compete for the same cache sets
_TYPE_CODES = {np.dtype(name): code for code, name in enumerate(["f8", "f4", "i8", "i4", "u1"])}
_TYPE_CODES[np.dtype(bool)] = _TYPE_CODES[np.dtype("u1")]
_ONE, _ZERO = (np.broadcast_to(value, 1) for value in (1.0, 0.0))


class Layout:
    """Where the columns are: `table[j, part]` is (address, stride, type) of a high or low part."""

    def __init__(self, columns: Columns) -> None:
        self._alive: list[NDArray[Any]] = []
        one, zero = (_ONE.ctypes.data, 0, 0), (_ZERO.ctypes.data, 0, 0)
        table = []
        for column in columns.scale, *columns.values:
            if isinstance(column, DD):
                table.append((self._locate(column.hi), self._locate(column.lo)))
            else:
                table.append((one if column is None else self._locate(column), zero))
        self.table = np.array(table, np.int64)

    def _locate(self, array: NDArray[Any]) -> tuple[int, int, int]:
        if array.dtype not in _TYPE_CODES:
            array = array.astype(np.int32 if np.can_cast(array.dtype, np.int32) else np.float64)
        self._alive.append(array)
        stride = array.strides[0] if len(array) > 1 else array.itemsize  # 0 means a constant
        return array.ctypes.data, stride, _TYPE_CODES[array.dtype]


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = prod(shape)
    space = np.zeros(size + 8)
    return space[-space.ctypes.data % 64 // 8 :][:size].reshape(shape)


def buffer(columns: int) -> Floats:
    return aligned_zeros(columns * PITCH)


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
    """Where column j's share of the next block's memory begins; a share is BLOCK float64s.

    Columns that are interleaved in one array get consecutive shares of it. Packing fetches the
    first half of each share and the sums the second, so that memory is never idle.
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


@kernel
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
            probe = probe + x * zero  # zero times anything finite is zero
            if exact:
                x, error = two_sum(x, minus_shift)
                if has_low:
                    x, error = two_sum(x, error + load(low, at + row))
                    x, error = dd_multiply(x, error, scale, load(low, row))
                store(low, at + row, error)
            else:
                x = (x + minus_shift) * scale
            store(high, at + row, x)
        if total(probe) != 0:  # spoil the scale of those rows, to find them all in one search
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


@shorthand
def pack(table: Any, shift: Any, skip: Any, start: int, high: Any, low: Any) -> None:
    """Fill `high` and `low` with the block of z that begins at row `start`."""
    _pack(table, shift, skip, start, high, low, np.bool_(True), np.float64(1))


@shorthand
def pack_rounded(table: Any, shift: Any, skip: Any, start: int, z: Any, gain: float) -> None:
    """Fill `z` with that block times `gain`, in float64."""
    _pack(table, shift, skip, start, z, z, np.bool_(False), np.float64(gain))
