"""Least squares on the rows themselves, for arrays too wide for their moments to be of use."""

from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._core.tolerances import LEAST_GRAM_RECIPROCAL_CONDITION, ROUNDINGS, SVD_ERROR


class Slopes(NamedTuple):
    values: Floats  # p x m
    rank: int | None = None  # None if the method does not find it


class WideProblem:
    """A dense problem with its means taken out and its weights, which are positive, taken in."""

    def __init__(self, X: Any, y: Floats, weights: Floats | None, intercept: bool) -> None:
        weights = np.ones(len(y)) if weights is None else weights
        share = weights * (intercept / weights.sum())
        self.intercept, self.roots = intercept, np.sqrt(weights)
        self.y_mean = share @ y
        self.y = (y - self.y_mean) * self.roots[:, None]
        # Measuring from a row first keeps the means' rounding from passing for a further dimension.
        origin = X[0] * intercept
        X = np.subtract(X, origin, dtype=np.float64)
        X -= (offset := share @ X)
        X *= self.roots[:, None]
        self.X, self.x_mean = X, origin + offset

    def by_cholesky(self) -> Slopes | None:
        """The minimum-norm exact fit, X'(X X')^-1 y, with one step of iterative refinement.

        The result is None unless the rows are clearly independent.
        """
        from scipy.linalg.lapack import dpocon, dpotrf, dpotrs

        X, gram = self.X, self.X @ self.X.T
        if self.intercept:
            # Centring makes X X' singular along the roots of the weights. Since y has no part in
            # that direction, giving it the average eigenvalue does not change the answer.
            direction = self.roots / np.linalg.norm(self.roots)
            gram += np.outer(direction, direction * (gram.trace() / len(X)))
        factor, failed = dpotrf(gram)
        norm = np.linalg.norm(gram, 1)
        if failed or not dpocon(factor, norm)[0] > LEAST_GRAM_RECIPROCAL_CONDITION:
            return None
        slopes = X.T @ dpotrs(factor, self.y)[0]
        slopes += X.T @ dpotrs(factor, self.y - X @ slopes)[0]
        return Slopes(slopes, len(X) - self.intercept)

    def by_singular_values(self, rounding: Floats) -> Slopes:
        """The minimum-norm fit, with the rank judged by the rounding of each column.

        In units of its rounding, each of p columns has an error of norm 1 at most, so only singular
        values above sqrt(p) are real. With U their left vectors, U'X b = U'y is then solved for the
        least norm in the original units, by a QR factorisation of X'U.
        """
        from scipy.linalg import qr, solve_triangular

        spread = np.linalg.norm(self.X, axis=0)
        size = np.hypot(spread, self.x_mean * np.linalg.norm(self.roots))
        input_error = ROUNDINGS * rounding * size + SVD_ERROR * spread
        varying = np.flatnonzero(spread > input_error)
        varying = varying[np.argsort(-spread[varying])]  # QR is stable with large rows first.
        X, slopes = self.X[:, varying], np.zeros((len(size), self.y.shape[1]))
        left, values, _ = np.linalg.svd(X / input_error[varying], full_matrices=False)
        if rank := int(np.count_nonzero(values > np.sqrt(len(varying)))):
            q, r, order = qr(X.T @ left[:, :rank], mode="economic", pivoting=True)
            slopes[varying] = q @ solve_triangular(r, left[:, order].T @ self.y, trans="T")
        return Slopes(slopes, rank)

    def non_negative(self) -> Slopes:
        """The best slopes that are all 0 or more, by Lawson and Hanson's NNLS."""
        from scipy.optimize import nnls

        size = np.linalg.norm(self.X, axis=0)
        size[size == 0] = 1
        slopes = [nnls(self.X / size, y, maxiter=30 * len(size))[0] / size for y in self.y.T]
        return Slopes(np.column_stack(slopes))
