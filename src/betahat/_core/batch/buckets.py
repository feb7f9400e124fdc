"""The moments of groups in Numba, for large jobs.

A block of rows is dealt into a bucket for each group. With few groups a block stays in the cache;
with many it grows, to keep the buckets long. Each span of a bucket is summed in float64, checks
itself, and is summed again in extended precision if it fails.
"""

from typing import Any

import numpy as np

from betahat._core.batch.moments import COUNT, Indices, Weighted, entries
from betahat._core.batch.pieces import EXACT_ROWS, ROUGH_ROWS, Form, sum_piece, workspace
from betahat._core.batch.records import FREE, merge, scratch, sizes, transfer
from betahat._core.columns import Codes, Columns
from betahat._core.dd import DD, Floats
from betahat._core.numpy_kernels import SMALLEST_EIGENVALUE  # a group of a large job may be small
from betahat._core.packing import BLOCK, PITCH, Layout, buffer, pack, pack_rounded, upcoming
from betahat._core.simd import LANES, fma, helper, kernel, load, prefetch, shorthand, splat, store

_PIECE, _SPAN, _EARLIER, _RECORDS = range(FREE, FREE + 4)
_SPAN_ROWS = 4096  # merging in two stages keeps the rounding of long buckets small


@helper
def _exceeds(space: Any, at: int, width: int, work: Any) -> bool:
    """`summary.exceeds` for the record at `at`."""
    pitch = sizes(width)[0]
    for i in range(width):
        for j in range(i // LANES * LANES, pitch, LANES):
            store(work, i * pitch + j, load(space, at + LANES + 2 * pitch * (i + 1) + j))
    for i in range(width):
        squares = space[np.uint64(at + LANES + 2 * pitch * (i + 1) + i)]
        if squares:
            pivot = work[np.uint64(i * pitch + i)] - SMALLEST_EIGENVALUE * squares
            if not pivot > 0:
                return False
            for below in range(i + 1, width):
                factor = splat(work[np.uint64(i * pitch + below)] * (-1 / pivot))
                for j in range(below // LANES * LANES, pitch, LANES):
                    to = below * pitch + j
                    store(work, to, fma(factor, load(work, i * pitch + j), load(work, to)))
    return True


@shorthand
def _add_span(
    cells: Any, start: int, stop: int, form: Form, exact: bool, work: Any, space: Any, batch: Any,
    group: int, block: int,
) -> None:  # fmt: skip
    """Merge some rows of a bucket into their group's moments. `block` is the first row dealt."""
    piece, span, earlier = np.intp(_PIECE), np.intp(_SPAN), np.intp(_EARLIER)
    width, size = form.width, sizes(form.width)[1]
    is_exact = exact or stop - start <= width  # so few rows are sure to fail
    while True:
        step = EXACT_ROWS if is_exact else ROUGH_ROWS
        for first in range(start, stop, step):
            end, to = min(first + step, stop), (piece if first > start else span) * size
            sum_piece(cells, first, end, form, is_exact, work, space, to, block + first)
            if first > start:
                merge(space, span, span, piece, width)
        if is_exact or _exceeds(space, span * size, width, work):
            break
        is_exact = True
    if batch[group, COUNT, 0]:
        transfer(space, earlier, batch, group, width, np.bool_(False))
        merge(space, span, earlier, span, width)
    transfer(space, span, batch, group, width, np.bool_(True))


@helper
def _find_starts(skip: Any, codes: Any, first: int, last: int, edges: Any) -> int:
    """Note where each bucket of these rows begins, and count them all."""
    for group in range(len(edges)):
        edges[group] = 0
    for row in range(np.uint64(first), np.uint64(last)):
        if not skip[row]:
            edges[np.uint32(codes[row])] += 1
    taken = 0
    for group in range(len(edges)):
        edges[group], taken = taken, taken + edges[group]
    return taken


@helper
def _scatter(packed: Any, j: int, places: Any, cells: Any, to: int, ahead: int) -> None:
    for first in range(0, BLOCK, 16):
        prefetch(ahead + 4 * (BLOCK + first))
        for row in range(first, first + 16):
            cells[places[np.uint64(row)] + np.uint64(to)] = packed[np.uint64(j * PITCH + row)]


@kernel
def _sum_groups(
    table: Any, skip: Any, codes: Any, block: int, form: Form, exact: bool, room: Any, batch: Any
) -> None:
    high, low, no_shift, cells, work, space, edges, places = room
    for first in range(0, len(skip), block):
        last = min(first + block, len(skip))
        beyond = _find_starts(skip, codes, first, last, edges)  # where skipped rows go
        for start in range(first, last, BLOCK):
            if form.lows:
                pack(table, no_shift, skip, start, high, low)
            else:
                pack_rounded(table, no_shift, skip, start, high, 1.0)
            for row in range(BLOCK):
                at, place = np.uint64(start + row), beyond
                if start + row < last and not skip[at]:
                    place = edges[np.uint32(codes[at])]
                    edges[np.uint32(codes[at])] = place + 1  # so it ends up at its bucket's end
                places[row] = place * form.length
                prefetch(cells.ctypes.data + 8 * (place + 1) * form.length - 8)
            for j in range(1, len(table)):
                ahead = upcoming(table, j, start)
                _scatter(high, j, places, cells, j - 1, ahead)
                if form.lows:
                    _scatter(low, j, places, cells, form.lows + j - 1, ahead)
        for group in range(len(batch)):
            for start in range(edges[group - 1] if group else 0, edges[group], _SPAN_ROWS):
                stop = min(start + _SPAN_ROWS, edges[group])
                _add_span(cells, start, stop, form, exact, work, space, batch, group, first)


def sum_groups(rows: Weighted, codes: Codes, count: int, exact: bool) -> Floats:
    values, skip, weights, freq = rows
    width, has_lows = len(values), any(isinstance(column, DD) for column in values)
    if weights is not None:
        values = [*values, weights, np.broadcast_to(1.0, len(skip)) if freq is None else freq]
    form = Form(width, weights is not None, len(values) * has_lows, len(values) * (1 + has_lows))
    layout, block = Layout(Columns(values, skip)), BLOCK * max(count, 16)
    cells = np.zeros((min(block, len(skip)) + LANES) * form.length)
    high, low = buffer(len(values) + 1), buffer(len(values) + 1)
    floats = high, low, np.zeros(len(values)), cells, workspace(width), scratch(_RECORDS, width)
    room = *floats, np.empty(count, np.intp), np.empty(BLOCK, np.uint64)
    batch = np.zeros((count, entries(width), 2))
    exact |= has_lows  # which the float64 sums would not read
    _sum_groups(layout.table, skip, _one_type(codes), block, form, exact, room, batch)
    return batch


def _one_type(codes: Codes) -> Codes:
    """So that one compilation serves all."""
    return np.require(codes, np.int32, ["C", "W"])


@kernel
def _count(codes: Any, counts: Any) -> None:
    for code in codes:
        counts[np.uint32(code + 1)] += 1


def count_codes(codes: Codes, count: int) -> Indices:
    counts = np.zeros(count + 1, np.intp)
    _count(_one_type(codes), counts)
    return counts[1:]
