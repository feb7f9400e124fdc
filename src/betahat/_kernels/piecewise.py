"""Piecewise polynomials, in time that goes with the columns that are not zero in a row."""

from betahat._kernels.declare import Floats1, Floats3, Ints2, kernel
from betahat._kernels.simd import dd_add, dd_multiply, fma


@kernel
def evaluate(
    x: Floats1,
    x_low: Floats1,
    edges: Floats1,
    origins: Floats1,
    columns: Ints2,
    high: Floats3,
    low: Floats3,
    out: Floats3,
) -> None:
    """Horner's rule, for the fields of `_core.piecewise.Piecewise`.

    `out` is parts x columns x rows, and starts as zeros. With one part, only float64 is used.
    """
    degree = high.shape[2] - 1
    for row in range(len(x)):
        # The number of edges up to x, by a binary search that has no branch to mispredict.
        piece, size = 0, len(edges) + 1
        while size > 1:
            half = size >> 1
            piece += half * (edges[piece + half - 1] <= x[row])
            size -= half
        if len(out) == 1:
            u = x[row] - origins[piece]
            for j in range(columns.shape[1]):
                value = 0.0
                for power in range(degree + 1):
                    value = fma(value, u, high[piece, j, power])
                out[0, columns[piece, j], row] = value
            continue
        u, u_low = dd_add(x[row], x_low[row], -origins[piece], 0.0)
        for j in range(columns.shape[1]):
            value = rest = 0.0
            for power in range(degree + 1):
                value, rest = dd_multiply(value, rest, u, u_low)
                value, rest = dd_add(value, rest, high[piece, j, power], low[piece, j, power])
            out[0, columns[piece, j], row], out[1, columns[piece, j], row] = value, rest
