"""Ridge, the lasso and the elastic net, with scikit-learn's interface.

Pickles name this module, so its classes must not move.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import linear_model
from sklearn.model_selection import check_cv

from betahat import _limits
from betahat._core.dd import Floats
from betahat._estimators.matrix import MOST_WIDE_COLUMNS, Matrix
from betahat._estimators.matrix_penalised import Target, held_out, leave_one_out, targets
from betahat._models.folded import Split
from betahat.sklearn._checks import validated


def _are_penalties(values: Any) -> bool:
    """Whether this is a number, or a list of them, that is positive and finite."""
    array = np.asarray(values)
    is_numeric = array.dtype.kind in "fi" and array.ndim < 2 and array.size > 0
    return bool(is_numeric and ((array > 0) & (array < np.inf)).all())


def _are_ratios(values: Any) -> bool:
    return _are_penalties(values) and np.max(values) <= 1


class _FromMoments:
    """Fits from the moments, and hands to scikit-learn's own class whatever they do not suit.

    That includes parameters which are not valid, so that their errors are scikit-learn's too.
    """

    fit_intercept: bool

    def _fit_rows(self, rows: Matrix, dimensions: int) -> bool:
        """Set the fitted attributes, or return False."""
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, sample_weight: Any, **params: Any) -> Self:
        if not (params or issparse(X) or getattr(self, "positive", False)):
            rows, dimensions = validated(self, X, y, sample_weight)
            is_wide = rows.X.shape[1] > np.clip(rows.rows, MOST_WIDE_COLUMNS, _limits.WIDE_COLUMNS)
            if not is_wide and self._fit_rows(rows, dimensions):
                return self
        super().fit(X, y, sample_weight, **params)  # type: ignore[misc]
        return self

    def _set_coefficients(
        self, solved: Sequence[tuple[Floats, float]], dimensions: int = 1
    ) -> bool:
        slopes, intercepts = map(np.array, zip(*solved, strict=True))
        self.coef_ = slopes if len(solved) > 1 else slopes[0]
        self.intercept_ = intercepts if dimensions == 2 and self.fit_intercept else intercepts[0]
        return True


class Ridge(_FromMoments, linear_model.Ridge):  # type: ignore[misc]
    """`sklearn.linear_model.Ridge`, solved from the moments in float64 or better.

    Sparse or very wide input, `positive=True`, and an `alpha` that is 0 or an array are left to
    that class. Otherwise `solver`, `tol` and `max_iter` are not used.

    Examples
    --------
    >>> from betahat.sklearn import Ridge
    >>> Ridge(alpha=5).fit([[1], [2], [3], [4]], [2, 4, 6, 8]).coef_.round(6)
    array([1.])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit y on the columns of X."""
        return self._fit(X, y, sample_weight)

    def _fit_rows(self, rows: Matrix, dimensions: int) -> bool:
        if np.ndim(self.alpha) or not _are_penalties(self.alpha):
            return False
        self.n_iter_, self.solver_ = np.ones(rows.y.shape[1], int), "cholesky"
        # scikit-learn's ridge weighs alpha against the SSE, and not against SSE / n.
        solved = [own.solve(self.alpha / own.weight, 0) for own in targets(rows)]
        return self._set_coefficients(solved, dimensions)


class _Net(_FromMoments):
    alpha: float
    l1_ratio: float
    n_iter_: Any
    dual_gap_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit y on the columns of X, which are always checked."""
        return self._fit(X, y, sample_weight)

    def _fit_rows(self, rows: Matrix, dimensions: int) -> bool:
        are_numbers = isinstance(self.alpha, Real) and isinstance(self.l1_ratio, Real)
        if not (are_numbers and _are_penalties(self.alpha) and 0 <= self.l1_ratio <= 1):
            return False
        solved = [own.solve(self.alpha, self.l1_ratio) for own in targets(rows)]
        m = len(solved)
        self.n_iter_, self.dual_gap_ = ([1] * m, np.zeros(m)) if m > 1 else (1, 0.0)
        return self._set_coefficients(solved, dimensions)


class ElasticNet(_Net, linear_model.ElasticNet):  # type: ignore[misc]
    """`sklearn.linear_model.ElasticNet`, solved from the moments to the optimality conditions.

    So `tol`, `max_iter`, `selection`, `precompute` and `warm_start` are not used, `n_iter_` is 1
    and `dual_gap_` is 0. Sparse or very wide input, `positive=True` and `alpha=0` are left to that
    class. Very wide means over 2,000 columns, or over 300 and more than the rows.
    """


