"""All that a grouped fit keeps of its rows: the moments of each group. They merge."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from betahat._core.batch import moments as batches
from betahat._core.batch.moments import Indices
from betahat._core.batch.sums import code_sizes, group_moments
from betahat._core.columns import Codes, Mask
from betahat._core.dd import Floats
from betahat._core.levels import INDICATOR, LevelKey, LevelSums
from betahat._core.summary import Summary
from betahat._design.design import Design
from betahat._design.keys import Keys
from betahat._design.rows import Omitted, Rows
from betahat._design.sheet import Sheet, in_key_order
from betahat._design.tally import Tally, merge_tallies
from betahat._errors import BetahatError
from betahat._sources.chunk import Chunk, Labels, level_name

_READ, _WEIGHTLESS, _INCOMPLETE, _LOG_WEIGHTS = range(4)


class Groups(NamedTuple):
    keys: Keys
    moments: Floats  # a batch, of the numeric columns and then those of `levels`
    levels: tuple[LevelKey, ...]
    sums: dict[int | str, Floats]  # by group, if not all 0; a name counts that column's gaps
    tally: Tally  # of all the rows, without a summary

    def take(self, groups: Indices) -> Groups:
        sums = {name: values[groups] for name, values in self.sums.items()}
        return self._replace(keys=self.keys.take(groups), moments=self.moments[groups], sums=sums)

    def take_columns(self, numeric: list[int]) -> Groups:
        """Some of the numeric columns, and all those of the levels."""
        width = batches.width_of(self.moments)
        columns = [*numeric, *range(width - len(self.levels), width)]
        return self._replace(moments=batches.take_columns(self.moments, columns))

    def present(self) -> Mask:
        """Groups x cells: whether the group has a row in the cell."""
        first = batches.MEAN + batches.width_of(self.moments) - len(self.levels)
        indicators = [first + j for j, key in enumerate(self.levels) if key.multiplier == INDICATOR]
        return self.moments[:, indicators, 0] != 0

    def tally_of(self, group: int, by: Sequence[str]) -> Tally:
        """One group's rows, as a single fit would have summed them. `by` names the keys."""
        own = {name: float(values[group]) for name, values in self.sums.items()}
        missing = +Counter({name: int(own.get(name, 0)) for name in self.tally.omitted.missing})
        omitted = Omitted(missing, int(own.get(_INCOMPLETE, 0)), int(own.get(_WEIGHTLESS, 0)))
        share = self.moments[group, batches.WEIGHT, 0] / self.tally.rows
        rows = int(own[_READ]) - omitted.incomplete - omitted.weightless
        key = tuple(zip(by, (level_at(column, group) for column in self.keys.columns), strict=True))
        used = rows if len(self.tally.files) == 1 else 0  # groups are not counted file by file
        return self.tally._replace(
            files=tuple(file._replace(used=used, group=key) for file in self.tally.files),
            blur={column: squares * share for column, squares in self.tally.blur.items()},
            summary=self._summary(group),
            rows=rows,
            nobs=int(self.moments[group, batches.COUNT, 0]),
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


def group_codes(columns: Sequence[Labels]) -> tuple[Codes, Keys]:
    """Each row's group, which is -1 if a key is missing; and the groups, some perhaps empty."""
    if len(columns) == 1:
        return Keys.of(columns)
    keyless = np.logical_or.reduce([column.codes < 0 for column in columns])
    codes, keys = Keys.of(columns, keyless)
    return np.where(keyless, -1, codes), keys


def level_at(column: Labels, index: int) -> str:
    return level_name(column.values.item(column.codes[index]))


def _require_room(groups: int, width: int, sets: float) -> None:
    """Refuse what cannot fit in memory. There are about `sets` such sets of responses."""
    with suppress(AttributeError, OSError):  # not every system tells
        needed = 16 * groups * batches.entries(width) * sets
        if 3 * needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") > 0:
            raise BetahatError(
                f"{groups:,} groups of {width:,} columns take {needed / 1e9:,.1f} GB, and merging "
                "them more than this machine has. Fit some of the groups at a time."
            )


def _sums(rows: Rows, codes: Codes, count: int) -> dict[int | str, Floats]:
    """What a single fit would count besides the moments."""

    def by_group(chosen: Any, values: Floats | None = None) -> Floats:
        return np.bincount(codes[chosen] + 1, values, count + 1)[1:].astype(float)

    sums: dict[int | str, Floats] = {}
    if rows.analytic is not None:
        logs = np.log(rows.analytic) * (1 if rows.freq is None else rows.freq)
        sums[_LOG_WEIGHTS] = by_group(slice(None), rows.without_skipped(logs))
    if len(left_out := rows.skip.nonzero()[0]):
        gaps = rows.gaps(left_out)
        incomplete = np.logical_or.reduce(list(gaps.values()))
        sums |= {name: by_group(left_out[gap]) for name, gap in gaps.items() if gap.any()}
        sums[_INCOMPLETE] = by_group(left_out[incomplete])
        sums[_WEIGHTLESS] = by_group(left_out[~incomplete])
    return sums


def is_large(rows: int, width: int) -> bool:
    """Whether compiled sums repay loading them."""
    return rows * batches.entries(width) >= 1 << 20


def groups_of_chunk(responses: int, source_rows: int, design: Design, chunk: Chunk) -> Groups:
    """The keys are the design's `required` columns. `source_rows` is 0 if it is not known.

    The design has some of the fit's `responses`.
    """
    rows = Rows(design, chunk, False)
    sheet = Sheet.of(rows)
    codes, keys = group_codes([chunk.labels[name] for name in design.required])
    levels = in_key_order(design, sheet.level_keys())
    width = len(design.numeric) + len(levels)
    compiled = is_large(max(source_rows, chunk.size), width)
    sizes = code_sizes(codes, len(keys), compiled)
    if not (used := sizes > 0).all():
        codes = np.append(used.cumsum() - 1, -1).astype(np.int32).take(codes)
        keys, sizes = keys.take(used), sizes[used]
    _require_room(len(keys), width, responses / len(design.targets))
    sums = {_READ: sizes.astype(float)} | _sums(rows, codes, len(keys))
    columns = sheet.weighted(sheet.columns(levels))
    moments = group_moments(columns, codes, len(keys), compiled, exact=bool(levels))
    return Groups(keys, moments, levels, sums, sheet.tally)


def merge_groups(responses: int, design: Design, a: Groups, b: Groups) -> Groups:
    tally = merge_tallies(design, a.tally, b.tally)
    if not len(a.keys) or not len(b.keys):
        return (a if len(a.keys) else b)._replace(tally=tally)
    places, keys = Keys.unite([a.keys, b.keys])
    used = np.zeros(len(keys), bool)
    used[places[0]] = used[places[1]] = True
    first, second = ((used.cumsum() - 1)[place] for place in places)
    keys, width = keys.take(used), len(design.numeric)
    levels = in_key_order(design, a.levels + b.levels)
    _require_room(len(keys), width + len(levels), responses / len(design.targets))

    def widened(part: Groups) -> Floats:
        column = {key: width + j for j, key in enumerate(part.levels)}
        return batches.take_columns(
            part.moments, [*range(width), *(column.get(k, -1) for k in levels)]
        )

    moments = np.zeros((len(keys), batches.entries(width + len(levels)), 2))
    moments[first] = widened(a)
    batches.merge_into(moments, second, widened(b))
    sums = {name: np.zeros(len(keys)) for name in a.sums | b.sums}
    for part, place in (a, first), (b, second):
        for name, values in part.sums.items():
            sums[name][place] += values
    return Groups(keys, moments, levels, sums, tally)
