"""Copy rows into another order, reading each column once."""

import numpy as np

from betahat._kernels.declare import Floats2, Ints1, Ints3, kernel
from betahat._kernels.simd import read

_RUN = 2048  # rows; those of a row-major array stay in cache until all their columns are copied


@kernel
def deal(table: Ints3, places: Ints1, out: Floats2) -> None:
    """`out[j, places[i]]` becomes row i of column j + 1 of the table, which holds float64."""
    for start in range(0, len(places), _RUN):
        own = places[start : start + _RUN]
        for j in range(len(out)):
            stride, column = table[j + 1, 0, 1], out[j]
            address = table[j + 1, 0, 0] + start * stride
            for row in range(len(own)):
                column[np.uint64(own[row])] = read(address + row * stride, np.float64)
