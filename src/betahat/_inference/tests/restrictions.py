"""Linear restrictions in a model's orthonormal coordinates, where testing them loses no digits."""

from __future__ import annotations

from collections.abc import Sequence
from math import nan
from typing import NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats, power_of_two
from betahat._core.tolerances import (
    DEPENDENCY_ZERO_SINGULAR_VALUE,
    LARGEST_RECOMBINATION,
    LEAST_FLOAT64_VARIANCE_SHARE,
    RESTRICTION_PIVOT_ROUNDING,
)
from betahat._inference.covariance.kind import Covariance
from betahat._inference.model import LinearModel
from betahat._inference.tests import wald
from betahat._inference.tests.directions import about_means, whitened, with_intercept

# Each round of orthonormalising gains up to 16 digits, so more than these cannot help.
_MOST_ROUNDS = 4


class Restrictions(NamedTuple):
    """A hypothesis `directions @ c = values`, for c the coefficients of the orthonormal columns."""

    directions: DD  # restrictions x k, orthonormal
    gaps: DD  # how far the fit is from each; their squares sum to the rise in the SSE
    stated: tuple[Floats, Floats] | None = None  # the same hypothesis as R and `R @ coef - q`

    @property
    def df(self) -> int:
        return len(self.gaps.hi)

    @property
    def sum_sq(self) -> float:
        return float(self.gaps.hi.dot(self.gaps.hi))

    def combined(self, rows: Floats) -> Restrictions:
        """Orthonormal combinations (rows) of these restrictions."""
        if self.directions.lo.any() or self.gaps.lo.any():
            return Restrictions(rows @ self.directions, (rows @ self.gaps[:, None])[:, 0])
        return Restrictions(DD(rows @ self.directions.hi), DD(rows @ self.gaps.hi))

    def whitened(self, covariance: Covariance, j: int) -> wald.Whitened:
        """The gaps, standardised by response j's robust covariance."""
        directions = self.directions
        assert covariance.meat is not None
        assert covariance.matrix is not None
        meat, largest = covariance.meat[j], float(covariance.meat[j].diagonal().max())
        if (exact := covariance.exact_meat(j)) is not None:
            found = wald.in_extended(self.gaps, directions @ exact @ directions.T, largest)
        else:
            found = wald.in_float64(self.gaps.hi, directions.hi @ meat @ directions.hi.T, largest)
        if self.stated is None or (exact is None and found.share > LEAST_FLOAT64_VARIANCE_SHARE):
            return found
        # The matrix has all the digits of each coefficient, also where the meat has not.
        (rows, gaps), matrix = self.stated, covariance.matrix[j]
        terms = (rows * rows) @ matrix.diagonal()
        return max(
            found, wald.in_float64(gaps, rows @ matrix @ rows.T, terms), key=lambda w: w.share
        )


def _orthonormal(model: LinearModel, rows: DD, gaps: DD, matrix: Floats) -> Restrictions:
    """The same hypothesis with orthonormal directions, by repeated QR factorisation.

    Any recombination of restrictions is the same hypothesis. So one that is found in float64, but
    applied in extended precision, removes their ill-conditioning at no cost in digits.
    """
    stated = matrix, gaps.hi
    for _ in range(_MOST_ROUNDS):
        scale = 1 / power_of_two(np.abs(rows.hi).max(axis=1, keepdims=True))
        rows, gaps = rows.rescaled(scale), gaps.rescaled(scale[:, 0])
        directions, triangle = np.linalg.qr(rows.hi.T)
        # A pivot that rounding has made 0 gets the size of that rounding; the next round mends it.
        pivots = triangle.diagonal()
        np.fill_diagonal(triangle, np.where(pivots == 0, RESTRICTION_PIVOT_ROUNDING, pivots))
        recombine = np.linalg.inv(triangle).T
        is_last = np.abs(recombine).max() < LARGEST_RECOMBINATION
        # A float64 model has no further digits to keep, and wide tests are far quicker without.
        if is_last and not isinstance(model.solution.whitener, DD):
            return Restrictions(DD(directions.T), DD(recombine @ gaps.hi), stated)
        rows, gaps = recombine @ rows, (recombine @ gaps[:, None])[:, 0]
        if is_last:
            return Restrictions(rows, gaps, stated)
    return Restrictions(DD(directions.T), DD(np.full(len(gaps.hi), nan)))


def restrict(model: LinearModel, response: int, matrix: Floats, values: Floats) -> Restrictions:
    """`matrix @ coef = values`, for independent rows that leave dropped coefficients alone."""
    slopes, gaps = about_means(model, matrix), DD(-values)
    if model.intercept and matrix[:, 0].any():
        gaps = gaps + model.fitted_at_mean[response] * matrix[:, 0]
    gaps = gaps + (slopes * model.solution.slopes[:, response, None]).sum()
    rows = with_intercept(model, matrix[:, 0], whitened(model, slopes).T)
    return _orthonormal(model, rows, gaps, matrix)


def _selecting(model: LinearModel, predictors: Sequence[int]) -> Floats:
    """The rows of the identity that pick these predictors' coefficients."""
    return np.equal.outer(np.add(predictors, model.intercept), np.arange(len(model.names))) * 1.0


def effects_of(model: LinearModel, response: int, predictors: Sequence[int]) -> Restrictions:
    """That these predictors add nothing to the ones before them, as each owns a coordinate."""
    kept = [j for j in predictors if model.solution.kept[j]]
    rows, gaps = _selecting(model, kept), DD(model.solution.effects[kept, response])
    if isinstance(model.solution.whitener, DD):
        gaps = whitened(model, model.cross[: model.p, model.p + response, None])[kept, 0]
    is_last = not model.solution.kept[max(kept, default=0) + 1 :].any()
    stated = (rows, model.solution.slopes.hi[kept, response]) if is_last else None
    return Restrictions(DD(rows), gaps, stated)


def _unreplaced(model: LinearModel, removed: list[int], kept: list[int]) -> Floats | None:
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
    return directions[np.count_nonzero(sizes > DEPENDENCY_ZERO_SINGULAR_VALUE) :] * spread


def removal(model: LinearModel, response: int, predictors: Sequence[int]) -> Restrictions:
    """The restrictions that amount to fitting the model without these predictors."""
    kept = [j for j in predictors if model.solution.kept[j]]
    combinations = _unreplaced(model, list(predictors), kept)
    if not kept or (combinations is not None and not len(combinations)):
        return Restrictions(DD.zeros(0, len(model.names)), DD.zeros(0))
    if combinations is None:
        rows = with_intercept(model, np.zeros(len(kept)), DD.of(model.solution.whitener[:, kept]).T)
        gaps = model.solution.slopes[kept, response]
        return _orthonormal(model, rows, gaps, _selecting(model, kept))
    matrix = np.zeros((len(combinations), len(model.names)))
    matrix[:, np.add(kept, model.intercept)] = combinations
    return restrict(model, response, matrix, np.zeros(len(matrix)))


def complement(rows: Floats) -> Floats:
    """Orthonormal rows that are orthogonal to these independent ones."""
    return np.linalg.qr(rows.T, mode="complete")[0].T[len(rows) :]
