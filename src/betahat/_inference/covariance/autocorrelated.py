"""Newey-West. With Bartlett's kernel the meat is the mean square of moving sums of the scores.

That takes little longer for many lags than for few, and a chunk need only pass on its two ends.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError, count
from betahat._inference.covariance.kinds import Hac
from betahat._inference.covariance.scores import Scores, Summed, products
from betahat._inference.estimate import Covariance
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
    responses, width, rows = scores.shape
    squares, step = (
        np.zeros((responses, width, width)),
        max((1 << 15) // max(width, 1), 8 * lags, 8 * width),
    )
    for start in range(0, rows - lags, step):  # a cache's worth at a time
        windows = _moving_sums(scores[:, :, start : start + step + lags], lags + 1)
        squares += [products(own) for own in windows]
    return squares


def _last(scores: Floats, lags: int) -> Floats:
    return scores[:, :, max(scores.shape[2] - lags, 0) :].copy()


def _run(lags: int, rows: DesignChunk, residuals: Floats, coordinates: Floats) -> _Run:
    weighted = residuals if rows.analytic is None else residuals * rows.analytic
    spare = coordinates[None] if len(weighted) == 1 else None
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


def summed(kind: Hac, scores: Scores) -> Summed:
    model, whitener, n = scores.model, scores.coordinates, scores.model.nobs
    lags = int(4 * (n / 100) ** (2 / 9) + 1e-9) if kind.lags is None else kind.lags
    if lags >= n:
        raise BetahatError(
            f"{count(lags, 'lag')} need more than the {count(n, 'row')} of this fit."
        )
    copies = min(lags + 1, -(-n // model.statistics.rows))
    width = 3 * whitener.outputs * len(scores.sse) * copies
    run, peak = scores.fold(partial(_run, lags), partial(_join, lags), (), width, [whitener])
    run.order.require(scores.source, "A HAC covariance")
    overhanging = np.concatenate([run.tail, np.zeros_like(run.tail), run.head], axis=2)
    meat = (run.inside + _window_squares(overhanging, lags)) / (lags + 1)
    label = f"Newey-West (HAC), {count(lags, 'lag')}, in row order"
    return Summed(meat, peak, Covariance(kind, label))
