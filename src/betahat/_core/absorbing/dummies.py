"""The dummy columns of several factors, held as each row's levels.

The first factor's effects follow exactly from the others'. Those others are the *rest*, and their
levels are numbered in one run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core.columns import Codes, Columns, kernels
from betahat._core.dd import DD, Floats
from betahat._core.levels import combine_codes

_MOST_PLAIN_CELLS = 1000  # beyond this, factorising in plain Python takes longer than loading Numba


@dataclass(frozen=True)
class Dummies:
    """The dummy columns D of some factors, and the rows' weights W."""

    codes: Sequence[NDArray[np.int32]]  # by factor
    weights: DD | None
    totals: Sequence[DD]  # each level's weight
    compiled: bool
    parallel_map: Callable[..., Iterable[Any]] = map

    @cached_property
    def sizes(self) -> list[int]:
        return [len(total.hi) for total in self.totals]

    @cached_property
    def starts(self) -> list[int]:
        """Where each factor of the rest starts among their levels, and where the last ends."""
        return list(accumulate(self.sizes[1:], initial=0))

    @cached_property
    def rest_totals(self) -> Floats:
        return np.concatenate([total.hi for total in self.totals[1:]])

    def sweep(self, rest: Any, sums: Any = None) -> tuple[Any, Any]:
        """Given the rest's effects, fit the first factor's to its `sums`, and sum the fitted rows.

        Gives those effects, and the weighted sums by the rest's levels, in the precision of `rest`.
        Without `sums` they are 0: the result is then the reduced system times `rest`.
        """
        if self.compiled:
            return self._buckets.sweep(rest, sums, self.parallel_map)
        exact, sums = isinstance(rest, DD), 0.0 if sums is None else sums
        totals = (self.totals[0] if exact else self.totals[0].hi)[:, None]
        if not exact and self._links is not None:
            across, among = self._links
            first = (sums - across @ rest) / totals
            return first, across.T @ first + among @ rest
        fitted = reduce(add, (_gather(rest, places) for places in self._places[1:]))
        first = (sums - self._sum_by(fitted, 0, self.sizes[0])) / totals
        fitted = fitted + _gather(first, self._places[0])
        others = range(1, len(self.sizes))
        return first, reduce(add, (self._sum_by(fitted, f, self.starts[-1]) for f in others))

    @cached_property
    def _buckets(self) -> Any:
        from betahat._core.absorbing.sweep_kernels import Buckets

        return Buckets.of(self.codes, self.starts, self.weights, self.totals[0], self.parallel_map)

    @cached_property
    def _places(self) -> list[NDArray[np.intp]]:
        pairs = zip(self.codes, [0, *self.starts], strict=False)
        return [np.add(codes, start, dtype=np.intp) for codes, start in pairs]

    @cached_property
    def _links(self) -> list[Floats] | None:
        """The rest's columns of D'WD, for the first factor and the rest, if they are few."""
        (first, *others), size = self._places, self.starts[-1]
        if (self.sizes[0] + size) * size > 16 * len(first):
            return None
        weights = np.ones(len(first)) if self.weights is None else self.weights.hi
        pairs = (
            a * size + b for a in (first, *(c + self.sizes[0] for c in others)) for b in others
        )
        table = sum(np.bincount(cells, weights, (self.sizes[0] + size) * size) for cells in pairs)
        return np.split(np.reshape(table, (-1, size)), [self.sizes[0]])

    def _sum_by(self, values: Any, factor: int, size: int) -> Any:
        """Levels x columns: the weighted sums of values that are columns x rows."""
        places = self._places[factor]
        if isinstance(values, DD):
            columns = [values[j] for j in range(values.shape[0])]
            return _exact_sums(columns, self.weights, places, size, False)[:, 1:]
        weighted = values if self.weights is None else values * self.weights.hi
        return np.column_stack([np.bincount(places, column, size) for column in weighted])

    def movers(self) -> Dummies:
        """The same reduced system from one row per cell, of the first levels that link others."""
        sizes, moves = self.sizes.copy(), np.zeros(self.sizes[0], bool)
        for other in self.codes[1:]:
            last = np.zeros(sizes[0], np.int32)
            last[self.codes[0]] = other
            moves[self.codes[0][last.take(self.codes[0]) != other]] = True
        rows = np.flatnonzero(moves.take(self.codes[0]))
        cells, parts = combine_codes(
            [c[rows] for c in self.codes], sizes, np.zeros_like(rows, bool)
        )
        weights = np.bincount(
            cells, None if self.weights is None else self.weights.hi[rows], len(parts[0])
        )
        used = weights > 0
        codes = [part[used].astype(np.int32) for part in parts]
        codes[0] = (moves.cumsum(dtype=np.int32) - 1)[codes[0]]
        merged, sizes[0] = DD(weights[used].astype(np.float64)), int(moves.sum())
        compiled = self.compiled or len(codes[0]) > _MOST_PLAIN_CELLS
        totals = [
            _exact_sums([], merged, own, size, compiled)[:, 0]
            for own, size in zip(codes, sizes, strict=True)
        ]
        return replace(self, codes=codes, weights=merged, totals=totals, compiled=compiled)


def _gather(table: Any, places: Codes) -> Any:
    """Columns x rows, from a table of levels x columns."""
    if isinstance(table, DD):
        return DD(_gather(table.hi, places), _gather(table.lo, places))
    return table.T.take(places, axis=1)


def _exact_sums(
    values: list[DD], weights: DD | None, codes: Codes, size: int, compiled: bool
) -> DD:
    columns = Columns(values, np.zeros(len(codes), bool), weights)
    return kernels(compiled).sums_by_code(columns, np.zeros(len(values)), codes, size)
