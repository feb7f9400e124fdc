"""The sums of the incomplete rows, for each pattern of gaps, in the form that suits the design."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.batch import moments as batches
from betahat._core.batch.moments import Indices, RowTable, Weighted
from betahat._core.batch.sums import group_moments
from betahat._core.columns import Column, Mask
from betahat._core.dd import DD, Floats, rounded
from betahat._core.moments import Moments
from betahat._core.summary import LARGEST, SMALLEST, Summary
from betahat._design.design import Design
from betahat._design.expressions.evaluate import exceeds_float64
from betahat._design.pooling import pooled, with_pooled_moments
from betahat._design.rows import DesignChunk, Omitted
from betahat._design.statistics import SufficientStatistics, chunk_statistics, merge_statistics
from betahat._design.subset import some_rows
from betahat._engines.threads import merge_in_order
from betahat._kernels.batch.layout import COUNT, MEAN, WEIGHT
from betahat._models.moments.selection import Selection
from betahat._sources.chunk import Chunk


def inputs(design: Design) -> list[str]:
    """The columns that a row may lack."""
    return list(dict.fromkeys(design.request.numbers + design.request.labels))


def lengthened(array: NDArray[Any], length: int) -> NDArray[Any]:
    """A copy with zeros added along the first axis."""
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])


def _without(design: Design, lacks: Mask) -> Design:
    """The design of the terms that rows with these gaps do have."""
    known = design.memo.setdefault("without", {})
    if (key := lacks.tobytes()) not in known:
        absent = set(compress(inputs(design), lacks))
        terms = (
            term
            for term in design.formula.terms
            if all(absent.isdisjoint(node.columns()) for node in term)
        )
        known[key] = replace(design, formula=design.formula._replace(terms=tuple(terms)))
    return known[key]


class Runs(NamedTuple):
    """A chunk of incomplete rows, in which `order[edges[k] : edges[k + 1]]` lack `lacks[k]`."""

    chunk: Chunk
    order: Indices
    edges: Indices
    lacks: Mask  # patterns x inputs

    def statistics(self, design: Design, run: int) -> SufficientStatistics | None:
        """Of the terms that the rows of one run have; None if no model can use them."""
        rest, absent = _without(design, self.lacks[run]), compress(inputs(design), self.lacks[run])
        if not rest.numeric or not {design.weights, design.freq}.isdisjoint(absent):
            return None
        members = self.order[self.edges[run] : self.edges[run + 1]]
        return chunk_statistics(rest, some_rows(self.chunk, members))


class Separate(NamedTuple):
    """A tally for each pattern, as factors and computed terms need."""

    all_statistics: list[SufficientStatistics | None]

    @staticmethod
    def of(design: Design, runs: Runs) -> Separate:
        return Separate([runs.statistics(design, run) for run in range(len(runs.lacks))])

    def merge(self, other: Separate, places: Indices, design: Design, lacks: Mask) -> Separate:
        """`lacks` has the patterns of both, these first; `places` are the other's among them."""
        all_statistics = self.all_statistics + [None] * (len(lacks) - len(self.all_statistics))
        for place, more in zip(places.tolist(), other.all_statistics, strict=True):
            if more and (own := all_statistics[place]):
                more = merge_statistics(_without(design, lacks[place]), own, more)
            all_statistics[place] = more
        return Separate(all_statistics)

    def total(
        self, complete: SufficientStatistics, chosen: Indices, selection: Selection, lacks: Mask
    ) -> SufficientStatistics:
        """The tally of the wanted columns over the complete rows and the chosen patterns."""

        def parts() -> Iterator[SufficientStatistics]:
            yield complete._replace(summary=selection.of(complete.summary))
            for place in chosen.tolist():
                if statistics := self.all_statistics[place]:
                    own = Selection(_without(selection.held, lacks[place]), selection.wanted)
                    yield statistics._replace(summary=own.of(statistics.summary))

        all_statistics = with_pooled_moments(list(parts()))
        return (
            merge_in_order(all_statistics, partial(merge_statistics, selection.wanted)) or complete
        )


