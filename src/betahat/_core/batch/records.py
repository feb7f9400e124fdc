"""Moments as the compiled loops hold them: records, laid out for vectors in one scratch space.

A record has a header with the count and the weight, then the means and each row of the
cross-products, as high parts and low parts, each `pitch` long.
"""

from typing import Any

import numpy as np

from betahat._core.batch.moments import COUNT, MEAN, WEIGHT, Indices
from betahat._core.dd import Floats
from betahat._core.packing import aligned_zeros
from betahat._core.simd import LANES, dd_add, dd_multiply, helper, kernel, load, splat, store

# `merge` works in the first record, and takes the second to have no cross-products.
_GAPS, ROW, FREE = range(3)


@helper
def sizes(width: int) -> tuple[int, int]:
    """The pitch, and the length of a record."""
    pitch = (width + LANES - 1) // LANES * LANES
    return pitch, LANES + 2 * pitch * (width + 1)


@helper
def clear(space: Any, record: int, width: int) -> None:
    size = sizes(width)[1]
    for at in range(record * size, (record + 1) * size, LANES):
        store(space, at, splat(0.0))


@helper
def merge(space: Any, target: int, first: int, second: int, width: int) -> None:
    """`Moments.merge`; the target may be one of the two."""
    pitch, size = sizes(width)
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
            if second != ROW:
                x, x_low = dd_add(x, x_low, load(space, b + at), load(space, b + at + pitch))
            x, x_low = dd_add(x, x_low, load(space, a + at), load(space, a + at + pitch))
            store(space, to + at, x)
            store(space, to + at + pitch, x_low)


@helper
def transfer(space: Any, record: int, batch: Any, fit: int, width: int, out: bool) -> None:
    """Copy a record out to a fit of a batch, or in from it."""
    pitch, size = sizes(width)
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
def _merge_at(batch: Any, places: Any, other: Any, width: int, space: Any) -> None:
    mine, theirs = np.intp(FREE), np.intp(FREE + 1)
    for fit in range(len(places)):
        transfer(space, mine, batch, places[fit], width, np.bool_(False))
        transfer(space, theirs, other, fit, width, np.bool_(False))
        merge(space, mine, mine, theirs, width)
        transfer(space, mine, batch, places[fit], width, np.bool_(True))


def scratch(records: int, width: int) -> Floats:
    return aligned_zeros(records * sizes.py_func(width)[1])


def merge_at(batch: Floats, places: Indices, other: Floats, width: int) -> None:
    _merge_at(
        batch, places.astype(np.intp), np.ascontiguousarray(other), width, scratch(FREE + 2, width)
    )
