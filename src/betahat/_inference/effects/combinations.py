"""Linear combinations of the coefficients: their values, errors and intervals."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from math import nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat import _limits
from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats
from betahat._core.tolerances import ESTIMABLE_SHARE, ROUNDINGS
from betahat._errors import BetahatError, listing
from betahat._inference.effects.multiplicity import Adjustment, unadjusted
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._inference.tests.directions import about_means, whitened, with_intercept

FIGURES = ("estimate", "se", "t", "p", "conf_lo", "conf_hi")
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
    refusals: NDArray[np.object_]  # why each row has no estimate; empty if it has one

    @staticmethod
    def of_coefficients(estimate: Estimate, matrix: Floats, constants: Floats) -> Combinations:
        """`matrix @ coef + constants`."""
        model = estimate.model
        levels = matrix[:, 0] if model.intercept else np.zeros(len(matrix))
        known = model.fitted_at_mean[estimate.response] * levels + constants
        refusals = np.full(len(matrix), "", object)
        found = Combinations(levels, about_means(model, matrix).T, known, refusals)
        # The coefficients that were kept mean what the summary says: the dropped ones are left out.
        found.refuse_unidentified(model, np.asarray(matrix[:, ~model.kept].any(axis=1)))
        return found

    @staticmethod
    def stacked(parts: Sequence[Combinations]) -> Combinations:
        levels, deviations, known, refusals = zip(*parts, strict=True)
        stacks = DD.concatenate(deviations), DD.concatenate(known)
        return Combinations(np.concatenate(levels), *stacks, np.concatenate(refusals))

    def values(self, estimate: Estimate) -> Floats:
        slopes = estimate.model.solution.slopes[:, estimate.response, None]
        values = (self.known + (self.deviations.T * slopes).sum()).hi + 0.0  # not -0
        return np.where(self.refusals == "", values, nan)

    def refuse_unidentified(self, model: LinearModel, among: Mask | bool = True) -> None:
        """Mark the rows that would change with the coefficient of a dropped column.

        The data cannot tell the slopes b from b + n, where X n = 0. So d'b is estimable only if
        d'n = 0 (Searle, Linear Models, section 5.4), to within the rounding of the columns.
        """
        dependencies, deviations = model.solution.dependencies, self.deviations.hi
        nulls = np.zeros((model.p, len(dependencies)))
        for null, (column, weights, partners, _) in zip(nulls.T, dependencies, strict=True):
            null[[*partners]], null[column] = -weights[[*partners]], 1
        weight, squares = model.moments.weight.hi, model.moments.squares()[: model.p]
        typical = np.sqrt(np.where(squares > 0, squares, np.inf) / weight)
        size = np.maximum(np.abs(self.levels), np.abs(deviations / typical).max(axis=1, initial=0))
        rounding = ROUNDINGS * np.sqrt(model.collinearity_floor.squares[: model.p] / weight)
        slack = ESTIMABLE_SHARE * np.abs(deviations) + np.outer(size, rounding)
        fails = np.abs(deviations @ nulls) > slack @ np.abs(nulls)
        for row in np.flatnonzero(fails.any(axis=1) & among & (self.refusals == "")):
            dropped = compress(dependencies, fails[row])
            names = listing((model.coding.predictors[d.column].name for d in dropped), most=3)
            self.refusals[row] = f"Not estimable: it needs {names}, which the fit dropped."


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
        cancels_less = (
            rows**2 @ matrix.diagonal() < directions.hi**2 @ covariance.meat[j].diagonal()
        )
        better = np.where(cancels_less, np.vecdot(rows @ matrix, rows), variances)
    return np.where(np.isnan(variances), nan, better)


def table(
    estimate: Estimate,
    labels: Mapping[str, Sequence[Any]],
    combinations: Combinations,
    level: float,
    adjust: Adjustment = unadjusted,
    level_variance: Callable[[Floats], Floats] | None = None,
) -> dict[str, Any]:
    """An estimates table. If some row is NaN, a last column has notes that say why.

    `level_variance` gives what absorbed effects add to the variance of each direction.
    """
    model, (levels, deviations, _, refusals) = estimate.model, combinations
    if levels.any():
        model.known.require("An estimate that involves the intercept", "mean")
    values = combinations.values(estimate)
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
    if not np.isnan(se).any():
        return columns
    no_error = _NO_LEVEL_ERROR if level_variance else _NO_ERROR
    notes = np.select(
        [refusals != "", np.isnan(values), np.isnan(se)], [refusals, _UNDEFINED, no_error], ""
    )
    return columns | {"note": notes.tolist()}
