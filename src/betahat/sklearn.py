"""Replacements for scikit-learn's least-squares, ridge, lasso and elastic-net estimators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

try:
    from scipy.sparse import issparse
    from sklearn import linear_model
    from sklearn.model_selection import check_cv
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("This needs scikit-learn: pip install 'betahat[sklearn]'.") from error

from betahat import _limits
from betahat._core.dd import Floats
from betahat._core.solving import minimum_norm
from betahat._core.summary import SMALLEST
from betahat._design.blocks import block_of, in_common_blocks
from betahat._design.statistics import merge_statistics
from betahat._errors import BetahatError
from betahat._estimators.matrix import MOST_WIDE_COLUMNS, Matrix, solve_moments
from betahat._estimators.matrix_input import (
    ROUNDING_OF,
    MatrixColumns,
    column_names,
    column_rounding,
)
from betahat._estimators.matrix_penalised import Target, held_out, leave_one_out, targets
from betahat._fit import result
from betahat._inference.covariance import FittedBlock
from betahat._inference.model import LinearModel
from betahat._inference.passes import with_measured_sse
from betahat._models.folded import Split
from betahat._models.ols import solve_model
from betahat._sources.frames.tables import is_a
from betahat._store import State, from_document, old_pickles, to_document

__all__ = ["ElasticNet", "ElasticNetCV", "Lasso", "LassoCV", "LinearRegression", "Ridge", "RidgeCV"]

old_pickles.register_names()  # A pickle names this module before any other.


class LinearRegression(linear_model.LinearRegression):  # type: ignore[misc]
    """Ordinary least squares, with the interface of `sklearn.linear_model.LinearRegression`.

    The units of a column never decide whether it counts, the arithmetic is at least float64, and
    `partial_fit` gives the same answer as one `fit` of all the rows.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to add an intercept.
    positive : bool, default=False
        Whether the slopes must be 0 or more. It needs dense input.
    copy_X, tol, n_jobs
        Accepted and not used: X is never changed, the rank follows from the rounding of the inputs,
        and ``BETAHAT_THREADS`` sets the threads.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The slopes; where columns are collinear, those with the least norm.
    intercept_ : float or ndarray of shape (n_targets,)
    rank_ : int
    singular_ : ndarray
        The singular values of the centred, weighted X.
    result_ : Fit or MultiFit
        The same rows as a betahat fit, with standard errors, tests and diagnostics.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from betahat.sklearn import LinearRegression
    >>> model = LinearRegression().fit([[1], [2], [3], [4]], [2.0, 4.5, 5.5, 8.0])
    >>> model.coef_.round(2), round(model.result_.se["x1"], 3)
    (array([1.9]), 0.212)
    """

    coef_: Floats
    # One for each block of targets. After a fit from wide rows, they are solved on first use.
    _models: Sequence[LinearModel] = ()
    _rows: Matrix | None = None  # They are kept after `fit` alone.

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit y on the columns of X, forgetting any earlier rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), default=None
            Proportional to 1 / variance.
        """
        return self._learn(X, y, sample_weight, earlier=(), whole=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to the fit. Its parameters are those of `fit`."""
        earlier = self._solved() if "coef_" in vars(self) else ()
        return self._learn(X, y, sample_weight, earlier, whole=False)

    def _learn(
        self, X: Any, y: Any, sample_weight: Any, earlier: Sequence[LinearModel], whole: bool
    ) -> Self:
        rows, dimensions = _validated(self, X, y, sample_weight, reset=not earlier)
        models, solved = list[LinearModel](), None
        if whole and rows.is_wide:
            rows = rows.copy()  # Their moments wait until they are needed, and X may change.
            solved = rows.solve_wide(self.positive)
        if solved is None:
            summed = rows.statistics(earlier[0].statistics.rows if earlier else 0)
            if earlier:
                design = rows.columns.after(earlier[0].design.whole).design()
                # The new rows' columns may have other names, so they are matched by position.
                renamed = [(block_of(design, own.response_set), more) for own, more in summed]
                held = [(model.design, model.statistics) for model in earlier]
                blocks, dimensions = in_common_blocks(design, [held, renamed]), self.coef_.ndim
                summed = [(own, merge_statistics(own, *pair)) for own, pair in blocks]
            models = [solve_model(*block) for block in summed]
            solved = solve_moments(models, self.positive)
        (slopes, rank), intercepts = solved
        for stale in "_result", "rank_":
            self.__dict__.pop(stale, None)
        self._models, self._rows = models, rows if whole else None
        self.coef_ = slopes[:, 0] if dimensions == 1 else slopes.T
        self.intercept_ = intercepts[0 if dimensions == 1 else ...] if self.fit_intercept else 0.0
        if rank is not None:
            self.rank_ = rank
        return self

    def _solved(self) -> Sequence[LinearModel]:
        check_is_fitted(self, "coef_")
        if not self._models:
            if self._rows is None:
                raise _Unavailable(
                    "This estimator was too wide to summarise when it was fitted, and a pickle "
                    "holds no rows. Fit it again."
                )
            try:
                self._models = [solve_model(*block) for block in self._rows.statistics()]
            except BetahatError as error:
                raise _Unavailable(str(error)) from None
        return self._models

    @property
    def result_(self) -> Any:
        """The fit as a `Fit`, or a `MultiFit` if y had two dimensions."""
        if "_result" not in vars(self):
            models = self._solved()
            if self.positive and any((model.solution.slopes.hi < 0).any() for model in models):
                raise _Unavailable(
                    "positive=True holds a slope at 0, so the usual errors and tests do not apply. "
                    "Fit with positive=False to get them."
                )
            with suppress(BetahatError):  # If X has changed since the fit, its moments still hold.
                models = with_measured_sse(models, self._rows) if self._rows else models
            self._result = result(list(map(FittedBlock, models)), self._rows, self.coef_.ndim == 2)
        return self._result

    @property
    def singular_(self) -> Floats:
        if not self._models and self._rows is not None and not self._rows.is_sparse:
            return np.linalg.svdvals(self._rows.centred().X)
        model = self._solved()[0]
        values = np.linalg.svdvals(minimum_norm.cholesky_factor(model.cross, model.solution))
        return np.pad(values, (0, min(model.statistics.rows_read, model.p) - len(values)))

    def __dir__(self) -> list[str]:
        # A notebook shows every attribute listed here, and for wide data these two are slow.
        slow = () if self._models else ("result_", "singular_")
        return [name for name in super().__dir__() if name not in slow]

    def __getstate__(self) -> dict[str, Any]:
        """The public attributes, and the moments as the document that a model file holds."""
        if self._rows and self.n_features_in_ <= MOST_WIDE_COLUMNS:
            with suppress(_Unavailable):
                self._solved()
        state = dict(super().__getstate__())
        for name in "_result", "_rows", "_models":
            state.pop(name, None)
        if blocks := tuple(map(FittedBlock, self._models)):
            shown = tuple(range(len(blocks[0].model.design.whole.targets)))
            state["_document"] = to_document(State(blocks, shown, len(shown) > 1))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if document := state.pop("_document", None):
            self._models = [
                b.model for b in from_document(document, "The pickled estimator").blocks
            ]
        elif old := old_pickles.take_moments(state):
            columns, statistics = old
            self._models = [solve_model(MatrixColumns(*columns).design(), statistics)]
        super().__setstate__(state)


def _are_penalties(values: Any) -> bool:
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
            rows, dimensions = _validated(self, X, y, sample_weight)
            is_wide = rows.X.shape[1] > np.clip(rows.rows, MOST_WIDE_COLUMNS, _limits.WIDE_COLUMNS)
            if not is_wide and self._fit_rows(rows, dimensions):
                return self
        super().fit(X, y, sample_weight, **params)  # type: ignore[misc]
        return self

    def _set(self, solved: Sequence[tuple[Floats, float]], dimensions: int = 1) -> bool:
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
        solved = [own.solve(self.alpha / own.weight, 0) for own in targets(rows)]
        return self._set(solved, dimensions)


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
        return self._set(solved, dimensions)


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
        errors = []
        for split in splits:
            paths = map(target.net(split.training).path, grids, ratios)
            errors.append([split.sse(slopes) / split.held_out.weight.hi for slopes in paths])
        ratio, step = np.unravel_index(np.mean(errors, axis=0).argmin(), grids.shape)
        self.mse_path_ = np.moveaxis(np.array(errors), 0, 2).squeeze()
        self.alphas_ = grids if is_count and len(ratios) > 1 else grids[0]
        self.alpha_, self.n_iter_, self.dual_gap_ = float(grids[ratio, step]), 1, 0.0
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[ratio]
        return self._set([target.solve(self.alpha_, float(ratios[ratio]))])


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
                each.append(r2 * (1 if split.nobs > 1 else np.nan))
            scores = np.mean(each, axis=0)
        self.alpha_, self.best_score_ = float(alphas[scores.argmax()]), float(scores.max())
        return self._set([target.solve(self.alpha_ / target.weight, 0)])


def _validated(
    estimator: Any, X: Any, y: Any, sample_weight: Any, reset: bool = True
) -> tuple[Matrix, int]:
    """The rows, after scikit-learn's own checks, and the number of dimensions of y."""
    for name in "fit_intercept", "positive":
        if not isinstance(value := getattr(estimator, name, False), bool | np.bool_):
            raise BetahatError(f"The {name!r} parameter must be True or False, not {value!r}.")
    sparse = False if getattr(estimator, "positive", False) else ["csr"]
    array, target = validate_data(
        estimator, X, y, reset=reset, accept_sparse=sparse, multi_output=True
    )
    array = _numbers(array, "X")
    if not isinstance(array, np.ndarray) and not array.has_canonical_format:
        array = array.copy()
        array.sum_duplicates()
    target = _numbers(target.toarray() if hasattr(target, "toarray") else target, "y")
    responses = target.reshape(len(target), -1)
    weights = None if sample_weight is None else _weights(sample_weight, len(target))
    if reset and weights is not None and not weights.any():
        raise BetahatError("Every sample weight is zero, so there are no rows to fit.")
    columns = MatrixColumns(
        tuple(getattr(estimator, "feature_names_in_", ())) or None,
        column_names(y),
        column_rounding(array, X),
        column_rounding(responses, y),
        weights is not None,
        bool(estimator.fit_intercept),
    )
    index = X.index if is_a(X, "pandas", "DataFrame") else None
    return Matrix(array, responses, weights, columns, index), target.ndim


def _numbers(array: Any, name: str) -> Any:
    """The array as it is, or in float64 if the kernels cannot read its type."""
    if array.dtype in ROUNDING_OF:
        return array
    return check_array(array, ["csr"], dtype=np.float64, ensure_2d=False, input_name=name)


def _weights(given: Any, rows: int) -> Floats:
    weights: Floats = check_array(
        np.full(rows, given) if np.isscalar(given) else given,
        dtype=np.float64,
        ensure_2d=False,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (rows,):
        raise BetahatError(f"sample_weight has the shape {weights.shape}, but needs ({rows},).")
    # Negligible weights, such as a kernel's tails, count as 0.
    if weights.min() < SMALLEST and weights.max() > SMALLEST**0.5:
        return np.where(weights < SMALLEST, 0.0, weights)
    return weights


class _Unavailable(BetahatError, AttributeError):
    """A refusal that `hasattr` takes for absence."""
