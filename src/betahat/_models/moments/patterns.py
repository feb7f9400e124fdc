"""Sum rows apart by which columns they lack, so that a model on a few columns keeps its rows."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial, reduce
from itertools import compress
from typing import NamedTuple

import numpy as np

from betahat._design.conversion.selection import column_map
from betahat._design.design import Design, factor_input
from betahat._design.keyed import Keyed, rows_by_code
from betahat._design.provenance import chunk_records
from betahat._design.rows import DesignChunk, Omitted
from betahat._design.statistics import (
    SufficientStatistics,
    merge_statistics,
    summed_statistics,
    with_files,
)
from betahat._engines import fold
from betahat._errors import BetahatError, count, listing
from betahat._sources.chunk import Chunk, Source

_MOST_PATTERNS = 1024
_MOST_CROSS_PRODUCTS = 1 << 22  # Of all the patterns together, which then take 64 MB.


class Pattern(NamedTuple):
    """The rows that lack one set of columns."""

    rows: int
    design: Design  # Of the terms that these rows do have.
    statistics: SufficientStatistics | None  # None if no model can use these rows.

    @staticmethod
    def of(design: Design, lacks: frozenset[str], chunk: Chunk) -> Pattern:
        lost = {n for n in design.variables if lacks & {*n.columns(), factor_input(n).label}}
        terms = filter(lost.isdisjoint, design.formula.terms)
        rest = replace(design, formula=design.formula._replace(terms=tuple(terms)))
        is_usable = rest.numeric and lacks.isdisjoint((design.weights, design.freq))
        statistics = summed_statistics(DesignChunk(rest, chunk)) if is_usable else None
        return Pattern(chunk.size, rest, statistics)

    def merge(self, other: Pattern) -> Pattern:
        a, b = self.statistics, other.statistics
        return Pattern(
            self.rows + other.rows, self.design, a and b and merge_statistics(self.design, a, b)
        )


class Patterns(NamedTuple):
    complete: SufficientStatistics
    others: Keyed[frozenset[str], Pattern] | None = None  # By the columns that they lack.

    @property
    def has_lost_rows(self) -> bool:
        """Whether there were incomplete rows whose sums were not kept."""
        return self.others is None and self.complete.omitted.incomplete > 0


def _room(design: Design) -> int:
    """The most patterns that are kept."""
    return min(_MOST_PATTERNS, _MOST_CROSS_PRODUCTS // len(design.numeric) ** 2)


def _chunk_patterns(design: Design, listwise: bool, chunk: Chunk) -> Patterns:
    rows = DesignChunk(design, chunk)
    complete = summed_statistics(rows)
    files = chunk_records(design, chunk, complete.rows, [complete.summary.numeric])
    complete = complete._replace(files=files)
    if listwise or not complete.omitted.incomplete:
        return Patterns(complete)
    gaps = rows.gaps(skipped := np.flatnonzero(rows.skip & ~rows.filtered))
    table = np.array([*gaps.values()])
    runs = rows_by_code(np.packbits(table, axis=0))
    # A row without gaps was skipped for its weight of 0, and `complete` has counted it.
    runs = runs if table[:, runs[0][0]].any() else runs[1:]
    if len(runs) > _room(design):
        return Patterns(complete)
    members = {frozenset(compress(gaps, table[:, run[0]])): skipped[run] for run in runs}
    return Patterns(complete, Keyed.of(chunk, members, partial(Pattern.of, design)))


def _merge(design: Design, a: Patterns, b: Patterns) -> Patterns:
    complete = merge_statistics(design, a.complete, b.complete)
    if a.has_lost_rows or b.has_lost_rows:
        return Patterns(complete)
    if a.others is None or b.others is None:
        return Patterns(complete, a.others or b.others)
    others = a.others.merge(b.others, Pattern.merge)
    return Patterns(complete, others if len(others) <= _room(design) else None)


def source_patterns(design: Design, source: Source, listwise: bool) -> Patterns:
    """One pass over the rows, for a design of terms alone."""
    function = partial(_chunk_patterns, design, listwise)
    request = design.sized(design.request, source)
    complete, others = fold(source, request, function, partial(_merge, design))
    return Patterns(with_files(design, complete, source), others)


def statistics_for(
    wanted: Design, held: Design, patterns: Patterns, listwise: bool
) -> SufficientStatistics:
    """What a pass over the rows would have given for a model on some of the held terms."""
    complete, others = patterns
    used = wanted.model_request.numbers + wanted.model_request.labels
    used += tuple(node.label for node in held.binned if node in wanted.binned)
    statistics = complete.map(column_map(held, wanted))
    if others is None:
        if not listwise and (unused := [n for n in complete.omitted.missing if n not in used]):
            raise BetahatError(
                f"This model does not use {listing(unused)}, so it should keep rows that lack only "
                f"those; but the {count(complete.omitted.incomplete, 'incomplete row')} had too "
                "many patterns of gaps for the moments to keep apart. Take moments of fewer "
                "columns=, or pass listwise=True to fit every model on the complete rows."
            )
        return statistics
    for name, conditions in wanted.optional.items():
        if complete.omitted.missing[name] and held.optional.get(name) != conditions:
            raise BetahatError(
                f"{conditions[0].label} may be known where {name} is missing, but these moments "
                "left out such rows. Fit the model on the data, or pass listwise=True."
            )
    usable = (
        own.statistics.map(column_map(own.design, wanted))
        for lacks, own in others.items()
        if own.statistics and lacks.isdisjoint(used)
    )
    statistics = reduce(partial(merge_statistics, wanted), usable, statistics)
    missing = Counter({name: complete.omitted.missing[name] for name in used})
    weightless, filtered = statistics.omitted.weightless, complete.omitted.filtered
    incomplete = complete.rows_read - statistics.rows - weightless - filtered
    lost, formula = Counter[str](), wanted.formula
    for response in formula.responses if incomplete and formula.responses[1:] else ():
        alone = replace(wanted, formula=formula._replace(responses=(response,)))
        rows_alone = statistics_for(alone, held, patterns, listwise).rows
        lost[response.label] = rows_alone - statistics.rows
    return statistics._replace(omitted=Omitted(+missing, incomplete, weightless, +lost, filtered))
