"""Tally rows apart by which columns they lack, so that a model on a few columns keeps its rows."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat._core.batch.moments import Indices
from betahat._core.columns import Mask
from betahat._design.design import Design
from betahat._design.rows import DesignChunk, Omitted
from betahat._design.statistics import (
    SufficientStatistics,
    merge_statistics,
    summed_statistics,
    with_files,
)
from betahat._design.subset import some_rows
from betahat._engines import fold
from betahat._errors import BetahatError, count, listing
from betahat._models.moments.pattern_sums import Runs, Separate, Stacked, inputs, lengthened
from betahat._models.moments.selection import Selection
from betahat._sources.chunk import Chunk, Source

_MOST_PATTERNS, _MOST_CELLS = 1024, 1 << 22  # the second bounds their memory at 64 MB


class Incomplete(NamedTuple):
    lacks: Mask  # patterns x inputs
    rows: Indices  # in each pattern
    sums: Any  # Stacked or Separate; the design decides


class Patterns(NamedTuple):
    complete: SufficientStatistics
    others: Incomplete | None = None

    @property
    def has_lost_rows(self) -> bool:
        """Whether there were incomplete rows whose sums were not kept."""
        return self.others is None and self.complete.omitted.incomplete > 0


def _room(design: Design) -> int:
    return min(_MOST_PATTERNS, _MOST_CELLS // len(design.numeric) ** 2)


class _SortingRows(DesignChunk):
    """Keeps the copy of the skipped rows that accounts for them: fetching it twice is slow."""

    skipped: Chunk
    lacking: Mask  # inputs x skipped rows

    def gaps(self, rows: Indices) -> dict[str, Mask]:
        self.skipped = chunk = some_rows(self.chunk, rows)
        gaps = {name: np.isnan(values) for name, values in chunk.numbers.items()}
        gaps |= {name: labels.codes < 0 for name, labels in chunk.labels.items()}
        gaps |= {name: gaps[name] & self._undecided(name)[rows] for name in self.optional}
        self.lacking = np.array([gaps[name] for name in inputs(self.design)])
        return gaps


def _runs(chunk: Chunk, gaps: Mask) -> Runs:
    """Sort rows by their gaps. Those with none, which were skipped for their weight, are left."""
    some = np.flatnonzero(gaps.any(axis=1))
    words = np.zeros((-(-len(some) // 16), chunk.size), np.uint16)  # which NumPy sorts by radix
    for bit, column in enumerate(some.tolist()):
        words[bit // 16] |= gaps[column] * np.uint16(1 << bit % 16)
    order = np.lexsort(words)
    starts = np.flatnonzero(np.diff(words.take(order, axis=1), prepend=np.uint16(0)).any(axis=0))
    return Runs(chunk, order, np.append(starts, chunk.size), gaps.T[order[starts]])


def _tally_patterns(design: Design, listwise: bool, chunk: Chunk) -> Patterns:
    rows = _SortingRows(design, chunk)
    complete = summed_statistics(rows)
    if listwise or not complete.omitted.incomplete:
        return Patterns(complete)
    runs = _runs(rows.skipped, rows.lacking)
    if len(runs.lacks) > _room(design):
        return Patterns(complete)
    form = Stacked if all(design.plain) and not design.factor_sets else Separate
    sums = form.of(design, runs)
    return Patterns(complete, Incomplete(runs.lacks, np.diff(runs.edges), sums))


def _joined(design: Design, a: Incomplete, b: Incomplete) -> Incomplete | None:
    place = {lacks.tobytes(): at for at, lacks in enumerate(a.lacks)}
    places = np.array([place.setdefault(lacks.tobytes(), len(place)) for lacks in b.lacks])
    if len(place) > _room(design):
        return None
    lacks, rows = lengthened(a.lacks, len(place)), lengthened(a.rows, len(place))
    lacks[places] = b.lacks
    rows[places] += b.rows
    return Incomplete(lacks, rows, a.sums.merge(b.sums, places, design, lacks))


def _merge(design: Design, a: Patterns, b: Patterns) -> Patterns:
    complete = merge_statistics(design, a.complete, b.complete)
    if a.has_lost_rows or b.has_lost_rows:
        return Patterns(complete)
    if a.others is None or b.others is None:
        return Patterns(complete, a.others or b.others)
    return Patterns(complete, _joined(design, a.others, b.others))


def tally_patterns(design: Design, source: Source, listwise: bool) -> Patterns:
    """One pass over the rows, for a design of terms alone."""
    function = partial(_tally_patterns, design, listwise)
    request = design.sized(design.request, source)
    complete, others = fold(source, request, function, partial(_merge, design))
    return Patterns(with_files(design, complete, source), others)


def tally_for(
    wanted: Design, held: Design, patterns: Patterns, listwise: bool
) -> SufficientStatistics:
    """What a pass over the rows would have tallied for a model on some of the held terms."""
    (complete, others), selection, used = patterns, Selection(held, wanted), inputs(wanted)
    statistics = complete._replace(summary=selection.of(complete.summary))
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
    place = {name: column for column, name in enumerate(inputs(held))}
    lacks = others.lacks[:, [place[name] for name in used]]
    if len(chosen := np.flatnonzero(~lacks.any(axis=1))):
        statistics = others.sums.total(complete, chosen, selection, others.lacks)
    missing = Counter(dict(zip(used, (others.rows @ lacks).tolist(), strict=True)))
    incomplete = complete.rows_read - statistics.rows - statistics.omitted.weightless
    lost, formula = Counter[str](), wanted.formula
    for response in formula.responses if incomplete and formula.responses[1:] else ():
        alone = replace(wanted, formula=formula._replace(responses=(response,)))
        lost[response.label] = tally_for(alone, held, patterns, listwise).rows - statistics.rows
    return statistics._replace(
        omitted=Omitted(+missing, incomplete, statistics.omitted.weightless, +lost)
    )
