"""Sum a piece of one group's rows into a record, in float64 or in extended precision."""

from typing import Any, NamedTuple

import numpy as np

from betahat._core.batch.records import sizes
from betahat._core.dd import Floats
from betahat._core.packing import aligned_zeros
from betahat._core.simd import (
    LANES,
    dd_add,
    dd_multiply,
    fma,
    helper,
    load,
    shorthand,
    splat,
    store,
    two_sum,
)

ROUGH_ROWS, EXACT_ROWS = 128, 16  # of a piece; longer sums would be rounded too much


class Form(NamedTuple):
    """A row has its values, its weight and count if weighted, and then any low parts."""

    width: int
    is_weighted: bool
    lows: int  # where they begin; 0 if there are none
    length: int


def workspace(width: int) -> Floats:
    pitch = sizes.py_func(width)[0]
    return aligned_zeros(max(2 * (ROUGH_ROWS + 2), width) * pitch)


@helper
def _weigh(cells: Any, first: int, end: int, form: Form, space: Any, to: int) -> int:
    """Fill in the record's header, and find the heaviest row."""
    count = weight = float((end - first) // form.length)
    weight_low, heaviest, most = 0.0, first, 0.0
    if form.is_weighted:
        count = weight = 0.0
        for at in range(first, end, form.length):
            own = cells[np.uint64(at + form.width)]
            weight, error = two_sum(weight, own)
            count, weight_low = count + cells[np.uint64(at + form.width + 1)], weight_low + error
            if own > most:
                heaviest, most = at, own
        weight, weight_low = two_sum(weight, weight_low)
    space[to], space[to + 1], space[to + 2] = count, weight, weight_low
    return heaviest


@helper
def _put(work: Any, at: int, pitch: int, z: Any, pull: Any) -> None:
    store(work, at, z)
    store(work, at + pitch, pull)


@helper
def _centre(
    cells: Any, first: int, end: int, form: Form, exact: bool, work: Any, space: Any, to: int,
    serial: int,
) -> None:  # fmt: skip
    """Give the record at `to` its header and means, and `work` the rows whose products it needs.

    A row of `work` is z, the values less a shift, and its pull, z times the weight; if `exact`,
    their low parts follow. One more row moves the products from the shift to the mean.
    """
    width, is_weighted, lows, length = form
    pitch, zero, heaviest = sizes(width)[0], splat(0.0), _weigh(cells, first, end, form, space, to)
    inverse = 1 / space[to + 1]
    inverse_low = (fma(-inverse, space[to + 1], 1.0) - inverse * space[to + 2]) * inverse
    # Values that repeat would be rounded alike in every piece. With each piece's shift a little off
    # its mean, their errors average out like any others, and still hardly anything cancels.
    reach = inverse * (1 + (serial * 0x5851F42D4C957F2D >> 40 & 0xFFFFF) / 2**28)
    for j in range(0, pitch, LANES):
        origin, moved = load(cells, heaviest + j), zero
        for at in range(first, end, length):
            gap = load(cells, at + j) - origin
            moved = moved + (gap * splat(cells[np.uint64(at + width)]) if is_weighted else gap)
        shift, row = fma(moved, splat(reach), origin), j  # exact for a constant
        total = total_low = zero
        for at in range(first, end, length):
            weight = splat(cells[np.uint64(at + width)] if is_weighted else 1.0)
            if exact:
                z, z_low = two_sum(load(cells, at + j), zero - shift)
                if lows:
                    z, z_low = two_sum(z, z_low + load(cells, at + lows + j))
                pull, pull_low = dd_multiply(z, z_low, weight, zero) if is_weighted else (z, z_low)
                _put(work, row, pitch, z, pull)
                _put(work, row + 2 * pitch, pitch, z_low, pull_low)
                total, error = two_sum(total, pull)
                total_low, row = total_low + (error + pull_low), row + 4 * pitch
            else:
                z = load(cells, at + j) - shift
                _put(work, row, pitch, z, z * weight)
                total, row = total + z * weight, row + 2 * pitch
        total, total_low = two_sum(total, total_low)
        offset, offset_low = dd_multiply(total, total_low, splat(inverse), splat(inverse_low))
        _put(work, row, pitch, offset, zero - total)
        if exact:
            _put(work, row + 2 * pitch, pitch, offset_low, zero - total_low)
        mean, mean_low = dd_add(shift, zero, offset, offset_low)
        _put(space, to + LANES + j, pitch, mean, mean_low)


@helper
def _spread(work: Any, at: int) -> Any:
    return splat(work[np.uint64(at)])


@helper
def _rough_products(work: Any, rows: int, width: int, space: Any, to: int) -> None:
    """Six rows of the record at a time; any beyond its width are not stored."""
    pitch, zero = sizes(width)[0], splat(0.0)
    for i in range(0, width, 6):
        for j in range(i // LANES * LANES, pitch, LANES):
            a = b = c = d = e = f = zero
            for row in range(0, 2 * pitch * rows, 2 * pitch):
                z, at = load(work, row + j), row + pitch + i
                a, b = fma(_spread(work, at), z, a), fma(_spread(work, at + 1), z, b)
                c, d = fma(_spread(work, at + 2), z, c), fma(_spread(work, at + 3), z, d)
                e, f = fma(_spread(work, at + 4), z, e), fma(_spread(work, at + 5), z, f)
            for own, total in enumerate((a, b, c, d, e, f), i):
                if own < width:
                    _put(space, to + LANES + 2 * pitch * (own + 1) + j, pitch, total, zero)


@helper
def _exact_products(work: Any, rows: int, width: int, space: Any, to: int) -> None:
    pitch = sizes(width)[0]
    for i in range(width):
        for j in range(i // LANES * LANES, pitch, LANES):
            total = rest = splat(0.0)
            for row in range(0, 4 * pitch * rows, 4 * pitch):
                z, z_low = load(work, row + j), load(work, row + 2 * pitch + j)
                pull, pull_low = _spread(work, row + pitch + i), _spread(work, row + 3 * pitch + i)
                term, term_low = dd_multiply(pull, pull_low, z, z_low)
                total, error = two_sum(total, term)
                rest = rest + (error + term_low)
            total, rest = two_sum(total, rest)
            _put(space, to + LANES + 2 * pitch * (i + 1) + j, pitch, total, rest)


@shorthand
def sum_piece(
    cells: Any, first: int, end: int, form: Form, exact: bool, work: Any, space: Any, to: int,
    serial: int,
) -> None:  # fmt: skip
    """Put the moments of the rows from `first` to `end` in the record that begins at `to`.

    `serial` is any number that differs between pieces.
    """
    _centre(cells, first * form.length, end * form.length, form, exact, work, space, to, serial)
    if exact:
        _exact_products(work, end - first + 1, form.width, space, to)
    else:
        _rough_products(work, end - first + 1, form.width, space, to)
