"""Wald's statistic under a robust covariance, from whichever form of it keeps the most digits."""

from __future__ import annotations

from math import nan
from typing import NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.solver import CollinearityFloor, solve

# A variance r'M r is a sum of terms that may cancel. These are shares of their size.
# A variance of at least this share keeps 11 digits in float64.
LEAST_SHARE = 1e-5
# A smaller share is taken for 0: the first in extended precision, and the second in float64.
LEAST_REFINED_SHARE, _ROUNDING_SHARE = 1e-22, 1e-13
# A refined meat is trusted as much as a float64 form that leaves this share.
_EXTENDED_SHARE = 1e-3


class Whitened(NamedTuple):
    """Gaps made uncorrelated and of variance 1, each given those before it."""

    gaps: Floats  # NaN where one has no variance
    share: float  # the least of the variances, as a share of the terms that cancel to leave it

    def f(self, given: int = 0) -> float:
        """Wald's F for all but the first `given`."""
        tested = self.gaps[given:]
        return float(tested.dot(tested)) / len(tested)


def in_float64(gaps: Floats, variance: Floats, terms: Floats | float) -> Whitened:
    """`terms` is the size of what cancels to leave each gap's variance."""
    try:
        whitener = np.linalg.inv(np.linalg.cholesky(variance).T).T
    except np.linalg.LinAlgError:
        return Whitened(gaps * nan, 0.0)
    share = 1 / float((whitener * whitener * terms).sum(axis=1).max())
    return Whitened(whitener.dot(gaps) if share > _ROUNDING_SHARE else gaps * nan, share)


def in_extended(gaps: DD, variance: DD, terms: float) -> Whitened:
    count = len(gaps.hi)
    padded = DD(np.eye(count + 1))  # the solver expects a response
    padded[:count, :count] = variance
    floor = np.full(count + 1, LEAST_REFINED_SHARE * terms / count)
    solution = solve(padded, count, CollinearityFloor(floor, [frozenset()] * count), 0, exact=True)
    whitened = np.where(solution.kept, solution.whiten(gaps[:, None])[:, 0], nan)
    return Whitened(whitened, _EXTENDED_SHARE)
