"""Least squares on the rows themselves, for matrices too wide for their moments to be of use."""

from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._errors import BetahatError

_EPSILON = np.finfo(np.float64).eps


class Answer(NamedTuple):
    slopes: Floats  # p x m
    rank: int | None = None


class Centred:
    """The problem with its means taken out and its weights taken in. Sparse columns stay sparse."""

    def __init__(self, X: Any, y: Floats, weights: Floats | None, intercept: bool) -> None:
        weights = np.ones(len(y)) if weights is None else weights
        if not weights.all():
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        share = weights * (intercept / weights.sum())
        self.intercept, self.roots = intercept, np.sqrt(weights)
        self.x_mean, self.y_mean = share @ X, share @ y
        self.y = (y - self.y_mean) * self.roots[:, None]
        if isinstance(X, np.ndarray):
            # About a row first, or the rounding of the means would pass for one more dimension.
            X = np.subtract(X, X[0] * intercept, dtype=np.float64)
            X -= share @ X
            X *= self.roots[:, None]
        self.X = X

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

    def by_iteration(self) -> Answer:
        """For sparse columns. Steps from zero stay in the span of the rows, so give the shortest.

        Columns in very different units stall them, and then steps in equal units finish the fit.
        """
        from scipy.sparse.linalg import LinearOperator, lsqr

        X, roots, mean = self.X.astype(np.float64, copy=False), self.roots, self.x_mean
        squares, transposed = roots**2 @ X.multiply(X), X.T
        spread = squares - (roots @ roots) * mean**2
        varies = spread > 100 * _EPSILON * squares

        def operator(scale: Floats) -> Any:
            def backward(u: Floats) -> Floats:
                return (transposed @ (roots * u) - mean * (roots @ u)) * scale

            def forward(v: Floats) -> Floats:
                return (X @ (v * scale) - mean @ (v * scale)) * roots

            return LinearOperator(X.shape, forward, backward, dtype=np.float64)

        unit = varies / np.sqrt(np.where(varies, spread, 1))
        plain, scaled = operator(1.0 * varies), operator(unit)
        limit = 1000 + 4 * min(X.shape)
        slopes = []
        for y in self.y.T:
            first = lsqr(plain, y, atol=1e-14, btol=1e-14, conlim=0, iter_lim=limit)[0]
            start = np.divide(first, unit, np.zeros(len(unit)), where=varies)
            last, stop, *_ = lsqr(
                scaled, y, atol=1e-12, btol=1e-12, conlim=0, iter_lim=10 * limit, x0=start
            )
            if stop == 7:
                raise BetahatError(
                    "The sparse columns are so nearly collinear that the fit did not converge. "
                    "Use fewer columns, or a ridge regression."
                )
            slopes.append(last * unit)
        return Answer(np.column_stack(slopes))
