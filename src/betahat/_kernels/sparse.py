"""Extended-precision products of a CSR matrix, in time that goes with its stored entries."""

import numpy as np

from betahat._kernels.declare import Codes1, Floats1, Floats2, Ints1, kernel
from betahat._kernels.simd import dd_add, dd_multiply, two_sum


@kernel
def exact_products(
    bounds: Ints1, columns: Codes1, values: Floats1, weights: Floats1, shift: Floats1, sums: Floats2
) -> None:
    """Add weight * z z' for each row to `sums`, where z is the stored entries less the shift.

    Each row's columns are sorted. `sums` is the lower triangle, row after row, as (high, low).
    """
    for row in range(len(weights)):
        first = np.uint64(bounds[row])
        for a in range(first, np.uint64(bounds[row + 1])):
            i = np.uint64(columns[a])
            left, left_low = two_sum(values[a], -shift[i])
            left, left_low = dd_multiply(left, left_low, weights[row], 0.0)
            line = np.uint64(columns[a] * (columns[a] + 1) >> 1)
            for b in range(first, a + np.uint64(1)):
                j = np.uint64(columns[b])
                right, right_low = two_sum(values[b], -shift[j])
                product, error = dd_multiply(left, left_low, right, right_low)
                to = line + j
                sums[to, 0], sums[to, 1] = dd_add(sums[to, 0], sums[to, 1], product, error)
