"""The error that absorbed effects add to an average prediction.

Their average is estimated by the mean response. Among their dummies that would be one more
orthonormal coordinate, the constant 1 / sqrt(weight), so here it is put before the model's own.
"""

from __future__ import annotations

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._inference.covariance.scores import Scores, sum_meats
from betahat._inference.estimate import Estimate
from betahat._sources.chunk import Source


def level_variance(
    estimate: Estimate, source: Source | None, weight: float, directions: Floats
) -> Floats:
    """The mean response's variance, and twice its covariance with each direction.

    A robust covariance must read the rows for them, and gives NaN if it cannot. So do CR2 and CR3,
    which hold only in the model's own coordinates, and so does a `weight` of NaN.
    """
    model, j = estimate.model, estimate.response
    if estimate.covariance.meat is None or np.isnan(weight):
        return np.full(len(directions), estimate.variance / weight)
    if source is None or not source.rereadable or estimate.covariance.freedom:
        return np.full(len(directions), np.nan)
    matrix, at_mean = DD.zeros(1 + model.p, model.p + len(model.responses)), DD.zeros(1 + model.p)
    matrix[1:, : model.p], at_mean[0] = model.solution.whitener, weight**-0.5
    coordinates = model.project_regressors(matrix, at_mean, np.full(1 + model.p, weight**-0.5))
    scores = Scores(model, source, coordinates, slice(j, j + 1))
    [meat] = sum_meats(estimate.covariance.kind.meat, [scores])
    # Clustering by several absorbed factors makes the constant's variance negative. It counts as 0.
    own = meat.matrix[0, 0] * (meat.matrix[0, 0, 0] > 0)
    return own[0] / weight + 2 * directions @ own[1:] / weight**0.5
