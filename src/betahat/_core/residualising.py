"""Float64 sums for wide rows in which only a few columns are nearly explained by the others.

A tight response, a repeated column and a full set of dummies are the usual cases. Those weak
columns are replaced by their residuals, computed in extended precision. The rows then suit float64,
and the substitution is undone on the moments, so only a few columns pay for the extra digits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.columns import Columns, Kernels
from betahat._core.dd import DD, Floats, power_of_two, rounded
from betahat._core.moments import Moments, add_outer, exceeds

_LEAST_PRODUCTS = 1 << 23  # fewer are summed exactly in less time than this takes to prepare
_NEGLIGIBLE = 1e-24  # share of a column; so small a residual's errors are below the moments' own


class _Substitution(NamedTuple):
    weak: NDArray[np.intp]
    slopes: Floats  # weak x all columns, 0 for the weak ones
    centre: DD

    def residuals(self, kernels: Kernels, columns: Columns) -> Floats:
        matrix = -self.slopes
        matrix[np.arange(len(matrix)), self.weak] = 1
        matrix = np.column_stack([-matrix @ self.centre.lo, matrix])
        return rounded(kernels.combine(columns._replace(scale=None), self.centre.hi, DD(matrix)))

    def undo(self, moments: Moments, squares: Floats) -> Moments:
        """Uses up the moments, which have residuals in the places of the weak columns."""
        (weight, mean, cross), weak, matrix = moments, self.weak, self.slopes.copy()
        matrix[np.arange(len(matrix)), weak] = 1
        # Extended products are exact only relative to their largest terms, so units must agree.
        spread = np.sqrt(squares)
        spread[weak] = np.abs(matrix) @ spread
        size = power_of_two(spread)
        matrix *= size
        rows = matrix @ cross.rescaled(1 / size[:, None])
        corner = rows.rescaled(1 / size) @ matrix.T
        rows[:, weak] = (corner + corner.T).rescaled(0.5)
        cross[weak], cross[:, weak] = rows, rows.T
        mean[weak] += self.centre[weak] + ((mean - self.centre)[:, None] * self.slopes.T).sum()
        return Moments(weight, mean, cross)


def _most_weak(width: int) -> int:
    """Past this many, exact products are the quicker way."""
    return max(width - 16, 0) // 10


def _substitution(rough: Moments, squares: Floats, least: float) -> _Substitution | None:
    """None unless a few columns are weak and the others suit float64."""
    width, scale = len(squares), np.where(squares > 0, squares, np.inf) ** -0.5
    unit = rough.cross.hi * scale
    unit *= scale[:, None]
    # The ridge carries the factorisation past pivots of 0. Constant columns play no part.
    unit.flat[:: width + 1] += 1e-11 + (squares == 0)
    try:
        weak = np.flatnonzero(np.linalg.cholesky(unit).diagonal() ** 2 < 25 * least)
    except np.linalg.LinAlgError:
        return None
    if not 0 < len(weak) <= _most_weak(width):
        return None
    unit.flat[:: width + 1] -= 1e-11
    targets = unit[:, weak]
    targets[weak] = unit[weak] = unit[:, weak] = 0
    unit[weak, weak] = 1
    if not exceeds(unit, np.full(width, least)):
        return None
    slopes = np.linalg.solve(unit, targets).T
    return _Substitution(weak, slopes * scale / scale[weak, None], rough.mean)


def _with_residuals(
    kernels: Kernels, columns: Columns, rough: Moments, weak: NDArray[np.intp], residuals: Floats
) -> tuple[Moments, Floats]:
    """`rough` with residuals in the places of the weak columns, and the residuals' squares."""
    k, shift = len(weak), np.concatenate([np.zeros(len(weak)), rough.mean.hi])
    beside = columns._replace(values=[*residuals, *columns.values])
    products = kernels.leading_products(beside, shift, k + 1)
    sums = products[0, 1:]
    offset, squares = sums / products[0, 0], products.hi.diagonal()[1:].copy()
    rows = add_outer(products[1:, 1:], -sums[:k], offset)
    rows[:, k + weak] = rows[:, :k]
    mean, cross = rough.mean.copy(), rough.cross.copy()
    mean[weak], cross[weak], cross[:, weak] = offset[:k], rows[:, k:], rows[:, k:].T
    return Moments(rough.weight, mean, cross), squares


def by_residuals(
    kernels: Kernels, columns: Columns, rough: Moments, squares: Floats, sampled: bool = False
) -> Moments | None:
    """Moments as good as float64 sums that pass their check; None if exact products must do it.

    `rough` and `squares` are from `rough_moments`, of all the rows unless they were `sampled`.
    """
    width, least = len(squares), kernels.SMALLEST_EIGENVALUE
    is_short = len(columns.skip) * width**2 < _LEAST_PRODUCTS
    if is_short or not _most_weak(width) or not rough.weight.hi:
        return None
    if (substitution := _substitution(rough, squares, least)) is None:
        return None
    weak, residuals = substitution.weak, substitution.residuals(kernels, columns)
    negligible = _NEGLIGIBLE * rough.cross.hi.diagonal()[weak] / rough.weight.hi
    if sampled:
        replaced = dict(zip(weak.tolist(), residuals, strict=True))
        values = [replaced.get(j, column) for j, column in enumerate(columns.values)]
        moments, squares = kernels.rough_moments(columns._replace(values=values))
        own = np.maximum(squares, moments.squares())[weak]
    else:
        moments, own = _with_residuals(kernels, columns, rough, weak, residuals)
    squares = squares.copy()
    squares[weak] = own
    floor = least * squares
    floor[weak[own < negligible * moments.weight.hi]] = 0
    return substitution.undo(moments, squares) if exceeds(moments.cross.hi, floor) else None
