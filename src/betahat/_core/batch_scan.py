"""The loops of `batch_moments` in Numba, for large jobs.

They work on records, laid out for vectors: a header with the count and the weight, then the means
and each row of the cross-products, as high parts and low parts, each `pitch` long.
"""

from math import isqrt
from typing import Any

import numpy as np

from betahat._core.batch_moments import COUNT, MEAN, WEIGHT, Indices, RowTable, entries
from betahat._core.dd import Floats
from betahat._core.simd import (
    LANES,
    dd_add,
    dd_multiply,
    helper,
    kernel,
    load,
    prefetch,
    splat,
    store,
)

# The records at the start of the scratch space. A stack of suffixes follows, then their bases.
_GAPS, _ROW, _RECENT, _SETTLED, _TOTAL, _STACK = range(6)
_SETTLE = 4096  # rows; summing in two stages keeps the rounding of long runs small


@helper
def _sizes(width: int) -> tuple[int, int]:
    """The pitch, and the length of a record."""
    pitch = (width + LANES - 1) // LANES * LANES
    return pitch, LANES + 2 * pitch * (width + 1)


@helper
def _clear(space: Any, record: int, width: int) -> None:
    size = _sizes(width)[1]
    for at in range(record * size, (record + 1) * size, LANES):
        store(space, at, splat(0.0))


