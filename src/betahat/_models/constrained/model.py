"""Least squares under equalities, from the same cross-products as plain least squares.

The equalities give some slopes in terms of the *free* ones: b = b0 + N g. So g is the regression of
y - X b0 on X N (Greene, Econometric Analysis, on restricted least squares). The model keeps every
coefficient, but has an orthonormal coordinate only for each free one. Every covariance, test and
interval is then that of the smaller regression.

An equality that involves the intercept, a + r'b = q, says that the fit passes through the point
x = r, y = q. The cross-products are then taken about that point, and not about the means.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from betahat._core import tolerances
from betahat._core.column_map import ColumnMap
from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats
from betahat._core.moments import add_outer
from betahat._core.solving.solver import Dependency, Solution
from betahat._design.rows import DesignChunk
from betahat._errors import listing
from betahat._inference.model import Description, LinearModel
from betahat._inference.tests.directions import whitened
from betahat._models.constrained.echelon import Echelon
from betahat._models.instrumental.stage import Stage, WholeStage, alone
from betahat._sources.chunk import Source


@dataclass(frozen=True, kw_only=True)
class ConstrainedModel(WholeStage):
    """Its `joint` model is plain least squares on the same columns."""

    offers = ("merging", "leverage", "jackknife")
    refusal = (
        "with constraints, as it holds only for plain least squares. Use test(), estimate() or "
        "plot('residuals'), or fit without constraints."
    )

    equalities: Echelon  # with the inequalities that bind
    free: list[int]  # the predictors whose slopes are estimated, and follow from no others

    def refined(self, source: Source) -> ConstrainedModel:
        return self._again(self.joint.refined(source))

    def in_extended_precision(self) -> ConstrainedModel:
        return self._again(self.joint.in_extended_precision())

    def _again(self, joint: LinearModel) -> ConstrainedModel:
        again = holding(joint, self.equalities)
        solution = again.solution._replace(sse=self.solution.sse)
        return replace(
            again, solution=solution, corrected_coef=self.corrected_coef, binding=self.binding
        )

    @property
    def held(self) -> Floats:
        return self.equalities.rows.hi

    @cached_property
    def coordinates(self) -> Mask:
        mask = np.isin(np.arange(-self.intercept, self.p), [-1, *self.free])
        mask[self.equalities.pivots] = False
        return mask

    @property
    def implicit_leverage(self) -> Callable[[DesignChunk], Floats] | None:
        return self.joint.implicit_leverage

    # If the intercept is constrained

    @cached_property
    def _point(self) -> tuple[DD, DD] | None:
        return _fixed_point(self.joint, self.equalities)

    @property
    def constant(self) -> DD:
        if self._point is None:
            return super().constant
        x, y = self._point
        return y - (self.solution.slopes * x[:, None]).sum()

    @cached_property
    def fitted_at_mean(self) -> DD:
        return self.constant + self._slopes_times_means if self._point else super().fitted_at_mean

    @property
    def whitened_mean(self) -> DD:
        if self._point is None:
            return super().whitened_mean
        gaps = self.moments.mean[: self.p] - self._point[0]
        return DD.concatenate([DD.zeros(1), whitened(self, gaps[:, None])[:, 0]])

    @cached_property
    def basis(self) -> Floats:
        basis = super().basis
        if self._point:
            basis[0] = np.append(0, -self.solution.whiten(self._point[0][:, None]))
        return basis

    def describe(self) -> Description:
        own, notes = self.joint.describe(), []
        if self.binding:
            notes.append(
                f"These inequalities bind for {self.labels[0]}, and are held as equalities: "
                f"{listing(self.binding, most=12)}. Other data might bind others, so the errors, "
                "p-values, intervals and AIC, which ignore that, are only a rough guide. What is "
                "held fixed gets no standard error."
            )
        settings = [*own.settings, ("Constraints", str(self.design.constraints))]
        return own._replace(settings=settings, notes=[*own.notes, *notes])


def _fixed_point(joint: LinearModel, equalities: Echelon) -> tuple[DD, DD] | None:
    """The predictors and the response at a point that the fit must pass through, if any."""
    if not (joint.intercept and 0 in equalities.pivots):
        return None
    row = equalities.pivots.index(0)
    return equalities.rows[row, 1:], equalities.values[row]


def _among_all(dependency: Dependency, free: NDArray[np.intp], expand: ColumnMap) -> Dependency:
    """A dependency among the columns of X N, as one among those of X.

    If the free slopes can move along d with no change in the fit, all the slopes can along N d.
    """
    own, column = np.eye(len(free))[dependency.column], int(free[dependency.column])
    weights = expand(DD(dependency.weights - own)).hi
    tied = expand(DD(np.isin(range(len(free)), dependency.partners) * dependency.weights - own))
    weights[column] = tied.hi[column] = 0
    partners = tuple(np.flatnonzero(tied.hi).tolist())
    return dependency._replace(column=column, weights=weights, partners=partners)


def holding(joint: LinearModel, equalities: Echelon) -> ConstrainedModel:
    """Least squares on the joint model's columns, given that the equalities hold."""
    p, width, first, about = joint.p, len(joint.cross.hi), int(joint.intercept), joint
    if point := _fixed_point(joint, equalities):
        gaps = joint.moments.mean.copy()
        gaps[:p], gaps[p:] = gaps[:p] - point[0], gaps[p:] - point[1]
        about = replace(
            joint, cross=add_outer(joint.cross.copy(), gaps * joint.moments.weight, gaps)
        )
    # For each predictor that an equality is solved for, the row of that equality.
    row_of = {j - first: i for i, j in enumerate(equalities.pivots) if j >= first}
    free = np.setdiff1d(range(p), [*row_of]).astype(int)
    start = DD.zeros(p)  # b0
    start[[*row_of]] = equalities.values[[*row_of.values()]]

    def less(column: int, multiples: DD) -> dict[int, DD | float]:
        """One column, less a multiple of the column that each equality is solved for."""
        terms = {j: -multiples[i] for j, i in row_of.items() if multiples.hi[i]}
        return {column: 1.0, **terms}

    predictors = [less(j, equalities.rows[:, first + j]) for j in free.tolist()]
    responses = [less(j, equalities.values) for j in range(p, width)]
    stage = Stage.of(about, predictors, responses)
    found, expand = stage.solution, ColumnMap(predictors).transposed(p)  # N
    kept, whitener = np.ones(p, bool), DD.zeros(p, p)
    effects = np.zeros((p, len(responses)))
    kept[free], effects[free] = found.kept, found.effects
    whitener[free] = expand(DD.of(found.whitener).T).T
    dependencies = tuple(_among_all(own, free, expand) for own in found.dependencies)
    # An SSE that is only rounding counts as 0.
    sse = found.sse * (found.sse > tolerances.EXACT_FIT_SHARE * stage.explained_scale)
    slopes = expand(found.slopes) + start[:, None]
    own_fields = {field.name: getattr(joint, field.name) for field in fields(LinearModel)}
    own_fields |= {
        "solution": Solution(kept, slopes, whitener, effects, sse, dependencies),
        "corrected_coef": None,
    }
    return ConstrainedModel(
        **own_fields,
        joint=joint,
        columns=ColumnMap(alone(range(width))),
        labels=joint.responses,
        equalities=equalities,
        free=free[found.kept].tolist(),
    )
