"""Linear combinations of the coefficients: their values, errors and intervals."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from math import nan
from typing import Any, NamedTuple

import numpy as np

from betahat import _limits
from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats
from betahat._core.tolerances import ESTIMABLE_SHARE, ROUNDINGS
from betahat._errors import BetahatError, listing
from betahat._inference.covariance.forms import least_cancelling
from betahat._inference.effects.multiplicity import Adjustment, unadjusted
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._inference.tests.directions import whitened, with_intercept

FIGURES = ("estimate", "se", "t", "p", "conf_lo", "conf_hi")
_DROPPED = "Not estimable: it needs {}, which the fit dropped."
_ABSORBED = "Not estimable: the absorbed effects take up {}."
_UNDEFINED = "Not estimable: it has no finite value, or needs a level that the fit never saw."
_NO_ERROR = "This fit cannot give its standard error."
_NO_LEVEL_ERROR = "Here the absorbed effects' own error is unknown. contrasts() does not need it."


def require_room(model: LinearModel, rows: int) -> None:
    if rows * (model.p + 1) > _limits.ESTIMATE_CELLS:
        raise BetahatError(
            f"This asks for {rows:,} estimates from {len(model.names):,} coefficients, which is "
            "too many. Choose fewer values or groups, or compare with one level by against=."
        )


class Combinations(NamedTuple):
    """`known + deviations @ slopes`, in which `known` holds `levels` times the mean response.

    The mean response and the slopes are the natural coordinates: nothing large cancels in them,
    however far the predictors are from 0.
    """

    levels: Floats  # 1 for a prediction, and 0 for a slope or a difference
    deviations: DD  # rows x predictors
    known: DD
    checked: Mask | bool = True  # the rows that must not depend on which columns were dropped

    def evaluate(self, estimate: Estimate) -> tuple[Floats, list[str]]:
        """The values, and for those that the data do not identify, NaN and the reason.

        The data cannot tell the slopes b from b + n, where X n = 0. So d'b is estimable only if
        d'n = 0 (Searle, Linear Models, section 5.4), to within the rounding of the columns.
        """
        model, deviations = estimate.model, self.deviations.hi
        dependencies = model.solution.dependencies
        nulls = np.zeros((model.p, len(dependencies)))
        for null, (column, weights, partners, _) in zip(nulls.T, dependencies, strict=True):
            null[[*partners]], null[column] = -weights[[*partners]], 1
        weight, squares = model.moments.weight.hi, model.moments.squares()[: model.p]
        typical = np.sqrt(np.where(squares > 0, squares, np.inf) / weight)
        size = np.maximum(np.abs(self.levels), np.abs(deviations / typical).max(axis=1, initial=0))
        rounding = ROUNDINGS * np.sqrt(model.collinearity_floor.squares[: model.p] / weight)
        slack = ESTIMABLE_SHARE * np.abs(deviations) + np.outer(size, rounding)
        fails = np.abs(deviations @ nulls) > slack @ np.abs(nulls)
        fails = (fails.T & self.checked).T
        names = [model.coding.predictors[each.column].name for each in dependencies]
        reasons = [_DROPPED.format(listing(compress(names, own), 3)) * any(own) for own in fails]
        terms = self.deviations.T * model.solution.slopes[:, estimate.response, None]
        values = (self.known + terms.sum()).hi + 0.0  # Adding 0 turns -0 into 0.
        return np.where(fails.any(axis=1), nan, values), reasons


def _variances(estimate: Estimate, combinations: Combinations, directions: DD) -> Floats:
    """z'M z, for z a direction in the orthonormal coordinates and M the meat."""
    model, covariance, j = estimate.model, estimate.covariance, estimate.response
    variances = np.vecdot(estimate.times_meat(directions.hi), directions.hi)
    if covariance.meat is None or covariance.matrix is None:
        return variances
    if (meat := covariance.exact_meat(j)) is not None:
        better = ((directions @ meat) * directions).T.sum().hi
    else:
        # The matrix has all the digits of each coefficient, so it serves where less cancels in it.
        (levels, deviations, *_), matrix = combinations, covariance.matrix[j]
        rows = deviations.hi
        if model.intercept:
            means = model.moments.mean[: model.p] * levels[:, None]
            rows = np.column_stack([levels, (deviations + means).hi])
        better = least_cancelling([(directions.hi.T, covariance.meat[j]), (rows.T, matrix)])
    return np.where(np.isnan(variances), nan, better)


def table(
    estimate: Estimate,
    labels: Mapping[str, Sequence[Any]],
    combinations: Combinations,
    level: float,
    absorbed: Sequence[str] = (),
    adjust: Adjustment = unadjusted,
    level_variance: Callable[[Floats], Floats] | None = None,
) -> dict[str, Any]:
    """An estimates table. If some row is NaN, a last column has notes that say why.

    `absorbed` names, for each row, any variables that it changes though they are absorbed.
    `level_variance` gives what absorbed effects add to the variance of each direction.
    """
    model, (levels, deviations, *_) = estimate.model, combinations
    if levels.any():
        model.known.require("An estimate that involves the intercept", "mean")
    values, reasons = combinations.evaluate(estimate)
    if any(absorbed):
        values[np.flatnonzero(absorbed)] = nan
        reasons = [_ABSORBED.format(a) if a else b for a, b in zip(absorbed, reasons, strict=True)]
    deviations = DD(*np.where(np.isnan(values[:, None]), 0, [deviations.hi, deviations.lo]))
    directions = with_intercept(model, levels, whitened(model, deviations.T).T)
    variances = _variances(estimate, combinations, directions).clip(0)
    if level_variance:
        variances = variances + level_variance(directions.hi)
    se = np.where(np.isnan(values), nan, np.sqrt(variances))
    t = values / np.where(se > 0, se, nan)
    p, critical = adjust(t, estimate.df_of(directions.hi), level)
    margin = np.where(se == 0, 0, critical * se)
    columns: dict[str, Any] = dict(labels)
    columns |= zip(FIGURES, (values, se, t, p, values - margin, values + margin), strict=True)
    no_error = _NO_LEVEL_ERROR if level_variance else _NO_ERROR
    others = np.where(np.isnan(values), _UNDEFINED, np.where(np.isnan(se), no_error, "")).tolist()
    notes = [reason or other for reason, other in zip(reasons, others, strict=True)]
    return columns | {"note": notes} if any(notes) else columns