@helper
def _merge(space: Any, target: int, first: int, second: int, width: int) -> None:
    """`Moments.merge`; the target may be one of the two."""
    pitch, size = _sizes(width)
    to, a, b, zero = target * size, first * size, second * size, splat(0.0)
    a_weight, a_low, b_weight, b_low = space[a + 1], space[a + 2], space[b + 1], space[b + 2]
    weight, low = dd_add(a_weight, a_low, b_weight, b_low)
    space[to], space[to + 1], space[to + 2] = space[a] + space[b], weight, low
    divisor = weight if weight else 1.0
    share = b_weight / divisor
    back, back_low = dd_multiply(share, 0.0, weight, low)
    share_low = ((b_weight - back) + (b_low - back_low)) / divisor
    for j in range(LANES, LANES + pitch, LANES):
        mean, mean_low = load(space, a + j), load(space, a + j + pitch)
        gap, gap_low = dd_add(
            load(space, b + j), load(space, b + j + pitch), zero - mean, zero - mean_low
        )
        step, step_low = dd_multiply(gap, gap_low, splat(share), splat(share_low))
        pull, pull_low = dd_multiply(step, step_low, splat(a_weight), splat(a_low))
        mean, mean_low = dd_add(mean, mean_low, step, step_low)
        store(space, to + j, mean)
        store(space, to + j + pitch, mean_low)
        store(space, j, gap)
        store(space, j + pitch, gap_low)
        store(space, j + 2 * pitch, pull)
        store(space, j + 3 * pitch, pull_low)
    for i in range(width):
        pull = splat(space[np.uint64(LANES + 2 * pitch + i)])
        pull_low = splat(space[np.uint64(LANES + 3 * pitch + i)])
        for j in range(LANES + i // LANES * LANES, LANES + pitch, LANES):
            at = j + 2 * pitch * (i + 1)
            x, x_low = dd_multiply(pull, pull_low, load(space, j), load(space, j + pitch))
            if second != _ROW:
                x, x_low = dd_add(x, x_low, load(space, b + at), load(space, b + at + pitch))
            x, x_low = dd_add(x, x_low, load(space, a + at), load(space, a + at + pitch))
            store(space, to + at, x)
            store(space, to + at + pitch, x_low)


@helper
def _add_row(space: Any, target: int, first: int, cells: Any, row: int, width: int) -> None:
    pitch, size = _sizes(width)
    to, at, used = _ROW * size, row * cells.shape[1] + MEAN, cells[row, WEIGHT] > 0
    space[to], space[to + 1] = cells[row, COUNT], cells[row, WEIGHT]
    for j in range(0, pitch, LANES):  # lanes past the width hold other cells, and are never read
        store(space, to + LANES + j, load(cells, at + j) if used else splat(0.0))
        if cells.shape[1] > MEAN + width:
            low = load(cells, at + width + j) if used else splat(0.0)
            store(space, to + LANES + pitch + j, low)
    _merge(space, target, first, np.intp(_ROW), width)


@helper
def _transfer(space: Any, record: int, batch: Any, fit: int, width: int, out: bool) -> None:
    """Copy a record out to a fit of a batch, or in from it."""
    pitch, size = _sizes(width)
    at, entry, index = record * size, np.uint64(MEAN), np.uint64(fit)
    if out:
        batch[index, COUNT, 0], batch[index, COUNT, 1] = space[at], 0.0
        batch[index, WEIGHT, 0], batch[index, WEIGHT, 1] = space[at + 1], space[at + 2]
    else:
        space[at] = batch[index, COUNT, 0]
        space[at + 1], space[at + 2] = batch[index, WEIGHT, 0], batch[index, WEIGHT, 1]
    for i in range(width + 1):
        for j in range(max(i - 1, 0), width):
            high = np.uint64(at + LANES + 2 * pitch * i + j)
            low = high + np.uint64(pitch)
            if out:
                batch[index, entry, 0], batch[index, entry, 1] = space[high], space[low]
            else:
                space[high], space[low] = batch[index, entry, 0], batch[index, entry, 1]
            entry += np.uint64(1)


@kernel
def _scan(
    cells: Any, order: Any, starts: Any, stops: Any, width: int, depth: int, space: Any, state: Any,
    batch: Any,
) -> None:  # fmt: skip
    """Each run is a suffix of the rows before a pivot, merged with a prefix of those after it.

    Suffixes are stacked for `depth` rows at a time, on a base that holds the rest up to the pivot.
    """
    origin, pivot, reached, stacked = state[0], state[1], state[2], state[3]
    # Typed, not literal: Numba would compile each helper again for every constant.
    recent, settled, total = np.intp(_RECENT), np.intp(_SETTLED), np.intp(_TOTAL)
    bases = _STACK + depth
    for run in range(len(starts)):
        start = starts[run]
        if not origin <= start <= pivot:
            origin, pivot, stacked = start, max(start, reached), -1
            reached, last = pivot, (pivot - origin - 1) // depth
            _clear(space, bases + max(last, 0), width)
            for block in range(last, 0, -1):
                _clear(space, total, width)
                for at in range(origin + block * depth, min(origin + (block + 1) * depth, pivot)):
                    _add_row(space, total, total, cells, order[at], width)
                _merge(space, bases + block - 1, bases + block, total, width)
            _clear(space, recent, width)
            _clear(space, settled, width)
        while reached < stops[run]:
            ahead = order[min(reached + 12, len(order) - 1)]
            prefetch(cells.ctypes.data + ahead * cells.strides[0])
            prefetch(cells.ctypes.data + (ahead + 1) * cells.strides[0] - 8)
            _add_row(space, recent, recent, cells, order[reached], width)
            reached += 1
            if (reached - pivot) % _SETTLE == 0:
                _merge(space, settled, settled, recent, width)
                _clear(space, recent, width)
        result = recent
        if reached - pivot >= _SETTLE:
            _merge(space, total, settled, recent, width)
            result = total
        if start < pivot:
            block, place = divmod(start - origin, depth)
            if block != stacked:
                stacked, below, first = block, bases + block, start - place
                for at in range(min(depth, pivot - first) - 1, -1, -1):
                    _add_row(space, _STACK + at, below, cells, order[first + at], width)
                    below = _STACK + at
            _merge(space, total, _STACK + place, result, width)
            result = total
        _transfer(space, result, batch, run, width, np.bool_(True))
    state[0], state[1], state[2], state[3] = origin, pivot, reached, stacked


@kernel
def _merge_at(batch: Any, places: Any, other: Any, width: int, space: Any) -> None:
    mine, theirs = np.intp(_TOTAL), np.intp(_RECENT)
    for fit in range(len(places)):
        _transfer(space, mine, batch, places[fit], width, np.bool_(False))
        _transfer(space, theirs, other, fit, width, np.bool_(False))
        _merge(space, mine, mine, theirs, width)
        _transfer(space, mine, batch, places[fit], width, np.bool_(True))


def _scratch(records: int, width: int) -> Floats:
    space = np.zeros(records * _sizes.py_func(width)[1] + 8)
    return space[-space.ctypes.data % 64 // 8 :]


def merge_at(batch: Floats, places: Indices, other: Floats, width: int) -> None:
    _merge_at(batch, places.astype(np.intp), other, width, _scratch(_STACK, width))


class Scan:
    """Call it with successive runs, none longer than `longest`, to get their moments."""

    def __init__(self, table: RowTable, order: Indices, longest: int) -> None:
        self.table, self.order = table, order
        self.depth = max(min(longest, 256), isqrt(longest), 1)
        self.space = _scratch(_STACK + self.depth + longest // self.depth + 1, table.width)
        self.state = np.full(4, -1)

    def __call__(self, starts: Indices, stops: Indices) -> Floats:
        (cells, width), batch = self.table, np.empty((len(starts), entries(self.table.width), 2))
        _scan(cells, self.order, starts, stops, width, self.depth, self.space, self.state, batch)
        return batch
