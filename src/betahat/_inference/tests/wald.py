"""Wald's statistic under a robust covariance, from whichever form of it keeps the most digits."""

from __future__ import annotations

from math import nan
from typing import NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.solving.solver import CollinearityFloor, solve
from betahat._core.tolerances import (
    REFINED_MEAT_SHARE,
    ZERO_FLOAT64_VARIANCE_SHARE,
    ZERO_REFINED_VARIANCE_SHARE,
)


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
    return Whitened(
        whitener.dot(gaps) if share > ZERO_FLOAT64_VARIANCE_SHARE else gaps * nan, share
    )


def in_extended(gaps: DD, variance: DD, terms: float) -> Whitened:
    count = len(gaps.hi)
    padded = DD(np.eye(count + 1))  # the solver expects a response
    padded[:count, :count] = variance
    floor = np.full(count + 1, ZERO_REFINED_VARIANCE_SHARE * terms / count)
    solution = solve(padded, count, CollinearityFloor(floor, [frozenset()] * count), 0, exact=True)
    whitened = np.where(solution.kept, solution.whiten(gaps[:, None])[:, 0], nan)
    return Whitened(whitened, REFINED_MEAT_SHARE)
