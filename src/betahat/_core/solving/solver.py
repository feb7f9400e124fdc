"""Solve the normal equations, dropping the columns that the earlier ones explain.

There are two methods. Well-conditioned problems take Cholesky's factorisation in float64, with one
step of iterative refinement if they need it. All others take the LDL' form of that factorisation in
double-double. Neither pivots, so of two collinear columns it is always the later that goes. See
Golub and Van Loan, Matrix Computations, on both factorisations and on iterative improvement.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core import tolerances
from betahat._core.dd import DD, Floats, power_of_two, rounded, two_sum


class CollinearityFloor(NamedTuple):
    """The rounding in the inputs, which decides what counts as collinear."""

    squares: Floats  # each column's sum of squares that rounding could account for
    inputs: Sequence[frozenset[object]]  # what each predictor is a function of

    @staticmethod
    def of(
        rounding: Floats, uncentred: Floats, inputs: Sequence[frozenset[object]]
    ) -> CollinearityFloor:
        """The floor of columns with this relative rounding and these uncentred sums of squares."""
        error = np.maximum(tolerances.ROUNDINGS * rounding, tolerances.LEAST_INPUT_ERROR)
        return CollinearityFloor(error**2 * uncentred, inputs)

    def keeping(self, kept: NDArray[np.bool_], cross: DD) -> CollinearityFloor:
        """A floor under which solving again keeps the predictors in `kept`, as a saved model did.

        A kept predictor gets a floor of 0. A dropped one gets a slightly raised floor, so that it
        goes again if the decision was close.
        """
        p, squares = len(kept), self.squares.copy()
        raised = squares[:p] + tolerances.SAVED_DEPENDENCY_SHARE * cross.hi.diagonal()[:p]
        squares[:p] = np.where(kept, 0, raised)
        return CollinearityFloor(squares, [frozenset()] * p)

    def take(self, predictors: Sequence[int], responses: Sequence[int]) -> CollinearityFloor:
        return CollinearityFloor(
            self.squares[[*predictors, *responses]], [self.inputs[j] for j in predictors]
        )


class Dependency(NamedTuple):
    """A dropped predictor, as a combination of earlier ones and, if centred, a constant."""

    column: int
    weights: Floats  # of each predictor
    partners: tuple[int, ...]  # the predictors whose weights are more than rounding
    excess: float  # the sum of squares that is left; 0 if rounding explains all of it


class Solution(NamedTuple):
    """Least squares for p predictors and m responses. Dropped predictors have zeros throughout."""

    kept: NDArray[np.bool_]
    slopes: DD  # p x m
    # The lower-triangular W for which W'W is the inverse of X'X; DD where float64 would cancel.
    whitener: Floats | DD
    effects: Floats  # W X'y, p x m; their squares are the sequential sums of squares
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
    cross: DD, predictors: int, floor: CollinearityFloor, rows: float, exact: bool = False
) -> Solution:
    """Regress the last columns of a cross-product matrix on its first `predictors`.

    `exact` asks for double-double throughout, however well conditioned the problem is.
    """
    solved = None if exact else _solve_in_float64(cross, predictors, floor, rows)
    if solved and solved.in_float64:
        return solved
    # Extended products are accurate only relative to their largest terms, so scale every column
    # to a norm near 1. Powers of two do that without rounding.
    p, scale = predictors, 1 / power_of_two(np.sqrt(np.abs(cross.hi.diagonal())))
    scaled, x_scale, y_scale = cross.rescaled(scale[:, None] * scale), scale[:p], scale[p:]
    if solved:
        slopes, sse = _refined(scaled, rounded(solved.whitener) / x_scale, solved.effects * y_scale)
    else:
        floor = floor._replace(squares=floor.squares * scale**2)
        solved = _solve_in_extended(scaled, p, floor, exact)
        slopes, sse, solved = solved.slopes, solved.sse, _in_units(solved, x_scale, y_scale)
    # The terms that cancel to leave the SSE have the sum of squares 1 + b'b, in these units.
    is_resolved = sse > tolerances.EXACT_FIT_SHARE * (1 + np.vecdot(slopes.hi.T, slopes.hi.T))
    return solved._replace(
        slopes=slopes.rescaled(x_scale[:, None] / y_scale),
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


def _invert_lower(matrix: Floats) -> Floats:
    """Invert a lower triangle in place, by halves. NumPy's general inverse is far slower."""
    half = len(matrix) // 2
    if half < 32:  # LU never pivots an upper triangle, so this is plain back-substitution
        matrix[:] = np.linalg.inv(matrix.T).T
    else:
        top, bottom = _invert_lower(matrix[:half, :half]), _invert_lower(matrix[half:, half:])
        matrix[half:, :half] = -bottom @ matrix[half:, :half] @ top
    return matrix


