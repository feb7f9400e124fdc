"""Tally rows apart by which columns they lack, so that a model on a few columns keeps its rows."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core import batch_moments
from betahat._core.dd import DD
from betahat._core.moments import Moments
from betahat._core.summary import LARGEST, SMALLEST, Summary
from betahat._design.design import Design
from betahat._design.evaluate import is_long_integer
from betahat._design.rows import Omitted, Rows
from betahat._design.tally import Tally, merge_tallies, tally_chunk, tally_rows, with_files
from betahat._engines import fold
from betahat._engines.threads import merge_in_order
from betahat._errors import BetahatError, count, listing
from betahat._inference.selection import Selection
from betahat._sources.chunk import Chunk, Source

_MOST_PATTERNS, _MOST_CELLS = 1024, 1 << 22  # the second bounds their memory at 64 MB


class Group(NamedTuple):
    rows: int
    tally: Tally | None  # of the terms that these rows do have; None if no model can use them


class Patterns(NamedTuple):
    complete: Tally
    others: dict[frozenset[str], Group] | None  # by the columns that they lack; None if not kept


def _without(design: Design, absent: frozenset[str]) -> Design:
    known = design.memo.setdefault("without", {})
    if absent not in known:
        terms = (
            term
            for term in design.formula.terms
            if all(absent.isdisjoint(node.columns()) for node in term)
        )
        known[absent] = replace(design, formula=design.formula._replace(terms=tuple(terms)))
    return known[absent]


def _room(design: Design) -> int:
    return min(_MOST_PATTERNS, _MOST_CELLS // len(design.numeric) ** 2)


def _some_rows(chunk: Chunk, rows: NDArray[np.intp]) -> Chunk:
    return Chunk(
        len(rows),
        {name: values[rows] for name, values in chunk.numbers.items()},
        {name: each._replace(codes=each.codes[rows]) for name, each in chunk.labels.items()},
        {name: values[rows] for name, values in chunk.remainders.items()},
        locate=lambda row: chunk.place(int(rows[row])),
    )


def _plain_moments(
    design: Design, large: bool, chunk: Chunk, order: NDArray[np.intp], starts: NDArray[np.intp]
) -> list[Moments] | None:
    """The moments of each run of `order` in one sweep, with 0 for what is missing.

    None unless the columns are unweighted inputs that need neither checks nor extended precision.
    """
    if design.factor_sets or design.weights or design.freq or chunk.remainders:
        return None
    columns = [chunk.numbers[name] for name in design.plain if name is not None]
    if not all(design.plain) or any(map(is_long_integer, columns)):
        return None
    values = np.array(columns, np.float64)
    values[np.isnan(values)] = 0
    sizes = np.abs(values)
    if sizes.max() > LARGEST or ((sizes < SMALLEST) & (sizes > 0)).any():
        return None
    table = batch_moments.RowTable.blank(chunk.size, len(columns), exact=False)
    table.fill(0, list(values), np.zeros(chunk.size, bool))
    runs = np.array([0, *starts, chunk.size])
    [(_, batch)] = batch_moments.run_moments(table, order, runs[:-1], runs[1:], large, len(runs))
    return [batch_moments.one_fit(batch, run) for run in range(len(batch))]


def _tally_patterns(design: Design, large: bool, listwise: bool, chunk: Chunk) -> Patterns:
    rows = Rows(design, chunk, large)
    complete = tally_rows(rows)
    if listwise or not complete.omitted.incomplete:
        return Patterns(complete, None if listwise else {})
    skipped, names = _some_rows(chunk, np.flatnonzero(rows.skip)), list(complete.omitted.missing)
    gaps = np.zeros((skipped.size, -(-len(names) // 64) * 64), bool)
    for j, name in enumerate(names):
        labels = skipped.labels.get(name)
        gaps[:, j] = np.isnan(skipped.numbers[name]) if labels is None else labels.codes < 0
    words = np.packbits(gaps, axis=1).view(np.uint64)
    order = np.lexsort(words.T)
    starts = np.flatnonzero(np.diff(words[order], axis=0).any(axis=1)) + 1
    if len(starts) > _room(design):
        return Patterns(complete, None)
    others, swept = {}, _plain_moments(design, large, skipped, order, starts)
    for run, members in enumerate(np.split(order, starts)):
        if absent := frozenset(names[j] for j in np.flatnonzero(gaps[members[0]])):
            rest, tally, size = _without(design, absent), None, len(members)
            if rest.numeric and swept:
                held = [j for j, name in enumerate(design.plain) if name not in absent]
                tally = Tally(Summary(swept[run].take(held)), size, size, 0.0, Omitted(Counter()))
            elif rest.numeric and absent.isdisjoint((design.weights, design.freq)):
                tally = tally_chunk(rest, large, _some_rows(skipped, members))
            others[absent] = Group(size, tally)
    return Patterns(complete, others)


def _merge(design: Design, a: Patterns, b: Patterns) -> Patterns:
    complete = merge_tallies(design, a.complete, b.complete)
    if a.others is None or b.others is None or len(a.others | b.others) > _room(design):
        return Patterns(complete, None)
    others = a.others | b.others
    for absent in a.others.keys() & b.others.keys():
        (rows, first), (more, second) = a.others[absent], b.others[absent]
        both = first and second and merge_tallies(_without(design, absent), first, second)
        others[absent] = Group(rows + more, both)
    return Patterns(complete, others)


def tally_patterns(design: Design, source: Source, listwise: bool) -> Patterns:
    """One pass over the rows, for a design of terms alone."""
    function = partial(_tally_patterns, design, design.is_large(source), listwise)
    request = design.sized(design.request, source)
    complete, others = fold(source, request, function, partial(_merge, design))
    return Patterns(with_files(design, complete, source), others)


def _pooled(parts: list[Moments]) -> Moments:
    """What merging them in pairs gives, without a Python call for each."""
    weight, mean, cross = (
        DD(np.array([each.hi for each in field]), np.array([each.lo for each in field]))
        for field in zip(*parts, strict=True)
    )
    total, sums = weight.sum(), mean * weight[:, None]
    centre = sums.sum() / total
    gap = mean - centre
    between = (gap * weight[:, None])[:, :, None] * gap[:, None]
    return Moments(total, centre, (cross + between).sum())


def _merged(design: Design, parts: list[Tally]) -> Tally:
    """The first part is of the complete rows, and alone has the source's notes and files."""
    if design.factor_sets or len(parts) < 4 or not any(part.rows for part in parts):
        return merge_in_order(parts, partial(merge_tallies, design)) or parts[0]
    return parts[0]._replace(
        summary=Summary(_pooled([part.summary.numeric for part in parts])),
        rows=sum(part.rows for part in parts),
        nobs=sum(part.nobs for part in parts),
        log_weights=sum(part.log_weights for part in parts),
        omitted=Omitted(Counter(), weightless=sum(part.omitted.weightless for part in parts)),
    )


