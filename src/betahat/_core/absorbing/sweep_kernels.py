"""`Dummies.sweep` in Numba, on rows in buckets of the first factor's levels.

A bucket's effects stay in cache from being summed to being used, and threads share no bucket.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import DD, Floats
from betahat._core.packing import aligned_zeros
from betahat._core.simd import LANES, dd_add, dd_multiply, fma, helper, kernel, load, splat, store


@kernel
def _count(codes: Any, shift: int, counts: Any) -> None:
    for row in range(len(codes)):
        counts[np.uint32(codes[row] >> shift)] += 1


@kernel
def _distribute(codes: Any, shift: int, ends: Any, values: Any, out: Any) -> None:
    for row in range(len(codes)):
        bucket = np.uint32(codes[row] >> shift)
        out[np.uint64(ends[bucket])] = values[row]
        ends[bucket] += 1


@helper
def _at(codes: Any, factor: int, row: int) -> Any:
    return np.intp(codes[factor][np.uint64(row)]) * LANES


@helper
def _clear(table: Any) -> None:
    for at in range(0, table.size, LANES):
        store(table, at, splat(0.0))


@kernel
def _rough_sweep(
    bounds: Any, codes: Any, weights: Any, totals: Any, sums: Any, x: Any, table: Any, out: Any
) -> None:
    """For one vector of columns. `sums` become the first factor's effects; they may be empty."""
    for bucket in range(len(bounds) - 1):
        low, high, base = bounds[bucket, 0], bounds[bucket + 1, 0], bounds[bucket, 1]
        levels, origin = bounds[bucket + 1, 1] - base, base * LANES
        _clear(table)
        for factor in range(1, len(codes)):
            for row in range(low, high):
                weight = splat(weights[0, np.uint64(row)] if weights.size else 1.0)
                to = _at(codes, 0, row) - origin
                store(table, to, load(table, to) - load(x, _at(codes, factor, row)) * weight)
        for level in range(levels):
            at, value = origin + level * LANES, load(table, level * LANES)
            if sums.size:
                value = value + load(sums, at)
            value = value / splat(totals[0, base + level])
            store(table, level * LANES, value)
            if sums.size:
                store(sums, at, value)
        for row in range(low, high):
            fitted = load(table, _at(codes, 0, row) - origin) + load(x, _at(codes, 1, row))
            for factor in range(2, len(codes)):
                fitted = fitted + load(x, _at(codes, factor, row))
            weight = splat(weights[0, np.uint64(row)] if weights.size else 1.0)
            for factor in range(1, len(codes)):
                to = _at(codes, factor, row)
                store(out, to, fma(fitted, weight, load(out, to)))