class Lasso(_Net, linear_model.Lasso):  # type: ignore[misc]
    """`sklearn.linear_model.Lasso`, solved as `ElasticNet` is here.

    Examples
    --------
    >>> from betahat.sklearn import Lasso
    >>> Lasso(alpha=1.25).fit([[1, 0], [2, 1], [3, 1], [4, 0]], [2, 4, 6, 8]).coef_.round(6)
    array([1., 0.])
    """


class _Tuned(_FromMoments):
    alphas: Any
    cv: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty by cross-validation, and then fit all the rows with it."""
        return self._fit(X, y, sample_weight, **params)

    def _held_out(self, rows: Matrix) -> tuple[Target, Iterator[Split]]:
        return held_out(rows, list(check_cv(self.cv).split(rows.X, rows.y[:, 0])))


class _TunedNet(_Tuned):
    eps: float

    def _fit_rows(self, rows: Matrix, dimensions: int) -> bool:
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0))
        is_count = isinstance(self.alphas, Integral)
        is_grid = _are_penalties(self.alphas) and (is_count or np.ndim(self.alphas) == 1)
        if dimensions == 2 or not (is_grid and _are_ratios(ratios) and _are_ratios(self.eps)):
            return False
        target, splits = self._held_out(rows)
        if not is_count:
            grids = np.tile(np.sort(self.alphas)[::-1], (len(ratios), 1))
        elif largest := target.net().largest_penalty:
            grids = np.outer(largest / ratios, np.geomspace(1, self.eps, self.alphas))
        else:  # No column is related to the response at all.
            grids = np.full((len(ratios), self.alphas), np.finfo(float).resolution)
        errors = []  # The mean squared errors, folds x ratios x penalties.
        for split in splits:
            paths = map(target.net(split.training).path, grids, ratios)
            errors.append([split.sse(slopes) / split.held_out.weight.hi for slopes in paths])
        ratio, step = np.unravel_index(np.mean(errors, axis=0).argmin(), grids.shape)
        self.mse_path_ = np.moveaxis(np.array(errors), 0, 2).squeeze()
        self.alphas_ = grids if is_count and len(ratios) > 1 else grids[0]
        self.alpha_, self.n_iter_, self.dual_gap_ = float(grids[ratio, step]), 1, 0.0
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[ratio]
        return self._set_coefficients([target.solve(self.alpha_, float(ratios[ratio]))])


class ElasticNetCV(_TunedNet, linear_model.ElasticNetCV):  # type: ignore[misc]
    """`sklearn.linear_model.ElasticNetCV`, with the same grid and folds, from each fold's moments.

    What `ElasticNet` leaves to scikit-learn is left here too, as are routed parameters.
    """


class LassoCV(_TunedNet, linear_model.LassoCV):  # type: ignore[misc]
    """`sklearn.linear_model.LassoCV`, solved as `ElasticNetCV` is here."""


class RidgeCV(_Tuned, linear_model.RidgeCV):  # type: ignore[misc]
    """`sklearn.linear_model.RidgeCV`, from the moments; leaving one out reads the rows again.

    Left to that class are `scoring`, `store_cv_results`, `alpha_per_target`, two-dimensional y,
    sparse or very wide input, and leaving one out where rows are few or X is nearly singular.
    """

    def _fit_rows(self, rows: Matrix, dimensions: int) -> bool:
        is_special = self.scoring or self.store_cv_results or self.alpha_per_target
        if is_special or dimensions == 2 or not _are_penalties(self.alphas):
            return False
        alphas = np.array(self.alphas, float, ndmin=1)
        if self.cv is None:
            [target] = targets(rows)
            errors = None if rows.is_wide else leave_one_out(rows, target, alphas)
            if errors is None:
                return False
            scores = -errors
        else:
            (target, splits), each = self._held_out(rows), []
            for split in splits:
                slopes = target.net(split.training).path(alphas / split.training.weight.hi, 0)
                sse, total = split.sse(slopes), split.held_out.cross.hi[-1, -1]
                # As in `r2_score`, a constant y scores 1 or 0, and a single row has no score.
                r2 = 1 - sse / total if total else sse == 0
                each.append(r2 if split.nobs > 1 else np.full(len(alphas), np.nan))
            scores = np.mean(each, axis=0)
        self.alpha_, self.best_score_ = float(alphas[scores.argmax()]), float(scores.max())
        return self._set_coefficients([target.solve(self.alpha_ / target.weight, 0)])
