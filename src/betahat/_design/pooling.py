"""Merge many summaries in one step. On a few columns, merging in pairs is all Python's overhead."""

from __future__ import annotations

import numpy as np

from betahat._core.dd import DD
from betahat._core.moments import Moments
from betahat._core.summary import Summary
from betahat._design.statistics import SufficientStatistics

_MOST_CELLS = 1 << 13  # beyond this, arithmetic is the cost, and pairs need less memory


def pooled(weight: DD, mean: DD, cross: DD) -> Moments:
    """The moments of all the rows of some sets, from theirs stacked along a first axis."""
    sets, width = mean.shape
    # About the heaviest set's mean little cancels, and a constant column stays exactly constant.
    base = mean[int(weight.hi.argmax())]
    z = DD(np.ones((sets, width + 1)))
    z[:, 1:] = mean - base
    products = (z * weight[:, None])[:, :, None] * z[:, None]
    products[:, 1:, 1:] += cross
    total, offset, cross = Moments.from_products(products.sum(), np.zeros(width))
    return Moments(total, base + offset, cross)


def with_pooled_moments(all_statistics: list[SufficientStatistics]) -> list[SufficientStatistics]:
    """Tallies with the same total; where that is quicker, the first has all of the moments."""
    parts = [statistics.summary.numeric for statistics in all_statistics]
    if len(parts) < 4 or len(parts) * parts[0].cross.hi.size > _MOST_CELLS:
        return all_statistics
    if any(
        statistics.summary.levels for statistics in all_statistics
    ):  # those are centred on their own means
        return all_statistics
    stacks = (
        DD(np.array([each.hi for each in field]), np.array([each.lo for each in field]))
        for field in zip(*parts, strict=True)
    )
    whole, nothing = Summary(pooled(*stacks)), Summary(Moments.empty(len(parts[0].mean.hi)))
    return [
        statistics._replace(summary=nothing if at else whole)
        for at, statistics in enumerate(all_statistics)
    ]
