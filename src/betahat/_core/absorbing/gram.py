"""The cross-products of the effects' columns, as sparse matrices.

They serve where the kernels' sweeps do not: for absorbed slopes, and for the leverages.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import mul
from typing import Any

import numpy as np

from betahat._core.absorbing.dummies import Dummies
from betahat._core.absorbing.slopes import Entry
from betahat._core.columns import Codes, Columns
from betahat._core.dd import DD, Floats
from betahat._core.row_sums import sums_by_code
from betahat._core.tolerances import DUMMIES_ZERO_PIVOT

MOST_DENSE_LEVELS = 2000  # outside the largest factor; their Gram matrix takes 32 MB
_LEAST_BLOCK = 32
_MOST_UNSPLIT = 64  # So few columns are quicker to invert together than to search for blocks.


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
        skip, width = np.zeros(len(self.codes[0]), bool), x.shape[1]
        total, by_column = DD.zeros(size, width), x.T.copy()
        for looked_up, times in right:
            values = [by_column[j][looked_up] for j in range(width)]
            for index, value in left:
                factors = [own for own in (self.weights, value, times) if isinstance(own, DD)]
                columns = Columns(values, skip, reduce(mul, factors) if factors else None)
                total += sums_by_code(columns, np.zeros(width), index, size)[:, 1:]
        return total

    @cached_property
    def _blocks(self) -> list[Codes]:
        """Sets of the rest's columns such that no chain of rows links two sets."""
        from scipy.sparse import block_array
        from scipy.sparse.csgraph import connected_components

        if self.starts[-1] <= _MOST_UNSPLIT:
            return [np.arange(self.starts[-1])]
        means, among = self.products
        links = block_array([[None, means], [means.T, among]])
        labels = connected_components(links, directed=False)[1][self.sizes[0] :]
        ends = np.bincount(labels).cumsum()
        # Small components share a block, as each block has a fixed cost.
        cuts = ends[np.diff(ends // _LEAST_BLOCK, prepend=0) > 0]
        return np.split(np.argsort(labels, kind="stable"), cuts[cuts < len(labels)])

    @property
    def is_small(self) -> bool:
        """Whether `reduced_inverse` is affordable."""
        return sum(len(block) ** 2 for block in self._blocks) <= MOST_DENSE_LEVELS**2

    @cached_property
    def reduced_inverse(self) -> tuple[Any, int]:
        """A sparse generalised inverse of what the first factor leaves of B'WB, and its rank."""
        from scipy.sparse import block_diag

        (means, among), roots = self.products, np.sqrt(self.rest_totals)
        reduced = (among - means.T @ (means * self.totals[0].hi[:, None])).tocsr()
        parts = (_inverse(reduced[own][:, own].toarray(), roots[own]) for own in self._blocks)
        inverses, ranks = zip(*parts, strict=True)
        back = np.argsort(np.concatenate(self._blocks))
        return block_diag(inverses, "csr")[back][:, back], sum(ranks)


def _inverse(matrix: Floats, roots: Floats) -> tuple[Any, int]:
    """A generalised inverse and the rank, by pivoted Cholesky. `roots` are the columns' lengths."""
    from scipy.linalg import cho_solve
    from scipy.linalg.lapack import dpstrf
    from scipy.sparse import coo_array

    scale, inverse, rank = np.outer(roots, roots), np.zeros_like(matrix), 0
    if (matrix / scale).max() > DUMMIES_ZERO_PIVOT:  # LAPACK accepts any positive first pivot.
        factor, order, rank, _ = dpstrf(matrix / scale, tol=DUMMIES_ZERO_PIVOT)
        kept = order[:rank] - 1
        inverse[np.ix_(kept, kept)] = cho_solve((factor[:rank, :rank], False), np.eye(rank))
    return coo_array(inverse / scale), int(rank)
