"""The kernels in Numba, for large jobs. `Kernels` documents them."""

from typing import Any

import numpy as np

from betahat._core.columns import Codes, Columns
from betahat._core.dd import DD, Floats, bands, rounded
from betahat._core.moments import Moments
from betahat._core.packing import (
    BLOCK,
    PITCH,
    Layout,
    aligned_zeros,
    buffer,
    pack,
    pack_rounded,
    upcoming,
)
from betahat._core.simd import (
    LANES,
    LARGEST_TILE,
    add_product,
    add_to_tile,
    dd_add,
    dd_multiply,
    empty_tile,
    fma,
    helper,
    kernel,
    load,
    prefetch,
    read_lanes,
    splat,
    store,
    tile_totals,
    total,
    two_sum,
)

# Only a block's sums are rounded, and those errors average out, so 11 digits are left here.
SMALLEST_EIGENVALUE = 2e-4
LARGEST_NOISE = 3e-12

_PANEL = 12  # columns that stay in the first-level cache while the others stream past
_GAINS = 1 << 20


@helper
def _next_gain(gain: float, entropy: float) -> float:
    """A number from 1 to 2 that follows no pattern, and is so short that its square is exact.

    Values that repeat would be rounded the same way in every block. Scaled anew for each block,
    their errors average out like those of any other data.
    """
    mixed = (np.int64(gain * _GAINS) + np.float64(entropy).view(np.int64)) * 0x5851F42D4C957F2D
    return 1 + (mixed >> 40 & _GAINS - 1) / _GAINS


