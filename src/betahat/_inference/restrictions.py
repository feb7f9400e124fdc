"""Linear restrictions in a model's orthonormal coordinates, where testing them loses no digits."""

from __future__ import annotations

from collections.abc import Sequence
from math import nan
from typing import NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats, power_of_two
from betahat._inference.estimate import Estimate, wald_f
from betahat._inference.model import Model


class Restrictions(NamedTuple):
    directions: Floats  # restrictions x k, orthonormal
    gaps: Floats  # how far the fit is from each; their squares sum to the rise in the SSE

    def combined(self, rows: Floats) -> Restrictions:
        return Restrictions(rows @ self.directions, rows @ self.gaps)

    def f(self, estimate: Estimate) -> float:
        """Wald's F under the estimate's covariance; NaN where that has no variance to test with."""
        meat, count = estimate.covariance.meat, len(self.gaps)
        if not count or not estimate.variance > 0:
            return nan
        if meat is None:
            return float(self.gaps @ self.gaps) / (count * estimate.variance)
        variance = estimate.times_meat(self.directions) @ self.directions.T
        if not variance.diagonal().min() > 1e-15 * meat[estimate.response].diagonal().max():
            return nan
        return wald_f(self.gaps, variance)


def whitened(model: Model, vectors: DD) -> DD:
    """Vectors over the predictors (columns) in orthonormal coordinates, with all their digits."""
    used = np.flatnonzero(vectors.hi.any(axis=1))
    whitener = DD.of(model.solution.whitener[:, used])
    size = power_of_two(np.abs(whitener.hi).max(axis=0, initial=0))
    return whitener.rescaled(1 / size) @ vectors[used].rescaled(size[:, None])


def _orthonormal(rows: DD, gaps: DD) -> Restrictions:
    """Any recombination of restrictions is the same hypothesis, so a rough one that is applied
    exactly removes their ill-conditioning at no cost in digits."""
    for _ in range(4):
        scale = 1 / power_of_two(np.abs(rows.hi).max(axis=1, keepdims=True))
        rows, gaps = rows.rescaled(scale), gaps.rescaled(scale[:, 0])
        directions, triangle = np.linalg.qr(rows.hi.T)
        np.fill_diagonal(triangle, np.where(triangle.diagonal() == 0, 1e-16, triangle.diagonal()))
        recombine = np.linalg.inv(triangle).T
        if np.abs(recombine).max() < 1e3:
            break
        rows, gaps = recombine @ rows, (recombine @ gaps[:, None])[:, 0]
    else:
        return Restrictions(directions.T, np.full(len(gaps.hi), nan))
    return Restrictions(directions.T, recombine @ gaps.hi)


def _with_intercept(model: Model, first: Floats, rest: DD) -> DD:
    if not model.intercept:
        return rest
    return DD.concatenate([DD(first[:, None]) / model.moments.weight.sqrt(), rest], axis=1)


def restrict(model: Model, response: int, matrix: Floats, values: Floats) -> Restrictions:
    """`matrix @ coef = values`, for independent rows that leave dropped coefficients alone."""
    slopes, gaps = DD(matrix[:, model.intercept :].T), DD(-values)
    if model.intercept and matrix[:, 0].any():  # the intercept is mean(y) - mean(x) @ slopes
        slopes = slopes - model.moments.mean[: model.p, None] * matrix[:, 0]
        gaps = gaps + model.moments.mean[model.p + response] * matrix[:, 0]
    gaps = gaps + (slopes * model.solution.slopes[:, response, None]).sum()
    return _orthonormal(_with_intercept(model, matrix[:, 0], whitened(model, slopes).T), gaps)


def _unreplaced(model: Model, removed: list[int], kept: list[int]) -> Floats | None:
    """Combinations of the removed slopes for which no dropped column that stays can stand in.

    None if that is all of them.
    """
    gone = set(removed)
    stand_ins = [
        d for d in model.solution.dependencies if d.column not in gone and gone & set(d.partners)
    ]
    if not stand_ins:
        return None
    spread = np.sqrt(model.cross.hi.diagonal()[kept])
    shares = np.array([d.weights[kept] * np.isin(kept, d.partners) for d in stand_ins]) * spread
    _, sizes, directions = np.linalg.svd(shares / np.abs(shares).max(axis=1, keepdims=True))
    return directions[np.count_nonzero(sizes > 1e-6) :] * spread


def removal(model: Model, response: int, predictors: Sequence[int]) -> Restrictions:
    """The restrictions that amount to fitting the model without these predictors."""
    kept = [j for j in predictors if model.solution.kept[j]]
    combinations = _unreplaced(model, list(predictors), kept)
    if not kept or (combinations is not None and not len(combinations)):
        return Restrictions(np.zeros((0, len(model.names))), np.zeros(0))
    if combinations is None:
        rows = DD.of(model.solution.whitener[:, kept]).T
        gaps = model.solution.slopes[kept, response]
        return _orthonormal(_with_intercept(model, np.zeros(len(kept)), rows), gaps)
    matrix = np.zeros((len(combinations), len(model.names)))
    matrix[:, np.add(kept, model.intercept)] = combinations
    return restrict(model, response, matrix, np.zeros(len(matrix)))


def complement(rows: Floats) -> Floats:
    """Orthonormal rows that are orthogonal to these independent ones."""
    return np.linalg.qr(rows.T, mode="complete")[0].T[len(rows) :]
