"""A regression among the columns of another model, which needs no further sums of the rows.

A formula with instruments is first fitted as the *joint* model: least squares of the responses on
every term, whether exogenous, endogenous or an instrument. Its coefficients are never shown. It
serves for its cross-products, which are within any absorbed effects, and for its projections. The
first stage, the second, and the regressions behind the tests are all solved from those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan
from typing import ClassVar

import numpy as np

from betahat._core.column_map import ColumnMap, Combination
from betahat._core.dd import DD, Floats
from betahat._core.solving.solver import CollinearityFloor, Dependency, solve
from betahat._core.summary import Summary
from betahat._core.tolerances import SMALLEST_SHARE
from betahat._design.absorbed.effects import Effect
from betahat._design.projection import Projection
from betahat._errors import BetahatError
from betahat._inference.model import Description, Feature, LinearModel, Variation
from betahat._sources.chunk import Source


def alone(columns: Sequence[int]) -> list[Combination]:
    """These columns of the joint model, each as a combination of itself only."""
    return [{column: 1.0} for column in columns]


def cross_products(joint: LinearModel, columns: ColumnMap) -> DD:
    return columns(columns(joint.cross).T)


def _squares_of_terms(columns: ColumnMap, squares: Floats) -> Floats:
    """The sum of squares that each combination would have if none of its terms cancelled."""
    return np.abs(columns(DD(np.diag(np.sqrt(squares.clip(0))))).hi).sum(axis=1) ** 2


def floor_of(joint: LinearModel, columns: ColumnMap) -> Floats:
    """For each combination, the sum of squares that rounding in its terms could account for."""
    floors = _squares_of_terms(columns, joint.collinearity_floor.squares)
    is_sum = np.array([len(own) > 1 for own in columns.columns])
    return floors + is_sum * SMALLEST_SHARE * _squares_of_terms(columns, joint.cross.hi.diagonal())


@dataclass(frozen=True, kw_only=True)
class Stage(LinearModel):
    # Every other feature is refused, so that a new one is never taken to hold here by default.
    offers: ClassVar[tuple[Feature, ...]] = ()
    refusal: ClassVar[str] = "for a first stage. Fit its formula with ols(), to the same rows."

    joint: LinearModel
    columns: ColumnMap  # from the joint model's predictors and responses to this one's
    labels: tuple[str, ...]  # of the responses

    @staticmethod
    def of(
        joint: LinearModel,
        predictors: Sequence[Combination],
        responses: Sequence[Combination],
        labels: Sequence[str] = (),
    ) -> Stage:
        """Least squares. Each predictor is named after the first column in its combination."""
        columns, p = ColumnMap([*predictors, *responses]), len(predictors)
        named = tuple(joint.coding.predictors[next(iter(own))] for own in predictors)
        used = {node for predictor in named for node in predictor.levels}
        coding = replace(joint.coding, predictors=named, contrasted=joint.coding.contrasted & used)
        cross = cross_products(joint, columns)
        floor = CollinearityFloor(floor_of(joint, columns), coding.inputs)
        return Stage(
            joint.design,
            joint.statistics,
            coding,
            Summary(joint.moments).map(columns).numeric,
            cross,
            floor,
            solve(cross, p, floor, joint.nobs, joint.exact),
            joint.exact,
            joint=joint,
            columns=columns,
            labels=tuple(labels) or ("",) * len(responses),
        )

    def refined(self, source: Source) -> Stage:
        own = self.columns.columns
        again = Stage.of(self.joint.refined(source), own[: self.p], own[self.p :], self.labels)
        return replace(again, design=self.design)

    # What it offers

    def why_unsupported(self, feature: Feature) -> str:
        return self.joint.why_unsupported(feature) if feature in self.offers else self.refusal

    def require_standalone(self, what: str) -> None:
        raise BetahatError(f"{what} is not available {self.refusal}")

    # What the joint model knows of the rows and of absorbed effects

    @property
    def responses(self) -> tuple[str, ...]:
        return self.labels

    @property
    def intercept(self) -> bool:
        return self.joint.intercept

    @property
    def nobs(self) -> int:
        return self.joint.nobs

    @property
    def fitted_rows(self) -> int:
        return self.joint.fitted_rows

    @property
    def df_resid(self) -> int:
        return self.joint.df_resid + self.joint.rank - self.rank

    @property
    def implicit_factors(self) -> tuple[Effect, ...]:
        return self.joint.implicit_factors

    def clustered_parameters(self, nested: Sequence[bool]) -> int:
        return self.joint.clustered_parameters(nested) - self.joint.rank + self.rank

    @property
    def log_weights(self) -> float:
        return self.joint.log_weights

    # Values for each row

    def _on_joint(self, matrix: DD, columns: ColumnMap) -> tuple[LinearModel, DD]:
        """The joint model in this one's precision, and combinations rewritten on its columns."""
        joint = replace(self.joint, exact=self.exact)
        return joint, columns.transposed(len(joint.cross.hi))(matrix.T).T

    def project(self, matrix: DD, at_mean: DD, size: Floats) -> Projection:
        joint, matrix = self._on_joint(matrix, self.columns)
        return joint.project(matrix, at_mean, size)

    def project_regressors(self, matrix: DD, at_mean: DD, size: Floats) -> Projection:
        joint, matrix = self._on_joint(matrix, self.columns)
        return joint.project_regressors(matrix, at_mean, size)

    def with_implicit_terms(self, projection: Projection, sign: int) -> Projection:
        """Taking the residuals' deviations from the effects subtracts just those terms."""
        if not self.implicit_factors:
            return projection
        m, matrix = len(self.labels), self.residual_matrix.rescaled(-sign)
        effects = self.project_regressors(matrix, DD.zeros(m), np.ones(m)).effects
        if not (effects and effects.tables):
            self.require_standalone("After loading, predicting with absorbed effects")
        return replace(projection, effects=effects)

    # Sums of squares

    @property
    def spreads(self) -> Floats:
        return np.sqrt(_squares_of_terms(self.columns, self.joint.spreads**2))

    @property
    def summed_squares(self) -> Floats:
        return _squares_of_terms(self.columns, self.joint.summed_squares)

    def _total_squares(self, response: int) -> float:
        """The moments include any singleton rows, so they do not give the total without those."""
        has_singletons = self.fitted_rows < self.statistics.rows
        return nan if has_singletons else float(self.summed_squares[self.p + response])

    def variation(self, response: int, sse: float) -> Variation:
        within = total = float(self.cross.hi[self.p + response, self.p + response])
        if not self.implicit_factors:
            return Variation(total - sse, total)
        total = self._total_squares(response)
        return Variation(total - sse, total, 1 - sse / within if within > 0 else nan)

    # Words

    def describe(self) -> Description:
        return self.joint.describe()

    def why_constant(self, column: int) -> str:
        return self.joint.why_constant(next(iter(self.columns.columns[column])))

    def implicit_partners(self, dependency: Dependency) -> Iterator[str]:
        if self.implicit_factors:
            return self.joint.implicit_partners(dependency)
        return super().implicit_partners(dependency)


class WholeStage(Stage):
    """A fit in its own right, of the joint model's responses on its first p predictors."""

    @property
    def needs_correction(self) -> bool:
        return self.joint.needs_correction

    def require_standalone(self, what: str) -> None:
        pass

    @cached_property
    def base(self) -> LinearModel:
        """The joint model with these slopes, and 0 for any instruments."""
        slopes = DD.zeros(*self.joint.solution.slopes.shape)
        slopes[: self.p] = self.solution.slopes
        solution = self.joint.solution._replace(slopes=slopes, in_float64=False)
        return replace(self.joint, solution=solution, exact=self.exact)

    def with_implicit_terms(self, projection: Projection, sign: int) -> Projection:
        return self.base.with_implicit_terms(projection, sign)

    def _total_squares(self, response: int) -> float:
        return self.joint.variation(response, self.joint.solution.sse[response]).total
