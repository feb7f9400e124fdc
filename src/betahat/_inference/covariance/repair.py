"""A multi-way covariance can be indefinite. Its negative eigenvalues are then set to 0."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from betahat._core.dd import Floats
from betahat._core.tolerances import (
    COVARIANCE_FACTOR_ERROR,
    NEGATIVE_COVARIANCE_EIGENVALUE,
    ZERO_COVARIANCE_ENTRY,
)
from betahat._inference.model import LinearModel

_MOST_FOR_JACOBI = 50  # coefficients; its rotations are a loop in Python


def _jacobi(matrix: Floats) -> tuple[Floats, Floats]:
    """The cyclic Jacobi method (Golub and Van Loan, Matrix Computations, section 8.5)."""
    work, vectors = matrix.copy(), np.eye(len(matrix))
    for _ in range(15):
        is_diagonal = True
        for i, j in combinations(range(len(matrix)), 2):
            zero = ZERO_COVARIANCE_ENTRY * np.sqrt(abs(work[i, i])) * np.sqrt(abs(work[j, j]))
            if abs(work[i, j]) > zero:
                gap, is_diagonal = work[j, j] - work[i, i], False
                angle = np.arctan2(2 * work[i, j] * np.copysign(1, gap), abs(gap)) / 2
                turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
                for part in work, work.T, vectors:
                    part[:, [i, j]] = part[:, [i, j]] @ turn
                work[i, j] = work[j, i] = 0
        if is_diagonal:
            break
    return work.diagonal(), vectors


def _eigen(matrix: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and vectors that keep the small entries' digits when units differ widely.

    LAPACK's mostly do if the largest entries come first. Jacobi's always do, but slowly.
    """
    sizes = np.abs(matrix.diagonal())
    order = np.argsort(-sizes)
    values, vectors = np.linalg.eigh(matrix[order][:, order])
    vectors[order] = vectors.copy()
    spread = np.sqrt(sizes)
    errors = np.abs((vectors * values).dot(vectors.T) - matrix)
    if (
        len(matrix) > _MOST_FOR_JACOBI
        or (errors <= COVARIANCE_FACTOR_ERROR * spread[:, None] * spread).all()
    ):
        return values, vectors
    return _jacobi(matrix)


def is_indefinite(meat: Floats) -> bool:
    values = np.linalg.eigvalsh(meat)
    return len(values) > 0 and values[0] < -NEGATIVE_COVARIANCE_EIGENVALUE * values[-1]


def repair(model: LinearModel, meat: Floats, matrix: Floats) -> None:
    """Change one response's meat and covariance in place."""
    kept, own = np.ix_(model.kept, model.kept), np.ix_(model.coordinates, model.coordinates)
    values, vectors = _eigen(matrix[kept])
    roots = vectors * np.sqrt(np.maximum(values, 0))
    whitened = np.linalg.solve(model.basis[own], roots[model.coordinates[model.kept]])
    matrix[kept], meat[own] = roots.dot(roots.T), whitened.dot(whitened.T)
