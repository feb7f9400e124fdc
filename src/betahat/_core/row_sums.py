"""The loops over a chunk's rows. Throughout, z is the row `scale * (1, x - shift)`."""

import numpy as np

from betahat._core.buffers import ColumnAddresses, aligned_zeros, buffer
from betahat._core.columns import Codes, Columns
from betahat._core.dd import DD, Floats, bands, rounded
from betahat._core.moments import CentredMoments
from betahat._kernels import kernels, lanes
from betahat._kernels.sizes import BLOCK

_NARROW = 32  # Up to this many columns, the dense sums are the quicker however sparse the rows are.


def _typical_values(columns: Columns) -> tuple[Floats, float]:
    """For each column, the median of about 15 rows, to subtract before summing products.

    A shift near the mean keeps the centring from cancelling digits. A median is near it despite
    outliers, and turns a constant column into exact zeros. The second result is the mean number of
    entries in a row that are not 0 after the shift.
    """
    if not columns.values or not len(columns.skip):
        return np.zeros(len(columns.values)), 0.0
    step = max(1, len(columns.skip) // 15) | 1
    sample = np.array([rounded(column)[step // 2 :: step] for column in columns.values], np.float64)
    sample[~np.isfinite(sample) | columns.skip[step // 2 :: step]] = np.inf
    sample.sort(axis=1)
    present = (sample < np.inf).sum(axis=1)
    median = sample[np.arange(len(sample)), present // 2]
    shift = np.where(median < np.inf, median, 0.0)
    return shift, len(shift) - (sample == shift[:, None]).sum() / max(present.max(), 1)


def _symmetric(parts: Floats, width: int) -> DD:
    """The full matrix from the high and low parts of the triangle that a kernel has summed."""
    kernels("row_sums").symmetrise(parts, width)
    return DD(parts[0, :width, :width], parts[1, :width, :width])


def _inputs(addresses: ColumnAddresses, columns: Columns, shift: Floats) -> tuple[object, ...]:
    """The arguments that every kernel begins with."""
    return addresses.table, np.ascontiguousarray(shift), columns.skip


def float64_products(columns: Columns, shift: Floats) -> DD:
    """The sum of z z', with the rounding errors of float64 within each block of rows."""
    addresses, width = ColumnAddresses(columns), len(shift) + 1
    # A tile of side 4 needs AVX-512's 32 registers, and would mostly overhang a narrow matrix.
    side = 4 if lanes() == 8 and width > 24 else 3
    tiles = -(-width // side)
    sums, z = aligned_zeros(2, (tiles + 1) * side, tiles * side), buffer(tiles * side)
    kernels("row_sums").float64_products(*_inputs(addresses, columns, shift), z, sums, side)
    # The kernel stores each square tile contiguously. This puts the sums in row order, in place.
    by_tile, by_row = sums.reshape(-1, tiles, side, side), sums.reshape(-1, side, tiles, side)
    for band in bands(len(by_row), width):
        by_row[band] = by_tile[band].swapaxes(1, 2)
    return _symmetric(sums, width)


def _sparse_products(columns: Columns, shift: Floats) -> DD:
    addresses, width = ColumnAddresses(columns), len(shift) + 1
    sums, work = (
        np.zeros((2, width, width)),
        (buffer(width), buffer(width), np.empty(width, np.int32)),
    )
    kernels("row_sums").sparse_products(*_inputs(addresses, columns, shift), *work, sums)
    return _symmetric(sums, width)


def float64_moments(columns: Columns) -> tuple[CentredMoments, Floats | None]:
    """Moments by float64 sums, and the sums of squares that their errors are relative to.

    Sparse rows, such as a wide spline's, are quicker to sum exactly. The squares are then None.
    So are fewer rows than columns, whose float64 sums would fail their check of collinearity.
    """
    shift, entries = _typical_values(columns)
    if len(shift) > max(_NARROW, (entries + 1) ** 2):
        return CentredMoments.from_products(_sparse_products(columns, shift), shift), None
    if len(shift) > max(_NARROW, len(columns.skip)):
        return CentredMoments.from_products(exact_products(columns, shift), shift), None
    products = float64_products(columns, shift)
    squares = products.hi.diagonal()[1:].copy()
    return CentredMoments.from_products(products, shift), squares


def exact_products(columns: Columns, shift: Floats) -> DD:
    """The sum of z z', in extended precision."""
    addresses, width = ColumnAddresses(columns), len(shift) + 1
    sums = np.zeros((3, width + 1, width + 1))
    work = buffer(width + 1), buffer(width + 1), np.zeros(width + 1)
    kernels("row_sums").exact_products(*_inputs(addresses, columns, shift), *work, sums)
    return _symmetric(sums, width)


def sums_by_code(columns: Columns, shift: Floats, codes: Codes, count: int) -> DD:
    """The sum of z for each of `count` codes, in extended precision."""
    addresses, width = ColumnAddresses(columns), len(shift) + 1
    padded = width if width < 4 else -(-width // lanes()) * lanes()
    sums, work = aligned_zeros(count, 2, padded), (buffer(padded), buffer(padded))
    codes = np.ascontiguousarray(codes, np.int32)
    kernels("row_sums").sums_by_code(*_inputs(addresses, columns, shift), *work, codes, sums)
    return DD(sums[:, 0, :width].copy(), sums[:, 1, :width].copy())


def combine(columns: Columns, shift: Floats, matrix: Floats | DD) -> Floats | DD:
    """`matrix @ z` for every row (outputs x rows), in the matrix's precision; 0 if skipped."""
    addresses, width, rows = ColumnAddresses(columns), len(shift) + 1, len(columns.skip)
    given = *_inputs(addresses, columns, shift), buffer(width)
    shape = matrix.shape[0], -(-rows // BLOCK) * BLOCK
    if isinstance(matrix, DD):
        out, parts = np.empty((2, *shape)), np.array([matrix.hi, matrix.lo], order="C")
        kernels("row_sums").exact_combine(*given, buffer(width), parts, out)
        return DD(*out[:, :, :rows])
    out, ahead = np.empty(shape), np.empty(width, np.int64)
    kernels("row_sums").float64_combine(*given, ahead, np.ascontiguousarray(matrix), out)
    return out[:, :rows]
