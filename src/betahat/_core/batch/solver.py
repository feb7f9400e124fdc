"""Solve many small least-squares problems: in float64 where that is enough, else exactly."""

from __future__ import annotations

import numpy as np

from betahat._core.batch.elimination import scratch, solve_lanes
from betahat._core.batch.figures import FIRST, NOBS, RANK, Figures, Plan
from betahat._core.batch.moments import COUNT, MEAN, WEIGHT, Indices, RowTable, cross_entries
from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats, bands, two_product, two_sum
from betahat._core.solver import SAFE_BLUR, least_share


def _sweep(work: Floats, p: int) -> Mask:
    """Sweep the first p columns of matrices x fits, and say which had only positive pivots.

    That leaves minus their inverse, the slopes beside it, and the residual products below those.
    """
    inverses = np.empty((p, work.shape[2]))
    for j in range(p):
        inverses[j] = 1 / work[j, j]
        multiples = work[j] * inverses[j]
        work -= work[j, :, None] * multiples
        multiples[j] = -inverses[j]
        work[j] = work[:, j] = multiples
    return np.logical_and.reduce(inverses > 0)


def _intercepts(means: DD, slopes: Floats) -> DD:
    """Exact for these slopes, so that predictions keep their digits far from the origin."""
    p = len(slopes)
    high, low = means.hi[p:], means.lo[p:]
    products, errors = two_product(means.hi[:p, None], slopes)
    low = low - (errors + means.lo[:p, None] * slopes).sum(axis=0)
    for product in products:
        high, error = two_sum(high, -product)
        low += error
    return DD(*two_sum(high, low))


def _solve_in_float64(moments: DD, plan: Plan, out: Floats) -> Mask:
    """Fill slots x fits, and say which fits can be trusted: the test is that of `solver`."""
    p, m, k, q = plan.p, plan.m, plan.k, plan.p + plan.m
    nobs, weight, means = moments.hi[COUNT], moments.hi[WEIGHT], moments[MEAN : MEAN + q]
    work, sums = moments.hi[cross_entries(q)], weight * means.hi
    diagonal = work.reshape(q * q, -1)[:: q + 1]
    noise = (diagonal + sums * means.hi) * plan.noise[:, None] + weight * plan.floor[:, None]
    if not plan.intercept:
        work += sums[:, None] * means.hi
    squares, shared = diagonal.copy(), work[:p, p:].copy()
    is_definite = _sweep(work, p)
    slopes, variances, sse = work[:p, p:], -diagonal[:p], diagonal[p:]

    shown = out[FIRST : plan.shown].reshape(m, 2 * k + 3, -1).swapaxes(0, 1)
    coef, se, (sigma, r2, share) = shown[:k], shown[k:-3], shown[-3:]
    ssm = (slopes * shared).sum(axis=0)
    out[NOBS], out[RANK], out[plan.shown :] = nobs, k, 0
    sigma[:], r2[:] = np.sqrt(sse / (nobs - k)), ssm / (ssm + sse)
    share[:] = sse / (squares[p:] + (slopes * slopes * squares[:p, None]).sum(axis=0))
    coef[k - p :], se[k - p :] = slopes, np.sqrt(variances)[:, None] * sigma
    if plan.intercept:
        intercepts, centre = _intercepts(means, slopes), means.hi[:p]
        coef[0], out[plan.shown :: k] = intercepts.hi, intercepts.lo
        leverage = 1 / weight - np.einsum("if,ijf,jf->f", centre, work[:p, :p], centre)
        se[0] = np.sqrt(leverage) * sigma

    least = least_share((variances * squares[:p]).sum(axis=0), nobs)
    is_resolved = (sse > least * squares[p:]) & (squares[p:] > 2 * noise[p:])
    is_clear = np.sqrt(variances * noise[:p]).sum(axis=0) <= SAFE_BLUR
    return is_definite & is_clear & is_resolved.all(axis=0)


def solve_batch(
    batch: Floats, plan: Plan, compiled: bool = False, wanted: Mask | bool = True
) -> Figures:
    """Regress the last columns of each fit on its first. Call it with warnings off.

    A fit that is not `wanted` has its count, but its other figures may be anything.
    """
    slots, q = plan.shown + plan.m * plan.k, plan.p + plan.m
    if compiled or (len(batch) + 10) * q**3 >= 1 << 23:
        from betahat._core.batch.compiled_solver import solve_all

        return Figures(solve_all(batch, plan, slots), plan)
    moments, out = DD(*batch.T), np.empty((slots, len(batch)))
    trusted = np.empty(len(batch), bool)
    for band in bands(len(batch), q * q):
        trusted[band] = _solve_in_float64(moments[:, band], plan, out[:, band])
    hard = (wanted & ~trusted).nonzero()[0]
    for band in bands(len(hard), q):
        fits = hard[band]
        pairs, exact = batch[fits].reshape(len(fits), -1).T, np.empty((slots, len(fits)))
        solve_lanes(pairs, *scratch(plan, len(fits)), plan, exact)
        out[:, fits] = exact
    return Figures(out.T, plan)


def predict_rows(
    figures: Figures, fits: Indices, table: RowTable, rows: Indices, compiled: bool
) -> DD:
    """Responses x rows: each of `rows` by its own one of `fits`. A dropped column counts as 0."""
    plan = figures.plan
    if compiled:
        from betahat._core.batch.compiled_solver import predict_all

        return predict_all(figures, fits, table, rows)
    lows = figures.rows[:, plan.shown :].reshape(len(figures.rows), plan.m, plan.k)
    coef = DD(figures.coef.T.take(fits, axis=-1), lows.T.take(fits, axis=-1))
    coef[np.isnan(coef.hi)], values = 0.0, table.values(rows)
    total = coef[0] if plan.intercept else DD.zeros(plan.m, len(rows))
    for j in range(plan.p):
        total += coef[plan.intercept + j] * values[j]
    return total