def tally_for(wanted: Design, held: Design, patterns: Patterns, listwise: bool) -> Tally:
    """What a pass over the rows would have tallied for a model on some of the held terms."""

    def narrowed(tally: Tally, design: Design) -> Tally:
        return tally._replace(summary=Selection(design, wanted).of(tally.summary))

    complete, (numbers, labels, _) = narrowed(patterns.complete, held), wanted.request
    used = frozenset(numbers + labels)
    if patterns.others is None:
        if not listwise and (unused := [n for n in complete.omitted.missing if n not in used]):
            raise BetahatError(
                f"This model does not use {listing(unused)}, so it should keep rows that lack only "
                f"those; but the {count(complete.omitted.incomplete, 'incomplete row')} had too "
                "many patterns of gaps for the moments to keep apart. Take moments of fewer "
                "columns=, or pass listwise=True to fit every model on the complete rows."
            )
        return complete
    missing = Counter(dict.fromkeys(numbers + labels, 0))
    parts, incomplete = [complete], 0
    for absent, (rows, tally) in patterns.others.items():
        if tally is not None and used.isdisjoint(absent):
            parts.append(narrowed(tally, _without(held, absent)))
        else:
            missing.update(dict.fromkeys(absent & used, rows))
            incomplete += rows
    merged = _merged(wanted, parts)
    return merged._replace(omitted=Omitted(+missing, incomplete, merged.omitted.weightless))