@kernel
def _rough_products(
    table: Any, shift: Any, skip: Any, z: Any, high: Any, low: Any, shape: Any
) -> None:
    """A tile has `len(shape)` rows. `high` and `low` hold each band of so many tile by tile.

    As many bands are summed as they have room for, less a spare one.
    """
    width, size, side = len(table), high.shape[1], len(shape)
    height = min(width, len(high) - side)
    spacing, gain = max(1, height // side**2), 1.0
    for start in range(0, len(skip), BLOCK):
        pack_rounded(table, shift, skip, start, z, gain)
        done, square, gain = 0, splat(gain * gain), _next_gain(gain, high[0, 1])
        for first in range(0, height, _PANEL):
            for j in range(first, width, side):
                for i in range(first, min(first + _PANEL, j + 1, height), side):
                    # Fetching the next block between the sums hides the wait for memory.
                    column, done, tile = 1 + done // spacing * 2, done + 1, empty_tile(shape)
                    near, far = upcoming(table, column, start), upcoming(table, column + 1, start)
                    for row in range(0, BLOCK, LANES):
                        prefetch(near + 4 * (BLOCK + row))
                        prefetch(far + 4 * (BLOCK + row))
                        tile = add_to_tile(tile, z, i * PITCH + row, j * PITCH + row, PITCH)
                    at = i * size + j * side
                    for totals in tile_totals(tile):
                        value, error = two_sum(load(high, at), totals / square)
                        store(high, at, value)
                        store(low, at, load(low, at) + error)
                        at += LANES


@helper
def _bank(sums: Any, i: int, j: int, top: Any, rest: Any, anchor: Any) -> None:
    """Add a block's product to three-part totals, whose own rounding is then negligible."""
    sums[0, i, j], carry = two_sum(sums[0, i, j], total(top - anchor))
    middle, first_error = two_sum(sums[1, i, j], carry)
    sums[1, i, j], second_error = two_sum(middle, total(rest))
    sums[2, i, j] += first_error + second_error


@helper
def _exact_tile(high: Any, low: Any, norms: Any, i: int, j: int, sums: Any, ahead: int) -> None:
    # No partial sum exceeds the product of the norms (Cauchy-Schwarz), so sums that start at
    # over twice that lie on a fixed grid, and what falls off it is caught exactly.
    first, second = splat(2.01 * norms[i]), splat(2.01 * norms[i + 1])
    c00, c01 = first * splat(norms[j]), first * splat(norms[j + 1])
    c10, c11 = second * splat(norms[j]), second * splat(norms[j + 1])
    t00, t01, t10, t11 = c00, c01, c10, c11
    r00 = r01 = r10 = r11 = splat(0.0)
    for row in range(0, BLOCK, LANES):
        prefetch(ahead + 4 * (BLOCK + row))
        a, b = i * PITCH + row, j * PITCH + row
        a0, a0_low, a1, a1_low = (
            load(high, a),
            load(low, a),
            load(high, a + PITCH),
            load(low, a + PITCH),
        )
        b0, b0_low, b1, b1_low = (
            load(high, b),
            load(low, b),
            load(high, b + PITCH),
            load(low, b + PITCH),
        )
        t00, r00 = add_product(t00, r00, a0, a0_low, b0, b0_low)
        t01, r01 = add_product(t01, r01, a0, a0_low, b1, b1_low)
        t10, r10 = add_product(t10, r10, a1, a1_low, b0, b0_low)
        t11, r11 = add_product(t11, r11, a1, a1_low, b1, b1_low)
    _bank(sums, i, j, t00, r00, c00)
    _bank(sums, i, j + 1, t01, r01, c01)
    _bank(sums, i + 1, j, t10, r10, c10)
    _bank(sums, i + 1, j + 1, t11, r11, c11)


@kernel
def _exact_products(
    table: Any, shift: Any, skip: Any, high: Any, low: Any, norms: Any, sums: Any
) -> None:
    width, spacing = len(table), max(1, len(table) // 8)
    for start in range(0, len(skip), BLOCK):
        pack(table, shift, skip, start, high, low)
        for j in range(width):
            squares = splat(0.0)
            for at in range(j * PITCH, j * PITCH + BLOCK, LANES):
                squares = fma(load(high, at), load(high, at), squares)
            norms[j] = np.sqrt(total(squares))
        tile = 0
        for i in range(0, width, 2):
            for j in range(i, width, 2):
                ahead, tile = upcoming(table, 1 + tile // spacing, start), tile + 1
                _exact_tile(high, low, norms, i, j, sums, ahead)


@kernel
def _sums_by_code(
    table: Any, shift: Any, skip: Any, high: Any, low: Any, codes: Any, sums: Any
) -> None:
    """`sums` is codes x (high, low) x columns, which are added as vectors if they fill them."""
    width, stride = sums.shape[2], PITCH * 8
    high_at, low_at, sums_at = (
        np.intp(high.ctypes.data),
        np.intp(low.ctypes.data),
        np.intp(sums.ctypes.data),
    )
    for start in range(0, len(skip), BLOCK):
        pack(table, shift, skip, start, high, low)
        for row in range(min(BLOCK, len(skip) - start)):
            later = sums_at + codes[min(start + row + 24, len(skip) - 1)] * 16 * width
            prefetch(later)
            prefetch(later + 8 * width)
            if skip[start + row]:
                continue
            code = np.uint32(codes[start + row])
            if width % LANES:
                for j in range(width):
                    at = np.uint64(j * PITCH + row)
                    pair = dd_add(sums[code, 0, j], sums[code, 1, j], high[at], low[at])
                    sums[code, 0, j], sums[code, 1, j] = pair
                continue
            for j in range(0, width, LANES):
                offset, to = j * stride + 8 * row, 2 * width * code + j
                x = read_lanes(high_at + offset, stride, np.float64)
                x_low = read_lanes(low_at + offset, stride, np.float64)
                x, x_low = dd_add(load(sums, to), load(sums, to + width), x, x_low)
                store(sums, to, x)
                store(sums, to + width, x_low)


@kernel
def _rough_combine(
    table: Any, shift: Any, skip: Any, z: Any, ahead: Any, matrix: Any, out: Any
) -> None:
    for j in range(len(table)):
        ahead[j] = upcoming(table, max(j, 1), 0)
    for start in range(0, len(skip), BLOCK):
        pack_rounded(table, shift, skip, start, z, 1.0)
        for k in range(len(out)):
            for row in range(0, BLOCK, 4 * LANES):
                a = b = c = d = splat(0.0)
                for j in range(len(table) - 1, -1, -1):  # a large constant is then rounded once
                    weight, at = splat(matrix[k, j]), j * PITCH + row
                    for line in range(0, 4 * LANES if k == 0 else 0, 16):
                        prefetch(ahead[j] + start * table[j, 0, 1] + 4 * (BLOCK + row + line))
                    a, b = fma(load(z, at), weight, a), fma(load(z, at + LANES), weight, b)
                    c = fma(load(z, at + 2 * LANES), weight, c)
                    d = fma(load(z, at + 3 * LANES), weight, d)
                at = k * out.shape[1] + start + row
                store(out, at, a)
                store(out, at + LANES, b)
                store(out, at + 2 * LANES, c)
                store(out, at + 3 * LANES, d)


@kernel
def _exact_combine(
    table: Any, shift: Any, skip: Any, high: Any, low: Any, matrix: Any, out: Any
) -> None:
    """`matrix` and `out` hold their high parts and then their low parts."""
    for start in range(0, len(skip), BLOCK):
        pack(table, shift, skip, start, high, low)
        for k in range(out.shape[1]):
            for row in range(0, BLOCK, LANES):
                a = a_low = splat(0.0)
                for j in range(len(table)):
                    weight, weight_low = splat(matrix[0, k, j]), splat(matrix[1, k, j])
                    at = j * PITCH + row
                    x, x_low = dd_multiply(load(high, at), load(low, at), weight, weight_low)
                    a, error = two_sum(a, x)
                    a_low = a_low + (error + x_low)
                a, a_low = two_sum(a, a_low)
                at = k * out.shape[2] + start + row
                store(out, at, a)
                store(out, out[0].size + at, a_low)


def _typical_values(columns: Columns) -> Floats:
    """The median of a few rows: near the mean despite outliers, and exact for a constant."""
    if not columns.values or not len(columns.skip):
        return np.zeros(len(columns.values))
    step = max(1, len(columns.skip) // 15) | 1
    sample = np.array([rounded(column)[step // 2 :: step] for column in columns.values], np.float64)
    sample[~np.isfinite(sample) | columns.skip[step // 2 :: step]] = np.inf
    sample.sort(axis=1)
    median = sample[np.arange(len(sample)), (sample < np.inf).sum(axis=1) // 2]
    return np.where(median < np.inf, median, 0.0)


@kernel
def _mirror(high: Any, low: Any, rest: Any, height: int, width: int) -> None:
    """Make the upper triangle's parts into pairs, and copy them to the lower by tiles."""
    for top in range(0, height, 16):
        for left in range(top, width, 16):
            for i in range(top, min(top + 16, height)):
                for j in range(max(left, i), min(left + 16, width)):
                    high[i, j], error = two_sum(high[i, j], low[i, j])
                    low[i, j] = error + rest[i, j] if len(rest) else error
                    if j < height:
                        high[j, i], low[j, i] = high[i, j], low[i, j]


def _symmetric(parts: Floats, height: int, width: int) -> DD:
    _mirror(parts[0], parts[1], parts[2] if len(parts) > 2 else parts[0, :0], height, width)
    return DD(*parts[:2, :height, :width])


def leading_products(columns: Columns, shift: Floats, count: int) -> DD:
    layout, width = Layout(columns), len(shift) + 1
    side = LARGEST_TILE if width > 24 else 3  # larger tiles would mostly overhang
    tiles = -(-width // side)
    sums = aligned_zeros(2, (-(-count // side) + 1) * side, tiles * side)  # a vector may run over
    _rough_products(layout.table, shift, columns.skip, buffer(tiles * side), *sums, (0,) * side)
    by_tile, by_row = sums.reshape(-1, tiles, side, side), sums.reshape(-1, side, tiles, side)
    for band in bands(len(by_row), width):
        by_row[band] = by_tile[band].swapaxes(1, 2)
    return _symmetric(sums, count, width)


def rough_moments(columns: Columns) -> tuple[Moments, Floats]:
    shift = _typical_values(columns)
    products = leading_products(columns, shift, len(shift) + 1)
    squares = products.hi.diagonal()[1:].copy()
    return Moments.from_products(products, shift), squares


def exact_products(columns: Columns, shift: Floats) -> DD:
    layout, width = Layout(columns), len(shift) + 1
    sums = np.zeros((3, width + 1, width + 1))
    room = buffer(width + 1), buffer(width + 1), np.zeros(width + 1)
    _exact_products(layout.table, shift, columns.skip, *room, sums)
    return _symmetric(sums, width, width)


def sums_by_code(columns: Columns, shift: Floats, codes: Codes, count: int) -> DD:
    layout, width = Layout(columns), len(shift) + 1
    padded = width if width < 4 else -(-width // LANES) * LANES
    sums = aligned_zeros(count, 2, padded)
    codes = np.require(codes, np.int32, ["C", "W"])  # one array type, so one compilation
    _sums_by_code(layout.table, shift, columns.skip, buffer(padded), buffer(padded), codes, sums)
    return DD(sums[:, 0, :width].copy(), sums[:, 1, :width].copy())


def combine(columns: Columns, shift: Floats, matrix: Floats | DD) -> Floats | DD:
    layout, width, rows = Layout(columns), len(shift) + 1, len(columns.skip)
    given = layout.table, shift, columns.skip, buffer(width)
    shape = matrix.shape[0], -(-rows // BLOCK) * BLOCK
    if isinstance(matrix, DD):
        out = np.empty((2, *shape))
        _exact_combine(*given, buffer(width), np.array([matrix.hi, matrix.lo], order="C"), out)
        return DD(*out[:, :, :rows])
    out = np.empty(shape)
    _rough_combine(*given, np.empty(width, np.int64), np.array(matrix, order="C"), out)
    return out[:, :rows]
