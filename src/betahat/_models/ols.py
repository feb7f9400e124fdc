"""Ordinary and weighted least squares, with a coefficient for every column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betahat._core import tolerances
from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats
from betahat._core.levels import INDICATOR
from betahat._core.moments import CentredMoments
from betahat._core.summary import Summary, summarise
from betahat._core.tolerances import SMALLEST_SHARE
from betahat._design.blocks import for_later_passes
from betahat._design.design import Design
from betahat._design.levels.coding import Coding, code
from betahat._design.levels.identifiers import require_repeated_levels
from betahat._design.rows import DesignChunk
from betahat._design.statistics import SufficientStatistics
from betahat._errors import BetahatError
from betahat._inference.model import LinearModel
from betahat._inference.passes import fold_rows
from betahat._models.first_pass import source_statistics
from betahat._models.solving import require_rows, solve_normal_equations, with_baselines
from betahat._sources.chunk import Source


class OlsModel(LinearModel):
    @staticmethod
    def solve(
        design: Design, statistics: SufficientStatistics, coding: Coding, moments: CentredMoments
    ) -> OlsModel:
        cross = moments.cross if design.formula.intercept else moments.about_zero()
        solved = solve_normal_equations(design, statistics, coding, moments, cross)
        return OlsModel(design, statistics, coding, moments, *solved)

    def with_baselines(self) -> OlsModel:
        def solve_subset(design: Design, coding: Coding, columns: list[int]) -> OlsModel:
            return self.solve(design, self.statistics, coding, self.moments.take(columns))

        return with_baselines(self, solve_subset)

    def with_sum_contrasts(self) -> OlsModel:
        return solve_model(self.design, self.statistics, sum_contrasts=True)

    def refined(self, source: Source) -> OlsModel:
        """Sum the rows again, with none of the first pass's shortcuts through float64."""
        summary = fold_rows(self, source, _exact_summary, Summary.merge, width=2)
        again = solve_model(self.design, self.statistics._replace(summary=summary))
        if not np.array_equal(again.kept, self.kept):
            return self.in_extended_precision()
        solution = again.solution._replace(sse=self.solution.sse)
        again = replace(again, solution=solution, corrected_coef=self.corrected_coef)
        return again.in_extended_precision()

    @property
    def needs_correction(self) -> bool:
        """Whether the rounding in the moments' 32nd digit could reach a coefficient's 12th.

        That takes both a tight fit and nearly collinear columns. `inflation` is the sum of the
        variance inflation factors.
        """
        if self.solution.in_float64 or not self.df_resid:
            return False
        squares, sse = self.cross.hi.diagonal()[: self.p], self.solution.sse
        inflation = self.unscaled_variances[self.intercept :] @ squares
        least_variance = tolerances.CORRECTION_SHARE * inflation * self.explained_scale
        return bool(((sse > 0) & (sse / self.df_resid < least_variance)).any())


def solve_model(
    design: Design, statistics: SufficientStatistics, sum_contrasts: bool = False
) -> OlsModel:
    """Solve a design from its sufficient statistics; no rows are needed."""
    require_rows(statistics, design)
    if design.spanned and not sum_contrasts:  # These rows may span other margins than the last.
        design = replace(design, spanned=frozenset())
    design = for_later_passes(design, statistics)
    coding = code(design, statistics.summary, sum_contrasts)
    moments = coding.moments(statistics.summary)
    return OlsModel.solve(design, statistics, coding, moments).with_baselines()


def checked_statistics(designs: Sequence[Design], source: Source) -> list[SufficientStatistics]:
    """The first pass, which refuses text that is an id and no factor."""
    every = source_statistics(designs, source)
    if levels := every[0].summary.levels:
        require_repeated_levels(designs[0], levels.keys, every[0].nobs)
    return every


def fit_ols(designs: Sequence[Design], source: Source) -> list[OlsModel]:
    """A model for each block of responses."""
    models = list(map(solve_model, designs, checked_statistics(designs, source)))
    _require_resolved_products(models[0])
    return models


def _exact_summary(rows: DesignChunk, _: Floats) -> Summary:
    """A chunk's summary, with its columns, weights and sums all in extended precision."""
    scale = None if rows.weights is None else DD(np.where(rows.skip, 1, rows.weights)).sqrt()
    return summarise(Columns(rows.values(exact=True), rows.skip, scale), rows.blocks, exact=True)


def _require_resolved_products(model: LinearModel) -> None:
    """Refuse a product of a factor and a number whose coefficient would have under 10 digits.

    Such a column is summed about 0 and not about its mean. The digits that it loses therefore
    follow its uncentred variance inflation: its sum of squares about 0, times its entry on the
    diagonal of inverse(X'WX).
    """
    if not any(key.multiplier != INDICATOR for key in model.coding.keys):
        return
    inflations = model.unscaled_variances[model.intercept :] * model.moments.squares()[: model.p]
    for predictor, cancellation in zip(model.coding.predictors, inflations.tolist(), strict=True):
        is_product = predictor.numeric not in (INDICATOR, *predictor.parts)
        if is_product and cancellation * SMALLEST_SHARE > 5:
            raise BetahatError(
                f"{predictor.name} is too far from 0, beside what the other terms leave of it, to "
                "keep 10 digits. Centre its numeric part, as in center(x), or even out the weights."
            )
