"""The cross-products of each cluster's rows, for rows in any order."""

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
from betahat._kernels.packing import pack_rounded
from betahat._kernels.simd import LANES, fma, load, read_lanes, splat, store
from betahat._kernels.sizes import BLOCK, PITCH, WAITING_ROWS


@helper
def _add_products(rows: Floats2, count: int, sums: Floats2) -> None:
    """Add those of the first `count` rows to a lower triangle."""
    width, padded = sums.shape
    for i in range(width):
        for j in range(0, i + 1, LANES):
            total = load(sums, i * padded + j)
            for row in range(count):
                total = fma(load(rows, row * padded + j), splat(rows[row, i]), total)
            store(sums, i * padded + j, total)


@kernel
def products_by_code(
    table: Ints3,
    shift: Floats1,
    skip: Mask1,
    z: Floats1,
    codes: Codes1,
    counts: Ints1,
    waiting: Floats3,
    recent: Floats3,
    sums: Floats3,
) -> None:
    """`sums` gets each code's products. The rows of the last three arrays are whole vectors.

    A code's rows wait until there are several, as all the triangles may not fit in the cache.
    After every BLOCK rows of a code its `recent` sums move to `sums`, which keeps the runs short.
    """
    width, padded, address = recent.shape[1], recent.shape[2], np.intp(z.ctypes.data)
    for start in range(0, len(skip), BLOCK):
        pack_rounded(table, shift, skip, start, z, 1.0)
        for row in range(min(BLOCK, len(skip) - start)):
            if skip[start + row]:
                continue
            code, first = np.intp(codes[start + row]), PITCH + row  # Column 0 is the scale.
            place = (code * WAITING_ROWS + counts[code] % WAITING_ROWS) * padded
            for j in range(0, width, LANES):
                values = read_lanes(address + 8 * (first + j * PITCH), 8 * PITCH, np.float64)
                store(waiting, place + j, values)
            counts[code] += 1
            if counts[code] % WAITING_ROWS == 0:
                _add_products(waiting[code], WAITING_ROWS, recent[code])
            if counts[code] % BLOCK == 0:
                for at in range(code * width * padded, (code + 1) * width * padded, LANES):
                    store(sums, at, load(sums, at) + load(recent, at))
                    store(recent, at, splat(0.0))
    for g, own in enumerate(sums):
        _add_products(waiting[g], counts[g] % WAITING_ROWS, recent[g])
        for i in range(width):
            for j in range(i + 1):
                own[i, j] = own[j, i] = own[i, j] + recent[g, i, j]
