"""The cross-products of the effects' columns, as sparse matrices.

They serve where the kernels' sweeps do not: for absorbed slopes, and for the leverages.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from betahat._core.absorbing.dummies import Dummies
from betahat._core.absorbing.slopes import Entry
from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats
from betahat._core.row_sums import sums_by_code
from betahat._core.tolerances import DUMMIES_ZERO_PIVOT


def in_one_run(factors: Sequence[Sequence[Entry]], starts: Sequence[int]) -> list[Entry]:
    """The entries of several factors, with their columns numbered consecutively."""
    pairs = zip(factors, starts, strict=False)
    return [(index + start, value) for entries, start in pairs for index, value in entries]


@dataclass(frozen=True)
class Gram(Dummies):
    """`Dummies` whose factors may have slopes. `totals` are then those of all their columns."""

    @cached_property
    def _entries(self) -> tuple[list[Entry], list[Entry]]:
        """Of the first factor, and of the rest."""
        pairs = zip(self.codes, self.slopes, strict=True)
        first, *rest = ([(codes, 1.0), *slopes] for codes, slopes in pairs)
        return first, in_one_run(rest, self.starts)

    @cached_property
    def products(self) -> tuple[Any, Any]:
        """With A the first factor's columns and B the rest's, inverse(A'WA) A'WB and B'WB."""
        from scipy.sparse import csr_array, diags_array

        rows = len(self.codes[0])
        roots = np.ones(rows) if self.weights is None else np.sqrt(self.weights.hi)

        def matrix(entries: Sequence[Entry], width: int) -> Any:
            values = np.column_stack([roots * DD.of(value).hi for _, value in entries]).ravel()
            places = np.column_stack([index for index, _ in entries]).ravel()
            return csr_array((values, places, np.arange(rows + 1) * len(entries)), (rows, width))

        first, rest = map(matrix, self._entries, (self.sizes[0], self.starts[-1]))
        return diags_array(1 / self.totals[0].hi) @ (first.T @ rest), rest.T @ rest

    def sweep(self, rest: Any, sums: Any = None) -> tuple[Any, Any]:
        totals = self.totals[0][:, None]
        if isinstance(rest, DD):
            (own, others), size = self._entries, self.starts[-1]
            given = self._times(own, others, rest, self.sizes[0])
            first: Any = (-given if sums is None else sums - given) / totals
            fitted = self._times(others, own, first, size) + self._times(others, others, rest, size)
            return first, fitted
        means, among = self.products
        first = (0 if sums is None else sums / totals.hi) - means @ rest
        return first, means.T @ (first * totals.hi) + among @ rest

    def _times(self, left: Sequence[Entry], right: Sequence[Entry], x: DD, size: int) -> DD:
        """L'W R x in extended precision, for L and R the columns that have these entries."""
        rows, width = len(self.codes[0]), x.shape[1]
        total, weights = DD.zeros(size, width), self.weights or DD(np.ones(rows))
        for (index, value), (looked_up, times) in product(left, right):
            values = [x[:, j][looked_up] for j in range(width)]
            columns = Columns(values, np.zeros(rows, bool), weights * (value * times))
            total += sums_by_code(columns, np.zeros(width), index, size)[:, 1:]
        return total

    def reduced_inverse(self) -> tuple[Floats, int]:
        """A generalised inverse of what the first factor leaves of B'WB, and its rank."""
        from scipy.linalg import cho_solve
        from scipy.linalg.lapack import dpstrf

        (means, among), root = self.products, np.sqrt(self.rest_totals)
        reduced = (among - means.T @ (means * self.totals[0].hi[:, None])).toarray()
        reduced /= np.outer(root, root)
        inverse = np.zeros_like(reduced)
        if reduced.max() <= DUMMIES_ZERO_PIVOT:  # LAPACK accepts any positive first pivot.
            return inverse, 0
        factor, order, rank, _ = dpstrf(reduced, tol=DUMMIES_ZERO_PIVOT)
        kept = order[:rank] - 1
        inverse[np.ix_(kept, kept)] = cho_solve((factor[:rank, :rank], False), np.eye(rank))
        return inverse / np.outer(root, root), int(rank)
