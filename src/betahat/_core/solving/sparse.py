"""Sparse matrices: their moments, and LSQR for those that are too wide for moments."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from betahat._core import tolerances
from betahat._core.dd import DD, Floats, bands
from betahat._core.moments import CentredMoments
from betahat._core.summary import LARGEST, SMALLEST
from betahat._errors import BetahatError
from betahat._kernels import kernels

_BAND_ENTRIES = 1 << 19  # the least number of stored entries that is worth a thread


class _LsqrResult(NamedTuple):
    slopes: Floats
    converged: bool
    condition: float


def _origin(X: Any) -> Floats:
    """A value to measure each column of a CSR matrix from, without filling any in.

    Only a column without zeros can have a mean that is far from 0 beside its standard deviation.
    Such a column is measured from its first value, and the others from 0.
    """
    is_full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    return X[:1].toarray()[0].astype(np.float64) * is_full


def _is_moderate(values: Floats) -> bool:
    """Whether the values are so far within the limits that weighting cannot take them beyond."""
    sizes = np.abs(values)
    return bool(((sizes < LARGEST**0.5) & ((sizes > SMALLEST**0.5) | (sizes == 0))).all())


def sparse_moments(
    X: Any, y: Floats, weights: Floats | None, parallel_map: Callable[..., Iterable[Any]]
) -> CentredMoments | None:
    """The moments of the columns of X and then y; None if any value may have to be refused.

    X is canonical CSR, and weights are positive.
    """
    from scipy.sparse import csr_array, hstack

    weights = np.ones(len(y)) if weights is None else np.ascontiguousarray(weights, np.float64)
    if not all(map(_is_moderate, (X.data.astype(np.float64, copy=False), y, weights))):
        return None
    # Only stored entries are shifted, so a response with a zero in it is measured from zero too.
    shift = np.concatenate([[0.0], _origin(X), y[0] * y.all(axis=0)])
    cells = len(shift) * (len(shift) + 1) // 2

    def products(rows: slice) -> DD:
        ones, sums = np.ones((len(y[rows]), 1)), np.zeros((cells, 2))
        z = hstack([csr_array(ones), X[rows], csr_array(y[rows])], "csr", np.float64)
        entries = z.indptr.astype(np.int64), z.indices.astype(np.int32, copy=False), z.data
        kernels("sparse").exact_products(*entries, weights[rows], shift, sums)
        return DD(*sums.T)

    # Each band has a triangle of its own to add up, so it must have more entries than that.
    runs = bands(len(y), X.nnz // len(y) + 1 + y.shape[1], max(_BAND_ENTRIES, 4 * cells))
    triangle, index = reduce(add, parallel_map(products, runs)), np.arange(len(shift))
    # Entry (i, j) of a lower triangle that is stored by rows is at i (i + 1) / 2 + j.
    places = index.cumsum()[:, None] + index
    return CentredMoments.from_products(triangle[np.maximum(places, places.T)], shift[1:])


class SparseProblem:
    """A CSR matrix whose columns are centred and weighted as they are used, so it stays sparse."""

    def __init__(self, X: Any, y: Floats, weights: Floats | None, intercept: bool) -> None:
        """Weights are positive."""
        # Measuring from a row first keeps the means' rounding from passing for a further dimension.
        origin, X = _origin(X) * intercept, X.astype(np.float64, copy=False)
        if origin.any():
            X = type(X)((X.data - origin[X.indices], X.indices, X.indptr), X.shape)
        weights = np.ones(len(y)) if weights is None else weights
        self._X, self._roots, total = X, np.sqrt(weights), weights.sum()
        self._offset, self._squares = weights @ X * (intercept / total), weights @ X.power(2)
        spread = self._squares - total * self._offset**2
        varies = spread > tolerances.SPARSE_CONSTANT_SHARE * self._squares
        self._spread = np.where(varies, spread, 0)  # each column's centred sum of squares
        self.x_mean = origin + self._offset
        self.y_mean = np.average(y, axis=0, weights=weights) * intercept
        self._y = (y - self.y_mean).T * self._roots

    def _iterate(
        self, y: Floats, scale: Floats, steps: int, start: Floats | None = None
    ) -> _LsqrResult:
        """LSQR (Paige and Saunders) on the centred, weighted columns times `scale`."""
        from scipy.sparse.linalg import LinearOperator, lsqr

        X, transposed, roots, offset = self._X, self._X.T, self._roots, self._offset
        columns = LinearOperator(
            X.shape,
            matvec=lambda v: roots * (X @ (scale * v) - offset @ (scale * v)),
            rmatvec=lambda u: scale * (transposed @ (roots * u) - offset * (roots @ u)),
            dtype=np.float64,
        )
        tolerance = tolerances.LSQR_TOLERANCE if start is None else tolerances.LSQR_FINISH_TOLERANCE
        x0 = None if start is None else start / np.where(scale, scale, 1)
        x, reason, *_, condition = lsqr(
            columns, y, atol=tolerance, btol=tolerance, conlim=0, iter_lim=steps, x0=x0
        )[:7]
        # Reason 6 is a condition number beyond float64, and 7 is the limit on the steps.
        return _LsqrResult(x * scale, reason < 6, condition)

    def by_few_steps(self, steps: int) -> Floats | None:
        """The minimum-norm slopes; None unless so few steps give them to 10 digits."""
        spread, squares, most = self._spread, self._squares, tolerances.MOST_LSQR_CONDITION
        sizes = spread[squares > 0]
        # LSQR's estimate of the condition number would miss a column that is too small to move it.
        if not len(sizes) or (most * spread < squares).any() or sizes.max() > most**2 * sizes.min():
            return None
        slopes = []
        for y in self._y:
            run = self._iterate(y, np.sign(spread), steps)
            if not run.converged or run.condition > most:
                return None
            slopes.append(run.slopes)
        return np.column_stack(slopes)

    def by_iteration(self) -> Floats:
        """The best slopes, however many steps they take.

        Steps from zero stay in the span of the rows, so they lead to the minimum-norm answer. If
        columns in very different units stall them, steps on standardised columns finish the fit.
        """
        spread, steps = self._spread, 1000 + 4 * min(self._X.shape)
        varies = np.sign(spread)
        unit, slopes = varies / np.sqrt(np.where(varies, spread, 1)), []
        for y in self._y:
            run = self._iterate(y, unit, 10 * steps, self._iterate(y, varies, steps).slopes)
            if not run.converged:
                raise BetahatError(
                    "The sparse columns are so nearly collinear that the fit did not converge. "
                    "Use fewer columns, or a ridge regression."
                )
            slopes.append(run.slopes)
        return np.column_stack(slopes)
