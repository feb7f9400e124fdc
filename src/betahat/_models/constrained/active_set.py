"""Find which inequalities bind. At the optimum, those hold as equalities and the rest are idle.

In orthonormal coordinates, the rise in the SSE is the squared length of the step from the plain
fit. The shortest step that meets the inequalities is a *least distance* problem, whose dual is
non-negative least squares (Lawson and Hanson, Solving Least Squares Problems, chapter 23). That
proposes the binding set, in float64. The fit is then solved from the moments with all their digits,
and the set is amended until every inequality holds and no Lagrange multiplier is negative.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np

from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats
from betahat._core.tolerances import REDUNDANT_RESTRICTION, UNDETERMINED_REACH
from betahat._errors import BetahatError, listing
from betahat._inference.model import LinearModel
from betahat._inference.tests.directions import about_means
from betahat._inference.tests.equations import Constraints, parse_constraints
from betahat._inference.tests.hypotheses import require_moderate
from betahat._inference.tests.names import Names
from betahat._models.constrained.echelon import Echelon
from betahat._models.constrained.model import ConstrainedModel, holding
from betahat._models.instrumental.stage import Stage, alone

_MOST_ROUNDS = 200  # Two are usual.


def _newly_binding(model: LinearModel, matrix: Floats, shortfalls: Floats) -> Mask:
    """Which rows bind in the shortest step that raises `matrix @ coef` by the `shortfalls`."""
    from scipy.optimize import nnls

    rows, slopes, spreads = [matrix @ model.basis], about_means(model, matrix).hi, model.spreads
    for column, weights, _, _ in model.solution.dependencies:
        # A step along a dependency among the columns costs nothing, so here it costs very little.
        change = slopes[column] - weights @ slopes
        rows.append(change * UNDETERMINED_REACH / (spreads[column] or 1))
    directions = np.column_stack(rows)
    lengths = np.linalg.norm(directions, axis=1).clip(1e-100)
    distances = shortfalls / lengths
    distances = distances.clip(-1e10 * distances.max()) / distances.max()
    dual = np.vstack([directions.T / lengths, distances])
    return nnls(dual, np.eye(len(dual))[-1], maxiter=30 * len(matrix))[0] > 0


def _multipliers(model: ConstrainedModel) -> Floats:
    """The gradient of half the SSE, as a combination of the constraints that are held."""
    p, moments = model.p, model.moments
    gradient = (model.cross[:p, :p] * model.solution.slopes).sum() - model.cross[p, :p]
    if model.intercept:
        level = (model.fitted_at_mean - moments.mean[p:]) * moments.weight
        gradient = DD.concatenate([level, gradient + moments.mean[:p] * level])
    return gradient.hi[model.equalities.pivots] @ model.equalities.recipes


def optimum(joint: LinearModel, constraints: Constraints) -> ConstrainedModel:
    """The constrained fit. With inequalities, there must be only one response."""
    labels, matrix, values, is_inequality = constraints
    spreads = np.append(np.zeros(int(joint.intercept)), joint.spreads[: joint.p])
    held, best = ~is_inequality, None
    for _ in range(_MOST_ROUNDS):
        equalities = Echelon.of(matrix[held], values[held], spreads)
        signs = np.zeros(len(held))
        if equalities.contradiction is not None:
            # If it takes no inequality with a minus sign, it proves that they cannot all hold
            # (Farkas' lemma). Otherwise, those with that sign should not have been held.
            signs[held] = equalities.contradiction
            if not (signs[is_inequality] < 0).any():
                raise BetahatError(
                    "No coefficients meet these constraints together: "
                    f"{listing(compress(labels, signs), most=12)}. Loosen one, or leave it out."
                )
        else:
            model = holding(joint, equalities)
            if not is_inequality.any():
                return model
            coef = np.nan_to_num(model.coef[:, 0])
            rounding = REDUNDANT_RESTRICTION * (np.abs(matrix) @ np.abs(coef) + np.abs(values))
            shortfalls = (values - matrix @ coef - rounding)[~held]
            if (shortfalls > 0).any():
                held[~held] = _newly_binding(model, matrix[~held], shortfalls)
                continue
            if best and model.solution.sse >= best.solution.sse:
                return best  # The multipliers that were negative were only rounding.
            signs[held] = _multipliers(model)
            best = replace(model, binding=tuple(compress(labels, held & is_inequality)))
            if not (best.solution.sse and (signs[is_inequality] < 0).any()):
                return best
        held &= ~is_inequality | (signs >= 0)
    raise BetahatError(
        "The search for the inequalities that bind did not settle. Leave out any that nearly "
        "repeat others, and any columns that are nearly collinear."
    )


def constrained(joint: LinearModel, text: str) -> ConstrainedModel:
    """The model that `constraints=` asks for, from least squares without them."""
    constraints = parse_constraints(text, Names.of(joint))
    require_moderate(constraints.matrix, constraints.values)
    if joint.intercept and constraints.matrix[:, 0].any():
        joint.known.require("A constraint on the intercept", "mean", "sd")
    return optimum(joint, constraints)


def non_negative_slopes(model: LinearModel) -> Floats:
    """The best slopes (p x m) that are all 0 or more."""
    p, slopes = model.p, model.solution.slopes.hi.copy()
    matrix = np.eye(p, len(model.names), model.intercept)
    bounds = Constraints([""] * p, matrix, np.zeros(p), np.ones(p, bool))
    for j in np.flatnonzero(slopes.min(axis=0) < 0).tolist():
        own = Stage.of(model, alone(range(p)), alone([p + j]))
        slopes[:, j] = optimum(own, bounds).solution.slopes.hi[:, 0]
    return slopes
