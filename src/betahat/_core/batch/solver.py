"""Solve a batch of least-squares problems from their moments, and predict from the results."""

from __future__ import annotations

import numpy as np

from betahat._core.batch.moments import Indices, RowTable, cross_entries, take_columns
from betahat._core.batch.results import BatchPlan, BatchResults
from betahat._core.buffers import aligned_zeros
from betahat._core.dd import DD, Floats
from betahat._core.tolerances import EXACT_FIT_SHARE, SMALLEST_SHARE
from betahat._kernels import kernels, lanes
from betahat._kernels.batch.layout import MEAN, WEIGHT


def solve_batch(batch: Floats, plan: BatchPlan) -> BatchResults:
    """Regress the last columns of each fit on its first."""
    q, results = plan.p + plan.m, np.empty((len(batch), plan.shown + plan.m * plan.k))
    # The kernel works on one fit in each lane: its moments, its matrix, six quantities and the
    # original cross-products of each column, and its results.
    shapes = batch.shape[1:], (q, q + 1, 2), (6 + q, q), results.shape[1:]
    kernels("batch.solver").solve(
        np.ascontiguousarray(batch),
        plan.intercept,
        plan.collinearity_floor,
        plan.floor,
        plan.uses,
        SMALLEST_SHARE,
        EXACT_FIT_SHARE,
        *(aligned_zeros(*shape, lanes()) for shape in shapes),
        results,
    )
    return BatchResults(results, plan)


def solve_bread(batch: Floats, plan: BatchPlan) -> BatchResults:
    """Results with a response for each coefficient, whose predictions are inverse(X'WX) x.

    They are the fits of made-up responses whose products with the columns of X are the identity.
    """
    p, k = plan.p, plan.k
    made_up, place = take_columns(batch, [*range(p), *[-1] * k]), cross_entries(p + k)
    made_up[:, place[range(p), range(k, k + p)], 0] = 1
    made_up[:, place.diagonal()[p:], 0] = 1  # Their squares only set their scale.
    if plan.intercept:
        made_up[:, MEAN + p, 0] = 1 / batch[:, WEIGHT, 0]
        made_up[:, place[:p, p]] = -batch[:, MEAN : MEAN + p]
    relative, absolute = (np.pad(own[:p], (0, k)) for own in (plan.collinearity_floor, plan.floor))
    return solve_batch(made_up, plan._replace(m=k, collinearity_floor=relative, floor=absolute))


def predict_rows(results: BatchResults, fits: Indices, table: RowTable, rows: Indices) -> DD:
    """Responses x rows: each of `rows` by its own one of `fits`. A dropped column counts as 0."""
    plan = results.plan
    out = np.empty((2, plan.m, len(rows)))
    kernels("batch.solver").predict(
        results.rows, plan.p, plan.k, table.width, fits, table.cells, rows, out
    )
    return DD(*out)
