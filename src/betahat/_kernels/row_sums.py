"""Sums and linear combinations of the rows z = scale * (1, x - shift).

`_core/row_sums.py` allocates for these and says what each computes. Every kernel takes the table
of the columns' addresses, the shift and the mask of rows to skip, as `packing.py` describes.
Extended-precision arrays come as high and low parts.
"""

from typing import Any

import numpy as np

from betahat._kernels.declare import (
    Codes1,
    Floats1,
    Floats2,
    Floats3,
    Ints1,
    Ints3,
    Mask1,
    helper,
    kernel,
)
from betahat._kernels.packing import pack, pack_rounded, upcoming
from betahat._kernels.simd import (
    LANES,
    add_product,
    add_to_tile,
    dd_add,
    dd_multiply,
    empty_tile,
    fma,
    load,
    ordered_two_sum,
    prefetch,
    read_lanes,
    splat,
    store,
    tile_totals,
    total,
    two_sum,
)
from betahat._kernels.sizes import BLOCK, PITCH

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


@helper
def _tiled_products(
    table: Any, shift: Any, skip: Any, z: Any, high: Any, low: Any, shape: Any
) -> None:
    """The side of a tile is the length of the tuple `shape`, which is known when compiling."""
    width, size, side = len(table), high.shape[1], len(shape)
    spacing, gain = max(1, width // side**2), 1.0
    for start in range(0, len(skip), BLOCK):
        pack_rounded(table, shift, skip, start, z, gain)
        done, square, gain = 0, splat(gain * gain), _next_gain(gain, high[0, 1])
        for first in range(0, width, _PANEL):
            for j in range(first, width, side):
                for i in range(first, min(first + _PANEL, j + 1), side):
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


@kernel
def float64_products(
    table: Ints3, shift: Floats1, skip: Mask1, z: Floats1, sums: Floats3, side: int
) -> None:
    """Sum each block of rows in float64, and add that to the double-doubles in `sums`.

    The upper triangle is covered by square tiles whose side is 3 or 4. Each band of `side` rows
    of `sums` holds its tiles one after another, and a spare band takes the last vector's overrun.
    """
    if side == 3:
        _tiled_products(table, shift, skip, z, sums[0], sums[1], (0, 0, 0))
    else:
        _tiled_products(table, shift, skip, z, sums[0], sums[1], (0, 0, 0, 0))


@helper
def _add_to_totals(sums: Any, i: int, j: int, top: Any, rest: Any, anchor: Any) -> None:
    """Add a block's product to three-part totals, whose own rounding is then negligible."""
    sums[0, i, j], carry = two_sum(sums[0, i, j], total(top - anchor))
    middle, first_error = two_sum(sums[1, i, j], carry)
    sums[1, i, j], second_error = two_sum(middle, total(rest))
    sums[2, i, j] += first_error + second_error


@helper
def _exact_tile(
    high: Any, low: Any, norms: Any, i: int, j: int, rows: Any, sums: Any, ahead: int
) -> None:
    # No partial sum exceeds the product of the norms (Cauchy-Schwarz), so sums that start at
    # over twice that are larger than any term. Each addition's rounding error is then exactly
    # what a fused multiply-add recovers (the extraction of Rump, Ogita and Oishi).
    first, second = splat(2.01 * norms[i]), splat(2.01 * norms[i + 1])
    c00, c01 = first * splat(norms[j]), first * splat(norms[j + 1])
    c10, c11 = second * splat(norms[j]), second * splat(norms[j + 1])
    t00, t01, t10, t11 = c00, c01, c10, c11
    r00 = r01 = r10 = r11 = splat(0.0)
    for row in range(rows[0], rows[1], LANES):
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
    _add_to_totals(sums, i, j, t00, r00, c00)
    _add_to_totals(sums, i, j + 1, t01, r01, c01)
    _add_to_totals(sums, i + 1, j, t10, r10, c10)
    _add_to_totals(sums, i + 1, j + 1, t11, r11, c11)


@kernel
def exact_products(
    table: Ints3,
    shift: Floats1,
    skip: Mask1,
    high: Floats1,
    low: Floats1,
    norms: Floats1,
    sums: Floats3,
) -> None:
    """`sums` has three parts, and a spare row and column, as tiles are 2 x 2.

    Each term's error is about 2**-106 of the sum of its run of rows. Over many runs those errors
    average out, so a short chunk is cut into at least eight runs, and a long one into blocks.
    A very wide chunk is not cut, as each run would cost a trip through all of `sums`.
    """
    width, spacing, run = len(table), max(1, len(table) // 8), BLOCK
    while run > LANES and 8 * run > len(skip) and width <= max(BLOCK, len(skip)):
        run //= 2
    for start in range(0, len(skip), BLOCK):
        pack(table, shift, skip, start, high, low)
        for first in range(0, min(BLOCK, len(skip) - start), run):
            for j in range(width):
                squares = splat(0.0)
                for at in range(j * PITCH + first, j * PITCH + first + run, LANES):
                    squares = fma(load(high, at), load(high, at), squares)
                norms[j] = np.sqrt(total(squares))
            tile = 0
            for i in range(0, width, 2):
                for j in range(i, width, 2):
                    ahead, tile = upcoming(table, 1 + tile // spacing, start), tile + 1
                    _exact_tile(high, low, norms, i, j, (first, first + run), sums, ahead)


@kernel
def sparse_products(
    table: Ints3,
    shift: Floats1,
    skip: Mask1,
    high: Floats1,
    low: Floats1,
    found: Codes1,
    sums: Floats3,
) -> None:
    """Like `exact_products`, in two parts, but it multiplies only the entries that are not 0.

    `found` is work space for the columns of one row's such entries.
    """
    for start in range(0, len(skip), BLOCK):
        pack(table, shift, skip, start, high, low)
        for row in range(BLOCK):
            count = 0
            for column in range(len(table)):
                found[np.uint64(count)] = column
                count += high[np.uint64(column * PITCH + row)] != 0
            for a in range(count):
                i = np.uint32(found[a])
                x, x_low = high[np.uint64(i * PITCH + row)], low[np.uint64(i * PITCH + row)]
                for b in range(a, count):
                    j = np.uint32(found[np.uint64(b)])
                    at = np.uint64(j * PITCH + row)
                    product, error = dd_multiply(x, x_low, high[at], low[at])
                    pair = dd_add(sums[0, i, j], sums[1, i, j], product, error)
                    sums[0, i, j], sums[1, i, j] = pair


@kernel
def sums_by_code(
    table: Ints3,
    shift: Floats1,
    skip: Mask1,
    high: Floats1,
    low: Floats1,
    codes: Codes1,
    sums: Floats3,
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
def float64_combine(
    table: Ints3,
    shift: Floats1,
    skip: Mask1,
    z: Floats1,
    ahead: Ints1,
    matrix: Floats2,
    out: Floats2,
) -> None:
    """`out` has room for a whole number of blocks; `ahead` is for the addresses to prefetch."""
    for j in range(len(table)):
        ahead[j] = upcoming(table, max(j, 1), 0)
    for start in range(0, len(skip), BLOCK):
        pack_rounded(table, shift, skip, start, z, 1.0)
        for k in range(len(out)):
            for row in range(0, BLOCK, 4 * LANES):
                a = b = c = d = splat(0.0)
                # The constant comes last, so that a large one causes a single rounding.
                for j in range(len(table) - 1, -1, -1):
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
def exact_combine(
    table: Ints3,
    shift: Floats1,
    skip: Mask1,
    high: Floats1,
    low: Floats1,
    matrix: Floats3,
    out: Floats3,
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


@helper
def _add(a: float, a_low: float, b: float, b_low: float) -> Any:
    """Like `dd_add`, but safe where the high parts cancel to less than the low ones."""
    high, error = two_sum(a, b)
    return two_sum(high, error + (a_low + b_low))


@kernel
def add_outer(
    high: Floats2,
    low: Floats2,
    more: Floats2,
    more_low: Floats2,
    left: Floats2,
    right: Floats2,
    out: Floats3,
) -> None:
    """`out` is the first matrix, plus the second unless that is empty, plus outer(left, right)."""
    for i in range(len(high)):
        a, a_low = left[0, i], left[1, i]
        for j in range(high.shape[1]):
            x, x_low, b = high[i, j], low[i, j], right[0, j]
            if len(more):
                x, x_low = _add(x, x_low, more[i, j], more_low[i, j])
            error = fma(a, b, -(a * b)) + (a * right[1, j] + a_low * b)
            product, error = ordered_two_sum(a * b, error)
            out[0, i, j], out[1, i, j] = _add(x, x_low, product, error)


@kernel
def symmetrise(parts: Floats3, width: int) -> None:
    """Turn the upper triangle's two or three parts into double-doubles, and mirror it.

    The copy goes by squares of 16, so that its strided writes stay in cache.
    """
    high, low = parts[0], parts[1]
    for top in range(0, width, 16):
        for left in range(top, width, 16):
            for i in range(top, min(top + 16, width)):
                for j in range(max(left, i), min(left + 16, width)):
                    high[i, j], error = two_sum(high[i, j], low[i, j])
                    low[i, j] = error + parts[2, i, j] if len(parts) > 2 else error
                    high[j, i], low[j, i] = high[i, j], low[i, j]
