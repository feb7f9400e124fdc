"""Check that a meat summed in float64 serves every combination of the coefficients, and mend it.

It fails where some rows are far noisier than others, or where one lies far out. The meat then has
small eigenvalues, which are lost in the rounding of the large ones or of the residuals. The cure
is to refine the model, and to sum the scores again along just the doubtful eigenvectors, so that
nothing large is there to cancel.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.moments import is_positive_definite_above
from betahat._core.tolerances import (
    EXACT_RESIDUAL_CANCELLATION,
    LEAST_CLASSICAL_SHARE,
    LEAST_FLOAT64_VARIANCE_SHARE,
    LEAST_REFINED_CLASSICAL_SHARE,
    LEAST_VARIANCE_PRODUCT,
    NEGLIGIBLE_CLASSICAL_SHARE,
    RESIDUAL_ROUNDING_OVER_ACCURACY,
    UNRESOLVED_MEAT_EIGENVALUE,
    ZERO_REFINED_VARIANCE_SHARE,
)
from betahat._errors import listing
from betahat._inference.covariance.kind import Covariance, CovarianceKind, FittedBlock
from betahat._inference.covariance.repair import is_indefinite, repair
from betahat._inference.covariance.scores import Meat, Scores, sum_meats
from betahat._inference.model import LinearModel
from betahat._inference.tests.directions import along, directions_of


def _diagonal(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=1, axis2=2)


def _zero_where(matrices: Floats, negligible: Floats) -> None:
    """Clear the rows and columns whose variance is only rounding."""
    is_rounding = np.abs(_diagonal(matrices)) <= negligible
    matrices[is_rounding] = matrices.mT[is_rounding] = 0


def symmetric(matrices: Floats) -> Floats:
    return (matrices + matrices.mT) * 0.5


def _eigenvalue_floors(model: LinearModel, found: Meat) -> Floats:
    """For each response, the least eigenvalue that the residuals' rounding leaves 11 digits in."""
    residualiser = model.residualiser
    cancellation = EXACT_RESIDUAL_CANCELLATION if residualiser.exact else residualiser.cancellation
    # The peak may be infinite, so the error is capped where its square is still finite.
    error = min(RESIDUAL_ROUNDING_OVER_ACCURACY * cancellation * found.peak, 1e20)
    return max(error**2, LEAST_CLASSICAL_SHARE) * model.solution.sse / model.df_resid


