"""Check that float64 sums serve every combination of the coefficients, and redo those that fail.

They fail where some rows are far noisier than others, or where one lies far out: the meat then has
small eigenvalues, which are lost in the rounding of the large ones or of the residuals.
"""

from __future__ import annotations

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.moments import is_positive_definite_above
from betahat._inference.covariance.kind import CovarianceKind
from betahat._inference.covariance.scores import Meat, Scores
from betahat._inference.model import LinearModel
from betahat._inference.tests.directions import along
from betahat._inference.tests.wald import LEAST_REFINED_SHARE, LEAST_SHARE

QUIET = 1e-9  # of the classical variance: float64 residuals are too coarse below this
_UNSEEN = 1e-11  # of the largest eigenvalue: one below this may be 0 and some rounding


def _residual_floors(model: LinearModel, peak: float) -> list[float]:
    """For each response, the least eigenvalue that the residuals' rounding leaves 11 digits in."""
    residualiser = model.residualiser
    cancellation = 100 if residualiser.exact else residualiser.cancellation
    share = max(min(5e-6 * cancellation * peak, 1e20) ** 2, QUIET) / model.df_resid
    return [sse * share for sse in model.solution.sse.tolist()]


def _kept(model: LinearModel, meat: Floats) -> Floats:
    return meat if model.rank == len(meat) else meat[np.ix_(model.kept, model.kept)]


def unsound(model: LinearModel, found: Meat) -> list[int]:
    """The responses whose meat has a small eigenvalue, or a negative one."""
    responses = []
    for j, floor in enumerate(_residual_floors(model, found.peak)):
        meat = _kept(model, found.matrix[j])
        largest = max(np.add.reduce(np.abs(meat)).tolist(), default=0)  # no eigenvalue exceeds it
        if not floor or not is_positive_definite_above(
            meat, np.full(len(meat), max(LEAST_SHARE * largest, floor))
        ):
            responses.append(j)
    return responses


def _are_null(scores: Scores, kind: CovarianceKind, directions: Floats, largest: float) -> bool:
    """Whether these have no variance at all, as with fewer clusters than coefficients."""
    probe = np.linspace(1, 2, len(directions)).dot(directions)[None] / len(directions) ** 0.5
    variance = kind.meat(scores._replace(coordinates=along(scores.model, DD(probe)))).matrix
    return abs(variance.item()) <= LEAST_REFINED_SHARE * largest


def doubtful_directions(scores: Scores, kind: CovarianceKind, found: Meat, response: int) -> Floats:
    """The orthonormal directions (rows) in which a response's meat must be summed again."""
    model, floor = scores.model, _residual_floors(scores.model, found.peak)[response]
    if not floor:
        return np.zeros((0, len(model.names)))
    values, vectors = np.linalg.eigh(_kept(model, found.matrix[response]))
    sizes, directions = np.abs(values), np.zeros((model.rank, len(model.names)))
    directions[:, model.kept] = vectors.T
    largest = max(sizes.max(), model.solution.sse[response] / model.df_resid)
    least, unseen = sizes.min(), sizes < _UNSEEN * largest
    alone = scores._replace(responses=slice(response, response + 1))
    if unseen.any() and _are_null(alone, kind, directions[unseen], largest):
        least = sizes[~unseen].min(initial=np.inf)
    if least >= max(LEAST_SHARE * sizes.max(), floor):
        return directions[:0]
    # The covariance of two directions is needed relative to the root of both their variances.
    return directions[(sizes * least < 1e-7 * largest**2) | (sizes < 100 * floor)]


def corrected(meat: Floats, directions: Floats, measured: Floats) -> DD:
    """The meat in extended precision, given its part in some orthonormal directions."""
    gap = (measured - DD(directions) @ meat @ directions.T).hi
    return DD(meat) + directions.T @ gap @ directions
