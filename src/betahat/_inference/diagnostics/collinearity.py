"""How far the predictors overlap, from the moments."""

from __future__ import annotations

from math import inf, nan, prod
from typing import Any

import numpy as np

from betahat._core.dd import DD, rounded
from betahat._core.solving.solver import CollinearityFloor, solve
from betahat._inference.derivation import Derivation
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._inference.tests.anova import term_columns


def _log_determinant(matrix: DD) -> float:
    size = matrix.shape[0]
    padded = matrix[np.ix_(*[[*range(size), 0]] * 2)]  # the solver wants a response
    solution = solve(padded, size, CollinearityFloor(np.zeros(size + 1), [frozenset()] * size), 0)
    return -2 * np.log(rounded(solution.whitener).diagonal()).sum() if solution.kept.all() else inf


def _inflation(model: LinearModel, columns: list[int]) -> float:
    """The determinant of a term's block of X'X, times that of its block of the inverse."""
    if not columns:
        return nan
    cross = model.moments.cross if model.centred else model.cross  # before any absorbed effects
    # The other columns have the same factor, unless some of them are absorbed.
    if 2 * len(columns) > model.rank - model.intercept and not model.implicit_factors:
        columns = sorted(set(np.flatnonzero(model.solution.kept).tolist()).difference(columns))
    if len(columns) < 2:
        variances = model.unscaled_variances[model.intercept :]
        return prod(variances[j] * cross.hi[j, j] for j in columns)
    part = DD.of(model.solution.whitener[:, columns])
    logarithm = _log_determinant(cross[np.ix_(columns, columns)])
    with np.errstate(over="ignore"):
        return np.exp(logarithm + _log_determinant(part.T @ part))


def vif(model: LinearModel) -> dict[str, Any]:
    """The columns `term, df, gvif` (Fox and Monette), among the predictors that were kept."""
    kept = [[j for j in columns if model.solution.kept[j]] for columns in term_columns(model)]
    return {
        "term": list(model.coding.terms),
        "df": np.array([len(columns) for columns in kept], np.int64),
        "gvif": np.array([_inflation(model, columns) for columns in kept], np.float64).clip(1),
    }


def condition_number(estimate: Estimate, standardised: bool = True) -> float:
    """The largest singular value of the kept columns over the smallest.

    The smallest comes from the inverse, where it is the largest and so keeps its digits.
    """
    model, work = estimate.model, Derivation(estimate)
    cross = work.cov[:-1, :-1] * work.weight
    root = model.basis[np.ix_(work.places, work.places)]
    if standardised:
        cross, root = work.r[:-1, :-1], root * np.sqrt(cross.diagonal())[:, None]
    elif model.intercept:
        cross, root = work.normal_equations()[0], model.basis[np.ix_(model.kept, model.kept)]
    if not len(cross):
        return nan
    return float(np.sqrt(np.linalg.eigvalsh(cross)[-1]) * np.linalg.norm(root, 2))
