"""What leaving out each row would do, in closed form.

With frequency weights, the figures are for leaving out one of a row's repeats.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import nan
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.columns import Mask
from betahat._core.dd import Floats
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._engines import side_by_side
from betahat._inference.estimate import Estimate
from betahat._inference.leverage import Leverage
from betahat._inference.model import LinearModel
from betahat._inference.passes import fold_rows, map_rows
from betahat._sources.chunk import Source

COLUMNS = ("leverage", "std_resid", "student_resid", "cooks_d", "dffits")
_ROUNDING = 1e-11  # of a leverage, and of one row's share of the SSE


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
    def of(estimate: Estimate) -> Influence:
        model = estimate.model
        return Influence(Pearson.of(estimate), Leverage.of(model), model.rank, model.df_resid)

    @property
    def width(self) -> int:
        return self.leverage.width + 2 * len(COLUMNS)

    @property
    def extra_projections(self) -> list[Projection]:
        """What a pass should compute with the residuals, and hand over as `coordinates`."""
        return [self.leverage.projection]

    def __call__(
        self, rows: DesignChunk, residuals: Floats, coordinates: Floats | None = None
    ) -> Deletions:
        hat = self.leverage(rows, coordinates)
        if rows.analytic is not None:
            hat *= rows.analytic
        free = 1 - hat
        if np.count_nonzero(alone := free < _ROUNDING):
            hat[alone], free[alone] = 1, nan
        standard = self.pearson(rows, residuals) / np.sqrt(free)
        squares, odds = standard * standard, hat / free
        left = self.df - squares  # the SSE without the row, over sigma**2
        left[left < _ROUNDING * self.df] = 0
        student = standard * np.sqrt((self.df - 1) / left)
        if self.df == 1:
            student[:] = nan
        return Deletions(
            hat, standard, student, squares * odds / self.rank, student * np.sqrt(odds)
        )


@dataclass(frozen=True)
class _Dfbetas:
    influence: Influence
    whitener: Projection | None  # None if the leverage's coordinates are its outputs
    basis: Floats  # with rows of length 1

    def __call__(self, rows: DesignChunk, residuals: Floats, coordinates: Floats) -> Floats:
        deletions = self.influence(rows, residuals, coordinates)
        weights = 1.0 if rows.analytic is None else rows.analytic
        shifts = self.basis @ (coordinates if self.whitener is None else self.whitener(rows))
        shifts *= deletions.student_resid * np.sqrt(weights / (1 - deletions.leverage))
        return shifts


def _in_used_rows(
    function: Callable[..., Floats | Deletions], rows: DesignChunk, *outputs: Floats
) -> tuple[Floats, Mask]:
    values = np.asarray(function(rows, *outputs))
    return values.compress(~rows.skip, axis=1) if np.count_nonzero(rows.skip) else values, rows.skip


def _per_used_row(
    model: LinearModel,
    source: Source,
    influence: Influence,
    function: Callable[..., Any],
    outputs: int,
) -> tuple[NDArray[np.intp], Floats]:
    """The positions of the rows used, and outputs x those rows."""
    skips = [np.zeros(0, bool)]

    def values(part: tuple[Floats, Mask]) -> Floats:
        skips.append(part[1])
        return part[0]

    visit, width = partial(_in_used_rows, function), influence.width + 2 * outputs
    parts = map(values, map_rows(model, source, visit, width, influence.extra_projections))
    table = side_by_side(parts, outputs, model.statistics.rows)
    return (~np.concatenate(skips)).nonzero()[0], table


def influence(estimate: Estimate, source: Source) -> tuple[NDArray[np.intp], Floats]:
    """The positions of the rows used, and `COLUMNS` x those rows."""
    measure = Influence.of(estimate)
    return _per_used_row(estimate.model, source, measure, measure, len(COLUMNS))


def dfbetas(estimate: Estimate, source: Source) -> tuple[NDArray[np.intp], Floats]:
    """The positions of the rows used, and coefficients x those rows."""
    model, influence = estimate.model, Influence.of(estimate)
    lengths = np.where(model.kept, np.sqrt(model.unscaled_variances), nan)
    whitener = None if influence.leverage.projection is model.whitener else model.whitener
    measure = _Dfbetas(influence, whitener, model.basis / lengths[:, None])
    return _per_used_row(model, source, influence, measure, len(model.names))


def total(rows: DesignChunk, values: Floats) -> float:
    """The sum over a chunk's used rows, counting their frequencies."""
    return float(rows.without_skipped(values if rows.freq is None else values * rows.freq).sum())


def left_out_squares(rows: DesignChunk, deletions: Deletions) -> float:
    """A chunk's part of PRESS, over sigma**2."""
    return total(rows, deletions.std_resid**2 / (1 - deletions.leverage))


@dataclass(frozen=True)
class _Press:
    influence: Influence

    def __call__(self, rows: DesignChunk, *outputs: Floats) -> float:
        return left_out_squares(rows, self.influence(rows, *outputs))


def press(estimate: Estimate, source: Source) -> float:
    """The weighted sum of squared errors in predicting each row from all the others."""
    model = estimate.model
    unscaled = Influence(
        Pearson(estimate.response, 1), Leverage.of(model), model.rank, model.df_resid
    )
    return fold_rows(
        model,
        source,
        _Press(unscaled),
        add,
        width=unscaled.width,
        extra_projections=unscaled.extra_projections,
    )
