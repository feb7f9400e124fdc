"""Combinations of the coefficients as directions in the orthonormal coordinates, to 30 digits."""

from __future__ import annotations

import numpy as np

from betahat._core.dd import DD, Floats, power_of_two
from betahat._design.projection import Projection
from betahat._inference.model import LinearModel


def _balanced_product(left: DD, right: DD) -> DD:
    """`left @ right`, whatever the units of the left's columns."""
    size = power_of_two(np.abs(left.hi).max(axis=0, initial=0))
    return left.rescaled(1 / size) @ right.rescaled(size[:, None])


def whitened(model: LinearModel, vectors: DD) -> DD:
    """Vectors over the predictors (columns) in the orthonormal coordinates."""
    used = np.flatnonzero(vectors.hi.any(axis=1))
    return _balanced_product(DD.of(model.solution.whitener[:, used]), vectors[used])


def about_means(model: LinearModel, matrix: Floats) -> DD:
    """For `matrix @ coef`, the slopes' weights (columns) once the intercept is written out.

    The intercept is `mean(y) - mean(x) @ slopes`.
    """
    slopes = DD(matrix[:, model.intercept :].T)
    if model.intercept and matrix[:, 0].any():
        return slopes - model.moments.mean[: model.p, None] * matrix[:, 0]
    return slopes


def with_intercept(model: LinearModel, first: Floats, rest: DD) -> DD:
    """Directions in the slopes' coordinates, plus `first` times the prediction at the means."""
    if not model.intercept:
        return rest
    directions, at = DD.concatenate([DD.zeros(len(first), 1), rest], axis=1), first != 0
    directions[at] += model.whitened_mean * first[at, None]
    return directions


def directions_of(model: LinearModel, matrix: Floats) -> DD:
    """`matrix @ model.basis`."""
    return with_intercept(model, matrix[:, 0], whitened(model, about_means(model, matrix)).T)


def along(model: LinearModel, directions: DD) -> Projection:
    """Rows -> `directions @ z`, for z their orthonormal coordinates."""
    whitener, p, count = DD.of(model.solution.whitener), model.p, directions.shape[0]
    matrix, at_mean = DD.zeros(count, p + len(model.responses)), DD.zeros(count)
    slopes = directions[:, model.intercept :]
    matrix[:, :p] = slopes @ whitener
    if model.intercept:
        at_mean = (directions * model.whitened_mean).T.sum()
    elif not model.centred:
        at_mean = (slopes @ whitened(model, model.moments.mean[:p, None]))[:, 0]
    size = np.sqrt(np.vecdot(directions.hi, directions.hi) / model.moments.weight.hi)
    return model.project_regressors(matrix, at_mean, size)
