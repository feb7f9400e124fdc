"""All that a grouped fit keeps of its rows: the moments of each group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat._core.batch import moments as batches
from betahat._core.columns import Codes, Mask
from betahat._core.dd import Floats
from betahat._core.levels import INDICATOR, LevelKey, LevelSums
from betahat._core.summary import Summary
from betahat._design.design import Design
from betahat._design.keys import Keys
from betahat._design.rows import DesignChunk, Omitted
from betahat._design.statistics import SufficientStatistics
from betahat._kernels.batch.layout import COUNT, MEAN, WEIGHT
from betahat._sources.chunk import Labels, level_name

_READ, _WEIGHTLESS, _INCOMPLETE, _LOG_WEIGHTS, _FILTERED = range(5)

# A number for each group, under one of the keys above or the name of a column whose gaps it counts.
# An array of zeros may be left out.
Totals: TypeAlias = dict[int | str, Floats]


class Groups(NamedTuple):
    """A summary for each key, packed in one array: `Keyed` for millions of narrow summaries."""

    keys: Keys
    moments: Floats  # a batch, of the numeric columns and then those of `levels`
    levels: tuple[LevelKey, ...]
    totals: Totals
    statistics: SufficientStatistics  # of all the rows, without a summary

    def without_filtered(self) -> Groups:
        """Less the groups of which `where` kept no row."""
        if _FILTERED not in self.totals:
            return self
        kept = self.totals[_FILTERED] < self.totals[_READ]
        totals = {name: values[kept] for name, values in self.totals.items()}
        return self._replace(keys=self.keys.take(kept), moments=self.moments[kept], totals=totals)

    def present(self) -> Mask:
        """Groups x cells: whether the group has a row in the cell."""
        first = MEAN + batches.width_of(self.moments) - len(self.levels)
        indicators = [first + j for j, key in enumerate(self.levels) if key.multiplier == INDICATOR]
        return self.moments[:, indicators, 0] != 0

    def statistics_of(self, group: int, by: Sequence[str]) -> SufficientStatistics:
        """One group's rows, as a single fit would have summed them. `by` names the keys."""
        own = {name: float(values[group]) for name, values in self.totals.items()}
        missing = +Counter(
            {name: int(own.get(name, 0)) for name in self.statistics.omitted.missing}
        )
        omitted = Omitted(missing, int(own.get(_INCOMPLETE, 0)), int(own.get(_WEIGHTLESS, 0)))
        omitted = omitted._replace(filtered=int(own.get(_FILTERED, 0)))
        share = self.moments[group, WEIGHT, 0] / self.statistics.rows
        rows = int(own[_READ]) - omitted.total
        key = tuple(zip(by, (level_at(column, group) for column in self.keys.columns), strict=True))
        used = rows if len(self.statistics.files) == 1 else 0  # groups are not counted file by file
        return self.statistics._replace(
            files=tuple(file._replace(used=used, group=key) for file in self.statistics.files),
            input_error={
                column: squares * share for column, squares in self.statistics.input_error.items()
            },
            summary=self._summary(group),
            rows=rows,
            nobs=int(self.moments[group, COUNT, 0]),
            log_weights=own.get(_LOG_WEIGHTS, 0.0),
            omitted=omitted,
        )

    def _summary(self, group: int) -> Summary:
        moments = batches.one_fit(self.moments, group)
        width = len(moments.mean.hi) - len(self.levels)
        if not self.levels:
            return Summary(moments)
        column = {key: width + j for j, key in enumerate(self.levels)}
        keys = tuple(k for k in column if moments.mean.hi[column[k._replace(multiplier=INDICATOR)]])
        chosen = np.array([column[key] for key in keys], np.intp)
        sharing = [
            (i, j)
            for j, b in enumerate(keys)
            for i, a in enumerate(keys[: j + 1])
            if a.block != b.block or a.cell == b.cell
        ]
        pairs = np.array(sharing, np.int64).reshape(-1, 2).T
        sums, cross = moments.mean[chosen] * moments.weight, moments.cross[chosen, :width]
        products = moments.about_zero()[tuple(chosen[pairs])]
        return Summary(moments.take(range(width)), LevelSums(keys, sums, cross, pairs, products))


def keys_of(design: Design) -> tuple[str, ...]:
    """The columns that make the groups."""
    return design.by or design.required


def ungrouped(design: Design) -> Design:
    """The design of one group. It requires only its cluster ids, and one unit is no panel."""
    by, timing = keys_of(design), design.timing
    timing = timing._replace(unit=()) if timing and timing.unit == by else timing
    return replace(design, by=(), required=design.required[len(by) :], timing=timing)


def group_codes(columns: Sequence[Labels]) -> tuple[Codes, Keys]:
    """Each row's group, which is -1 if a key is missing; and the groups, some perhaps empty."""
    if len(columns) == 1:
        return Keys.of(columns)
    keyless = np.logical_or.reduce([column.codes < 0 for column in columns])
    codes, keys = Keys.of(columns, keyless)
    return np.where(keyless, -1, codes), keys


def level_at(column: Labels, index: int) -> str:
    return level_name(column.values.item(column.codes[index]))


def totals_by_group(rows: DesignChunk, codes: Codes, count: int) -> Totals:
    """What a single fit would count besides the moments. There are `count` groups."""

    def by_group(chosen: Any, values: Floats | None = None) -> Floats:
        return np.bincount(codes[chosen] + 1, values, count + 1)[1:].astype(float)

    totals: Totals = {_READ: by_group(slice(None))}
    if rows.analytic is not None:
        logs = np.log(rows.analytic) * (1 if rows.freq is None else rows.freq)
        totals[_LOG_WEIGHTS] = by_group(slice(None), rows.without_skipped(logs))
    if rows.design.where:
        totals[_FILTERED] = by_group(rows.filtered)
    if len(left_out := np.flatnonzero(rows.skip & ~rows.filtered)):
        gaps = rows.gaps(left_out)
        incomplete = np.logical_or.reduce(list(gaps.values()))
        totals |= {name: by_group(left_out[gap]) for name, gap in gaps.items() if gap.any()}
        totals[_INCOMPLETE] = by_group(left_out[incomplete])
        totals[_WEIGHTLESS] = by_group(left_out[~incomplete])
    return totals
