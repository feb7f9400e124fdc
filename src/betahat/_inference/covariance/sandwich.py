"""From any family's meat to the coefficients' covariance."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._errors import listing
from betahat._inference.covariance.kinds import Cluster
from betahat._inference.covariance.refining import Family, corrected, doubtful_directions, refitted
from betahat._inference.covariance.repair import is_indefinite, repair
from betahat._inference.covariance.scores import Scores
from betahat._inference.directions import along, directions_of
from betahat._inference.estimate import Covariance
from betahat._inference.model import Model
from betahat._inference.wald import LEAST_SHARE
from betahat._sources.chunk import Source

_QUIET = 1e-9  # of the classical variance: float64 residuals are too coarse below this
_NEGLIGIBLE = 1e-24  # of the same: no more than the coefficients' own rounding


def _diagonal(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=1, axis2=2)


def _zero_where(matrices: Floats, negligible: Floats) -> None:
    """Clear the rows and columns whose variance is only rounding."""
    if np.count_nonzero(rounding := np.abs(_diagonal(matrices)) <= negligible):
        matrices[rounding] = matrices.transpose(0, 2, 1)[rounding] = 0


def assemble(model: Model, source: Source, family: Family) -> tuple[Model, Covariance]:
    """B M B', where the meat M is summed in the coordinates that make the columns orthonormal.

    Where float64 would cancel, the model is fitted again in extended precision, and the parts of
    the meat, or the coefficients' variances, that cancel are summed directly.
    """
    scores = Scores(model, source, model.whitener)
    found, variance = family(scores), model.solution.sse[:, None] / model.df_resid
    meat, low, basis = found.meat, None, model.basis
    meat[model.solution.sse == 0] = 0
    classical, matrix = variance * model.unscaled_variances, basis @ meat @ basis.T
    terms = np.abs(_diagonal(meat)) @ (basis * basis).T
    least = np.maximum(LEAST_SHARE * terms, _QUIET * classical)
    multiway = isinstance(found.covariance.spec, Cluster) and len(found.covariance.spec.columns) > 1
    indefinite = {j for j in range(len(meat)) if multiway and is_indefinite(meat[j])}

    if doubtful := doubtful_directions(scores, family, found):
        model, low = refitted(model, source), np.zeros_like(meat)
        exact_basis = directions_of(model, np.eye(len(basis)))
    for j, directions in doubtful.items():
        [part] = family(Scores(model, source, along(model, DD(directions)), slice(j, j + 1))).meat
        exact = corrected(meat[j], directions, part)
        meat[j], low[j] = exact.hi, exact.lo  # type: ignore[index]
        matrix[j] = (exact_basis @ exact @ exact_basis.T).hi
        least[j] = 1e-14 * np.maximum(least[j], LEAST_SHARE * classical[j])
        spread = np.sqrt(np.maximum(np.abs(part.diagonal()), 1e10 * _NEGLIGIBLE * variance[j]))
        if multiway and is_indefinite(part / spread / spread[:, None]):
            indefinite.add(j)
    if len(weak := np.flatnonzero((np.abs(_diagonal(matrix)) < least).any(axis=0))):
        model = model if doubtful else refitted(model, source)
        coefficients = along(model, directions_of(model, np.eye(len(basis))[weak]))
        matrix[:, weak[:, None], weak] = family(Scores(model, source, coefficients)).meat
        matrix[model.solution.sse == 0] = 0

    if low is None:
        _zero_where(meat, _NEGLIGIBLE * variance)
    _zero_where(matrix, _NEGLIGIBLE * classical)
    notes = list(found.covariance.notes)
    for j in indefinite:
        repair(model, meat[j], matrix[j])
        if low is not None:
            low[j] = 0
    if indefinite:
        notes.append(
            "The clustered covariance was indefinite; its negative eigenvalues were set to 0."
        )
    if np.count_nonzero(zero := (_diagonal(matrix) == 0) & (classical > 0)):
        names = listing(compress(model.names, zero.any(axis=0)))
        notes.append(f"These errors are 0 for {names}, so t and p are undefined there.")
    matrix = (matrix + matrix.transpose(0, 2, 1)) * 0.5
    covariance = found.covariance._replace(
        meat=meat, matrix=matrix, notes=tuple(notes), meat_low=low
    )
    return replace(model, exact=False) if model.exact else model, covariance