def _solve_in_float64(cross: DD, p: int, floor: CollinearityFloor, rows: float) -> Solution | None:
    """Solve by Cholesky's factorisation, X'X = L L', with the inverse of L as the whitener.

    The result is None if a predictor may have to go, or if the standard errors would lose digits.
    """
    matrix = cross.hi
    try:
        whitener = _invert_lower(np.linalg.cholesky(matrix[:p, :p]))
    except np.linalg.LinAlgError:
        return None
    squares, inverse_diagonal = matrix.diagonal(), np.vecdot(whitener.T, whitener.T)
    inflation = inverse_diagonal @ squares[:p]  # the sum of the variance inflation factors
    are_few = p <= tolerances.FEW_PREDICTORS
    if not inflation < (tolerances.MOST_INFLATION_OF_FEW if are_few else tolerances.MOST_INFLATION):
        return None
    if np.sqrt(inverse_diagonal) @ np.sqrt(floor.squares[:p]) > tolerances.SAFE_INPUT_ERROR:
        return None
    effects = whitener @ matrix[:p, p:]
    sse = squares[p:] - np.vecdot(effects.T, effects.T)
    # The slopes' rounding errors grow with the inflation, while the standard errors that they are
    # judged against shrink with the rows and with the share of the response that is unexplained.
    growth = (1 + inflation) * (1 + rows / tolerances.UNREFINED_ROWS)
    is_enough = bool((sse * tolerances.UNREFINED_ERROR > growth * squares[p:]).all())
    return Solution(
        np.ones(p, bool), DD(whitener.T @ effects), whitener, effects, sse, (), is_enough
    )


def _refined(scaled: DD, whitener: Floats, effects: Floats) -> tuple[DD, Floats]:
    """The slopes and SSE after one step of iterative refinement against the full moments.

    With b the float64 slopes and g = X'y - X'X b, the step is W'W g, and the SSE after it is
    y'y - y'X b - b'g - |W g|².
    """
    p, slopes = len(whitener), whitener.T @ effects
    gradient = (scaled[:p, p:] - scaled[:p, :p] @ slopes).hi
    rest = (scaled[p:, p:].diagonal() - (scaled[:p, p:] * slopes).sum()).hi
    step = whitener @ gradient
    sse = rest - np.vecdot(slopes.T, gradient.T) - np.vecdot(step.T, step.T)
    return DD(*two_sum(slopes, whitener.T @ step)), sse


def _eliminate(
    work: DD, pivots: DD, start: int, stop: int, accept_pivot: Callable[[int], bool]
) -> None:
    """Gaussian elimination by halves, so that most of the arithmetic is matrix products.

    It reduces rows `start` to `stop` of `work`. A finished row holds a row of inverse(L) up to the
    diagonal, which is minus the slopes of that column on the earlier ones, and a row of the reduced
    matrix after it. `accept_pivot` is called when a row is finished, and may drop its column.
    """
    # For a block of few numbers, matrix products would cost more to set up than they save.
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
    # Splitting each pivot between the two factors keeps the terms of their product alike in size.
    balance = power_of_two(np.sqrt(pivots.hi[done]))[:, None]
    multiples = (work[done, rest] / pivots[done, None]).rescaled(balance)
    work[rest, done] = 0.0
    work[rest] -= multiples.T @ work[done].rescaled(1 / balance)
    work[done, rest] = 0.0
    _eliminate(work, pivots, middle, stop, accept_pivot)


