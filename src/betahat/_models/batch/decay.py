"""Exponential weights for rolling fits, and errors that are valid for them.

A row of age a has the weight d = 2**(-a / halflife). Unlike analytic weights w, these say nothing
about its variance. With A = sum(d w x x') and B = sum(d^2 w x x'), therefore

    Var(coef) = sigma^2 inverse(A) B inverse(A),    E(SSE) = sigma^2 (sum(d) - trace(inverse(A) B)).

Nothing here changes if all of a window's d are scaled alike. So neighbouring windows share one copy
of their rows, whose weights are measured from a time among them and cannot overflow.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.batch import moments as batches
from betahat._core.batch.moments import Indices, RowTable
from betahat._core.batch.results import BatchResults
from betahat._core.batch.solver import solve_bread
from betahat._core.dd import DD, Floats
from betahat._design.batch.windows import Runs, Window
from betahat._kernels import kernels
from betahat._kernels.batch.layout import COUNT, MEAN, RANK, WEIGHT
from betahat._sources.cells.dates import NANOSECONDS_PER_DAY as DAY

# After this many half-lives a row has 1e-30 of its weight, and leaves the window.
HORIZON = 100
_DAYS_PER_MONTH = 365.2425 / 12
# The errors are undefined if the residuals keep less than this share of the weights.
_LEAST_RESIDUAL_SHARE = 1e-6


class Decay(NamedTuple):
    ticks: NDArray[Any]  # the time of each row of the table
    halflife: float  # in ticks

    @staticmethod
    def of(halflife: Window, windows: Runs, size: int, on: Any) -> tuple[Decay, Runs]:
        """Also the windows, without the rows that are beyond the horizon."""
        if halflife.rows:  # Rows that share a window are of one time, and so of one age.
            ticks, length = np.zeros(size, np.int64), float(halflife.rows)
            ticks[windows.order] = (np.diff(windows.stops, prepend=0) > 0).cumsum()
        elif halflife.units:
            ticks, length = on, halflife.units
        else:
            days = halflife.days + halflife.months * _DAYS_PER_MONTH + halflife.nanoseconds / DAY
            ticks_per_day = np.datetime64(1, "D").astype(on.dtype).astype(np.int64)
            ticks, length = on.view(np.int64), days * ticks_per_day
        ordered = ticks[windows.order]
        ages = (np.diff(ordered, prepend=ordered[:1]) / length).clip(0, 2 * HORIZON).cumsum()
        starts = np.maximum(windows.starts, ages.searchsorted(ages - HORIZON))
        return Decay(ticks, length), windows._replace(starts=starts)

    def tables(
        self, table: RowTable, order: Indices, starts: Indices, stops: Indices
    ) -> tuple[list[RowTable], Indices]:
        """Copies of the windows' rows for A and for B, and how far each window has moved.

        The table for B holds d in place of the count.
        """
        ends = self.ticks[order[stops - 1]]
        eras = ends // (HORIZON * self.halflife)
        is_new = (eras[1:] != eras[:-1]) | (starts[1:] >= stops[:-1])
        leaders = np.flatnonzero(np.append(True, is_new))
        places, clusters, moves = batches.copied_runs(starts, stops, leaders)
        rows = order[places]
        decay = np.exp2((self.ticks[rows] - ends[leaders][clusters]) / self.halflife)
        once, twice = table.take(rows), table.take(rows)
        once.cells[:, WEIGHT] *= decay
        twice.cells[:, WEIGHT] *= decay * decay
        twice.cells[:, COUNT] *= decay
        return [once, twice], moves


def _products(a: DD, b: DD) -> DD:
    """Each window's matrix product: i x j x windows, times j x c x windows."""
    out = DD.zeros(a.shape[0], *b.shape[1:])
    parts = map(np.ascontiguousarray, (a.hi, a.lo, b.hi, b.lo))
    kernels("batch.products").add_products(*parts, out.hi, out.lo)
    return out


def correct_errors(results: BatchResults, once: Floats, twice: Floats) -> None:
    """Replace sigma, the errors and the degrees of freedom, given the moments of A and of B."""
    p, k = results.plan.p, results.plan.k
    coef, moments = solve_bread(once, results.plan).exact_coef(), DD(*twice.T.copy())
    weight, means, cross = (
        moments[WEIGHT],
        moments[MEAN : MEAN + p],
        batches.cross_entries(results.plan.m + p),
    )
    # Under B's weights, u = inverse(A) x has the mean `centres`, and `products` are its centred
    # cross-products with x. B is centred so that large means cancel nothing.
    slopes = coef[k - p :]
    centres = _products(means[None], slopes)[0] + (coef[0] if k > p else 0)
    products = _products(moments[cross[:p, :p]], slopes)
    spreads = [_products(products[None, :, c], slopes[:, c, None]).hi[0, 0] for c in range(k)]
    variances = spreads + weight.hi * centres.hi**2
    trace = (products[range(p), range(k - p, k)] + centres[k - p :] * means * weight).sum()
    trace = trace + centres[0] * weight if k > p else trace
    left = twice[:, COUNT, 0] - trace.hi
    left[left < _LEAST_RESIDUAL_SHARE * twice[:, COUNT, 0]] = np.nan
    results.sigma[:] *= np.sqrt((results.nobs - results.rank) / left)[:, None]
    errors = results.sigma[..., None] * np.sqrt(variances.T)[:, None]
    results.se[:] = np.where(np.isnan(results.coef), np.nan, errors)
    # This is near Satterthwaite's df: it is n - k without decay, and else tends to
    # sum(d)^2 / sum(d^2) - k. The results hold it as the count less the rank.
    results.rows[:, RANK] = results.nobs - np.nan_to_num(left * once[:, WEIGHT, 0] / weight.hi)