@helper
def _pair(array: Any, at: int) -> Any:
    return load(array, at), load(array, array.size // 2 + at)


@helper
def _put(array: Any, at: int, pair: Any) -> None:
    store(array, at, pair[0])
    store(array, array.size // 2 + at, pair[1])


@helper
def _weighted(pair: Any, weights: Any, row: int) -> Any:
    if weights.size:
        return dd_multiply(pair[0], pair[1], splat(weights[0, row]), splat(weights[1, row]))
    return pair


@helper
def _plus(a: Any, b: Any) -> Any:
    return dd_add(a[0], a[1], b[0], b[1])


@kernel
def _exact_sweep(
    bounds: Any, codes: Any, weights: Any, totals: Any, sums: Any, x: Any, table: Any, out: Any
) -> None:
    """The same, where each array holds its high parts and then its low parts."""
    zero = splat(0.0)
    for bucket in range(len(bounds) - 1):
        low, high, base = bounds[bucket, 0], bounds[bucket + 1, 0], bounds[bucket, 1]
        levels, origin = bounds[bucket + 1, 1] - base, base * LANES
        _clear(table)
        for factor in range(1, len(codes)):
            for row in range(low, high):
                part = _weighted(_pair(x, _at(codes, factor, row)), weights, row)
                to = _at(codes, 0, row) - origin
                _put(table, to, _plus(_pair(table, to), (zero - part[0], zero - part[1])))
        for level in range(levels):
            at, value = origin + level * LANES, _pair(table, level * LANES)
            if sums.size:
                value = _plus(value, _pair(sums, at))
            total, total_low = splat(totals[0, base + level]), splat(totals[1, base + level])
            mean = value[0] / total
            left = _plus(value, dd_multiply(zero - mean, zero, total, total_low))[0]
            value = dd_add(mean, zero, left / total, zero)
            _put(table, level * LANES, value)
            if sums.size:
                _put(sums, at, value)
        for row in range(low, high):
            fitted = _pair(table, _at(codes, 0, row) - origin)
            for factor in range(1, len(codes)):
                fitted = _plus(fitted, _pair(x, _at(codes, factor, row)))
            fitted = _weighted(fitted, weights, row)
            for factor in range(1, len(codes)):
                to = _at(codes, factor, row)
                _put(out, to, _plus(_pair(out, to), fitted))


def _in_vectors(table: Floats | DD) -> Floats:
    """Levels x columns as vectors x parts x levels x lanes."""
    parts = (table.hi, table.lo) if isinstance(table, DD) else (table,)
    levels, width = table.shape
    vectors = aligned_zeros(-(-width // LANES), len(parts), levels, LANES)
    for start, vector in zip(range(0, width, LANES), vectors, strict=True):
        for room, part in zip(vector, parts, strict=True):
            room[:, : width - start] = part[:, start : start + LANES]
    return vectors


def _from_vectors(vectors: Floats, width: int) -> Any:
    count, parts, levels, _ = vectors.shape
    table = vectors.transpose(1, 2, 0, 3).reshape(parts, levels, count * LANES)[:, :, :width]
    return DD(*table) if parts == 2 else table[0]


class Buckets(NamedTuple):
    tasks: list[NDArray[np.int64]]  # runs of buckets: the (row, level) where each starts or ends
    codes: tuple[NDArray[np.int32], ...]  # a tuple, so that loops over the factors are unrolled
    weights: Floats  # high and low parts x rows; empty without weights
    totals: Floats  # the same of the first factor's levels
    span: int  # levels in a bucket

    @staticmethod
    def of(
        codes: Sequence[NDArray[np.int32]],
        starts: Sequence[int],
        weights: DD | None,
        totals: DD,
        parallel_map: Callable[..., Iterable[Any]],
    ) -> Buckets:
        rows, levels = len(codes[0]), len(totals.hi)
        shift = max(levels.bit_length() - 8, 0)
        edges = np.append(np.arange(0, levels, 1 << shift), levels)
        counts = np.zeros(len(edges), np.int64)
        _count(codes[0], shift, counts[1:])
        bounds = np.column_stack([counts.cumsum(), edges])
        new_codes = tuple(np.empty((len(codes), rows), np.int32))
        new_weights = np.empty((2, 0 if weights is None else rows))
        moves: list[Any] = list(zip(codes, new_codes, strict=True))
        if weights is not None:
            moves += zip((weights.hi, weights.lo), new_weights, strict=True)
        list(parallel_map(lambda move: _distribute(codes[0], shift, counts.cumsum(), *move), moves))
        for own, start in zip(new_codes[2:], starts[1:], strict=False):
            own += start
        # Each task has its own sums for the rest, which must be few beside its rows.
        count = 1 << min(3, (rows // max(1 << 17, 16 * starts[-1]) >> 1).bit_length())
        cuts = np.searchsorted(bounds[:, 0], np.arange(count) * rows / count)
        tasks = [bounds[a : b + 1] for a, b in pairwise([*cuts, len(bounds)])]
        return Buckets(tasks, new_codes, new_weights, np.array([totals.hi, totals.lo]), 1 << shift)

    def sweep(
        self,
        rest: Floats | DD,
        sums: Floats | DD | None,
        parallel_map: Callable[..., Iterable[Any]],
    ) -> tuple[Any, Any]:
        x, width = _in_vectors(rest), rest.shape[1]
        first = _in_vectors(rest[:0] if sums is None else sums)
        run = _exact_sweep if isinstance(rest, DD) else _rough_sweep

        def task(bounds: NDArray[np.int64]) -> Any:
            out, table = aligned_zeros(*x.shape), aligned_zeros(x.shape[1], self.span, LANES)
            for v in range(len(x)):
                run(bounds, self.codes, self.weights, self.totals, first[v], x[v], table, out[v])
            return _from_vectors(out, width)

        fitted = reduce(add, parallel_map(task, self.tasks))
        return _from_vectors(first, width), fitted
