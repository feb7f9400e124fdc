"""Errors that allow for autocorrelation (Newey and West, 1987).

Two rows that are d apart share L + 1 - d windows of L + 1 rows, which is Bartlett's weight times
L + 1. So the meat is the sum of the squared moving sums of the scores, over L + 1.
That takes little longer for many lags than for few, and a chunk need only pass on its two ends.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._core.tolerances import WHOLE_LAGS_MARGIN
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError, count
from betahat._inference.covariance.kind import CovarianceKind
from betahat._inference.covariance.scores import Meat, MeatPass, Scores, products
from betahat._inference.time_order import TimeOrder


class _Run(NamedTuple):
    """Consecutive scores (responses x coordinates x rows), less all but `lags` at each end."""

    inside: Floats  # the summed squares of the windows that lie wholly in the run
    head: Floats
    tail: Floats
    order: TimeOrder


def _moving_sums(values: Floats, length: int) -> Floats:
    """Along the last axis. Doubling the windows is quicker than running totals, which cancel."""
    if length == 1:
        return values
    half = length // 2
    sums = _moving_sums(values, half)
    sums = sums[..., :-half] + sums[..., half:]
    if length % 2:
        sums = sums[..., :-1]
        sums += values[..., length - 1 :]
    return sums


def _window_squares(scores: Floats, lags: int) -> Floats:
    """The sum of s s', for s the sum of the scores in each window of `lags + 1` rows."""
    responses, width, rows = scores.shape
    squares = np.zeros((responses, width, width))
    step = max((1 << 15) // max(width, 1), 8 * lags, 8 * width)
    for start in range(0, rows - lags, step):  # a cache's worth at a time
        windows = _moving_sums(scores[:, :, start : start + step + lags], lags + 1)
        squares += [products(own) for own in windows]
    return squares


def _last(scores: Floats, lags: int) -> Floats:
    return scores[:, :, max(scores.shape[2] - lags, 0) :].copy()


def _run(lags: int, whitener: Projection, rows: DesignChunk, residuals: Floats) -> _Run:
    weighted = residuals if rows.analytic is None else residuals * rows.analytic
    coordinates = whitener(rows)
    spare = coordinates[None] if len(weighted) == 1 else None  # Reusing it spares an allocation.
    scores, freq = np.multiply(weighted[:, None], coordinates, out=spare), rows.freq
    if np.count_nonzero(rows.skip):
        scores, freq = scores[:, :, ~rows.skip], None if freq is None else freq[~rows.skip]
    repeated: Floats | float = 0.0
    if freq is not None:
        # Repeats past a window's length only add windows that are full of the one row.
        copies = np.minimum(freq, lags + 1)
        repeated = (lags + 1) ** 2 * (scores * (freq - copies)) @ scores.transpose(0, 2, 1)
        scores = np.repeat(scores, copies.astype(np.intp), axis=2)
    inside = _window_squares(scores, lags) + repeated
    return _Run(inside, scores[:, :, :lags].copy(), _last(scores, lags), TimeOrder.of(rows))


def _join(lags: int, a: _Run, b: _Run) -> _Run:
    across = _window_squares(np.concatenate([a.tail, b.head], axis=2), lags)
    head = np.concatenate([a.head, b.head], axis=2)[:, :, :lags]
    tail = _last(np.concatenate([a.tail, b.tail], axis=2), lags)
    return _Run(a.inside + b.inside + across, head, tail, a.order.merge(b.order))


def _newey_west_meat(lags: int, scores: Scores) -> MeatPass:
    model, whitener, n = scores.model, scores.coordinates, scores.model.nobs
    if lags >= n:
        raise BetahatError(
            f"{count(lags, 'lag')} need more than the {count(n, 'row')} of this fit."
        )
    copies = min(lags + 1, -(-n // model.statistics.rows))
    width = 3 * whitener.outputs * len(scores.sse) * copies

    def finish(run: _Run, peak: float) -> Meat:
        run.order.require(scores.source, "A HAC covariance")
        # The windows that reach past either end of the series are completed with zeros.
        overhanging = np.concatenate([run.tail, np.zeros_like(run.tail), run.head], axis=2)
        meat = (run.inside + _window_squares(overhanging, lags)) / (lags + 1)
        label = f"Newey-West (HAC), {count(lags, 'lag')}, in row order"
        return Meat(meat, peak, label)

    return MeatPass(partial(_run, lags, whitener), partial(_join, lags), finish, width)


@dataclass(frozen=True)
class Hac(CovarianceKind):
    name = "HAC"
    needs = "time order"
    lags: int | None = None

    def __post_init__(self) -> None:
        if self.lags is not None and (not isinstance(self.lags, int) or self.lags < 0):
            raise BetahatError(f"lags must be a whole number from 0, not {self.lags!r}.")

    @property
    def allows_correlation(self) -> bool:
        return self.lags != 0

    def meat(self, scores: Scores) -> MeatPass:
        # The default is Newey and West's (1994) rule.
        default = int(4 * (scores.model.nobs / 100) ** (2 / 9) + WHOLE_LAGS_MARGIN)
        return _newey_west_meat(default if self.lags is None else self.lags, scores)


def hac(lags: int | None = None) -> Hac:
    """Newey-West errors for rows in time order, correlated up to `lags` rows apart.

    The kernel is Bartlett's, with no prewhitening or small-sample factor. The default is
    floor(4 (n/100)**(2/9)) lags.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 6, 4, 7]}
    >>> round(bh.ols("y ~ x", data, vcov=bh.hac(lags=1)).se["x"], 3)
    0.108
    """
    return Hac(int(lags) if isinstance(lags, Integral) else lags)
