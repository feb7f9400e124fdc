"""From any kind's meat to the coefficients' covariance."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._errors import listing
from betahat._inference.covariance.kind import Covariance, CovarianceKind
from betahat._inference.covariance.refining import (
    QUIET,
    corrected,
    doubtful_directions,
    unsound,
)
from betahat._inference.covariance.repair import is_indefinite, repair
from betahat._inference.covariance.scores import Meat, Scores
from betahat._inference.model import LinearModel
from betahat._inference.tests.directions import along, directions_of
from betahat._inference.tests.wald import LEAST_SHARE
from betahat._sources.chunk import Source

_NEGLIGIBLE = 1e-24  # of the classical variance: no more than the coefficients' own rounding


def _diagonal(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=1, axis2=2)


def _symmetric(matrices: Floats) -> Floats:
    return (matrices + matrices.mT) * 0.5


def _zero_where(matrices: Floats, negligible: Floats) -> None:
    """Clear the rows and columns whose variance is only rounding."""
    if np.count_nonzero(rounding := np.abs(_diagonal(matrices)) <= negligible):
        matrices[rounding] = matrices.mT[rounding] = 0


class CovarianceRefiner:
    """A covariance that float64 may not have served, and the steps that put it right in place."""

    def __init__(self, scores: Scores, kind: CovarianceKind, found: Meat) -> None:
        self.scores, self.kind, self.found = scores, kind, found
        model, basis = scores.model, scores.model.basis
        self.model, self.meat, self.low = model, found.matrix, np.zeros_like(found.matrix)
        self.meat[model.solution.sse == 0] = 0
        self.matrix = basis @ self.meat @ basis.T
        self.variance = model.solution.sse[:, None] / model.df_resid
        self.classical = self.variance * model.unscaled_variances
        terms = np.abs(_diagonal(self.meat)) @ (basis * basis).T
        self.least = np.maximum(LEAST_SHARE * terms, QUIET * self.classical)  # for full digits

    def _exact_model(self) -> LinearModel:
        if not self.model.exact:
            self.model = self.model.refined(self.scores.source)
        return self.model

    def _summed(self, directions: DD, responses: slice = slice(None)) -> Floats:
        model = self._exact_model()
        scores = Scores(model, self.scores.source, along(model, directions), responses)
        return self.kind.meat(scores).matrix

    def refine(self, j: int) -> Floats:
        """Give a response's meat low parts if it needs them; return what was summed, rescaled."""
        directions = doubtful_directions(self.scores, self.kind, self.found, j)
        if not len(directions):
            return np.zeros((0, 0))
        [part] = self._summed(DD(directions), slice(j, j + 1))
        exact = corrected(self.meat[j], directions, part)
        basis = directions_of(self.model, np.eye(len(self.model.names)))
        self.meat[j], self.low[j], self.matrix[j] = exact.hi, exact.lo, (basis @ exact @ basis.T).hi
        # The large directions' covariances with the refined ones are still in float64, and cost a
        # variance the root of what they did.
        largest = np.abs(exact.hi.diagonal()).max() * self.model.unscaled_variances
        self.least[j] = np.maximum(LEAST_SHARE**2 * largest, 1e-19 * self.classical[j])
        spread = np.sqrt(np.maximum(np.abs(part.diagonal()), 1e10 * _NEGLIGIBLE * self.variance[j]))
        return part / spread / spread[:, None]

    def sum_weak_coefficients(self) -> None:
        """Those whose variance cancels even so are summed in their own right."""
        if len(weak := np.flatnonzero((np.abs(_diagonal(self.matrix)) < self.least).any(axis=0))):
            directions = directions_of(self._exact_model(), np.eye(len(self.model.names))[weak])
            self.matrix[:, weak[:, None], weak] = self._summed(directions)
            self.matrix[self.model.solution.sse == 0] = 0

    def mended(self, responses: list[int]) -> tuple[LinearModel, Covariance]:
        indefinite = []
        for j in responses:
            fine_part = self.refine(j)
            if self.kind.may_be_indefinite and (
                is_indefinite(self.meat[j]) or is_indefinite(fine_part)
            ):
                indefinite.append(j)
        self.sum_weak_coefficients()
        is_rough = np.array([[not low.any()] for low in self.low])
        _zero_where(self.meat, _NEGLIGIBLE * self.variance * is_rough)
        _zero_where(self.matrix, _NEGLIGIBLE * self.classical)
        notes = list(self.found.notes)
        for j in indefinite:
            repair(self.model, self.meat[j], self.matrix[j])
            self.low[j] = 0
        if indefinite:
            notes.append(
                "The clustered covariance was indefinite; its negative eigenvalues were set to 0."
            )
        if (zero := ((_diagonal(self.matrix) == 0) & (self.classical > 0)).any(axis=0)).any():
            names = listing(compress(self.model.names, zero))
            notes.append(f"These errors are 0 for {names}, so t and p are undefined there.")
        model = replace(self.model, exact=False) if self.model.exact else self.model
        low = self.low if self.low.any() else None
        label, df, matrix = self.found.label, self.found.df, _symmetric(self.matrix)
        return model, Covariance(self.kind, label, self.meat, df, tuple(notes), matrix, low)


def sandwich(
    model: LinearModel, source: Source, kind: CovarianceKind
) -> tuple[LinearModel, Covariance]:
    """B M B', where the meat M is summed in the coordinates that make the columns orthonormal.

    Where float64 would cancel, the model is fitted again in extended precision, and the parts of
    the meat, or the coefficients' variances, that cancel are summed directly.
    """
    scores = Scores(model, source, model.whitener)
    found = kind.meat(scores)
    if responses := unsound(model, found):
        return CovarianceRefiner(scores, kind, found).mended(responses)
    matrix = _symmetric(model.basis @ found.matrix @ model.basis.T)
    return model, Covariance(kind, found.label, found.matrix, found.df, found.notes, matrix)
