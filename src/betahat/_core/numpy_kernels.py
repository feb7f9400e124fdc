"""The kernels in plain NumPy, for small jobs. `Kernels` documents them."""

import numpy as np
from numpy.typing import NDArray

from betahat._core.columns import Codes, Columns
from betahat._core.dd import (
    DD,
    EXACT_TERMS,
    Floats,
    bands,
    gram,
    power_of_two,
    rounded,
    two_sum,
)
from betahat._core.moments import Moments

# Stricter than the promise needs: small data gets 13 digits.
SMALLEST_EIGENVALUE = 5e-3
LARGEST_NOISE = 1e-13
_RUN = 128  # rows


def _stack(columns: Columns, rows: slice = slice(None)) -> Floats:
    """The rows (1, x), with zeros in place of those to skip."""
    skip, values = columns.skip[rows], map(rounded, columns.values)
    is_part = len(skip) < len(columns.skip)
    block = np.array([~skip, *((x[rows] for x in values) if is_part else values)], np.float64)
    finite = np.isfinite(block)
    if np.count_nonzero(finite) < finite.size:
        skip |= ~finite.all(axis=0)
    if np.count_nonzero(skip):
        block[:, np.flatnonzero(skip)] = 0
    return block


def _scale(columns: Columns, rows: slice = slice(None)) -> DD | None:
    if columns.scale is None:
        return None
    scale, skip = DD.of(columns.scale[rows]), columns.skip[rows]
    return DD(np.where(skip, 0, scale.hi), np.where(skip, 0, scale.lo))


def _exact_rows(columns: Columns, shift: Floats, rows: slice) -> DD:
    block = _stack(columns, rows)
    z = DD(block)
    if np.count_nonzero(shift):
        block[1:], z.lo[1:] = two_sum(block[1:], -shift[:, None] * block[0])
    for j, column in enumerate(columns.values, 1):
        if isinstance(column, DD):
            z[j] += np.where(block[0], column.lo[rows], 0)
    scale = _scale(columns, rows)
    return z if scale is None else z * scale


def _bands(columns: Columns) -> list[slice]:
    return bands(len(columns.skip), min(max(len(columns.values) + 1, 8), 32), 8 * EXACT_TERMS)


def later_products(block: Floats) -> tuple[Floats, Floats]:
    """The products of the later rows with the first, and with each other."""
    width, rows = block.shape
    if width > 20 or rows <= _RUN:
        products = block.dot(block.T)
        return products[1:, 0], products[1:, 1:]
    # On thin columns BLAS's general product is up to ten times as quick as its symmetric one, but
    # may add all rows in one run, in which the roundings of repeated values pile up.
    rest = block[:, : rows % _RUN]
    runs = block[:, rows % _RUN :].reshape(width, -1, _RUN).swapaxes(0, 1)
    products = np.add.reduce(runs[:, 1:] @ runs.mT) + rest[1:] @ rest.T
    return products[:, 0], (products[:, 1:] + products[:, 1:].T) * 0.5


def rough_moments(columns: Columns) -> tuple[Moments, Floats]:
    block, scale = _stack(columns), _scale(columns)
    used, x = block[0], block[1:]
    weights = used if scale is None else scale.hi**2
    weight = np.add.reduce(weights)
    if weight == 0:
        return Moments.empty(len(x)), np.zeros(len(x))
    shift = x.dot(weights) / weight
    x -= shift[:, None]
    if scale is not None:
        block *= scale.hi
    elif weight < len(used):
        x *= used
    sums, products = later_products(block)
    offset = sums / weight
    cross = products - sums[:, None] * offset
    return Moments(DD(weight, 0.0), DD(*two_sum(shift, offset)), DD(cross)), products.diagonal()


def leading_products(columns: Columns, shift: Floats, count: int) -> DD:
    block, scale = _stack(columns), _scale(columns)
    block[1:] -= shift[:, None]
    block *= block[0] * (1 if scale is None else scale.hi)
    runs = bands(block.shape[1], 1, _RUN)
    return DD(np.array([block[:count, run] @ block[:, run].T for run in runs])).sum()


def exact_products(columns: Columns, shift: Floats) -> DD:
    total = None
    for rows in _bands(columns):
        z = _exact_rows(columns, shift, rows)
        part = gram(z) if len(shift) < 256 else z @ z.T  # which needs less memory
        total = part if total is None else total + part
    return DD.zeros(len(shift) + 1, len(shift) + 1) if total is None else total


def _band_sums(z: DD, codes: NDArray[np.intp], count: int) -> DD:
    """Uses up z. Slices of 40 bits on a common grid sum exactly over EXACT_TERMS rows."""
    members = np.eye(count).take(codes, axis=0) if count <= 32 else None

    def summed(part: Floats) -> Floats:
        if members is not None:
            return part @ members
        return np.array([np.bincount(codes, column, count) for column in part])

    rest, part, levels = z.hi, np.abs(z.hi), []
    magic = power_of_two(part.max(axis=1, keepdims=True)) * (1.5 * 2.0**52)
    for _ in range(2):
        magic *= 2.0**-40
        np.add(rest, magic, out=part)
        part -= magic
        rest -= part
        levels.append(summed(part))
    rest += z.lo
    total = DD(*two_sum(*levels))
    return total + DD(summed(rest)) if rest.any() else total


def sums_by_code(columns: Columns, shift: Floats, codes: Codes, count: int) -> DD:
    total, runs = None, _bands(columns)
    # Each band pays for every code, and short ones are needless if no code is frequent.
    if count > EXACT_TERMS // 4 and np.bincount(codes[~columns.skip]).max(initial=0) <= EXACT_TERMS:
        runs = bands(len(codes), 1, 4 * count)
    for rows in runs:
        z = _exact_rows(columns, shift, rows)
        part = _band_sums(z, np.where(columns.skip[rows], np.intp(0), codes[rows]), count)
        total = part if total is None else total + part
    return DD.zeros(count, len(shift) + 1) if total is None else total.T


def combine(columns: Columns, shift: Floats, matrix: Floats | DD) -> Floats | DD:
    shape = (matrix.shape[0], len(columns.skip))
    if isinstance(matrix, DD):
        exact = DD.zeros(*shape)
        for rows in _bands(columns):
            z = _exact_rows(columns, shift, rows)
            # The product is exact relative to its largest entries, so units must not differ.
            size = power_of_two(np.abs(z.hi).max(axis=1))
            exact[:, rows] = matrix.rescaled(size) @ z.rescaled(1 / size[:, None])
        return exact
    result, constant = np.empty(shape), matrix[:, :1]
    for rows in _bands(columns):
        block, scale, out = _stack(columns, rows), _scale(columns, rows), result[:, rows]
        used, x = block[0], block[1:]
        x -= shift[:, None]
        np.matmul(matrix[:, 1:], x, out=out)
        out += constant  # last, so that a large one causes a single rounding
        if scale is not None or np.count_nonzero(columns.skip[rows]):
            out *= used if scale is None else scale.hi
    return result
