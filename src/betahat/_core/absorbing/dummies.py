"""The dummy columns of several factors, held as each row's levels.

The first factor's effects follow exactly from the others'. Those others are the *rest*, and their
levels are numbered in one run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core.absorbing.buckets import Buckets
from betahat._core.absorbing.slopes import Entry
from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats
from betahat._core.levels import combine_codes
from betahat._core.row_sums import sums_by_code

_LEAST_ROWS_PER_CELL = 4


@dataclass(frozen=True)
class Dummies:
    """The dummy columns D of some factors, and the rows' weights W."""

    codes: Sequence[NDArray[np.int32]]  # by factor
    weights: DD | None
    totals: Sequence[DD]  # each level's weight
    parallel_map: Callable[..., Iterable[Any]] = map
    slopes: Sequence[Sequence[Entry]] = ()  # by factor; only a `Gram` can sweep with any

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
        return self._buckets.sweep(rest, sums, self.parallel_map)

    @cached_property
    def _buckets(self) -> Buckets:
        codes, weights = self.codes, self.weights
        # Rows with the same levels, such as the people of a state and year, are swept as one.
        if _LEAST_ROWS_PER_CELL * prod(self.sizes) < len(codes[0]):
            skip = np.zeros(len(codes[0]), bool)
            cells, parts = combine_codes(codes, self.sizes, skip)
            sums = sums_by_code(Columns([], skip, weights), np.zeros(0), cells, len(parts[0]))
            codes, weights = [part.astype(np.int32) for part in parts], sums[:, 0]
        return Buckets.of(codes, self.starts, weights, self.totals[0], self.parallel_map)

    def movers(self) -> Dummies:
        """The same reduced system from fewer rows: one for each combination of levels.

        A level of the first factor that meets only one level of each other factor (a worker who
        never moves firm) adds nothing to that system, and is left out.
        """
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
        columns = Columns([], np.zeros(len(codes[0]), bool), merged)
        totals = [
            sums_by_code(columns, np.zeros(0), own, size)[:, 0]
            for own, size in zip(codes, sizes, strict=True)
        ]
        return replace(self, codes=codes, weights=merged, totals=totals)
