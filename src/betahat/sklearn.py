"""A replacement for scikit-learn's `LinearRegression`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Self

import numpy as np

try:
    from sklearn import linear_model
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("This needs scikit-learn: pip install 'betahat[sklearn]'.") from error

from betahat._core import minimum_norm
from betahat._core.dd import Floats
from betahat._core.summary import SMALLEST
from betahat._design.statistics import SufficientStatistics, merge_statistics
from betahat._errors import BetahatError
from betahat._estimators.matrix import (
    MOST_WIDE_COLUMNS,
    Layout,
    Matrix,
    design_of,
    solve_moments,
    times,
)
from betahat._estimators.matrix_input import TYPES, column_names, column_types, plain_numbers
from betahat._fit import result
from betahat._inference.covariance import Covariance
from betahat._inference.model import LinearModel
from betahat._inference.passes import with_measured_sse
from betahat._models.ols import solve_model
from betahat._sources.frames.tables import is_a
from betahat._store.old_pickles import register_old_names

__all__ = ["LinearRegression"]

register_old_names()  # a pickle names this module first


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
    _tally: SufficientStatistics | None
    _rows: Matrix | None
    _layout: Layout

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit y on the columns of X, forgetting any earlier rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), default=None
            Proportional to 1 / variance.
        """
        return self._learn(X, y, sample_weight, earlier=None, whole=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to the fit. Its parameters are those of `fit`."""
        earlier = self._summed() if "coef_" in vars(self) else None
        return self._learn(X, y, sample_weight, earlier, whole=False)

    def _learn(
        self, X: Any, y: Any, sample_weight: Any, earlier: SufficientStatistics | None, whole: bool
    ) -> Self:
        # scikit-learn's checks take longer than the fit, so they run only if something is amiss.
        are_bools = type(self.fit_intercept) is type(self.positive) is type(self.copy_X) is bool
        if not are_bools or self.n_jobs is not None or getattr(self, "tol", 1e-6) != 1e-6:
            self._validate_params()
        reset = earlier is None
        if (quick := self._unchecked(X, y, sample_weight, reset)) is not None:
            try:
                return self._solve(*quick, earlier, whole)
            except BetahatError:
                self._checked(X, y, sample_weight, reset)  # to refuse in scikit-learn's words
                raise
        return self._solve(*self._checked(X, y, sample_weight, reset), earlier, whole)

    def _unchecked(
        self, X: Any, y: Any, sample_weight: Any, reset: bool
    ) -> tuple[Matrix, int] | None:
        array, target, names = plain_numbers(X, (2,)), plain_numbers(y, (1, 2)), column_names(X)
        if array is None or target is None or len(array) != len(target):
            return None
        weights = None if sample_weight is None else plain_numbers(sample_weight, (1,))
        if sample_weight is not None and (weights is None or len(weights) != len(target)):
            return None
        has_plain_names = (names is not None or array is X) if reset else self._matches(X, array)
        if not has_plain_names:
            return None
        return self._matrix(X, y, array, target, weights, names), target.ndim

    def _checked(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> tuple[Matrix, int]:
        sparse = False if self.positive else ["csr"]
        array, target = validate_data(
            self, X, y, reset=reset, accept_sparse=sparse, y_numeric=True, multi_output=True
        )
        if sample_weight is not None:
            is_idle = not reset and not np.any(sample_weight)  # a batch that adds nothing
            checked = np.add(sample_weight, 1) if is_idle else sample_weight
            sample_weight = (not is_idle) * _check_sample_weight(
                checked, array, dtype=np.float64, ensure_non_negative=True
            )
        if not isinstance(array, np.ndarray) and not array.has_canonical_format:
            array = array.copy()
            array.sum_duplicates()
        target = target.toarray() if hasattr(target, "toarray") else target
        array, target = (a if a.dtype in TYPES else a.astype(np.float64) for a in (array, target))
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        return self._matrix(X, y, array, target, sample_weight, names), target.ndim

    def _matrix(self, X: Any, y: Any, array: Any, target: Any, weights: Any, names: Any) -> Matrix:
        target = target.reshape(len(target), -1)
        types = column_types(array, X), column_types(target, y)
        layout = Layout(
            names, column_names(y), *types, weights is not None, bool(self.fit_intercept)
        )
        if weights is not None:
            weights = weights.astype(np.float64, copy=False)
            # Negligible weights, such as a kernel's tails, count as 0.
            if weights.min() < SMALLEST and weights.max() > SMALLEST**0.5:
                weights = np.where((weights > 0) & (weights < SMALLEST), 0.0, weights)
        return Matrix(
            array, target, weights, layout, X.index if is_a(X, "pandas", "DataFrame") else None
        )

    def _matches(self, X: Any, array: Any) -> bool:
        """Whether these are plainly the columns that were fitted."""
        known = getattr(self, "feature_names_in_", None)
        same = array is X if known is None else column_names(X) == tuple(known)
        return same and array.shape[1] == getattr(self, "n_features_in_", None)

    def _solve(
        self, rows: Matrix, dimensions: int, earlier: SufficientStatistics | None, whole: bool
    ) -> Self:
        layout, statistics, solved = rows.layout, None, None
        if whole and rows.is_wide:
            rows = rows.copy()  # their summary waits until it is needed, and X may change by then
            solved = rows.solve_wide(self.positive)
        if solved is None:
            statistics = rows.statistics()
            if statistics.omitted.incomplete:
                raise BetahatError("The input contains NaN.")
            if earlier is not None:
                layout, dimensions = self._layout.joined(layout), self.coef_.ndim
                statistics = merge_statistics(design_of(layout), earlier, statistics)
            solved = solve_moments(solve_model(design_of(layout), statistics), self.positive)
        (slopes, rank), intercepts = solved
        for stale in "_result", "feature_names_in_", "rank_":
            self.__dict__.pop(stale, None)
        self._layout, self._tally, self._rows = layout, statistics, rows if whole else None
        self.coef_ = slopes[:, 0] if dimensions == 1 else slopes.T
        self.intercept_ = intercepts[0 if dimensions == 1 else ...] if layout.intercept else 0.0
        self.n_features_in_ = len(slopes)
        if layout.predictors:
            self.feature_names_in_ = np.array(layout.predictors, object)
        if rank is not None:
            self.rank_ = rank
        return self

    def predict(self, X: Any) -> Floats:
        """`X @ coef_.T + intercept_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        """
        array = plain_numbers(X, (2,))
        if array is not None and self._matches(X, array) and "coef_" in vars(self):
            # NaN in X shows in the result, unless BLAS skips a slope of 0.
            with np.errstate(all="ignore"):
                values = times(array, self.coef_.T)
                values += self.intercept_
                if np.isfinite(values.sum() + (0 if self.coef_.all() else array.sum())):
                    return values
        return super().predict(X)

    def _summed(self) -> SufficientStatistics:
        """The tally of the rows so far; after a wide fit, it is made on first use."""
        if self._tally is None:
            if self._rows is None:
                raise _Unavailable(
                    "This estimator was too wide to summarise when it was fitted, and a pickle "
                    "holds no rows. Fit it again."
                )
            self._tally = self._rows.statistics()
        return self._tally

    def _model(self) -> LinearModel:
        check_is_fitted(self)
        try:
            return solve_model(design_of(self._layout), self._summed())
        except BetahatError as error:
            raise _Unavailable(str(error)) from None

    @property
    def result_(self) -> Any:
        """The fit as a `Fit`, or a `MultiFit` if y had two dimensions."""
        if "_result" not in vars(self):
            model = self._model()
            if self.positive and (model.solution.slopes.hi < 0).any():
                raise _Unavailable(
                    "positive=True holds a slope at 0, so the usual errors and tests do not apply. "
                    "Fit with positive=False to get them."
                )
            with suppress(BetahatError):  # X has been changed since, but its moments still hold
                model = with_measured_sse(model, self._rows) if self._rows else model
            self._result = result(model, Covariance(), self._rows, self.coef_.ndim == 2)
        return self._result

    @property
    def singular_(self) -> Floats:
        check_is_fitted(self)
        if self._tally is None and self._rows is not None and not self._rows.is_sparse:
            return np.linalg.svdvals(self._rows.centred().X)
        model = self._model()
        values = np.linalg.svdvals(minimum_norm.cholesky_factor(model.cross, model.solution))
        return np.pad(values, (0, min(model.statistics.rows_read, model.p) - len(values)))

    def __dir__(self) -> list[str]:
        # A notebook shows every attribute listed here, and for wide data these two are slow.
        slow = ("result_", "singular_") if vars(self).get("_tally") is None else ()
        return [name for name in super().__dir__() if name not in slow]

    def __getstate__(self) -> dict[str, Any]:
        if vars(self).get("_rows") and self.n_features_in_ <= MOST_WIDE_COLUMNS:
            self._summed()
        state = {name: v for name, v in super().__getstate__().items() if name != "_result"}
        return state | {"_rows": None} if "_rows" in state else state


class _Unavailable(BetahatError, AttributeError):
    """A refusal that `hasattr` takes for absence."""
