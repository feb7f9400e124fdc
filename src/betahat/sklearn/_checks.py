"""scikit-learn's checks of X, y and the sample weights, which then make a `Matrix`."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from betahat._core.dd import Floats
from betahat._core.summary import SMALLEST
from betahat._errors import BetahatError
from betahat._estimators.matrix import Matrix
from betahat._estimators.matrix_input import (
    ROUNDING_OF,
    MatrixColumns,
    column_names,
    column_rounding,
)
from betahat._sources.frames.tables import is_a


def validated(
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
