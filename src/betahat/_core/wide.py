"""Least squares on the rows themselves, for arrays too wide for their moments to be of use."""

from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._core.solver import ROUNDINGS

_ARITHMETIC = 1e-14  # what centring and the SVD may add to a column, relative to its spread


class Answer(NamedTuple):
    slopes: Floats  # p x m
    rank: int | None = None


class Centred:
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

    def by_singular_values(self, rounding: Floats) -> Answer:
        """The shortest best fit. The rank is judged with each column in units of its rounding."""
        from scipy.linalg import qr, solve_triangular

        spread = np.linalg.norm(self.X, axis=0)
        size = np.hypot(spread, self.x_mean * np.linalg.norm(self.roots))
        input_error = ROUNDINGS * rounding * size + _ARITHMETIC * spread
        varying = np.flatnonzero(spread > input_error)
        varying = varying[np.argsort(-spread[varying])]  # QR is stable with large rows first.
        X, slopes = self.X[:, varying], np.zeros((len(size), self.y.shape[1]))
        left, values, _ = np.linalg.svd(X / input_error[varying], full_matrices=False)
        if rank := int(np.count_nonzero(values > np.sqrt(len(varying)))):
            q, r, order = qr(X.T @ left[:, :rank], mode="economic", pivoting=True)
            slopes[varying] = q @ solve_triangular(r, left[:, order].T @ self.y, trans="T")
        return Answer(slopes, rank)

    def non_negative(self) -> Answer:
        from scipy.optimize import nnls

        size = np.linalg.norm(self.X, axis=0)
        size[size == 0] = 1
        slopes = [nnls(self.X / size, y, maxiter=30 * len(size))[0] / size for y in self.y.T]
        return Answer(np.column_stack(slopes))
