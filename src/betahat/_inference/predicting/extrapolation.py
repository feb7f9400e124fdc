"""Which new rows lie far outside the fitted ones, judged from the moments alone."""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt

import numpy as np

from betahat._core import row_sums
from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats, rounded
from betahat._core.solving.solver import CollinearityFloor, solve
from betahat._core.tolerances import (
    BINARY_COLUMN_ERROR,
    DEPARTURE_SHARE,
    DEPARTURE_SQUARED_ROUNDINGS,
    LEAST_DEPARTURE_ALLOWANCE,
)
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._inference.model import LinearModel

_MARGIN = 4  # standard deviations beyond a typical row's distance from the mean
_MOST_LEVERAGE = 2  # no fitted row has more than 1


def _standardiser(model: LinearModel) -> Floats | None:
    """(1, numeric columns - mean) -> coordinates whose length is the Mahalanobis distance.

    Factors stay out, and a 0/1 column is measured from 1/2, because rare is not the same as far.
    None if the distance follows from the leverage, as the model has just those columns.
    """
    design, numeric = model.design, model.statistics.summary.numeric
    width, weight = len(design.products), float(numeric.weight.hi)
    mean, squares = numeric.mean.hi[:width], numeric.squares()[:width]
    is_binary = np.abs(squares / weight - mean) <= BINARY_COLUMN_ERROR * mean
    is_plain = model.intercept and not design.factor_sets and model.rank == width + 1
    if is_plain and not np.count_nonzero(is_binary):
        return None
    binary, others = np.flatnonzero(is_binary), np.flatnonzero(~is_binary)
    chosen = [*others.tolist(), width]
    inputs = [design.inputs[j] for j in chosen]
    rounding = [max((design.types[n].rounding for n in names), default=0) for names in inputs]
    floor = CollinearityFloor.of(np.array(rounding), numeric.squares()[chosen], inputs[:-1])
    solution = solve(numeric.take(chosen).cross, len(others), floor, 0)
    matrix = np.zeros((width, width + 1))
    matrix[np.ix_(others, others + 1)] = rounded(solution.whitener) * sqrt(weight)
    matrix[binary, 0], matrix[binary, binary + 1] = 2 * mean[binary] - 1, 2
    return matrix[matrix.any(axis=1)]


def departures(model: LinearModel) -> Projection | None:
    """Rows -> how far each dropped column is from the others, in units of what rounding allows."""
    dropped = [d for d in model.solution.dependencies if model.coding.predictors[d.column].parts]
    if not dropped:
        return None
    matrix = np.zeros((len(dropped), len(model.collinearity_floor.squares)))
    for row, dependency in zip(matrix, dropped, strict=True):
        row[: model.p], row[dependency.column] = -dependency.weights, 1
    slack = (
        DEPARTURE_SHARE * model.cross.hi.diagonal().clip(0)
        + DEPARTURE_SQUARED_ROUNDINGS * model.collinearity_floor.squares
    )
    allowance = np.sqrt(matrix**2 @ slack / model.moments.weight.hi)
    matrix /= allowance.clip(LEAST_DEPARTURE_ALLOWANCE)[:, None]
    return model.project_regressors(DD(matrix), DD.zeros(len(dropped)), np.full(len(dropped), 1e4))


@dataclass(frozen=True)
class Extrapolation:
    """Flags rows far from the mean, of extreme leverage, or off a dependency among the columns."""

    shift: Floats
    standardiser: Floats | None
    nobs: int
    departures: Projection | None

    @staticmethod
    def of(model: LinearModel) -> Extrapolation:
        shift = model.statistics.summary.numeric.mean.hi[: len(model.design.products)]
        return Extrapolation(shift, _standardiser(model), model.nobs, departures(model))

    def __call__(self, rows: DesignChunk, leverage: Floats) -> Mask:
        """`leverage` is what each row would have at the average weight."""
        far = leverage > _MOST_LEVERAGE
        if self.standardiser is None:
            far |= leverage > (1 + (sqrt(len(self.shift)) + _MARGIN) ** 2) / self.nobs
        elif dimensions := len(self.standardiser):
            z = rounded(row_sums.combine(rows.columns(), self.shift, self.standardiser))
            far |= np.einsum("ij,ij->j", z, z) > (sqrt(dimensions) + _MARGIN) ** 2
        if self.departures is not None:
            far |= (np.abs(self.departures(rows)) > 1).any(axis=0)
        return far & ~rows.skip
