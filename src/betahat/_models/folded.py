"""A summary for each fold, from one pass, and the training and held-out sets that they make.

A training set is the merge of the other folds. It is never the whole less one fold, because a
summary's check of its own digits survives merging but not subtraction.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from math import prod
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np

from betahat._core.column_map import ColumnMap
from betahat._core.dd import DD, Floats, power_of_two
from betahat._core.levels import INDICATOR, LevelKey, LevelSums
from betahat._core.moments import CentredMoments
from betahat._core.summary import Summary
from betahat._design.batch.held import rows_of_each
from betahat._design.design import Design, factor_input, require_columns
from betahat._design.folds import MOST_FOLDS, Folds
from betahat._design.keyed import Keyed
from betahat._design.keys import Keys
from betahat._design.levels.coding import Coding, code, in_order
from betahat._design.levels.identifiers import require_repeated_levels
from betahat._design.provenance import FileRecord, chunk_records, joined
from betahat._design.rows import DesignChunk
from betahat._design.statistics import (
    SufficientStatistics,
    merge_statistics,
    summed_statistics,
    with_files,
)
from betahat._engines import fold
from betahat._engines.threads import ordered_map
from betahat._errors import BetahatError, count, listing
from betahat._inference.passes import require_source
from betahat._models.solving import require_rows
from betahat._sources.chunk import Chunk, Source

T = TypeVar("T")
Parts = Keyed[str, SufficientStatistics]
_Sums = tuple[Parts, tuple[FileRecord, ...]]

MOST_PRODUCTS = 50_000_000  # folds x columns², which take about 2 GB while they are merged
# An SSE that is a smaller share than this of the terms that cancel in it has under 11 digits in
# float64, so it is computed again in extended precision.
_LEAST_FLOAT64_SHARE = 1e-5


class Split(NamedTuple):
    """One fold and the rows that predict it, as moments of the predictors and then the responses.

    A held-out row whose level the training rows lack is coded as their mix of levels.
    """

    name: str
    training: CentredMoments
    held_out: CentredMoments
    training_nobs: int
    nobs: int
    intercept: bool

    def sse(self, slopes: Floats | DD, response: int = 0) -> Floats:
        """The held-out SSE of each column of slopes, with the training rows' intercept.

        For r = (-slopes, 1) it is r'Cr + weight (r'gap)², where C is centred on the held-out means
        and gap is their distance from the training means. So the columns' offsets never enter.
        """
        (weight, gap, cross), (p, m) = self.held_out, slopes.shape
        gap = gap - self.training.mean if self.intercept else gap
        r = DD.zeros(len(gap.hi), m)
        r[:p], r[p + response] = -slopes, 1.0
        spreads = np.sqrt(cross.hi.diagonal().clip(0) + weight.hi * gap.hi**2)
        sse = np.vecdot(r.hi.T, r.hi.T @ cross.hi) + weight.hi * (gap.hi @ r.hi) ** 2
        if (tight := sse < _LEAST_FLOAT64_SHARE * (spreads**2 @ r.hi**2)).any():
            r, size = r[:, tight], power_of_two(spreads)[:, None]
            products = cross.rescaled(1 / size.T) @ r.rescaled(size)
            sse[tight] = (r * products).sum().hi + weight.hi * (r * gap[:, None]).sum().hi ** 2
        return sse.clip(0)


def _cell_weights(statistics: SufficientStatistics) -> Counter[LevelKey]:
    levels = statistics.summary.levels or LevelSums.empty(0)
    pairs = zip(levels.keys, levels.sums.hi.tolist(), strict=True)
    return Counter({key: weight for key, weight in pairs if key.multiplier == INDICATOR})


def _stand_ins(unseen: LevelKey, training: Counter[LevelKey]) -> dict[LevelKey, float]:
    """The training cells that an unseen one is the average of, each with its share.

    They agree with it in the levels that were seen, and its other levels are replaced in
    proportion to their weights. If no cell agrees, all are used.
    """
    cells = [key for key in training if key.block == unseen.block]
    margins: list[Counter[str]] = [Counter() for _ in unseen.cell]
    for key in cells:
        for margin, level in zip(margins, key.cell, strict=True):
            margin[level] += training[key]
    mixes = [Counter([own]) if own in m else m for m, own in zip(margins, unseen.cell, strict=True)]
    # The plus sign drops the cells whose share is 0.
    shares = +Counter({key: prod(map(Counter.__getitem__, mixes, key.cell)) for key in cells})
    shares = shares or Counter({key: training[key] for key in cells})
    total = shares.total()
    return {key: share / total for key, share in shares.items()}


@dataclass(frozen=True)
class Folded:
    """`parts` are by the fold's name. Going forward, each is predicted from the earlier ones."""

    design: Design
    parts: Parts
    is_forward: bool = False
    files: tuple[FileRecord, ...] = ()
    cautions: tuple[str, ...] = ()  # on how the rows were dealt

    @cached_property
    def statistics(self) -> SufficientStatistics:
        """Of all the rows."""
        total = reduce(partial(merge_statistics, self.design), self.parts.values())
        return total._replace(files=self.files)

    @cached_property
    def coding(self) -> Coding:
        return code(self.design, self.statistics.summary)

    @cached_property
    def moments(self) -> CentredMoments:
        return self.coding.moments(self.statistics.summary)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of the folds that have rows."""
        return in_order({name for name, own in self.parts.items() if own.rows}, ())

    def _training(self, own: list[T], merge: Callable[[T, T], T], nothing: T) -> Iterator[T]:
        """For each fold, the merge of what its training folds have, by about 3 merges a fold."""
        before = accumulate(own[:-1], merge, initial=nothing)
        if self.is_forward:
            return before
        after = list(accumulate(own[:0:-1], merge, initial=nothing))
        return (merge(earlier, after.pop()) for earlier in before)

    @cached_property
    def _unseen(self) -> list[dict[LevelKey, dict[LevelKey, float]]]:
        """For each fold, the cells that its training rows lack, with their stand-ins."""
        cells = [_cell_weights(self.parts[name]) for name in self.names]
        return [
            {key: _stand_ins(key, training) for key in own if training and key not in training}
            for own, training in zip(cells, self._training(cells, add, Counter()), strict=True)
        ]

    def _aligned(self, name: str) -> Summary:
        """A fold's summary, with the columns of all the levels in the order of the coding."""
        summary, keys = self.parts[name].summary, self.coding.keys
        if summary.levels is None:
            return summary
        width = len(self.design.numeric)
        zeros = LevelSums.empty(width)._replace(
            keys=keys, sums=DD.zeros(len(keys)), cross=DD.zeros(len(keys), width)
        )
        return summary._replace(levels=zeros.merge(summary.levels))

    def _averaging(self, unseen: dict[LevelKey, dict[LevelKey, float]]) -> ColumnMap:
        """The coding's columns, with each unseen cell's rows spread over its stand-ins."""
        place = {key: at for at, key in enumerate(self.coding.keys, len(self.design.numeric))}
        # For each column of the summary that changes, the shares of the columns that now make it.
        gains: dict[int, dict[int, float]] = {}
        for cell, shares in unseen.items():
            for multiplier in INDICATOR, *self.design.factor_sets[cell.block].multipliers:
                old = place[cell._replace(multiplier=multiplier)]
                gains[old] = {}
                for key, share in shares.items():
                    new = place[key._replace(multiplier=multiplier)]
                    gains.setdefault(new, {new: 1.0})[old] = share
        columns = [Counter[int]() for _ in self.coding.columns.columns]
        for column, parts in zip(columns, self.coding.columns.columns, strict=True):
            for at, times in parts.items():
                column.update({j: times * x for j, x in gains.get(at, {at: 1.0}).items()})
        return ColumnMap(columns)

    def splits(self) -> Iterator[Split]:
        own = [self.coding.moments(self._aligned(name)) for name in self.names]
        sizes, intercept = [self.parts[n].nobs for n in self.names], self.design.formula.intercept
        training = self._training(
            own, CentredMoments.merge, CentredMoments.empty(own[0].mean.shape[0])
        )
        each = zip(self.names, training, own, self._training(sizes, add, 0), sizes, strict=True)
        for figures, unseen in zip(each, self._unseen, strict=True):
            split = Split(*figures, intercept)
            if unseen:
                averaged = self._aligned(split.name).map(self._averaging(unseen))
                split = split._replace(held_out=averaged.numeric)
            if split.training_nobs:  # Going forward, the first fold has no rows to predict it.
                yield split

    @property
    def notes(self) -> list[str]:
        sets, notes = self.design.factor_sets, [*self.cautions]
        levels = {
            ":".join(
                f"{factor_input(factor).label}[{level}]"
                for factor, level in zip(sets[block].factors, cell, strict=True)
            )
            for unseen in self._unseen
            for block, _, cell in unseen
        }
        if levels:
            notes.append(
                f"In {sum(map(bool, self._unseen))} of {len(self.names) - self.is_forward} folds, "
                f"rows were predicted at the average level, as the training rows lacked theirs. "
                f"That concerns {count(len(levels), 'level')}: {listing(sorted(levels), most=4)}."
            )
        if self.design.freq:
            notes.append(f"Each row was held out with all its repeats in {self.design.freq}.")
        return notes


