"""What leaving out each row would do, in closed form (Belsley, Kuh and Welsch, 1980).

With frequency weights, the figures are for leaving out one of a row's repeats.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import nan
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.columns import Mask
from betahat._core.dd import Floats
from betahat._core.tolerances import INFLUENCE_ROUNDING
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._engines import side_by_side
from betahat._inference.estimate import Estimate
from betahat._inference.leverage import Leverage
from betahat._inference.model import LinearModel
from betahat._inference.passes import RowFunction, fold_rows, map_blocks
from betahat._sources.chunk import Source

COLUMNS = ("leverage", "std_resid", "student_resid", "cooks_d", "dffits")


@dataclass(frozen=True)
class Pearson:
    """Residuals times the root of their weight, over sigma: under the model, of variance near 1."""

    response: int
    scale: float

    @staticmethod
    def of(estimate: Estimate) -> Pearson:
        return Pearson(estimate.response, nan if estimate.is_exact else estimate.variance**-0.5)

    def __call__(self, rows: DesignChunk, residuals: Floats) -> Floats:
        scaled = residuals[self.response] * self.scale
        return scaled if rows.analytic is None else scaled * np.sqrt(rows.analytic)


class Deletions(NamedTuple):
    """Measures for each row of a chunk; all but the leverage are NaN where that is 1."""

    leverage: Floats
    std_resid: Floats
    student_resid: Floats
    cooks_d: Floats
    dffits: Floats


@dataclass(frozen=True)
class Influence:
    pearson: Pearson
    leverage: Leverage
    rank: int
    df: int

    @staticmethod
    def of(estimate: Estimate, leverage: Leverage | None = None) -> Influence:
        model, df = estimate.model, estimate.model.df_resid
        return Influence(Pearson.of(estimate), leverage or Leverage.of(model), model.nobs - df, df)

    @property
    def width(self) -> int:
        return self.leverage.width + 2 * len(COLUMNS)

    def __call__(self, rows: DesignChunk, residuals: Floats) -> Deletions:
        hat = self.leverage(rows)
        if rows.analytic is not None:
            hat *= rows.analytic
        free = 1 - hat
        if np.count_nonzero(alone := free < INFLUENCE_ROUNDING):
            hat[alone], free[alone] = 1, nan
        standard = self.pearson(rows, residuals) / np.sqrt(free)
        squares, odds = standard * standard, hat / free
        left = self.df - squares  # the SSE without the row, over sigma**2
        left[left < INFLUENCE_ROUNDING * self.df] = 0
        student = standard * np.sqrt((self.df - 1) / left)
        if self.df == 1:
            student[:] = nan
        return Deletions(
            hat, standard, student, squares * odds / self.rank, student * np.sqrt(odds)
        )


def _dfbetas(
    influence: Influence, whitener: Projection, basis: Floats, rows: DesignChunk, residuals: Floats
) -> Floats:
    """`basis` has rows of length 1, so that each shift is in standard errors."""
    deletions = influence(rows, residuals)
    weights = 1.0 if rows.analytic is None else rows.analytic
    shifts = basis @ whitener(rows)
    shifts *= deletions.student_resid * np.sqrt(weights / (1 - deletions.leverage))
    return shifts


def _in_used_rows(
    function: RowFunction[Any], rows: DesignChunk, residuals: Floats
) -> tuple[Floats, Mask]:
    values = np.asarray(function(rows, residuals))
    return values.compress(~rows.skip, axis=1) if rows.skip.any() else values, rows.skip


def _per_used_row(
    model: LinearModel, source: Source, function: RowFunction[Any], outputs: int, width: int
) -> tuple[NDArray[np.intp], Floats]:
    """The positions of the rows used, and outputs x those rows."""
    skips = [np.zeros(0, bool)]

    def values() -> Iterator[Floats]:
        for [(part, skip)] in map_blocks(
            [model], source, [partial(_in_used_rows, function)], width
        ):
            skips.append(skip)
            yield part

    table = side_by_side(values(), outputs, model.fitted_rows)
    return np.flatnonzero(~np.concatenate(skips)), table


def influence(estimate: Estimate, source: Source) -> tuple[NDArray[np.intp], Floats]:
    """The positions of the rows used, and `COLUMNS` x those rows."""
    measure = Influence.of(estimate)
    return _per_used_row(estimate.model, source, measure, len(COLUMNS), 2 * measure.width)


def dfbetas(estimate: Estimate, source: Source) -> tuple[NDArray[np.intp], Floats]:
    """The positions of the rows used, and coefficients x those rows."""
    model, influence, k = estimate.model, Influence.of(estimate), len(estimate.coef)
    lengths = np.where(model.kept, np.sqrt(model.unscaled_variances), nan)
    measure = partial(_dfbetas, influence, model.whitener, model.basis / lengths[:, None])
    return _per_used_row(model, source, measure, k, influence.width + 2 * k)


def total(rows: DesignChunk, values: Floats) -> float:
    """The sum over a chunk's used rows, counting their frequencies."""
    return float(rows.without_skipped(values if rows.freq is None else values * rows.freq).sum())


def left_out_squares(rows: DesignChunk, deletions: Deletions) -> float:
    """A chunk's part of PRESS, over sigma**2."""
    return total(rows, deletions.std_resid**2 / (1 - deletions.leverage))


def _press(influence: Influence, rows: DesignChunk, residuals: Floats) -> float:
    return left_out_squares(rows, influence(rows, residuals))


def press(estimate: Estimate, source: Source) -> float:
    """The weighted sum of squared errors in predicting each row from all the others."""
    unscaled = replace(Influence.of(estimate), pearson=Pearson(estimate.response, 1))
    return fold_rows(estimate.model, source, partial(_press, unscaled), add, unscaled.width)
