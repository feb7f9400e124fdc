"""A multi-way covariance can be indefinite. Its negative eigenvalues are then set to 0."""

from __future__ import annotations

import numpy as np

from betahat._core.dd import Floats
from betahat._core.tolerances import NEGATIVE_COVARIANCE_EIGENVALUE
from betahat._inference.model import LinearModel


def _positive_root(matrix: Floats) -> Floats:
    """R for which R R' is the symmetric matrix with its negative eigenvalues set to 0.

    In the SVD U S V', a column of V is that of U for a positive eigenvalue, and minus it for a
    negative one. So their mean keeps the first kind alone. Jacobi's method is used because it
    keeps the small entries' digits when the coefficients' units differ widely, and `eigh` does not.
    """
    from scipy.linalg.lapack import dgejsv

    # The options allow for rows and columns of any scale, and round no small value to 0.
    values, left, right, scale, *_ = dgejsv(matrix, joba=2, jobr=0, jobp=0)
    return (left + right) / 2 * np.sqrt(values * (scale[0] / scale[1]))


def is_indefinite(meat: Floats) -> bool:
    values = np.linalg.eigvalsh(meat)
    return len(values) > 0 and values[0] < -NEGATIVE_COVARIANCE_EIGENVALUE * values[-1]


def repair(model: LinearModel, meat: Floats, matrix: Floats) -> None:
    """Change one response's meat and covariance in place."""
    kept, own = np.ix_(model.kept, model.kept), np.ix_(model.coordinates, model.coordinates)
    roots = _positive_root(matrix[kept])
    whitened = np.linalg.solve(model.basis[own], roots[model.coordinates[model.kept]])
    matrix[kept], meat[own] = roots.dot(roots.T), whitened.dot(whitened.T)
