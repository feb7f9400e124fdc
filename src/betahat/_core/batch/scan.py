"""The moments of windows in Numba, for large jobs."""

from math import isqrt
from typing import Any

import numpy as np

from betahat._core.batch.moments import COUNT, MEAN, WEIGHT, Indices, RowTable, entries
from betahat._core.batch.records import FREE, ROW, clear, merge, scratch, sizes, transfer
from betahat._core.dd import Floats
from betahat._core.simd import LANES, helper, kernel, load, prefetch, splat, store

# The records of the scratch space. A stack of suffixes follows, then their bases.
_RECENT, _SETTLED, _TOTAL, _STACK = range(FREE, FREE + 4)
_SETTLE = 4096  # rows; summing in two stages keeps the rounding of long runs small


@helper
def _add_row(space: Any, target: int, first: int, cells: Any, row: int, width: int) -> None:
    pitch, size = sizes(width)
    to, at, used = ROW * size, row * cells.shape[1] + MEAN, cells[row, WEIGHT] > 0
    space[to], space[to + 1] = cells[row, COUNT], cells[row, WEIGHT]
    for j in range(0, pitch, LANES):  # lanes past the width hold other cells, and are never read
        store(space, to + LANES + j, load(cells, at + j) if used else splat(0.0))
        if cells.shape[1] > MEAN + width:
            low = load(cells, at + width + j) if used else splat(0.0)
            store(space, to + LANES + pitch + j, low)
    merge(space, target, first, np.intp(ROW), width)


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
            clear(space, bases + max(last, 0), width)
            for block in range(last, 0, -1):
                clear(space, total, width)
                for at in range(origin + block * depth, min(origin + (block + 1) * depth, pivot)):
                    _add_row(space, total, total, cells, order[at], width)
                merge(space, bases + block - 1, bases + block, total, width)
            clear(space, recent, width)
            clear(space, settled, width)
        while reached < stops[run]:
            ahead = order[min(reached + 12, len(order) - 1)]
            prefetch(cells.ctypes.data + ahead * cells.strides[0])
            prefetch(cells.ctypes.data + (ahead + 1) * cells.strides[0] - 8)
            _add_row(space, recent, recent, cells, order[reached], width)
            reached += 1
            if (reached - pivot) % _SETTLE == 0:
                merge(space, settled, settled, recent, width)
                clear(space, recent, width)
        result = recent
        if reached - pivot >= _SETTLE:
            merge(space, total, settled, recent, width)
            result = total
        if start < pivot:
            block, place = divmod(start - origin, depth)
            if block != stacked:
                stacked, below, first = block, bases + block, start - place
                for at in range(min(depth, pivot - first) - 1, -1, -1):
                    _add_row(space, _STACK + at, below, cells, order[first + at], width)
                    below = _STACK + at
            merge(space, total, _STACK + place, result, width)
            result = total
        transfer(space, result, batch, run, width, np.bool_(True))
    state[0], state[1], state[2], state[3] = origin, pivot, reached, stacked


class Scan:
    """Call it with successive runs, none longer than `longest`, to get their moments."""

    def __init__(self, table: RowTable, order: Indices, longest: int) -> None:
        self.table, self.order = table, order
        self.depth = max(min(longest, 256), isqrt(longest), 1)
        self.space = scratch(_STACK + self.depth + longest // self.depth + 1, table.width)
        self.state = np.full(4, -1)

    def __call__(self, starts: Indices, stops: Indices) -> Floats:
        (cells, width), batch = self.table, np.empty((len(starts), entries(self.table.width), 2))
        _scan(cells, self.order, starts, stops, width, self.depth, self.space, self.state, batch)
        return batch
