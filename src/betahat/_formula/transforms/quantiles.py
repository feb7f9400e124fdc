"""Exact quantiles of any number of rows, in flat memory.

A pass counts the values in a bounded number of bins. The next looks only inside the bins that hold
the wanted ranks, until each is known. Two passes are enough for some hundred million rows, and one
if there are few distinct values.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._errors import BetahatError
from betahat._formula.transforms.transform import TrainingRows

_MOST_BINS = 1 << 14


class _Bins(NamedTuple):
    """A bin holds the values whose leading bits agree, so bins of different chunks nest."""

    lows: Floats  # the least value in each, in rising order
    highs: Floats
    counts: Floats

    def coarsened(self) -> _Bins:
        """Ignore the fewest last bits that leave the bins apart, and no more than the limit."""
        if not len(self.lows):
            return self
        lows, highs = self.lows.view(np.uint64), self.highs.view(np.uint64)
        # The exclusive or of two numbers is the larger, the earlier that their bits differ.
        gaps, ignored = lows[1:] ^ lows[:-1], int((lows ^ highs).max())
        if len(gaps) > _MOST_BINS:
            ignored = max(ignored, int(np.partition(gaps, -_MOST_BINS)[-_MOST_BINS]))
        starts = np.append(0, np.flatnonzero(gaps >= np.uint64(1 << ignored.bit_length())) + 1)
        tops = np.maximum.reduceat(self.highs, starts)
        return _Bins(self.lows[starts], tops, np.add.reduceat(self.counts, starts))

    def merge(self, other: _Bins) -> _Bins:
        both = np.hstack([self, other])
        return _Bins(*both[:, both[0].argsort(kind="stable")].copy()).coarsened()


def _bins_within(lows: Floats, highs: Floats, values: Floats, freq: Floats | None) -> _Bins:
    """The bins of those of a chunk's values that lie in any of the ranges."""
    values = values + 0.0  # This copy has no -0.0, whose bits differ from those of 0.0.
    counts = np.ones(len(values)) if freq is None else freq[values.argsort()]
    values.sort()
    runs = list(map(slice, values.searchsorted(lows), values.searchsorted(highs, "right")))
    values, counts = (np.concatenate([each[run] for run in runs]) for each in (values, counts))
    return _Bins(values, values, counts).coarsened()


def quantiles(rows: TrainingRows, parts: int, within: Sequence[float] = (-inf, inf)) -> Floats:
    """The least value, those that split the rest in equal parts, and the greatest; none if no rows.

    They are R's default, type 7, of the values `within` a range, each repeated by its frequency.
    """
    bins = rows.fold(partial(_bins_within, *np.array(within)[:, None]), _Bins.merge)
    if not len(bins.counts):
        return np.empty(0)
    # R counts from 1. Doing so too rounds the positions as it does.
    positions = 1 + (bins.counts.sum() - 1) * np.linspace(0, 1, parts + 1)
    ranks = np.array([np.floor(positions), np.ceil(positions)])
    while True:
        ends = bins.counts.cumsum()
        at = ends.searchsorted(ranks)
        lows, highs, counts = (field[at] for field in bins)
        is_last = ranks == ends[at]
        if (is_last | (ranks == ends[at] - counts + 1) | (lows == highs)).all():
            break
        chosen = np.isin(np.arange(len(ends)), at)
        ranks -= (bins.counts * ~chosen).cumsum()[at]
        lows, highs, counts = (field[chosen] for field in bins)
        bins = rows.fold(partial(_bins_within, lows, highs), _Bins.merge)
        if bins.counts.sum() != counts.sum():
            raise BetahatError("The data changed between two reads. Store them, and fit that.")
    (below, above), share = np.where(is_last, highs, lows), positions % 1
    return np.where(below == above, below, (1 - share) * below + share * above)
