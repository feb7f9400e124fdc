"""Solve the normal equations, dropping columns that the earlier ones explain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import DD, Floats, power_of_two, rounded, two_sum

# Moments carry 31 digits, so a smaller share of unexplained variance would leave fewer than 10.
SMALLEST_SHARE = 1e-21
# A residual share below this is the moments' own rounding.
EXACT_FIT_SHARE = 1e-29
# A value that was computed elsewhere has been rounded several times. Twice the largest error
# of one rounding is about what a dozen typical ones come to.
ROUNDINGS = 2
# With r_j the norm of column j's rounding and V the inverse of X'X, rounding can explain no column
# while the sum of r_j * sqrt(V_jj) is below 1. This leaves a margin for that sum's own error.
SAFE_BLUR = 0.7


class CollinearityFloor(NamedTuple):
    """The rounding in the inputs, which decides what counts as collinear."""

    squares: Floats  # each column's sum of squares that rounding could account for
    inputs: Sequence[frozenset[object]]  # what each predictor is a function of

    @staticmethod
    def of(
        rounding: Floats, uncentred: Floats, inputs: Sequence[frozenset[object]]
    ) -> CollinearityFloor:
        return CollinearityFloor(np.maximum(ROUNDINGS * rounding, 1e-23) ** 2 * uncentred, inputs)

    def take(self, predictors: Sequence[int], responses: Sequence[int]) -> CollinearityFloor:
        return CollinearityFloor(
            self.squares[[*predictors, *responses]], [self.inputs[j] for j in predictors]
        )


class Dependency(NamedTuple):
    """A dropped predictor, as a combination of earlier ones and, if centred, a constant."""

    column: int
    weights: Floats  # of each predictor
    partners: tuple[int, ...]  # those that matter in it
    excess: float  # the sum of squares that is left; 0 if rounding explains all of it


class Solution(NamedTuple):
    """Least squares for p predictors and m responses. Dropped predictors have zeros throughout."""

    kept: NDArray[np.bool_]
    slopes: DD  # p x m
    whitener: Floats | DD  # lower-triangular W with W'W the inverse; DD where float64 would cancel
    effects: Floats  # p x m: squared, what each predictor explains after the earlier ones
    sse: Floats
    dependencies: tuple[Dependency, ...] = ()
    in_float64: bool = False  # whether float64 was enough, so that the slopes have no low parts

    def whiten(self, vectors: DD) -> Floats:
        """`W @ vectors`: in these coordinates the predictors are orthonormal."""
        if not isinstance(self.whitener, DD):
            return self.whitener @ vectors.hi
        size = power_of_two(np.abs(self.whitener.hi).max(axis=0, initial=0))
        return (self.whitener.rescaled(1 / size) @ vectors.rescaled(size[:, None])).hi


def solve(
    cross: DD,
    predictors: int,
    collinearity_floor: CollinearityFloor,
    rows: float,
    exact: bool = False,
) -> Solution:
    """Regress the last columns of a cross-product matrix on its first `predictors`."""
    solved = None if exact else _solve_in_float64(cross, predictors, collinearity_floor, rows)
    if solved and solved.in_float64:
        return solved
    # Extended products are accurate only relative to their largest terms, so scale every column
    # to a norm near 1. Powers of two do that without rounding.
    p, scale = predictors, 1 / power_of_two(np.sqrt(np.abs(cross.hi.diagonal())))
    unit, to_units, y_scale = cross.rescaled(scale[:, None] * scale), scale[:p], scale[p:]
    if solved:
        slopes, sse = _refined(unit, rounded(solved.whitener) / to_units, solved.effects * y_scale)
    else:
        collinearity_floor = CollinearityFloor(
            collinearity_floor.squares * scale**2, collinearity_floor.inputs
        )
        solved = _solve_in_extended(unit, p, collinearity_floor, exact)
        slopes, sse, solved = solved.slopes, solved.sse, _in_units(solved, to_units, y_scale)
    is_resolved = sse > EXACT_FIT_SHARE * (1 + np.vecdot(slopes.hi.T, slopes.hi.T))
    return solved._replace(
        slopes=slopes.rescaled(to_units[:, None] / y_scale),
        sse=np.where(is_resolved, sse / y_scale**2, 0.0),
    )


def _in_units(solved: Solution, scale: Floats, y_scale: Floats) -> Solution:
    """Undo the scaling of the whitener, the effects and the dependencies."""
    whitener = solved.whitener
    return solved._replace(
        whitener=whitener.rescaled(scale) if isinstance(whitener, DD) else whitener * scale,
        effects=solved.effects / y_scale,
        dependencies=tuple(
            Dependency(j, weights * scale / scale[j], partners, excess / scale[j] ** 2)
            for j, weights, partners, excess in solved.dependencies
        ),
    )


def least_share(inflation: Floats | float, rows: Floats | float) -> Floats | float:
    """The share of a response that must stay unexplained for float64 alone to be enough.

    The slopes' rounding errors grow with `inflation`, the sum of the variance inflation factors,
    while the standard errors that they are judged against shrink with the rows.
    """
    return (1 + inflation) * (1 + rows / 1e4) / 500


def _solve_in_float64(
    cross: DD, p: int, collinearity_floor: CollinearityFloor, rows: float
) -> Solution | None:
    """None if a predictor may have to go, or if one refinement would not restore the digits."""
    matrix = cross.hi
    try:
        # LU never pivots an upper triangle, so this inverse is plain back-substitution.
        whitener = np.linalg.inv(np.linalg.cholesky(matrix[:p, :p]).T).T
    except np.linalg.LinAlgError:
        return None
    squares, sensitivity = matrix.diagonal(), np.vecdot(whitener.T, whitener.T)
    inflation = float(sensitivity.dot(squares[:p]))  # the sum of the variance inflation factors
    # Extended precision is cheap for few predictors, so they get it sooner.
    if not inflation < (300 if p <= 16 else 2e5):
        return None
    if np.sqrt(sensitivity).dot(np.sqrt(collinearity_floor.squares[:p])) > SAFE_BLUR:
        return None
    effects = whitener.dot(matrix[:p, p:])
    sse = squares[p:] - np.vecdot(effects.T, effects.T)
    is_enough = all((sse > least_share(inflation, rows) * squares[p:]).tolist())
    slopes = DD(whitener.T.dot(effects))
    return Solution(np.ones(p, bool), slopes, whitener, effects, sse, (), is_enough)


def _refined(unit: DD, whitener: Floats, effects: Floats) -> tuple[DD, Floats]:
    """The slopes and SSE after one step of iterative refinement against the full moments.

    With b the float64 slopes and g = X'y - X'X b, the step is W'W g, and the SSE after it is
    y'y - y'X b - b'g - |W g|².
    """
    p, slopes = len(whitener), whitener.T @ effects
    is_few = slopes.shape[1] <= 64  # Then one product is quicker, though most of it is unused.
    fitted = unit[: None if is_few else p, :p] @ slopes
    explained = fitted[p:].diagonal() if is_few else (unit[:p, p:] * slopes).sum()
    gap, rest = (unit[:p, p:] - fitted[:p]).hi, (unit[p:, p:].diagonal() - explained).hi
    step = whitener @ gap
    sse = rest - np.vecdot(slopes.T, gap.T) - np.vecdot(step.T, step.T)
    return DD(*two_sum(slopes, whitener.T @ step)), sse


def _eliminate(
    work: DD, pivots: DD, start: int, stop: int, accept_pivot: Callable[[int], bool]
) -> None:
    """Gaussian elimination by halves, so that most of the arithmetic is matrix products.

    A finished row holds a row of inverse(L) up to the diagonal, and of the reduced matrix after.
    """
    if stop - start == 1 or (stop - start) * work.shape[1] <= 2048:
        for row in range(start, stop):
            below = slice(row + 1, stop)
            work[below, row] = 0.0
            if accept_pivot(row) and row + 1 < stop:
                inverse = DD(1.0, 0.0) / DD(pivots.hi.item(row), pivots.lo.item(row))
                work[below] -= (work[row, below] * inverse)[:, None] * work[row]
                work[row, below] = 0.0
        return
    middle = (start + stop) // 2
    done, rest = slice(start, middle), slice(middle, stop)
    _eliminate(work, pivots, start, middle, accept_pivot)
    balance = power_of_two(np.sqrt(pivots.hi[done]))[:, None]
    multiples = (work[done, rest] / pivots[done, None]).rescaled(balance)
    work[rest, done] = 0.0
    work[rest] -= multiples.T @ work[done].rescaled(1 / balance)
    work[done, rest] = 0.0
    _eliminate(work, pivots, middle, stop, accept_pivot)


def _input_noise(collinearity_floor: CollinearityFloor, cross: Floats, weights: Floats) -> float:
    """The sum of squares that rounded inputs could leave in a combination of the first columns."""
    groups: dict[object, list[int]] = {}
    for column in np.flatnonzero(weights).tolist():
        for name in collinearity_floor.inputs[column] or [column]:
            groups.setdefault(name, []).append(column)
    total = 0.0
    for group in groups.values():
        if len(group) == 1:
            total += abs(weights.item(group[0])) * collinearity_floor.squares.item(group[0]) ** 0.5
            continue
        own, squares, block = (
            weights[group],
            collinearity_floor.squares[group],
            cross[np.ix_(group, group)],
        )
        # x, x**2 and x**3 all see the same rounded x: where they cancel, so does its rounding.
        shared = (squares / block.diagonal()).max() * max(own @ block @ own, 0)
        total += float(np.sqrt(min(own**2 @ squares, shared)))
    # Norms add, not squares, as roundings may all point one way: as in shares of a rounded total.
    return total**2


def _dependency(
    unit: Floats, p: int, collinearity_floor: CollinearityFloor, weights: Floats, left: float
) -> Dependency | None:
    """How the last column of a combination depends on the earlier ones; None if it must stay.

    `left` is the combination's sum of squares. The column goes if the inputs' rounding could
    account for that, or if it is too small a share of the terms for the moments to resolve.
    """
    j, squares = len(weights) - 1, unit.diagonal()
    parts = weights**2 * squares[: j + 1]
    worst_rounding = (np.abs(weights) @ np.sqrt(collinearity_floor.squares[: j + 1])) ** 2
    constant = squares[j] <= collinearity_floor.squares[j]
    explained = constant or (
        left <= worst_rounding and left <= _input_noise(collinearity_floor, unit, weights)
    )
    if not explained and left > SMALLEST_SHARE * parts.sum():
        return None
    matters = (parts[:j] > max(1e3 * left, 1e-26 * parts.max())) & (not constant)
    combination = np.concatenate([-weights[:j] * (not constant), np.zeros(p - j)])
    excess = 0.0 if explained or left <= 1e-28 * parts.sum() else float(left)
    return Dependency(j, combination, tuple(matters.nonzero()[0].tolist()), excess)


def _solve_in_extended(
    unit: DD, p: int, collinearity_floor: CollinearityFloor, exact: bool
) -> Solution:
    """An LDL' factorisation in double-double, in the formula's order, without dependent columns."""
    work, pivots, kept = unit[:p].copy(), DD(np.ones(p)), np.ones(p, bool)
    dependencies = []

    def accept_pivot(j: int) -> bool:
        pivot = work[j, j]
        work[j, j] = 1.0
        if dependency := _dependency(unit.hi, p, collinearity_floor, work.hi[j, : j + 1], pivot.hi):
            dependencies.append(dependency)
            kept[j], work[j] = False, 0.0
        else:
            pivots[j] = pivot
        return dependency is None

    if p:
        _eliminate(work, pivots, 0, p, accept_pivot)
    work = work * (1 / pivots.sqrt())[:, None]
    whitener, effects = work[:, :p], work[:, p:]
    sse = (unit.diagonal()[p:] - (effects * effects).sum()).hi
    cancels = exact or np.abs(whitener.hi).max(initial=0) > 100
    slopes = whitener.T @ effects
    return Solution(
        kept,
        slopes,
        whitener if cancels else rounded(whitener),
        effects.hi,
        sse,
        tuple(dependencies),
    )