def unsound_responses(model: LinearModel, found: Meat) -> list[int]:
    """The responses whose meat has a small eigenvalue, or a negative one."""
    responses = []
    for j, floor in enumerate(_eigenvalue_floors(model, found)):
        meat = found.matrix[j][model.coordinates][:, model.coordinates]
        largest = np.abs(meat).sum(axis=0).max(initial=0)  # No eigenvalue exceeds this norm.
        least = np.full(len(meat), max(LEAST_FLOAT64_VARIANCE_SHARE * largest, floor))
        if not (floor and is_positive_definite_above(meat, least)):
            responses.append(j)
    return responses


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
        # For each response and coefficient, the least variance that has all of its digits.
        self.least = np.maximum(
            LEAST_FLOAT64_VARIANCE_SHARE * terms, LEAST_CLASSICAL_SHARE * self.classical
        )

    def _refined_model(self) -> LinearModel:
        if not self.model.exact:
            self.model = self.model.refined(self.scores.source)
        return self.model

    def _meat_along(
        self, model: LinearModel, directions: DD, responses: slice = slice(None)
    ) -> Floats:
        """One more pass over the rows."""
        scores = Scores(
            model, self.scores.source, along(model, directions), responses, directions.hi
        )
        return sum_meats(self.kind.meat, [scores])[0].matrix

    def _doubtful_directions(self, j: int) -> Floats:
        """The eigenvectors (rows) along which response j's meat must be summed again."""
        model = self.scores.model
        if not (floor := _eigenvalue_floors(model, self.found)[j]):
            return np.zeros(0)
        values, vectors = np.linalg.eigh(self.meat[j][model.coordinates][:, model.coordinates])
        sizes, directions = np.abs(values), np.zeros((model.rank, len(model.names)))
        directions[:, model.coordinates] = vectors.T
        largest, least = max(sizes.max(), self.variance.item(j)), sizes.min()
        if count := np.count_nonzero(unresolved := sizes < UNRESOLVED_MEAT_EIGENVALUE * largest):
            # They may have no variance at all, as with fewer clusters than coefficients. One
            # arbitrary mixture of them shows whether that is so.
            probe = np.linspace(1, 2, count) @ directions[unresolved] / count**0.5
            if self.found.root is None:
                variance = self._meat_along(model, DD(probe[None]), slice(j, j + 1)).item()
            else:
                variance = np.square(probe @ self.found.root[j]).sum()
            if abs(variance) <= ZERO_REFINED_VARIANCE_SHARE * largest:
                least = sizes[~unresolved].min(initial=np.inf)
        if least >= max(LEAST_FLOAT64_VARIANCE_SHARE * sizes.max(), floor):
            return directions[:0]
        return directions[
            (sizes * least < LEAST_VARIANCE_PRODUCT * largest**2) | (sizes < 100 * floor)
        ]

    def _refine(self, j: int) -> Floats:
        """Give response j's meat low parts if it needs them. Return the new part, standardised."""
        if not len(directions := self._doubtful_directions(j)):
            return np.zeros((0, 0))
        [part] = self._meat_along(self._refined_model(), DD(directions), slice(j, j + 1))
        error = (part - DD(directions) @ self.meat[j] @ directions.T).hi
        exact = DD(self.meat[j]) + directions.T @ error @ directions
        basis = directions_of(self.model, np.eye(len(self.model.names)))
        self.meat[j], self.low[j], self.matrix[j] = exact.hi, exact.lo, (basis @ exact @ basis.T).hi
        # The covariances of the large directions with the refined ones are still in float64. They
        # cost a variance half as many digits as before, so the share that is allowed is squared.
        largest = np.abs(exact.hi.diagonal()).max() * self.model.unscaled_variances
        self.least[j] = np.maximum(
            LEAST_FLOAT64_VARIANCE_SHARE**2 * largest,
            LEAST_REFINED_CLASSICAL_SHARE * self.classical[j],
        )
        sizes = np.maximum(
            np.abs(part.diagonal()), 1e10 * NEGLIGIBLE_CLASSICAL_SHARE * self.variance[j]
        )
        return part / np.outer(np.sqrt(sizes), np.sqrt(sizes))

    def _sum_weak_coefficients(self) -> None:
        """A coefficient whose variance cancels even so gets a direction of its own."""
        if len(weak := np.flatnonzero((np.abs(_diagonal(self.matrix)) < self.least).any(axis=0))):
            model = self._refined_model()
            directions = directions_of(model, np.eye(len(model.names))[weak])
            self.matrix[:, weak[:, None], weak] = self._meat_along(model, directions)
            self.matrix[model.solution.sse == 0] = 0

    def refined(self, responses: list[int]) -> FittedBlock:
        """The model and its covariance, with the meats of the doubtful `responses` put right."""
        indefinite, notes = [], list(self.found.notes)
        for j in responses:
            part = self._refine(j)
            if self.kind.may_be_indefinite and (is_indefinite(self.meat[j]) or is_indefinite(part)):
                indefinite.append(j)
        self._sum_weak_coefficients()
        for j in indefinite:
            repair(self.model, self.meat[j], self.matrix[j])
            self.low[j] = 0
        # Before the repair, a variance of 0 would not imply that its covariances are 0.
        in_float64 = np.array([[not low.any()] for low in self.low])
        _zero_where(self.meat, NEGLIGIBLE_CLASSICAL_SHARE * self.variance * in_float64)
        _zero_where(self.matrix, NEGLIGIBLE_CLASSICAL_SHARE * self.classical)
        if indefinite:
            notes.append(
                "The clustered covariance was indefinite; its negative eigenvalues were set to 0."
            )
        if (zero := ((_diagonal(self.matrix) == 0) & (self.classical > 0)).any(axis=0)).any():
            names = listing(compress(self.model.names, zero))
            notes.append(f"These errors are 0 for {names}, so t and p are undefined there.")
        model = replace(self.model, exact=False) if self.model.exact else self.model
        label, df, matrix = self.found.label, self.found.df, symmetric(self.matrix)
        low = self.low if self.low.any() else None
        return FittedBlock(
            model,
            Covariance(
                self.kind, label, self.meat, df, tuple(notes), matrix, low, self.found.freedom
            ),
        )
