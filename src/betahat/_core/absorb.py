"""Project columns onto several sets of dummies, given only the columns' sums by level.

The first factor is eliminated exactly. The system that is left for the other levels is solved by
conjugate gradients: with a diagonal preconditioner while that works, as it does on well-mixed
data, and then with an approximate factorisation, which poor connections do not slow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core import numpy_kernels
from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats
from betahat._core.levels import combine_codes

TOLERANCE = 1e-12  # of the error left in a column, relative to its spread
MOST_ITERATIONS = 20_000
_WINDOW = 8  # the last steps' gains estimate the error that is left (Hestenes and Stiefel)


class NotConvergedError(Exception):
    pass


@dataclass(frozen=True)
class Dummies:
    """The dummy columns D of some factors, and the rows' weights W."""

    codes: Sequence[NDArray[np.int32]]  # by factor; unused if there is only one
    weights: DD | None
    totals: Sequence[DD]  # each level's weight
    compiled: bool
    parallel_map: Callable[..., Iterable[Any]] = map

    def localised(self) -> Dummies:
        """The rows in buckets of the first factor's levels, so that its tables stay in cache."""
        levels = len(self.totals[0].hi)
        if not self.codes or levels < 20_000:
            return self
        buckets = (self.codes[0] >> (levels.bit_length() - 8)).astype(np.uint8)
        order = np.argsort(buckets, kind="stable")
        codes = list(self.parallel_map(lambda column: column.take(order), self.codes))
        return replace(self, codes=codes, weights=self.weights and self.weights[order])

    def transfer(self, values: Any, source: int, target: int) -> Any:
        """`D_target' W D_source @ values`, in the precision of the values."""
        sources, targets, size = self.codes[source], self.codes[target], len(self.totals[target].hi)
        if self.compiled:
            from betahat._core.graph_kernels import transfer

            def part(rows: slice) -> Any:
                weights = None if self.weights is None else self.weights[rows]
                return transfer(values, sources[rows], targets[rows], weights, size)

            half = len(sources) // 2
            if half < 1 << 17 or size > half // 32:
                return part(slice(None))
            return reduce(add, self.parallel_map(part, [slice(half), slice(half, None)]))
        if isinstance(values, DD):
            gathered = values.T[:, sources]
            columns = Columns(
                [gathered[j] for j in range(values.shape[1])],
                np.zeros(len(sources), bool),
                self.weights,
            )
            sums = numpy_kernels.sums_by_code(columns, np.zeros(values.shape[1]), targets, size)
            return sums[:, 1:]
        weights = 1.0 if self.weights is None else self.weights.hi
        return np.column_stack([np.bincount(targets, v[sources] * weights, size) for v in values.T])

    def gaps(self, sums: Sequence[DD], effects: Sequence[DD], exact: bool) -> list[DD]:
        """`sums - D'WD @ effects`. In float64 the first factor's are 0, as `solve` leaves them."""
        factors, result = range(len(effects)), []
        values = [effect if exact else effect.hi for effect in effects]
        for f in factors:
            if f == 0 and not exact:
                result.append(DD.zeros(*sums[f].shape))
                continue
            shared = (self.transfer(values[g], g, f) for g in factors if g != f)
            result.append(sums[f] - reduce(add, shared, effects[f] * self.totals[f][:, None]))
        return result

    def solve(self, sums: Sequence[DD], squares: Floats) -> list[DD]:
        """Effects with `D'WD @ effects = sums`; `squares` sets each column's scale for errors."""
        first = sums[0] / self.totals[0][:, None]
        if len(sums) == 1:
            return [first]
        others = range(1, len(sums))
        wanted = np.concatenate([sums[f].hi - self.transfer(first.hi, 0, f) for f in others])
        rest = self._split(self._solve_rest(wanted, TOLERANCE**2 * squares))
        return [first - self._first_means(rest), *map(DD, rest)]

    def _split(self, stacked: Floats) -> list[Floats]:
        return np.split(
            stacked, np.cumsum([len(total.hi) for total in self.totals[1:-1]], dtype=int)
        )

    def _first_means(self, rest: Sequence[Floats]) -> Floats:
        sums = reduce(add, (self.transfer(values, f, 0) for f, values in enumerate(rest, 1)))
        return sums / self.totals[0].hi[:, None]

    def _reduced(self, stacked: Floats) -> Floats:
        """The system for the other factors, once the first is eliminated, times a matrix."""
        rest = self._split(stacked)
        means, result = self._first_means(rest), []
        for f, values in enumerate(rest, 1):
            shared = (self.transfer(other, g, f) for g, other in enumerate(rest, 1) if g != f)
            own = values * self.totals[f].hi[:, None] - self.transfer(means, 0, f)
            result.append(reduce(add, shared, own))
        return np.concatenate(result)

    @cached_property
    def _diagonal(self) -> Floats:
        return np.concatenate([total.hi for total in self.totals[1:]])[:, None]

    def _by_diagonal(self, residual: Floats) -> Floats:
        return residual / self._diagonal

    def _solve_rest(self, wanted: Floats, allowed: Floats) -> Floats:
        solution, residual = np.zeros_like(wanted), wanted.copy()
        # The factorisation needs Numba, so the diagonal gets longer where that is not yet loaded.
        trial = 60 if self.compiled else 1000
        if self._iterate(
            solution, residual, self._by_diagonal, allowed, trial, hasty=self.compiled
        ):
            return solution
        movers = self._movers()
        if movers._iterate(solution, residual, movers._preconditioner(), allowed, MOST_ITERATIONS):
            return solution
        raise NotConvergedError

    def _iterate(
        self,
        x: Floats,
        residual: Floats,
        precondition: Callable[[Floats], Floats],
        allowed: Floats,
        most: int,
        hasty: bool = False,
    ) -> bool:
        """Conjugate gradients for all columns at once, in place; whether they converged.

        If `hasty`, give up as soon as the early rate shows that `most` steps will not do.
        """
        direction, previous = np.zeros_like(x), np.ones(len(allowed))
        active, gains = np.ones(len(allowed), bool), list[Floats]()
        least = np.full(len(allowed), np.inf)
        for done in range(most):
            step = precondition(residual)
            size = np.einsum("ij,ij->j", residual, step)
            # Near the floor that rounding sets, further steps would only run off along it.
            least = np.minimum(least, size)
            active &= (size > 1e-4 * allowed) & ((least > allowed) | (size < 10 * least))
            if len(gains) >= _WINDOW:
                active &= np.sum(gains[-_WINDOW:], axis=0) > allowed
            if not active.any():
                return True
            if done == _WINDOW // 2:
                early = size
            elif hasty and done == _WINDOW + 4:
                forecast = size * (size / early) ** (most / _WINDOW)
                if (forecast > allowed)[active].any():
                    return False
            direction = (step + direction * (size / previous)) * active
            image = self._reduced(direction)
            curvature = np.einsum("ij,ij->j", direction, image)
            length = np.divide(size, curvature, out=np.zeros_like(size), where=curvature > 0)
            x += length * direction
            residual -= length * image
            previous = np.where(active, size, 1)
            gains.append(length * size)
        return False

    def _movers(self) -> Dummies:
        """The same reduced system from one row per cell, of the first levels that link others."""
        sizes, skip = [len(total.hi) for total in self.totals], np.zeros(len(self.codes[0]), bool)
        moves = np.zeros(sizes[0], bool)
        for other in self.codes[1:]:
            last = np.zeros(sizes[0], np.int32)
            last[self.codes[0]] = other
            moves[self.codes[0][last[self.codes[0]] != other]] = True
        rows = np.flatnonzero(moves[self.codes[0]])
        cells, parts = combine_codes([c[rows] for c in self.codes], sizes, skip[: len(rows)])
        weights = np.bincount(
            cells, None if self.weights is None else self.weights.hi[rows], len(parts[0])
        )
        used = weights > 0
        codes = [part[used].astype(np.int32) for part in parts]
        codes[0] = (moves.cumsum(dtype=np.int32) - 1)[codes[0]]
        weights, sizes[0] = weights[used].astype(np.float64), int(moves.sum())
        totals = [DD(np.bincount(c, weights, size)) for c, size in zip(codes, sizes, strict=True)]
        return replace(self, codes=codes, weights=DD(weights), totals=totals, compiled=True)

    def _preconditioner(self) -> Callable[[Floats], Floats]:
        solvers = [self._pair_solver(f) for f in range(1, len(self.totals))]

        def precondition(residual: Floats) -> Floats:
            parts = zip(solvers, self._split(residual), strict=True)
            return np.concatenate([solver(part) for solver, part in parts])

        return precondition

    def _pair_solver(self, factor: int) -> Callable[[Floats], Floats]:
        """With the first factor's signs flipped, it and any other form a graph's Laplacian."""
        from betahat._core.graph_kernels import solve_factored, sparse_factor

        assert self.weights is not None
        offset, first, second = len(self.totals[0].hi), self.codes[0], self.codes[factor]
        nodes = offset + len(self.totals[factor].hi)
        degrees = np.bincount(np.concatenate([first, second + offset]), minlength=nodes)
        rng = np.random.default_rng(0)  # one input must give one result
        turns = np.argsort(np.argsort(degrees + rng.random(nodes)))
        factored = sparse_factor(first, second + offset, self.weights.hi, turns, rng.random(65_537))

        def solve(residual: Floats) -> Floats:
            x = np.zeros((nodes, residual.shape[1]))
            x[turns[offset:]] = residual
            solve_factored(*factored, x)
            return x[turns[offset:]]

        return solve
