"""Compiled loops over a CSR matrix, in time that goes with its stored entries alone."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.moments import Moments, exceeds
from betahat._core.simd import allocating_kernel, dd_add, dd_multiply, fma, helper, kernel, two_sum
from betahat._core.sparse import runs_of_rows, sparse_origin
from betahat._core.summary import LARGEST, SMALLEST

# Float64 sums join the extended totals after this many terms, before their roundings pile up.
_RUN = 64
_MIXER = 0x5851F42D4C957F2D  # its multiples pass for random
_SMALLEST_EIGENVALUE = 5e-3
_LARGEST, _SMALLEST = LARGEST**0.5, SMALLEST**0.5
_LARGEST_WHOLE = 2.0**22  # a run's products of differences of such numbers sum exactly

# Which products are summed in extended precision.
_NONE, _RESPONSES, _ALL = range(3)


@kernel
def _survey(values: Any) -> tuple[int, int]:
    """How many values are extreme, and how many are not small whole numbers."""
    extreme = other = 0
    for at in range(len(values)):
        size = abs(values[at])
        extreme += (not size < _LARGEST) | ((size < _SMALLEST) & (size > 0))
        other += (size > _LARGEST_WHOLE) | (size != np.floor(size))
    return extreme, other


@helper
def _bank(rough: Any, sums: Any, line: int, factor: float) -> None:
    """Move a line of the triangle, whose terms were multiplied by `factor`, to the totals."""
    start, inverse = line * (line + 1) >> 1, 1 / factor
    for cell in range(np.uint64(start), np.uint64(start + line + 1)):
        sums[0, cell], error = two_sum(sums[0, cell], rough[cell] * inverse)
        sums[1, cell], rough[cell] = sums[1, cell] + error, 0.0


@allocating_kernel
def _products(
    bounds: Any, columns: Any, values: Any, y: Any, weights: Any, shift: Any, exact: int, sums: Any
) -> None:
    """Add up the lower triangle of weight * z z', where z is the row (1, x, y) less the shift."""
    width, responses = len(shift) + 1, y.shape[1]
    rough, terms = np.zeros(1 if exact == _ALL else sums.shape[1]), np.zeros(width, np.intp)
    at, high, low = np.zeros(width, np.uint64), np.ones(width), np.zeros(width)
    factors = np.ones(width)
    for row in range(len(y)):
        weight, first = weights[row] if len(weights) else 1.0, np.intp(bounds[row])
        stored = bounds[row + 1] - first
        if len(weights):
            sums[0, 0], sums[1, 0] = dd_add(sums[0, 0], sums[1, 0], weight, 0.0)
        else:
            rough[0] += 1
        for k in range(stored + responses):
            if k < stored:
                column, value = np.intp(columns[np.uint64(first + k)]), values[np.uint64(first + k)]
            else:
                column, value = width - 1 - responses + k - stored, y[row, np.uint64(k - stored)]
            a, line = np.uint64(k + 1), np.uint64((column + 1) * (column + 2) >> 1)
            at[a], origin = column + 1, shift[np.uint64(column)]
            if exact == _NONE or (exact == _RESPONSES and k < stored):
                high[a], low[a], factor = value - origin, 0.0, factors[at[a]]
                left = (value - origin) * (weight * factor)
                for b in range(np.uint64(k + 2)):
                    rough[line + at[b]] = fma(left, high[b], rough[line + at[b]])
                terms[at[a]] += 1
                if terms[at[a]] % _RUN == 0:
                    _bank(rough, sums, column + 1, factor)
                    if exact == _NONE:  # or values that repeat would be rounded alike in every run
                        factors[at[a]] = 1 + ((first + row + k) * _MIXER >> 11 & 2**52 - 1) / 2**52
                continue
            high[a], low[a] = two_sum(value, -origin)
            left, left_low = dd_multiply(high[a], low[a], weight, 0.0)
            for b in range(np.uint64(k + 2)):
                (product, error), to = dd_multiply(left, left_low, high[b], low[b]), line + at[b]
                sums[0, to], sums[1, to] = dd_add(sums[0, to], sums[1, to], product, error)
    for j in range(1 if exact == _ALL else width):
        _bank(rough, sums, j, factors[j])


def sparse_moments(
    X: Any, y: Floats, weights: Floats | None, parallel_map: Callable[..., Iterable[Any]]
) -> Moments | None:
    """The moments of the columns of X and then y; None if any value may have to be refused.

    X is canonical CSR, and weights are positive. As for dense rows, float64 sums check themselves.
    """
    values, y = np.asarray(X.data, np.float64), np.require(y, np.float64, ["C", "W"])
    weights = np.empty(0) if weights is None else np.require(weights, np.float64, ["C", "W"])
    extreme, fractions = _survey(values)
    if extreme or _survey(y.ravel())[0] or _survey(weights)[0]:
        return None
    shift = np.concatenate([sparse_origin(X), np.median(y[:: len(y) // 15 + 1], axis=0)])
    width = len(shift) + 1
    work, cells = (X.nnz / len(y) + 2) ** 2 / 2 * len(y), width * (width + 1) // 2
    runs = runs_of_rows(X, work / max(50 * cells, 1 << 20))

    def products(exact: int) -> DD:
        def part(rows: slice) -> DD:
            sums, bounds = np.zeros((2, cells)), X.indptr[rows.start : rows.stop + 1]
            _products(bounds, X.indices, values, y[rows], weights[rows], shift, exact, sums)
            return DD(*sums)

        triangle = reduce(add, parallel_map(part, runs), DD.zeros(cells))
        index = np.arange(width)
        places = index.cumsum()[:, None] + index
        return triangle[np.maximum(places, places.T)]

    if width > 2 * _RUN * X.nnz / len(y):  # banking the runs would outweigh the saving
        return Moments.from_products(products(_ALL), shift)
    if not fractions and not len(weights):
        return Moments.from_products(products(_RESPONSES), shift)
    rough = products(_NONE)
    moments = Moments.from_products(rough, shift)
    if exceeds(moments.cross.hi, _SMALLEST_EIGENVALUE * rough.hi.diagonal()[1:]):
        return moments
    return Moments.from_products(products(_ALL), shift)


@kernel
def column_sums(bounds: Any, columns: Any, values: Any, roots: Any, out: Any) -> None:
    """Each column's weighted sum, and sum of squares."""
    for row in range(len(roots)):
        weight = roots[row] * roots[row]
        for entry in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            column, value = np.uint64(columns[entry]), values[entry]
            out[column, 0] += weight * value
            out[column, 1] += weight * value * value


@kernel
def there_and_back(
    bounds: Any,
    columns: Any,
    values: Any,
    roots: Any,
    v: Any,
    mean: float,
    keep: float,
    u: Any,
    out: Any,
) -> None:
    """`u = roots * (X v - mean) + keep * u` and `out += X' (roots * u)`, reading X once."""
    for row in range(len(u)):
        start, stop, total = np.uint64(bounds[row]), np.uint64(bounds[row + 1]), -mean
        for entry in range(start, stop):
            total = fma(values[entry], v[np.uint64(columns[entry])], total)
        u[row] = total = fma(roots[row], total, keep * u[row])
        total *= roots[row]
        for entry in range(start, stop):
            column = np.uint64(columns[entry])
            out[column] = fma(values[entry], total, out[column])
