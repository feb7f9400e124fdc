"""Solve for the effects of all factors but the first, by preconditioned conjugate gradients.

The method is that of Golub and Van Loan, Matrix Computations, section 11.5.

The preconditioner is the diagonal while that works, as it does on well-mixed data, and then an
approximate factorisation, which neither poor connections nor uneven weights slow.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from betahat._core.absorbing.dummies import Dummies
from betahat._core.absorbing.gram import Gram
from betahat._core.absorbing.graphs import approximate_inverse, components
from betahat._core.dd import DD, Floats, rounded
from betahat._core.tolerances import (
    GRADIENTS_EARLY_STOP_SHARE,
    GRADIENTS_ERROR,
    SWEEP_ROUNDING_SHARE,
)

MOST_ITERATIONS = 20_000
_DIAGONAL_ITERATIONS = 60  # after so many, building the better preconditioner is the quicker way
_WINDOW = 8  # the last steps' gains estimate the error that is left (Hestenes and Stiefel)

Operator = Callable[[Floats], Floats]


class NotConvergedError(Exception):
    pass


class ReducedSystem:
    """What is left of D'WD once the first factor is eliminated."""

    def __init__(self, dummies: Dummies, uneven: bool) -> None:
        """With `uneven` weights, float64 would lose the light rows beside the heavy ones."""
        self._dummies, self._uneven = dummies, uneven
        self.is_hard = False  # whether the diagonal has failed

    def solve(self, wanted: Floats, squares: Floats) -> Floats:
        """The effects that give the sums `wanted`. Errors are judged relative to `squares`."""
        dummies, allowed = self._dummies, GRADIENTS_ERROR**2 * squares
        x, exact = np.zeros(wanted.shape), self._uneven
        iterate = partial(_iterate, x, wanted.copy(), allowed, exact)
        if isinstance(dummies, Gram):  # Slopes form no graph that could be factorised.
            inverse = dummies.reduced_inverse[0].dot if dummies.is_small else None
            if iterate(self._times(dummies), inverse or self._by_diagonal, MOST_ITERATIONS):
                return x
            raise NotConvergedError
        if not self.is_hard:
            if iterate(self._times(dummies), self._by_diagonal, _DIAGONAL_ITERATIONS, True):
                return x
            self.is_hard = True
        if not iterate(self._times(self._movers), self._by_cholesky, MOST_ITERATIONS):
            raise NotConvergedError
        return x

    @cached_property
    def _movers(self) -> Dummies:
        return self._dummies.movers()

    @cached_property
    def _pair_solvers(self) -> list[Operator]:
        return [self._pair_solver(f) for f in range(1, len(self._dummies.sizes))]

    def _times(self, dummies: Dummies) -> Operator:
        return lambda x: rounded(dummies.sweep(DD(x) if self._uneven else x)[1])

    def _by_diagonal(self, residual: Floats) -> Floats:
        return residual / self._dummies.rest_totals[:, None]

    def _by_cholesky(self, residual: Floats) -> Floats:
        parts = zip(self._pair_solvers, np.split(residual, self._movers.starts[1:-1]), strict=True)
        return np.concatenate([solver(part) for solver, part in parts])

    def _pair_solver(self, factor: int) -> Operator:
        """With the first factor's signs flipped, it and any other form a graph's Laplacian."""
        movers = self._movers
        assert movers.weights is not None
        offset = movers.sizes[0]
        ends = movers.codes[0], movers.codes[factor] + offset
        # A node's mass is its whole weight, with the rows that link nothing, as the rounding in its
        # sums is in proportion to that.
        masses = np.concatenate([np.zeros(offset), self._dummies.totals[factor].hi])
        degrees = np.bincount(np.concatenate(ends), minlength=len(masses)).astype(np.float64)
        # Nodes are eliminated by rising degree. The last of a component has no pivot and absorbs
        # all of that rounding, so the heaviest goes last.
        sizes = offset, movers.sizes[factor]
        roots = components(movers.codes[0], movers.codes[factor], sizes)
        by_mass = np.argsort(-masses[offset:], kind="stable") + offset
        degrees[by_mass[np.unique(roots[by_mass], return_index=True)[1]]] = np.inf
        rng = np.random.default_rng(0)  # one input must give one result
        order = np.argsort(degrees + rng.random(len(masses)))
        turns = np.argsort(order)
        invert = approximate_inverse(
            turns[np.array(ends)], movers.weights.hi, masses[order], rng.random(65_537)
        )

        def solve(residual: Floats) -> Floats:
            x = np.zeros((len(turns), residual.shape[1]))
            x[turns[offset:]] = residual
            invert(x)
            return x[turns[offset:]]

        return solve


def _iterate(
    x: Floats,
    residual: Floats,
    allowed: Floats,
    exact: bool,
    times: Operator,
    precondition: Operator,
    most: int,
    may_give_up: bool = False,
) -> bool:
    """Conjugate gradients for all columns at once, in place; whether they converged.

    If `may_give_up`, give up as soon as the early rate shows that `most` steps will not do. `exact`
    says that `times` rounds only its result.
    """
    direction, previous = np.zeros_like(x), np.ones(len(allowed))
    active, gains = np.ones(len(allowed), bool), list[Floats]()
    least, direction_size = np.full(len(allowed), np.inf), np.zeros(len(allowed))
    for done in range(most):
        step = precondition(residual)
        size = np.einsum("ij,ij->j", residual, step)
        if not done:
            allowed = np.maximum(allowed, GRADIENTS_ERROR**2 * size)
        # Once the residual is down to its rounding, further steps drift along the null space. So a
        # column stops when it is far below its allowance, or has met it and is growing again.
        least = np.minimum(least, size)
        active &= (size > GRADIENTS_EARLY_STOP_SHARE * allowed) & (
            (least > allowed) | (size < 10 * least)
        )
        if len(gains) >= _WINDOW:
            active &= np.sum(gains[-_WINDOW:], axis=0) > allowed
        if not active.any():
            return True
        if done == _WINDOW // 2:
            early = size
        elif may_give_up and done == _WINDOW + 4:
            rate = np.minimum(size[active] / early[active], 1)
            if (size[active] * rate ** (most / _WINDOW) > allowed[active]).any():
                return False
        direction = (step + direction * (size / previous)) * active
        image = times(direction)
        curvature = np.einsum("ij,ij->j", direction, image)
        length = np.divide(size, curvature, out=np.zeros_like(size), where=curvature > 0)
        x += length * direction
        residual -= length * image
        # `direction_size` is d'M d for the direction d and preconditioner M, by its recurrence.
        # Rounding in A d leaves a share of length**2 * d'M d in the residual, so no less can be
        # asked for. Across weak links d is long, and that far exceeds `size`, which is r' M^-1 r.
        direction_size = (size + direction_size * (size / previous) ** 2) * active
        allowed = np.maximum(
            allowed, SWEEP_ROUNDING_SHARE * (size if exact else length**2 * direction_size)
        )
        previous = np.where(active, size, 1)
        gains.append(length * size)
    return False