def _require_room(folds: int, columns: int) -> None:
    most = min(MOST_FOLDS, max(2, MOST_PRODUCTS // columns**2))
    if folds > most + 1:  # The rows that lack a fold, or come before the first, are a part too.
        raise BetahatError(
            f"There are {folds - 1:,} folds or more; the limit with {count(columns, 'column')} is "
            f"{most:,}. Use fewer. If the folds are ids, name their column in keep_together=."
        )


def _sum_chunk(design: Design, plan: Folds, mapper: Callable[..., Any], chunk: Chunk) -> _Sums:
    """The statistics of each fold, with those of the rows that have none under the empty name."""
    labels = plan.of_rows(design, chunk)
    names = ["", *labels.names()]
    rows = rows_of_each(labels.codes + 1, len(names))
    used = np.flatnonzero([len(own) for own in rows]) if chunk.size else [0]
    _require_room(len(used), len(design.numeric))
    parts = Keyed.of(
        chunk,
        {names[at]: rows[at] for at in used},
        lambda _, own: summed_statistics(DesignChunk(design, own)),
        mapper,
    )
    if not chunk.file:
        return parts, ()
    moments = reduce(CentredMoments.merge, (own.summary.numeric for own in parts.values()))
    return parts, chunk_records(design, chunk, sum(own.rows for own in parts.values()), [moments])


def _merge(design: Design, a: _Sums, b: _Sums) -> _Sums:
    _require_room(len(a[0] | b[0]), len(design.numeric))
    return a[0].merge(b[0], partial(merge_statistics, design)), joined(a[1], b[1])


def _unite(first: Keys, second: Keys) -> Keys:
    return Keys.unite([first, second])[1]


def _cautions(design: Design, source: Source) -> Iterator[str]:
    """What to know of folds that are dealt by the rows' positions."""
    if design.timing or design.required:
        yield (
            "Random folds flatter a model if rows of one cluster, or close in time, resemble each "
            "other. Use keep_together= or forward=."
        )
    if not source.keeps_order:
        yield (
            "The query may give its rows in another order each time, and so other random folds. "
            "To repeat them, sort it by columns that identify each row, or use keep_together=."
        )


def sum_parts(design: Design, source: Source, plan: Folds) -> Folded:
    """Read the rows once; and once before that if their ids or times must be listed."""
    require_columns(source, plan.columns)
    types = {name: source.column_type(name) for name in plan.columns}
    typed = replace(design, types={**types, **design.types})
    request = design.sized(plan.request(typed), source)
    if plan.keep_together or plan.forward:
        require_source(source, "keep_together=" if plan.keep_together else "forward=")
        plan = plan.with_values(fold(source, request, partial(plan.values_in, typed), _unite))
    # A wide table that is one chunk would leave the other cores idle, so they share its folds.
    is_alone = source.in_memory and (source.rows or 0) <= request.rows and len(design.numeric) > 200
    summed = partial(_sum_chunk, typed, plan, ordered_map if is_alone else map)
    parts, files = fold(source, request, summed, partial(_merge, design), numbered=not plan.columns)
    files = with_files(design, next(iter(parts.values()))._replace(files=files), source).files
    cautions = () if plan.columns else tuple(_cautions(design, source))
    folded = Folded(design, parts, bool(plan.forward), files, cautions)
    if "" in folded.names:
        [name], lacking = plan.columns, count(parts[""].rows, "fitted row")
        raise BetahatError(f"{name!r} is missing in {lacking}. Fill it in, or leave them out.")
    return folded


def sum_folds(design: Design, source: Source, plan: Folds) -> Folded:
    """`sum_parts`, for rows that must be enough to cross-validate with."""
    folded = sum_parts(design, source, plan)
    require_rows(folded.statistics, design)
    if len(folded.names) < 2:
        raise BetahatError("All the fitted rows are in one fold; cross-validation needs two.")
    require_repeated_levels(design, folded.coding.keys, folded.statistics.nobs)
    _require_room(len(folded.names), len(folded.coding.predictors) + 1)
    return folded
