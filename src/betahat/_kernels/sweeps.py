"""One sweep over the rows of absorbed factors, for one vector of columns at a time.

`_core/absorbing/buckets.py` arranges the rows and tables that these take.
"""

from typing import Any

import numpy as np

from betahat._kernels.declare import (
    Codes1,
    Codes2,
    Floats1,
    Floats2,
    Floats3,
    Ints1,
    Ints2,
    helper,
    kernel,
)
from betahat._kernels.simd import LANES, dd_add, dd_multiply, fma, load, splat, store


@kernel
def count_buckets(codes: Codes1, shift: int, counts: Ints1) -> None:
    """Count the rows in each bucket, which is a run of 2**shift levels."""
    for row in range(len(codes)):
        counts[np.uint32(codes[row] >> shift)] += 1


@helper
def _distribute(codes: Any, shift: int, ends: Any, values: Any, out: Any) -> None:
    """A counting sort by bucket. `ends` begins as the buckets' starts."""
    for row in range(len(codes)):
        bucket = np.uint32(codes[row] >> shift)
        out[np.uint64(ends[bucket])] = values[row]
        ends[bucket] += 1


@kernel
def sort_codes(codes: Codes1, shift: int, ends: Ints1, values: Codes1, out: Codes1) -> None:
    _distribute(codes, shift, ends, values, out)


@kernel
def sort_weights(codes: Codes1, shift: int, ends: Ints1, values: Floats1, out: Floats1) -> None:
    _distribute(codes, shift, ends, values, out)


@helper
def _at(codes: Any, factor: int, row: int) -> Any:
    """Where the vector of a row's level begins in a table of levels x lanes."""
    return np.intp(codes[factor, np.uint64(row)]) * LANES


@helper
def _clear(table: Any) -> None:
    for at in range(0, table.size, LANES):
        store(table, at, splat(0.0))


@helper
def _float64_sweep(
    bounds: Any, codes: Any, weights: Any, totals: Any, sums: Any, x: Any, table: Any, out: Any,
    factors: int,
) -> None:  # fmt: skip
    for bucket in range(len(bounds) - 1):
        low, high, base = bounds[bucket, 0], bounds[bucket + 1, 0], bounds[bucket, 1]
        levels, origin = bounds[bucket + 1, 1] - base, base * LANES
        _clear(table)
        for factor in range(1, factors):
            for row in range(low, high):
                weight = splat(weights[0, np.uint64(row)] if weights.size else 1.0)
                to = _at(codes, 0, row) - origin
                store(table, to, load(table, to) - load(x, _at(codes, factor, row)) * weight)
        for level in range(levels):
            at, value = origin + level * LANES, load(table, level * LANES)
            if sums.size:
                value = value + load(sums, at)
            value = value / splat(totals[0, base + level])
            store(table, level * LANES, value)
            if sums.size:
                store(sums, at, value)
        for row in range(low, high):
            fitted = load(table, _at(codes, 0, row) - origin) + load(x, _at(codes, 1, row))
            for factor in range(2, factors):
                fitted = fitted + load(x, _at(codes, factor, row))
            weight = splat(weights[0, np.uint64(row)] if weights.size else 1.0)
            for factor in range(1, factors):
                to = _at(codes, factor, row)
                store(out, to, fma(fitted, weight, load(out, to)))


@kernel
def float64_sweep(
    bounds: Ints2, codes: Codes2, weights: Floats2, totals: Floats2, sums: Floats3, x: Floats3,
    table: Floats3, out: Floats3,
) -> None:  # fmt: skip
    """Fit the first factor's effects given the others', `x`; add the fitted rows by level to `out`.

    `sums` are by the first factor's levels, and become its effects; empty, they count as 0.
    `bounds` has the row and the level at which each bucket starts, and `table` is work space.
    """
    if len(codes) == 2:  # With a constant, the compiler removes the loops over the factors.
        _float64_sweep(bounds, codes, weights, totals, sums, x, table, out, 2)
    elif len(codes) == 3:
        _float64_sweep(bounds, codes, weights, totals, sums, x, table, out, 3)
    else:
        _float64_sweep(bounds, codes, weights, totals, sums, x, table, out, len(codes))


@helper
def _pair(array: Any, at: int) -> Any:
    return load(array, at), load(array, array.size // 2 + at)


@helper
def _put(array: Any, at: int, pair: Any) -> None:
    store(array, at, pair[0])
    store(array, array.size // 2 + at, pair[1])


@helper
def _weighted(pair: Any, weights: Any, row: int) -> Any:
    if weights.size:
        return dd_multiply(pair[0], pair[1], splat(weights[0, row]), splat(weights[1, row]))
    return pair


@helper
def _plus(a: Any, b: Any) -> Any:
    return dd_add(a[0], a[1], b[0], b[1])


@kernel
def exact_sweep(
    bounds: Ints2, codes: Codes2, weights: Floats2, totals: Floats2, sums: Floats3, x: Floats3,
    table: Floats3, out: Floats3,
) -> None:  # fmt: skip
    """`float64_sweep` in extended precision. Each array has high parts, then low parts."""
    zero = splat(0.0)
    for bucket in range(len(bounds) - 1):
        low, high, base = bounds[bucket, 0], bounds[bucket + 1, 0], bounds[bucket, 1]
        levels, origin = bounds[bucket + 1, 1] - base, base * LANES
        _clear(table)
        for factor in range(1, len(codes)):
            for row in range(low, high):
                part = _weighted(_pair(x, _at(codes, factor, row)), weights, row)
                to = _at(codes, 0, row) - origin
                _put(table, to, _plus(_pair(table, to), (zero - part[0], zero - part[1])))
        for level in range(levels):
            at, value = origin + level * LANES, _pair(table, level * LANES)
            if sums.size:
                value = _plus(value, _pair(sums, at))
            total, total_low = splat(totals[0, base + level]), splat(totals[1, base + level])
            mean = value[0] / total
            left = _plus(value, dd_multiply(zero - mean, zero, total, total_low))[0]
            value = dd_add(mean, zero, left / total, zero)
            _put(table, level * LANES, value)
            if sums.size:
                _put(sums, at, value)
        for row in range(low, high):
            fitted = _pair(table, _at(codes, 0, row) - origin)
            for factor in range(1, len(codes)):
                fitted = _plus(fitted, _pair(x, _at(codes, factor, row)))
            fitted = _weighted(fitted, weights, row)
            for factor in range(1, len(codes)):
                to = _at(codes, factor, row)
                _put(out, to, _plus(_pair(out, to), fitted))