def _input_error(floor: CollinearityFloor, cross: DD, weights: Floats) -> float:
    """The sum of squares that rounded inputs could leave in a combination of the first columns."""
    columns_by_input: dict[object, list[int]] = {}
    for column in np.flatnonzero(weights).tolist():
        for name in floor.inputs[column] or [column]:
            columns_by_input.setdefault(name, []).append(column)
    norm = 0.0
    for columns in columns_by_input.values():
        own, floors = weights[columns], floor.squares[columns]
        error = float(own**2 @ floors)
        if len(columns) > 1:
            # x, x**2 and x**3 all see the same rounded x, so where they cancel, its rounding does
            # too. The sum of squares of their combination, w'Cw, may cancel 20 digits.
            block = cross[np.ix_(columns, columns)]
            combined = (own[None] @ block @ own[:, None]).hi.item()
            error = min(error, (floors / block.hi.diagonal()).max() * max(combined, 0))
        # Norms add, not squares, as roundings may all point one way, as in shares of one total.
        norm += error**0.5
    return norm**2


def _dependency(
    scaled: DD, p: int, floor: CollinearityFloor, weights: Floats, left: float
) -> Dependency | None:
    """How the last column of a combination depends on the earlier ones; None if it must stay.

    `left` is the combination's sum of squares. The column goes if the inputs' rounding could
    account for that, or if it is too small a share of the terms for the moments to resolve.
    """
    j, squares = len(weights) - 1, scaled.hi.diagonal()
    terms = weights**2 * squares[: j + 1]
    # This bound ignores that columns may share an input. It is quick, and clears most columns.
    worst_error = (np.abs(weights) @ np.sqrt(floor.squares[: j + 1])) ** 2
    is_constant = squares[j] <= floor.squares[j]
    is_rounding = is_constant or (
        left <= worst_error and left <= _input_error(floor, scaled, weights)
    )
    if not is_rounding and left > tolerances.SMALLEST_SHARE * terms.sum():
        return None
    if is_constant:
        return Dependency(j, np.zeros(p), (), 0.0)
    least = max(tolerances.PARTNER_MULTIPLE * left, tolerances.PARTNER_SHARE * terms.max())
    partners = tuple(np.flatnonzero(terms[:j] > least).tolist())
    is_exact = is_rounding or left <= tolerances.EXACT_DEPENDENCY_SHARE * terms.sum()
    return Dependency(j, np.pad(-weights[:j], (0, p - j)), partners, 0.0 if is_exact else left)


def _solve_in_extended(scaled: DD, p: int, floor: CollinearityFloor, exact: bool) -> Solution:
    """An LDL' factorisation in double-double, in the formula's order, without dependent columns."""
    work, pivots, kept = scaled[:p].copy(), DD(np.ones(p)), np.ones(p, bool)
    dependencies = []

    def accept_pivot(j: int) -> bool:
        pivot = work[j, j]
        work[j, j] = 1.0
        if dependency := _dependency(scaled, p, floor, work.hi[j, : j + 1], pivot.hi):
            dependencies.append(dependency)
            kept[j], work[j] = False, 0.0
        else:
            pivots[j] = pivot
        return dependency is None

    if p:
        _eliminate(work, pivots, 0, p, accept_pivot)
    # Dividing each row by the root of its pivot turns LDL' into Cholesky's form.
    work = work * (1 / pivots.sqrt())[:, None]
    whitener, effects = work[:, :p], work[:, p:]
    sse = (scaled.diagonal()[p:] - (effects * effects).sum()).hi
    slopes = whitener.T @ effects
    cancels = exact or np.abs(whitener.hi).max(initial=0) > tolerances.LARGEST_FLOAT64_WHITENER
    return Solution(
        kept, slopes, whitener if cancels else whitener.hi, effects.hi, sse, tuple(dependencies)
    )
