"""Replacements for scikit-learn's least-squares, ridge, lasso and elastic-net estimators.

`LinearRegression` is defined here because pickles of it name this module.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

try:
    from sklearn import linear_model
    from sklearn.utils.validation import check_is_fitted
except ImportError as error:
    raise ImportError("This needs scikit-learn: pip install 'betahat[sklearn]'.") from error

from betahat._core.dd import Floats
from betahat._core.solving import minimum_norm
from betahat._design.blocks import block_of, in_common_blocks
from betahat._design.statistics import merge_statistics
from betahat._errors import BetahatError
from betahat._estimators.matrix import MOST_WIDE_COLUMNS, Matrix, solve_moments
from betahat._estimators.matrix_input import MatrixColumns
from betahat._fit import result
from betahat._inference.covariance import FittedBlock
from betahat._inference.model import LinearModel
from betahat._inference.passes import with_measured_sse
from betahat._models.ols import solve_model
from betahat._store import State, from_document, old_pickles, to_document
from betahat.sklearn._checks import validated
from betahat.sklearn._penalised import ElasticNet, ElasticNetCV, Lasso, LassoCV, Ridge, RidgeCV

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
        rows, dimensions = validated(self, X, y, sample_weight, reset=not earlier)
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


class _Unavailable(BetahatError, AttributeError):
    """A refusal that `hasattr` takes for absence."""
