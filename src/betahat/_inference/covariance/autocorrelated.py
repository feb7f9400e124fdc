"""Errors that allow for autocorrelation (Newey and West, 1987).

Two rows that are d apart share L + 1 - d windows of L + 1 rows, which is Bartlett's weight times
L + 1. So the meat is the sum of the squared moving sums of the scores, over L + 1.
That takes little longer for many lags than for few, and a chunk need only pass on its two ends.

With `time=`, the scores are first laid out in one series: by unit and time for Newey-West, with
zeros between the units, and summed by time for Driscoll and Kraay (1998).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from operator import add
from typing import ClassVar, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._core.tolerances import WHOLE_LAGS_MARGIN
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._design.time.stamps import Stamps
from betahat._errors import BetahatError, count, listing
from betahat._inference.covariance.kind import CovarianceKind
from betahat._inference.covariance.scores import Meat, MeatPass, Scores, products
from betahat._inference.time_order import TimeOrder

_FEW_PERIODS = 20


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


def _scores(whitener: Projection, rows: DesignChunk, residuals: Floats) -> Floats:
    weighted = residuals if rows.analytic is None else residuals * rows.analytic
    coordinates = whitener(rows)
    spare = coordinates[None] if len(weighted) == 1 else None  # Reusing it spares an allocation.
    return np.multiply(weighted[:, None], coordinates, out=spare)


def _run(lags: int, whitener: Projection, rows: DesignChunk, residuals: Floats) -> _Run:
    scores, freq = _scores(whitener, rows, residuals), rows.freq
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


def _require_longer(length: int, noun: str, lags: int) -> None:
    if lags >= length:
        raise BetahatError(
            f"{count(lags, 'lag')} need more than the {count(length, noun)} of this fit."
        )


def _in_row_order(lags: int, scores: Scores) -> MeatPass:
    model, whitener, n = scores.model, scores.coordinates, scores.model.nobs
    _require_longer(n, "row", lags)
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


class _Timed(NamedTuple):
    """The scores of some rows, or their sums by time."""

    stamps: Stamps
    scores: Floats
    rows: Stamps | None = None  # before they were summed, if they must be checked for repeats


def _by_time(stamps: Stamps, scores: Floats) -> _Timed:
    codes, times = stamps.ranks()
    codes, examples = codes.astype(np.intp), np.empty(len(times), np.intp)
    examples[codes] = np.arange(len(codes))
    sums = np.zeros((*scores.shape[:2], len(times)))
    for at in np.ndindex(scores.shape[:2]):
        sums[at] = np.bincount(codes, scores[at], len(times))
    return _Timed(stamps._replace(units=[]).take(examples), sums)


def _timed(pooled: bool, whitener: Projection, rows: DesignChunk, e: Floats) -> list[_Timed]:
    scores, stamps = _scores(whitener, rows, e), Stamps.of(rows.design, rows.chunk)
    if rows.freq is not None:
        scores *= rows.freq
        if (stamps.units or not pooled) and (repeats := (rows.freq > 1) & ~rows.skip).any():
            raise stamps.repeat_at(int(repeats.argmax()))
    if rows.skip.any():
        scores, stamps = scores.compress(~rows.skip, axis=2), stamps.take(~rows.skip)
    if not pooled:
        return [_Timed(stamps, scores)]
    return [_by_time(stamps, scores)._replace(rows=stamps if stamps.units else None)]


def _in_time_order(kind: Hac, scores: Scores, parts: list[_Timed], peak: float) -> Meat:
    """As in fixest, the periods are the distinct times of the fitted rows."""
    model, stamps = scores.model, Stamps.joined([part.stamps for part in parts])
    values = np.concatenate([part.scores for part in parts], axis=2)
    if kind.is_pooled:
        stamps, values, _ = _by_time(stamps, values)
    if checked := [part.rows for part in parts if part.rows]:
        Stamps.joined(checked).require_distinct()
    is_panel, ranks = kind.is_pooled or bool(stamps.units), stamps.ranks()
    lags = kind.lags_for(periods := len(ranks.values), is_panel)
    codes, keys = stamps.cells(ranks, np.ones(periods - 1), min(lags, periods))
    _require_longer(periods, "period", max(lags, 1))
    places = np.diff(keys, prepend=keys[0] - lags).clip(max=lags + 1).cumsum().take(codes)
    series = np.zeros((*values.shape[:2], places.max() + lags + 1))
    for at in np.ndindex(values.shape[:2]):
        series[at][places] = values[at]
    meat = _window_squares(series, lags) / (lags + 1)
    label = f"{kind.title}, {count(lags, 'lag')} of {stamps.timing.time}"
    if not is_panel:
        return Meat(meat, peak, label)
    meat *= periods / (periods - 1) * (model.nobs - 1) / model.df_resid
    label += f" within {listing(stamps.timing.unit)}" if stamps.units else ""
    note = f"With only {periods} periods, Driscoll-Kraay errors tend to be too small."
    notes = (note,) * (kind.is_pooled and periods < _FEW_PERIODS)
    return Meat(meat, peak, f"{label} ({periods:,} periods)", periods - 1, notes)


@dataclass(frozen=True)
class Hac(CovarianceKind):
    name = "HAC"
    title: ClassVar[str] = "Newey-West (HAC)"
    is_pooled: ClassVar[bool] = False  # whether the rows of one time are summed
    lags: int | None = None

    def __post_init__(self) -> None:
        if self.lags is not None and (not isinstance(self.lags, int) or self.lags < 0):
            raise BetahatError(f"lags must be a whole number from 0, not {self.lags!r}.")

    @property
    def allows_correlation(self) -> bool:
        return self.lags != 0 or self.is_pooled

    def lags_for(self, periods: int, is_panel: bool) -> int:
        """The default is fixest's for a panel, and Newey and West's (1994) for one series."""
        default = periods**0.25 if is_panel else 4 * (periods / 100) ** (2 / 9)
        return int(default + WHOLE_LAGS_MARGIN) if self.lags is None else self.lags

    def meat(self, scores: Scores) -> MeatPass:
        model, whitener = scores.model, scores.coordinates
        if model.design.timing:
            function, width = partial(_timed, self.is_pooled, whitener), whitener.outputs
            finish = partial(_in_time_order, self, scores)
            return MeatPass(function, add, finish, width * len(scores.sse))
        if self.is_pooled or model.implicit_factors:
            raise BetahatError(
                f"{self.title} errors need to know when each of these rows was observed. Fit with "
                "time= (--time) and, for Newey-West in a panel, with unit= (--unit)."
            )
        return _in_row_order(self.lags_for(model.nobs, False), scores)


@dataclass(frozen=True)
class DriscollKraay(Hac):
    name = "DK"
    title = "Driscoll-Kraay"
    is_pooled = True


def hac(lags: int | None = None) -> Hac:
    """Newey-West errors for rows that are correlated up to `lags` periods apart.

    The rows are taken in the order of the fit's `time=`, or else in their own. The kernel is
    Bartlett's, with no prewhitening or small-sample factor. The default is
    floor(4 (n/100)**(2/9)) lags. With `unit=`, only rows of one unit may be correlated, and the
    conventions are those of `driscoll_kraay`.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 6, 4, 7]}
    >>> round(bh.ols("y ~ x", data, vcov=bh.hac(lags=1)).se["x"], 3)
    0.108
    """
    return Hac(int(lags) if isinstance(lags, Integral) else lags)


def driscoll_kraay(lags: int | None = None) -> DriscollKraay:
    """Errors that allow correlation among all rows up to `lags` periods apart, of any units.

    The fit needs `time=`. They follow fixest: Bartlett's kernel, the factor T/(T-1) (n-1)/(n-k)
    with absorbed effects counted in k, t(T-1), and floor(T**(1/4)) lags by default, for T periods.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 6, 4, 7], "year": [1, 2, 3, 1, 2, 3]}
    >>> round(bh.ols("y ~ x", data, time="year", vcov=bh.driscoll_kraay(lags=1)).se["x"], 3)
    0.184
    """
    return DriscollKraay(hac(lags).lags)
