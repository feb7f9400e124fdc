"""`Dummies.sweep`, on rows sorted into buckets of the first factor's levels.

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

from betahat._core.buffers import aligned_zeros
from betahat._core.dd import DD, Floats
from betahat._kernels import kernels, lanes


def _in_vectors(table: Floats | DD) -> Floats:
    """Levels x columns as vectors x parts x levels x lanes."""
    parts = (table.hi, table.lo) if isinstance(table, DD) else (table,)
    levels, width = table.shape
    vectors = aligned_zeros(-(-width // lanes()), len(parts), levels, lanes())
    for start, vector in zip(range(0, width, lanes()), vectors, strict=True):
        for room, part in zip(vector, parts, strict=True):
            room[:, : width - start] = part[:, start : start + lanes()]
    return vectors


def _from_vectors(vectors: Floats, width: int) -> Any:
    count, parts, levels, _ = vectors.shape
    table = vectors.transpose(1, 2, 0, 3).reshape(parts, levels, count * lanes())[:, :, :width]
    return DD(*table) if parts == 2 else table[0]


class Buckets(NamedTuple):
    tasks: list[NDArray[np.int64]]  # runs of buckets: the (row, level) where each starts or ends
    codes: NDArray[np.int32]  # factors x rows; the levels of all but the first are in one run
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
        sweeps = kernels("sweeps")
        sweeps.count_buckets(codes[0], shift, counts[1:])
        bounds = np.column_stack([counts.cumsum(), edges])
        new_codes = np.empty((len(codes), rows), np.int32)
        new_weights = np.empty((2, 0 if weights is None else rows))
        moves: list[Any] = [
            (sweeps.sort_codes, *pair) for pair in zip(codes, new_codes, strict=True)
        ]
        if weights is not None:
            parts = zip((weights.hi, weights.lo), new_weights, strict=True)
            moves += [(sweeps.sort_weights, *pair) for pair in parts]
        list(parallel_map(lambda move: move[0](codes[0], shift, counts.cumsum(), *move[1:]), moves))
        for own, start in zip(new_codes[2:], starts[1:], strict=False):
            own += start
        # There are 1, 2, 4 or 8 tasks, whatever the number of threads, so that the result is the
        # same. Each has its own sums by the other factors' levels, so needs many more rows.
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
        sweeps = kernels("sweeps")
        run = sweeps.exact_sweep if isinstance(rest, DD) else sweeps.float64_sweep

        def task(bounds: NDArray[np.int64]) -> Any:
            out, table = aligned_zeros(*x.shape), aligned_zeros(x.shape[1], self.span, lanes())
            for v in range(len(x)):
                run(bounds, self.codes, self.weights, self.totals, first[v], x[v], table, out[v])
            return _from_vectors(out, width)

        fitted = reduce(add, parallel_map(task, self.tasks))
        return _from_vectors(first, width), fitted
