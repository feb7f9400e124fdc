"""The cross-products of each cluster's rows, for rows in any order."""

import numpy as np

from betahat._kernels.declare import Codes1, Floats1, Floats3, Ints1, Ints3, Mask1, kernel
from betahat._kernels.packing import pack_rounded
from betahat._kernels.simd import LANES, fma, load, read_lanes, splat, store
from betahat._kernels.sizes import BLOCK, PITCH


@kernel
def products_by_code(
    table: Ints3,
    shift: Floats1,
    skip: Mask1,
    z: Floats1,
    codes: Codes1,
    counts: Ints1,
    recent: Floats3,
    earlier: Floats3,
) -> None:
    """`recent + earlier` gets each code's lower triangle. Their rows are whole vectors.

    After every BLOCK rows of a code its sums move to `earlier`, which keeps the runs short.
    """
    width, padded, address = recent.shape[1], recent.shape[2], np.intp(z.ctypes.data)
    for start in range(0, len(skip), BLOCK):
        pack_rounded(table, shift, skip, start, z, 1.0)
        for row in range(min(BLOCK, len(skip) - start)):
            if skip[start + row]:
                continue
            code, first = np.intp(codes[start + row]), PITCH + row  # Column 0 is the scale.
            origin = code * width * padded
            for j in range(0, width, LANES):
                values = read_lanes(address + 8 * (first + j * PITCH), 8 * PITCH, np.float64)
                for i in range(j, width):
                    at, value = origin + i * padded + j, z[np.uint64(first + i * PITCH)]
                    store(recent, at, fma(values, splat(value), load(recent, at)))
            counts[code] += 1
            if counts[code] % BLOCK == 0:
                for at in range(origin, origin + width * padded, LANES):
                    store(earlier, at, load(earlier, at) + load(recent, at))
                    store(recent, at, splat(0.0))
