"""The within estimator: least squares on the columns' deviations from their fixed effects.

By the Frisch-Waugh-Lovell theorem its slopes and residuals equal those of the regression with a
dummy for every level.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core import tolerances
from betahat._core.dd import DD, Floats, power_of_two
from betahat._core.moments import CentredMoments
from betahat._core.solver import Dependency
from betahat._core.tolerances import SMALLEST_SHARE
from betahat._design.coding import Coding
from betahat._design.design import Design
from betahat._design.effects import Effect, Lookups
from betahat._design.projection import Projection
from betahat._design.statistics import SufficientStatistics
from betahat._errors import BetahatError, count
from betahat._inference.model import Description, Feature, LinearModel, Variation
from betahat._models.solving import solve_normal_equations, with_baselines
from betahat._sources.chunk import Source


@dataclass(frozen=True, eq=False)
class Absorbed:
    """What projecting out the fixed effects leaves for the model to keep."""

    effects: tuple[Effect, ...]
    # For each later effect, the connected components of its levels and the first effect's.
    components: tuple[NDArray[np.int32], ...]
    df: int
    singletons: int
    singleton_log_weights: float
    sst: Floats  # of each response, without the singletons
    within: DD  # cross-products of the predictors and responses, before any baselines are left out
    means: tuple[DD, ...]  # for each effect, levels x those columns; a model file has none
    saved_effects: tuple[DD, ...] = ()  # what a model file has in their place: responses x levels
    redundant: frozenset[int] = frozenset()  # the effects whose levels are unions of another's


@dataclass(frozen=True, kw_only=True)
class AbsorbedModel(LinearModel):
    absorbed: Absorbed

    @staticmethod
    def solve(
        design: Design,
        statistics: SufficientStatistics,
        coding: Coding,
        moments: CentredMoments,
        absorbed: Absorbed,
        within: DD,
    ) -> AbsorbedModel:
        # What the effects leave of a column is known only relative to what there was before.
        error = SMALLEST_SHARE * moments.cross.hi.diagonal()
        solved = solve_normal_equations(design, statistics, coding, moments, within, error)
        return AbsorbedModel(design, statistics, coding, moments, *solved, absorbed=absorbed)

    def with_baselines(self) -> AbsorbedModel:
        def solve_subset(design: Design, coding: Coding, columns: list[int]) -> AbsorbedModel:
            fewer = replace(self.absorbed, means=tuple(m[:, columns] for m in self.absorbed.means))
            moments, within = self.moments.take(columns), fewer.within[np.ix_(columns, columns)]
            return self.solve(design, self.statistics, coding, moments, fewer, within)

        return with_baselines(self, solve_subset)

    def refined(self, source: Source) -> AbsorbedModel:
        """The within cross-products are in extended precision already."""
        return self.in_extended_precision()

    @classmethod
    def supports(cls, feature: Feature) -> bool:
        return False

    @classmethod
    def why_unsupported(cls) -> str:
        return (
            "with absorbed effects, which have no coefficients of their own. "
            "Write them as factors instead: y ~ x + C(firm)."
        )

    @property
    def intercept(self) -> bool:
        return False

    @property
    def nobs(self) -> int:
        return self.statistics.nobs - self.absorbed.singletons

    @property
    def fitted_rows(self) -> int:
        return self.statistics.rows - self.absorbed.singletons

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank - self.absorbed.df

    @property
    def implicit_factors(self) -> tuple[Effect, ...]:
        return self.absorbed.effects

    def clustered_parameters(self, nested: Sequence[bool]) -> int:
        """As in fixest, effects that are nested in the clusters cost no degrees of freedom."""
        inside = sum(
            int(np.count_nonzero(effect.counts)) - 1
            for index, effect in enumerate(self.absorbed.effects)
            if nested[index] and index not in self.absorbed.redundant
        )
        return self.rank + max(self.absorbed.df - inside, 1)

    def _effects_of(self, matrix: DD) -> tuple[DD, ...]:
        """For each factor, the effects of combinations (rows) of the predictors and responses."""
        squares = self.summed_squares.clip(0)
        left = np.einsum("ij,ij->i", matrix.hi @ self.cross.hi, matrix.hi)
        if (
            not self.exact
            and (matrix.hi**2 @ squares <= tolerances.MOST_SQUARES_OF_COMBINED_EFFECTS * left).all()
        ):
            # Unlike `@`, einsum wakes no BLAS threads to compete with those of the next pass.
            return tuple(
                DD(np.einsum("oj,lj->ol", matrix.hi, means.hi, order="C"))
                for means in self.absorbed.means
            )
        size = power_of_two(np.sqrt(squares))
        return tuple(matrix.rescaled(size) @ m.rescaled(1 / size).T for m in self.absorbed.means)

    @cached_property
    def effects(self) -> tuple[DD, ...]:
        """The estimated effects: for each factor, responses x levels."""
        return self.absorbed.saved_effects or self._effects_of(self.residual_matrix)

    def _plus(self, projection: Projection, tables: tuple[DD, ...]) -> Projection:
        lookups = Lookups(self.absorbed.effects, self.absorbed.components, tables)
        return replace(projection, effects=lookups)

    def project_regressors(self, matrix: DD, at_mean: DD, size: Floats) -> Projection:
        return self._plus(self.project(matrix, at_mean, size), self._effects_of(-matrix))

    def with_implicit_terms(self, projection: Projection, sign: int) -> Projection:
        return self._plus(projection, tuple(e if sign > 0 else -e for e in self.effects))

    @property
    def spreads(self) -> Floats:
        """Slopes are standardised by the SDs within the effects."""
        return np.sqrt(self.cross.hi.diagonal().clip(0))

    @property
    def log_weights(self) -> float:
        return self.statistics.log_weights - self.absorbed.singleton_log_weights

    def variation(self, response: int, sse: float) -> Variation:
        explained, within, _ = super().variation(response, sse)
        total = max(float(self.absorbed.sst[response]), sse)
        return Variation(total - sse, total, explained / within if within > 0 else np.nan)

    @property
    def summed_squares(self) -> Floats:
        return self.moments.cross.hi.diagonal()

    def describe(self) -> Description:
        effects, singletons = self.absorbed.effects, self.absorbed.singletons
        sizes = (f"{e.name} ({np.count_nonzero(e.counts):,} levels)" for e in effects)
        note = f"Left out {count(singletons, 'singleton row')}, alone in an absorbed level."
        return Description(
            terms=[f"effect[{effect.name}]" for effect in effects],
            counts=[("Absorbed df", self.absorbed.df)],
            settings=[("Absorbed effects", ", ".join(sizes))],
            notes=[note] if singletons else [],
            scope=" within the absorbed effects",
        )

    def why_constant(self, column: int) -> str:
        if self.summed_squares[column] > self.collinearity_floor.squares[column]:
            return "the absorbed effects explain it"
        return super().why_constant(column)

    def implicit_partners(self, dependency: Dependency) -> Iterator[str]:
        yield "the absorbed effects"


def fixed_effects(model: LinearModel, response: int) -> dict[str, Any]:
    """A row for each level.

    The first factor carries the constant. In each component, the others' first levels are 0.
    """
    if not isinstance(model, AbsorbedModel):
        raise BetahatError("This fit absorbs no effects. They go after a bar: y ~ x | firm + year.")
    absorbed = model.absorbed
    tables = [table[response] for table in model.effects]
    tables[0] = tables[0] + model.constant[response]
    orders = [effect.ordered(model.design) for effect in absorbed.effects]
    for later, roots in enumerate(absorbed.components, 1):
        first_roots, own_roots = np.split(roots, [len(absorbed.effects[0].keys)])
        anchors, backwards = DD.zeros(len(roots)), orders[later][::-1]
        anchors[own_roots[backwards]] = tables[later][backwards]
        tables[0], tables[later] = (
            tables[0] + anchors[first_roots],
            tables[later] - anchors[own_roots],
        )
    parts = list(zip(absorbed.effects, orders, tables, strict=True))
    return {
        "effect": [effect.name for effect, order, _ in parts for _ in order],
        "level": [name for effect, order, _ in parts for name in effect.keys.take(order).names()],
        "coef": np.concatenate([table.hi[order] for _, order, table in parts]),
        "nobs": np.concatenate([effect.counts[order] for effect, order, _ in parts]),
    }
