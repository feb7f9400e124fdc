"""Everything that the verdict needs from the rows, in one pass and flat memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat._core.dd import Floats, rounded
from betahat._core.summary import Summary
from betahat._core.tolerances import LEAST_SPREAD_TO_SQUARE, LEAST_TEST_LEVEL
from betahat._design.rows import DesignChunk, label
from betahat._inference import distributions
from betahat._inference.diagnostics.assumptions import (
    Curvature,
    lagged_sums,
    power_sums,
)
from betahat._inference.diagnostics.auxiliary import (
    Explained,
    regress_with_model,
    summarise_with_model,
)
from betahat._inference.diagnostics.influence import Influence, left_out_squares, total
from betahat._inference.diagnostics.serial import LaggedProducts
from betahat._inference.estimate import Estimate
from betahat._inference.leverage import Leverage
from betahat._inference.model import LinearModel
from betahat._inference.passes import fold_rows
from betahat._sources.chunk import Source

LEVEL = 0.01  # of every test behind the verdict
_NAMED = 3  # rows for each finding
_MOST_SQUARES = 30


class Straight(NamedTuple):
    """A numeric column that the model takes to act in a straight line."""

    column: int
    name: str
    mean: float
    sd: float


def straight_columns(model: LinearModel) -> list[Straight]:
    """The first few columns whose inputs no other column uses, as a square would."""
    design, numeric = model.design, model.statistics.summary.numeric
    uses = Counter(name for j in design.products.values() for name in design.inputs[j])
    spread = np.sqrt(numeric.cross.hi.diagonal().clip(0) / numeric.weight.hi)
    return [
        Straight(j, label(product), numeric.mean.hi[j], spread[j])
        for product, j in design.products.items()
        if all(uses[name] == 1 for name in design.inputs[j])
        and spread[j] > LEAST_SPREAD_TO_SQUARE * abs(numeric.mean.hi[j])
    ][:_MOST_SQUARES]


class Suspect(NamedTuple):
    size: float
    row: int  # its position in the input, from 0
    place: str  # the same in words, such as a line of a file


class Suspects(NamedTuple):
    """How many rows are beyond some limit, and the worst of them."""

    rows: int
    worst: tuple[Suspect, ...]

    @staticmethod
    def of(rows: DesignChunk, sizes: Floats, limit: float) -> Suspects:
        found = np.flatnonzero(np.abs(sizes) > limit)
        worst = found[np.argsort(-np.abs(sizes[found]), kind="stable")[:_NAMED]].tolist()
        named = (Suspect(float(sizes[row]), row, rows.chunk.place(row)) for row in worst)
        return Suspects(len(found), tuple(named))

    def merge(self, later: Suspects, offset: int) -> Suspects:
        both = [*self.worst, *(s._replace(row=s.row + offset) for s in later.worst)]
        both.sort(key=lambda suspect: -abs(suspect.size))
        return Suspects(self.rows + later.rows, tuple(both[:_NAMED]))


class DiagnosticSums(NamedTuple):
    """Sums of squares are in units of sigma**2."""

    rows_read: int
    # The predictors, then the straight ones squared, the fit squared and cubed, e and e**2.
    weighted: Summary
    unweighted: Summary | None  # None without analytic weights
    neighbours: LaggedProducts
    powers: Floats  # of the residuals, without the outliers
    outlying_powers: Floats  # of the outliers' residuals
    spread_trend: float  # positive if the squared residuals grow with the fitted values
    ranges: dict[int, tuple[float, float]]  # of the straight columns and the response, by position
    most_leverage: float
    left_out_squares: float
    outliers: Suspects
    influential: Suspects
    alone: Suspects  # of leverage 1

    def curve(self, model: LinearModel) -> Explained:
        """The residuals on the squares and the cube, given the model."""
        return regress_with_model(model, self.weighted, added_only=True, skip=[-1], each=True)

    def spread(self, model: LinearModel) -> Explained:
        """The squared residuals on the predictors and the squares, which catch a bow-tie shape."""
        # Absorbed effects stay out, as the squares within a small level are alike by construction.
        summary = (self.unweighted or self.weighted)._replace(absorbed=None)
        return regress_with_model(model, summary, added_only=False, skip=[-3, -2])

    def merge(self, later: DiagnosticSums) -> DiagnosticSums:
        return DiagnosticSums(
            self.rows_read + later.rows_read,
            self.weighted.merge(later.weighted),
            self.unweighted and later.unweighted and self.unweighted.merge(later.unweighted),
            self.neighbours.merge(later.neighbours),
            self.powers + later.powers,
            self.outlying_powers + later.outlying_powers,
            self.spread_trend + later.spread_trend,
            {
                j: (min(low, later.ranges[j][0]), max(high, later.ranges[j][1]))
                for j, (low, high) in self.ranges.items()
            },
            max(self.most_leverage, later.most_leverage),
            self.left_out_squares + later.left_out_squares,
            self.outliers.merge(later.outliers, self.rows_read),
            self.influential.merge(later.influential, self.rows_read),
            self.alone.merge(later.alone, self.rows_read),
        )


def _range(rows: DesignChunk, values: Floats) -> tuple[float, float]:
    used = ~rows.skip
    return values.min(where=used, initial=np.inf), values.max(where=used, initial=-np.inf)


@dataclass(frozen=True)
class _ChunkSums:
    influence: Influence
    curvature: Curvature
    straight: list[Straight]
    outlier_limit: float

    def __call__(self, rows: DesignChunk, residuals: Floats) -> DiagnosticSums:
        fitted = self.curvature.fitted(rows)[0]
        pearson, curvature = self.influence.pearson, self.curvature
        scaled, deletions = pearson(rows, residuals), self.influence(rows, residuals)
        squares, outlying = scaled * scaled, np.abs(deletions.student_resid) > self.outlier_limit
        values = [np.asarray(rounded(column), np.float64) for column in rows.values()]
        extras = [((values[s.column] - s.mean) / s.sd) ** 2 for s in self.straight]
        extras += [*curvature.extras(residuals, fitted), squares]
        ordinary = ~outlying & (deletions.leverage < 1)
        response = len(rows.design.products) + pearson.response
        return DiagnosticSums(
            rows.chunk.size,
            summarise_with_model(rows, extras, True, curvature.exact),
            None
            if rows.analytic is None
            else summarise_with_model(rows, extras, False, curvature.exact),
            lagged_sums(pearson, 1, None, rows, residuals),
            power_sums(rows, scaled, ordinary.astype(float)),
            power_sums(rows, scaled, outlying.astype(float)),
            total(rows, (squares - 1) * fitted),
            {j: _range(rows, values[j]) for j in (*(s.column for s in self.straight), response)},
            _range(rows, deletions.leverage)[1],
            left_out_squares(rows, deletions),
            Suspects.of(rows, deletions.student_resid, self.outlier_limit),
            # Cook's distance averages over the coefficients, so with many it hides a large shift.
            Suspects.of(rows, deletions.cooks_d, 16 / max(16, self.influence.rank)),
            Suspects.of(rows, deletions.leverage, np.nextafter(1, 0)),
        )


def diagnostic_sums(estimate: Estimate, source: Source) -> DiagnosticSums:
    model = estimate.model
    # The slopes' part of the leverage alone can only make a studentised residual too small.
    lower_bound = None if model.supports("leverage") else Leverage(model.whitener)
    influence = Influence.of(estimate, lower_bound)
    # Bonferroni's limit for the largest of n studentised residuals.
    limit = distributions.t_critical(
        1 - max(LEVEL / model.nobs, LEAST_TEST_LEVEL), model.df_resid - 1
    )
    straight = straight_columns(model)
    visit = _ChunkSums(influence, Curvature.of(estimate), straight, float(limit))
    return fold_rows(
        model, source, visit, DiagnosticSums.merge, influence.width + len(straight) + 10
    )
