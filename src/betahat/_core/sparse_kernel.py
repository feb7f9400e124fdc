"""The moments of a sparse matrix, in time that goes with its stored entries alone."""

from typing import Any

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.moments import Moments
from betahat._core.simd import dd_add, dd_multiply, kernel, two_sum
from betahat._core.wide import sparse_origin


@kernel
def _products(
    bounds: Any, columns: Any, values: Any, y: Any, weights: Any, shift: Any, sums: Any
) -> None:
    """Add up the upper triangle of weight * z z', where z is the row (1, x, y) less the shift."""
    width, responses = len(sums), y.shape[1]
    at, high, low = np.zeros(width, np.uint64), np.ones(width), np.zeros(width)
    for row in range(len(y)):
        size = 1
        for entry in range(bounds[row], bounds[row + 1]):
            at[size] = columns[entry] + 1
            high[size], low[size] = two_sum(values[entry], -shift[columns[entry]])
            size += 1
        for j in range(responses):
            at[size] = width - responses + j
            high[size], low[size] = two_sum(y[row, j], -shift[width - 1 - responses + j])
            size += 1
        for a in range(size):
            left, left_low = dd_multiply(high[a], low[a], weights[row], 0.0)
            totals = sums[at[a]]
            for b in range(a, size):
                product, error = dd_multiply(left, left_low, high[b], low[b])
                to = at[b]
                totals[to, 0], totals[to, 1] = dd_add(totals[to, 0], totals[to, 1], product, error)


def sparse_moments(X: Any, y: Floats, weights: Floats) -> Moments:
    """The moments of the columns of X and then y. X is canonical CSR; weights are positive."""
    shift = np.concatenate([sparse_origin(X), y[0]])
    sums = np.zeros((len(shift) + 1, len(shift) + 1, 2))
    _products(
        # One type for each array, so one compilation.
        *(np.require(a, t, ["C", "W"]) for a, t in ((X.indptr, np.int64), (X.indices, np.int32))),
        *(np.require(a, np.float64, ["C", "W"]) for a in (X.data, y, weights)),
        shift,
        sums,
    )
    high, low = (part + np.triu(part, 1).T for part in (sums[:, :, 0], sums[:, :, 1]))
    return Moments.from_products(DD(high, low), shift)
