"""HC0, HC1 and one-way clustered errors for all the groups, from one more pass over the rows.

A row's influence on its group's coefficients is u = inverse(X'WX) x w e. A coefficient's variance
is the sum of the squares of u, after adding u up within each cluster. Nothing in that cancels,
as each u is computed in extended precision.
"""

from __future__ import annotations

import numpy as np

from betahat._core.batch.results import BatchResults
from betahat._core.dd import Floats
from betahat._core.tolerances import NEGLIGIBLE_CLASSICAL_SHARE
from betahat._inference.covariance.clustered import Cluster, ClusterSums
from betahat._inference.covariance.kind import CovarianceKind


def is_batched(kind: CovarianceKind) -> bool:
    """Whether all the groups can have this covariance at once."""
    return kind.name in ("iid", "HC0", "HC1") or (type(kind) is Cluster and not kind.columns[1:])


def set_errors(results: BatchResults, kind: CovarianceKind, found: ClusterSums) -> Floats | None:
    """Put the robust errors in place of the classical ones. Return each group's clusters.

    `found` has the sums of u by group and cluster, or of its squares by group.
    """
    n, df, clusters = results.nobs, results.nobs - results.rank, None
    groups, squares = found.ids[0].values[found.ids[0].codes], found.dense
    factor = n / df if kind.name == "HC1" else np.ones(len(n))
    if kind.id_columns:
        clusters, squares = np.bincount(groups, minlength=len(n)).astype(float), squares**2
        factor = np.where(clusters > 1, clusters / (clusters - 1) * (n - 1) / df, np.nan)
    variances = np.array([np.bincount(groups, own, len(n)) * factor for own in squares])
    variances, classical = variances.T.reshape(results.se.shape), results.se**2
    variances[variances <= NEGLIGIBLE_CLASSICAL_SHARE * classical] = 0  # They are only rounding.
    results.se[:] = np.sqrt(np.where(classical > 0, variances, classical))
    return clusters
