"""From any family's meat to the coefficients' covariance."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations, compress, product

import numpy as np

from betahat._core.dd import Floats
from betahat._design.projection import Projection
from betahat._errors import listing
from betahat._inference.covariance.kinds import Cluster
from betahat._inference.estimate import Covariance
from betahat._inference.model import Model

# Sums the scores' products, with the rows in the given coordinates.
Family = Callable[[Model, Projection], Covariance]

_MOST_CANCELLATION = 1e5
_QUIET = 1e-9  # of the classical variance: float64 residuals are too coarse below this
_NEGLIGIBLE = 1e-24  # of the same: no more than the coefficients' own rounding


def _diagonal(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=1, axis2=2)


def _without(matrices: Floats, negligible: Floats) -> Floats:
    """Zero the rows and columns whose variance is only rounding."""
    real = np.abs(_diagonal(matrices)) > negligible
    return matrices * (real[:, :, None] & real[:, None])


def _eigen(matrix: Floats) -> tuple[Floats, Floats]:
    """Jacobi's method, which keeps the small eigenvalues' digits when units differ widely."""
    size = len(matrix)
    if size > 50:  # LAPACK does nearly as well if the largest entries come first
        order = np.argsort(-np.abs(matrix.diagonal()))
        values, vectors = np.linalg.eigh(matrix[np.ix_(order, order)])
        return values, vectors[np.argsort(order)]
    work, vectors = matrix.copy(), np.eye(size)
    for _, (i, j) in product(range(15), combinations(range(size), 2)):
        if abs(work[i, j]) > 1e-17 * np.sqrt(abs(work[i, i])) * np.sqrt(abs(work[j, j])):
            gap = work[j, j] - work[i, i]
            angle = np.arctan2(2 * work[i, j] * np.copysign(1, gap), abs(gap)) / 2
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            for part in work, work.T, vectors:
                part[:, [i, j]] = part[:, [i, j]] @ turn
            work[i, j] = work[j, i] = 0
    return work.diagonal(), vectors


def _repair(model: Model, meat: Floats, matrix: Floats) -> bool:
    """Zero the covariance's negative eigenvalues, in place; return whether it had any."""
    values = np.linalg.eigvalsh(meat) if meat.size else np.zeros(1)
    if values[0] >= -1e-12 * np.abs(values).max():
        return False
    kept = np.ix_(model.kept, model.kept)
    values, vectors = _eigen(matrix[kept])
    roots = vectors * np.sqrt(values.clip(0))
    whitened = np.linalg.solve(model.basis[kept], roots)
    matrix[kept], meat[kept] = roots @ roots.T, whitened @ whitened.T
    return True


def assemble(model: Model, family: Family) -> Covariance:
    """B M B', where the meat M is summed in the coordinates that make the columns orthonormal.

    If some rows are far noisier than others, the product cancels for the coefficients that do not
    depend on those rows. Their part is then summed again directly, in extended precision.
    """
    found, basis = family(model, model.whitener), model.basis
    assert found.meat is not None
    variance = model.solution.sse[:, None] / model.df_resid
    meat = _without(found.meat, _NEGLIGIBLE * variance)
    classical = variance * model.unscaled_variances
    matrix = basis @ meat @ basis.T
    terms = np.abs(_diagonal(meat)) @ (basis * basis).T
    lost = np.abs(_diagonal(matrix)) < np.maximum(terms / _MOST_CANCELLATION, _QUIET * classical)
    if len(weak := np.flatnonzero(lost.any(axis=0))):
        exact = model.in_extended_precision()
        matrix[:, weak[:, None], weak] = family(exact, exact.influence(weak)).meat
    matrix, notes = _without(matrix, _NEGLIGIBLE * classical), list(found.notes)
    multiway = isinstance(found.spec, Cluster) and len(found.spec.columns) > 1
    repaired = (
        [_repair(model, *pair) for pair in zip(meat, matrix, strict=True)] if multiway else []
    )
    if any(repaired):
        notes.append(
            "The clustered covariance was indefinite; its negative eigenvalues were set to 0."
        )
    if (zero := ((_diagonal(matrix) == 0) & (classical > 0)).any(axis=0)).any():
        names = listing(compress(model.names, zero))
        notes.append(f"These errors are 0 for {names}, so t and p are undefined there.")
    return found._replace(
        meat=meat, matrix=(matrix + matrix.transpose(0, 2, 1)) / 2, notes=tuple(notes)
    )
