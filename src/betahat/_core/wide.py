"""Least squares on the rows themselves, for matrices too wide for their moments to be of use."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._errors import BetahatError

_EPSILON = np.finfo(np.float64).eps
_OUT_OF_STEPS = 7  # among LSQR's reasons to stop


class Answer(NamedTuple):
    slopes: Floats  # p x m
    rank: int | None = None


class _Trial(NamedTuple):
    slopes: Floats
    converged: bool
    condition: float


def sparse_origin(X: Any) -> Floats:
    """A value to measure each column of a CSR matrix from, without filling any in.

    A column with a zero in it is not far from zero, by its own spread. A full one may be.
    """
    rows, p = X.shape
    some = X[np.linspace(0, rows - 1, 8, dtype=int)].toarray().astype(np.float64)
    origin = some[0] * some.all(axis=0)
    return origin * (np.bincount(X.indices, minlength=p) == rows) if origin.any() else origin


class Centred:
    """The problem with its means taken out and its weights taken in. Sparse columns stay sparse."""

    def __init__(self, X: Any, y: Floats, weights: Floats | None, intercept: bool) -> None:
        weights = np.ones(len(y)) if weights is None else weights
        if not weights.all():
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        share = weights * (intercept / weights.sum())
        self.intercept, self.roots = intercept, np.sqrt(weights)
        self.y_mean = share @ y
        self.y = (y - self.y_mean) * self.roots[:, None]
        # About a row first, or the rounding of the means would pass for one more dimension.
        if isinstance(X, np.ndarray):
            origin = X[0] * intercept
            X = np.subtract(X, origin, dtype=np.float64)
            X -= (offset := share @ X)
            X *= self.roots[:, None]
        else:
            origin, X = sparse_origin(X) * intercept, X.astype(np.float64, copy=False)
            if origin.any():
                X = type(X)((X.data - origin[X.indices], X.indices, X.indptr), X.shape)
            offset = share @ X
        self.X, self.x_mean, self._offset = X, origin + offset, offset

    def through_rows(self) -> Answer | None:
        """The shortest exact fit, X'(X X')^-1 y; None unless the rows are clearly independent."""
        from scipy.linalg.lapack import dpocon, dpotrf, dpotrs

        X, gram = self.X, self.X @ self.X.T
        if self.intercept:  # centring leaves one direction empty; y has nothing there either
            gram += np.outer(
                self.roots, self.roots * (gram.trace() / len(X) / (self.roots**2).sum())
            )
        factor, failed = dpotrf(gram)
        if failed or not dpocon(factor, np.abs(gram).sum(axis=0).max())[0] > 1e-9:
            return None
        slopes = X.T @ dpotrs(factor, self.y)[0]
        slopes += X.T @ dpotrs(factor, self.y - X @ slopes)[0]
        return Answer(slopes, len(X) - self.intercept)

    def by_singular_values(self) -> Answer:
        slopes, _, rank, _ = np.linalg.lstsq(self.X, self.y)
        return Answer(slopes, int(rank))

    def non_negative(self) -> Answer:
        from scipy.optimize import nnls

        size = np.linalg.norm(self.X, axis=0)
        size[size == 0] = 1
        slopes = [nnls(self.X / size, y, maxiter=30 * len(size))[0] / size for y in self.y.T]
        return Answer(np.column_stack(slopes))

    @cached_property
    def _spread(self) -> tuple[Floats, Floats]:
        """Each sparse column's sum of squares about its mean, and about zero."""
        squares = self.roots**2 @ self.X.power(2)
        spread = squares - (self.roots @ self.roots) * self._offset**2
        return np.where(spread > 100 * _EPSILON * squares, spread, 0), squares

    def _iterate(self, y: Floats, scale: Floats, steps: int, start: Floats | None = None) -> _Trial:
        """LSQR on the sparse columns times `scale`, which are centred as they are used."""
        from scipy.sparse.linalg import LinearOperator, lsqr

        X, transposed, roots, mean = self.X, self.X.T, self.roots, self._offset

        def forward(v: Floats) -> Floats:
            return (X @ (v * scale) - mean @ (v * scale)) * roots

        def backward(u: Floats) -> Floats:
            return (transposed @ (roots * u) - mean * (roots @ u)) * scale

        operator = LinearOperator(X.shape, forward, backward, dtype=np.float64)
        tolerance = 1e-15 if start is None else 1e-12
        if start is not None:
            start = np.divide(start, scale, np.zeros(len(scale)), where=scale > 0)
        found = lsqr(
            operator, y, atol=tolerance, btol=tolerance, conlim=0, iter_lim=steps, x0=start
        )
        slopes, stop, condition = found[0], found[1], found[6]
        return _Trial(slopes * scale, stop != _OUT_OF_STEPS, condition)

    def by_few_steps(self, steps: int) -> Answer | None:
        """The shortest slopes of sparse columns; None unless they are easy enough for 10 digits."""
        spread, squares = self._spread
        sizes = spread[squares > 0]
        if not len(sizes) or (spread < 1e-3 * squares).any() or sizes.max() > 1e6 * sizes.min():
            return None
        slopes = []
        for y in self.y.T:
            trial = self._iterate(y, np.sign(spread), steps)
            if not trial.converged or trial.condition > 1000:
                return None
            slopes.append(trial.slopes)
        return Answer(np.column_stack(slopes))

    def by_iteration(self) -> Answer:
        """For sparse columns. Steps from zero stay in the span of the rows, so give the shortest.

        Columns in very different units stall them, and then steps in equal units finish the fit.
        """
        spread, steps = self._spread[0], 1000 + 4 * min(self.X.shape)
        varies = np.sign(spread)
        unit, slopes = varies / np.sqrt(np.where(varies, spread, 1)), []
        for y in self.y.T:
            trial = self._iterate(y, unit, 10 * steps, self._iterate(y, varies, steps).slopes)
            if not trial.converged:
                raise BetahatError(
                    "The sparse columns are so nearly collinear that the fit did not converge. "
                    "Use fewer columns, or a ridge regression."
                )
            slopes.append(trial.slopes)
        return Answer(np.column_stack(slopes))
