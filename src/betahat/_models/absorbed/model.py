"""The within estimator: least squares on the columns' deviations from their fixed effects.

By the Frisch-Waugh-Lovell theorem its slopes and residuals equal those of the regression with a
dummy for every level.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core import tolerances
from betahat._core.absorbing.dummies import Dummies
from betahat._core.absorbing.gram import MOST_DENSE_LEVELS
from betahat._core.dd import DD, Floats, power_of_two
from betahat._core.moments import CentredMoments
from betahat._core.solving.solver import Dependency
from betahat._core.summary import Summary
from betahat._core.tolerances import SMALLEST_SHARE
from betahat._design.absorbed.effects import Effect, Lookups
from betahat._design.design import Design
from betahat._design.levels.coding import Coding
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk, label
from betahat._design.statistics import SufficientStatistics
from betahat._errors import BetahatError, count
from betahat._inference.model import Description, Feature, LinearModel, Variation
from betahat._models.absorbed.leverage import EffectsLeverage
from betahat._models.absorbed.within import Within
from betahat._models.solving import solve_normal_equations, with_baselines
from betahat._sources.chunk import Source

_MOST_LEVERAGE_CELLS = 25_000_000  # the largest factor's levels times the others'; 200 MB
_AS_FACTORS = "Write them as factors instead: y ~ x + C(firm)."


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
    spanned_slopes: int = 0  # those that the other effects span, and so are not in `df`
    error: Floats | None = None  # how much of the diagonal of `within` may be only rounding
    links: Dummies | None = None  # for the leverages, with the largest factor first


def has_exact_leverage(sizes: Sequence[int]) -> bool:
    """Whether factors with so many columns leave dense matrices of a moderate size."""
    rest = sum(sizes) - max(sizes)
    return rest <= MOST_DENSE_LEVELS and rest * max(sizes) <= _MOST_LEVERAGE_CELLS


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
        error = absorbed.error
        if error is None:
            error = SMALLEST_SHARE * moments.cross.hi.diagonal()
        solved = solve_normal_equations(design, statistics, coding, moments, within, error)
        return AbsorbedModel(design, statistics, coding, moments, *solved, absorbed=absorbed)

    def with_baselines(self) -> AbsorbedModel:
        def solve_subset(design: Design, coding: Coding, columns: list[int]) -> AbsorbedModel:
            means, error = tuple(m[:, columns] for m in self.absorbed.means), self.absorbed.error
            fewer = replace(
                self.absorbed, means=means, error=None if error is None else error[columns]
            )
            moments, within = self.moments.take(columns), fewer.within[np.ix_(columns, columns)]
            return self.solve(design, self.statistics, coding, moments, fewer, within)

        return with_baselines(self, solve_subset)

    def refined(self, source: Source) -> AbsorbedModel:
        """The within cross-products are in extended precision already."""
        return self.in_extended_precision()

    def why_unsupported(self, feature: Feature) -> str:
        absorbed = self.absorbed
        is_one = len(absorbed.effects) == 1
        if feature in ("derivation", "recoding"):
            return f"with absorbed effects, which have no coefficients of their own. {_AS_FACTORS}"
        if feature == "merging" and not is_one:
            return (
                "with several absorbed effects, as solving for them takes the levels of every row. "
                "Fit all the rows at once, or absorb the largest and write the others as C(year)."
            )
        if feature not in ("merging", "leverage") or absorbed.links:
            return ""
        if absorbed.means:
            return (
                "with these absorbed effects. It needs exact leverages, which cost too much if the "
                f"factors other than the largest have over {MOST_DENSE_LEVELS:,} levels, or their "
                f"levels times its own exceed {_MOST_LEVERAGE_CELLS:,}. Absorb fewer factors."
            )
        lacking = (
            "the sums by absorbed level" if is_one else "how its rows link the absorbed levels"
        )
        return f"for this model, which was saved without {lacking}. Fit it on the data again."

    @cached_property
    def implicit_leverage(self) -> Callable[[DesignChunk], Floats] | None:
        self.require("leverage", "Measuring influence")
        assert self.absorbed.links is not None
        effects = sorted(self.absorbed.effects, key=lambda effect: -effect.width)
        return EffectsLeverage.of(effects, self.absorbed.links)

    def net_of_implicit_terms(self, coding: Coding, summary: Summary) -> tuple[DD, Floats]:
        within, moments = Within.of(self.design, summary), coding.moments(summary)
        projected = within.project(coding, moments)
        return projected.within, within.error(projected, moments)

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
        """As in fixest, effects that are nested in the clusters cost no degrees of freedom.

        Every slope counts, even if it is nested or the other effects span it.
        """
        inside = sum(
            int(np.count_nonzero(effect.counts)) - 1
            for index, effect in enumerate(self.absorbed.effects)
            if nested[index] and index not in self.absorbed.redundant
        )
        counted = max(self.absorbed.df + self.absorbed.spanned_slopes - inside, 1)
        return min(self.rank + counted, self.nobs - 1)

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

    def _with_lookups(self, projection: Projection, tables: tuple[DD, ...]) -> Projection:
        lookups = Lookups(self.absorbed.effects, self.absorbed.components, tables)
        return replace(projection, effects=lookups)

    def project_regressors(self, matrix: DD, at_mean: DD, size: Floats) -> Projection:
        return self._with_lookups(self.project(matrix, at_mean, size), self._effects_of(-matrix))

    def with_implicit_terms(self, projection: Projection, sign: int) -> Projection:
        return self._with_lookups(projection, tuple(e if sign > 0 else -e for e in self.effects))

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
        labelled = list(zip(self.design.formula.effect_labels, effects, strict=True))
        sizes = (f"{name} ({np.count_nonzero(e.counts):,} levels)" for name, e in labelled)
        note = f"Left out {count(singletons, 'singleton row')}, alone in an absorbed level."
        return Description(
            terms=[f"effect[{name}]" for name, _ in labelled],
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
    """A row for each level, and then one for each of its slopes, which is NaN if it is unknown.

    The first factor carries the constant. In each component, the others' first levels are 0.
    """
    if not isinstance(model, AbsorbedModel):
        raise BetahatError("This fit absorbs no effects. They go after a bar: y ~ x | firm + year.")
    absorbed = model.absorbed
    by_effect = [
        effect.slopes.on_variables(table[response]) if effect.slopes else [table[response]]
        for effect, table in zip(absorbed.effects, model.effects, strict=True)
    ]
    tables = [own[0] for own in by_effect]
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
    parts = []
    for effect, order, table, own in zip(absorbed.effects, orders, tables, by_effect, strict=True):
        parts.append((effect.name, effect, order, table.hi))
        if effect.slopes:
            columns, _, known = effect.slopes
            for j, slopes, is_known in zip(columns, own[1:], known, strict=True):
                name = f"{effect.name}[{label(model.design.numeric[j])}]"
                parts.append((name, effect, order, np.where(is_known, slopes.hi, np.nan)))
    return {
        "effect": [name for name, _, order, _ in parts for _ in order],
        "level": [
            name for _, effect, order, _ in parts for name in effect.keys.take(order).names()
        ],
        "coef": np.concatenate([values[order] for _, _, order, values in parts]),
        "nobs": np.concatenate([effect.counts[order] for _, effect, order, _ in parts]),
    }