def _refuse_extremes(design: Design, runs: Runs, values: list[Column]) -> None:
    """A run with an infinite or extreme value is judged, and refused, as a fit on it would be."""
    extreme = np.zeros(runs.chunk.size, bool)
    for column in values:
        sizes = np.abs(rounded(column), dtype=np.float64)
        extreme |= (sizes > LARGEST) | ((sizes < SMALLEST) & (sizes > 0))
    if extreme.any():
        found = np.logical_or.reduceat(extreme[runs.order], runs.edges[:-1])
        for run in np.flatnonzero(found).tolist():
            runs.statistics(design, run)


class Stacked(NamedTuple):
    """The moments of all the patterns in one batch, with zeros for the columns that each lacks."""

    batch: Floats
    accounts: Floats  # for each: the rows used, those of weight 0, and the logarithms of weights

    @staticmethod
    def of(design: Design, runs: Runs) -> Stacked:
        chunk, order, starts, stops = runs.chunk, runs.order, runs.edges[:-1], runs.edges[1:]
        for name, column in chunk.numbers.items():
            gaps = np.flatnonzero(np.isnan(column))
            column[gaps] = chunk.remainders.get(name, column)[gaps] = 0
        rows = DesignChunk(design, chunk)
        exact = any(exceeds_float64(chunk, name) for name in chunk.numbers)
        values = rows.values(exact)
        _refuse_extremes(design, runs, values)
        codes = np.zeros(chunk.size, np.int32)
        codes[order[starts[0] :]] = np.arange(len(starts)).repeat(stops - starts)
        columns = Weighted(values, rows.skip, rows.weights, rows.freq)
        batch = group_moments(RowTable.of(columns), codes, len(starts))
        weightless, log_weights = np.zeros((2, len(starts)))
        if rows.weights is not None:
            weightless = np.add.reduceat(rows.skip[order], starts, dtype=np.float64)
        if rows.analytic is not None:
            logs = np.log(rows.analytic) * (1 if rows.freq is None else rows.freq)
            log_weights = np.add.reduceat(rows.without_skipped(logs)[order], starts)
        return Stacked(batch, np.array([stops - starts - weightless, weightless, log_weights]).T)

    def merge(self, other: Stacked, places: Indices, design: Design, lacks: Mask) -> Stacked:
        batch, accounts = (lengthened(array, len(lacks)) for array in self)
        batches.merge_into(batch, places, other.batch)
        accounts[places] += other.accounts
        return Stacked(batch, accounts)

    def total(
        self, complete: SufficientStatistics, chosen: Indices, selection: Selection, lacks: Mask
    ) -> SufficientStatistics:
        width, read = len(selection.held.plain), selection.wanted.request.numbers
        columns = np.flatnonzero([name in read for name in selection.held.plain])
        square = columns[:, None], columns

        def stacked(first: DD, entries: Any) -> DD:
            others = DD(*self.batch[chosen, entries[..., None]].T)
            return DD.concatenate([DD(np.array([first.hi]), np.array([first.lo])), others])

        weight, mean, cross = complete.summary.numeric
        part = pooled(
            stacked(weight, np.array(WEIGHT)),
            stacked(mean[columns], MEAN + columns),
            stacked(cross[square], batches.cross_entries(width)[square]),
        )
        whole = Moments.empty(width)._replace(weight=part.weight)
        whole.mean[columns], whole.cross[square] = part.mean, part.cross
        used, weightless, log_weights = self.accounts[chosen].sum(axis=0).tolist()
        return complete._replace(
            summary=selection.of(Summary(whole)),
            rows=complete.rows + int(used),
            nobs=complete.nobs + int(self.batch[chosen, COUNT, 0].sum()),
            log_weights=complete.log_weights + log_weights,
            omitted=Omitted(Counter(), weightless=complete.omitted.weightless + int(weightless)),
        )
