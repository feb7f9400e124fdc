"""Least squares by iteration on the rows of a sparse matrix that is too wide for its moments."""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import pairwise
from math import hypot, sqrt
from operator import add
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._errors import BetahatError

_EPSILON = np.finfo(np.float64).eps
_LARGE = 1 << 17  # stored entries, from which Numba repays loading it


class _Trial(NamedTuple):
    slopes: Floats
    converged: bool
    condition: float


def sparse_origin(X: Any) -> Floats:
    """A value to measure each column of a CSR matrix from, without filling any in.

    A column with a zero in it is not far from zero, by its own spread. A full one may be.
    """
    rows, p = X.shape
    some = np.zeros((8, p))
    for dense, row in zip(some, np.arange(8) * (rows - 1) // 7, strict=True):
        entries = slice(X.indptr[row], X.indptr[row + 1])
        dense[X.indices[entries]] = X.data[entries]
    origin = some[0] * some.all(axis=0)
    return origin * (np.bincount(X.indices, minlength=p) == rows) if origin.any() else origin


def runs_of_rows(X: Any, most: float) -> list[slice]:
    """Runs of a CSR matrix's rows for the threads: 1, 2, 4 or 8, with about as many entries."""
    count = 1 << min(3, int(most / 2).bit_length())
    cuts = X.indptr.searchsorted((np.arange(count) * X.nnz // count).astype(X.indptr.dtype))
    return [slice(a, b) for a, b in pairwise([*cuts.tolist(), X.shape[0]])]


class SparseProblem:
    """A CSR matrix whose columns are centred and weighted as they are used, so it stays sparse."""

    def __init__(
        self,
        X: Any,
        y: Floats,
        weights: Floats | None,
        intercept: bool,
        parallel_map: Callable[..., Iterable[Any]] = map,
    ) -> None:
        """Weights are positive."""
        # About a row first, or the rounding of the means would pass for one more dimension.
        origin, X = sparse_origin(X) * intercept, X.astype(np.float64, copy=False)
        if origin.any():
            X = type(X)((X.data - origin[X.indices], X.indices, X.indptr), X.shape)
        self._X, self._map = X, parallel_map
        self._roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
        self._runs = runs_of_rows(X, sqrt(X.nnz / max(_LARGE, 16 * X.shape[1])))
        total = self._roots @ self._roots
        sums, self._squares = self._column_sums()
        self._offset = sums * (intercept / total)
        spread = self._squares - total * self._offset**2
        self._spread = np.where(spread > 100 * _EPSILON * self._squares, spread, 0)
        self.x_mean = origin + self._offset
        self.y_mean = np.average(y, axis=0, weights=weights) * intercept
        self._y = (y - self.y_mean).T * self._roots

    def _arrays(self, rows: slice) -> tuple[Any, ...]:
        X = self._X
        return X.indptr[rows.start : rows.stop + 1], X.indices, X.data, self._roots[rows]

    def _column_sums(self) -> Any:
        """Each column's weighted sum, and sum of squares."""
        if self._X.nnz < _LARGE:
            return self._roots**2 @ self._X, self._roots**2 @ self._X.power(2)
        from betahat._core.sparse_kernel import column_sums

        def part(rows: slice) -> Floats:
            out = np.zeros((self._X.shape[1], 2))
            column_sums(*self._arrays(rows), out)
            return out

        return reduce(add, self._map(part, self._runs)).T

    def _step(self, v: Floats, keep: float, u: Floats) -> tuple[Floats, float]:
        """With A the centred, weighted columns: `u = A v + keep * u`, and then A'u and u'u."""
        X, roots, mean = self._X, self._roots, self._offset @ v

        def part(rows: slice) -> Floats:
            out, own = np.zeros(len(v) + 2), u[rows]
            if X.nnz < _LARGE:  # and so there is one run
                own[:] = roots * (X @ v - mean) + keep * own
                out[:-2] = X.T @ (roots * own)
            else:
                from betahat._core.sparse_kernel import there_and_back

                there_and_back(*self._arrays(rows), v, mean, keep, own, out)
            out[-2:] = roots[rows] @ own, own @ own
            return out

        sums = reduce(add, self._map(part, self._runs))
        return sums[:-2] - self._offset * sums[-2], float(sums[-1])

    def _iterate(self, y: Floats, scale: Floats, steps: int, start: Floats | None = None) -> _Trial:
        """LSQR (Paige and Saunders) on the columns times `scale`; u is never normalised."""
        tolerance = 1e-15 if start is None else 1e-12
        start, u, target = np.zeros(len(scale)) if start is None else start, y.copy(), sqrt(y @ y)
        x, direction, v = (np.zeros(len(scale)) for _ in range(3))
        back, squares = self._step(-start, 1.0, u)
        beta = residual = sqrt(squares)
        cosine, sine, rho, norm, inverse = -1.0, 0.0, 1.0, 0.0, 0.0  # the last two are squared
        for _ in range(steps + 1):
            v = back * scale / (beta or 1) - beta * v
            alpha = sqrt(v @ v)
            is_exact = residual <= tolerance * (target + sqrt(norm * (x @ x)))
            if is_exact or alpha * abs(cosine) <= tolerance * sqrt(norm):
                return _Trial(start + x * scale, True, sqrt(norm * inverse))
            v /= alpha
            direction = v - (sine * alpha / rho) * direction
            back, squares = self._step(v * scale, -alpha / beta, u)
            beta, diagonal = sqrt(squares), -cosine * alpha
            rho = hypot(diagonal, beta)
            cosine, sine = diagonal / rho, beta / rho
            x += (cosine * residual / rho) * direction
            residual *= sine
            norm += alpha**2 + squares
            inverse += float(direction @ direction) / rho**2
        return _Trial(start + x * scale, False, sqrt(norm * inverse))

    def by_few_steps(self, steps: int) -> Floats | None:
        """The shortest slopes; None unless the columns are easy enough for 10 digits."""
        spread, squares = self._spread, self._squares
        sizes = spread[squares > 0]
        if not len(sizes) or (spread < 1e-3 * squares).any() or sizes.max() > 1e6 * sizes.min():
            return None
        slopes = []
        for y in self._y:
            trial = self._iterate(y, np.sign(spread), steps)
            if not trial.converged or trial.condition > 1000:
                return None
            slopes.append(trial.slopes)
        return np.column_stack(slopes)

    def by_iteration(self) -> Floats:
        """Steps from zero stay in the span of the rows, so give the shortest.

        Columns in very different units stall them, and then steps in equal units finish the fit.
        """
        spread, steps = self._spread, 1000 + 4 * min(self._X.shape)
        varies = np.sign(spread)
        unit, slopes = varies / np.sqrt(np.where(varies, spread, 1)), []
        for y in self._y:
            trial = self._iterate(y, unit, 10 * steps, self._iterate(y, varies, steps).slopes)
            if not trial.converged:
                raise BetahatError(
                    "The sparse columns are so nearly collinear that the fit did not converge. "
                    "Use fewer columns, or a ridge regression."
                )
            slopes.append(trial.slopes)
        return np.column_stack(slopes)
