"""A rolling fit: gather the rows in memory, find their windows, and have them solved."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.batch.moments import Indices
from betahat._core.columns import Codes, Mask
from betahat._core.dd import DD, Floats
from betahat._design.batch.baselines import Baselines
from betahat._design.batch.dense_chunk import DenseChunk, coding_for, in_key_order, joined_table
from betahat._design.batch.groups import group_codes
from betahat._design.batch.responses import EachSet, with_responses
from betahat._design.batch.windows import Runs, Window, as_times, runs
from betahat._design.design import Design
from betahat._design.expressions.evaluate import Evaluator, exceeds_float64
from betahat._design.levels.identifiers import require_repeated_levels
from betahat._design.rows import DesignChunk
from betahat._design.statistics import SufficientStatistics, merge_statistics
from betahat._engines import fold
from betahat._engines.threads import ordered_map
from betahat._models.batch.decay import Decay
from betahat._models.batch.estimates import Estimates, SetEstimates, finished_statistics, plan_for
from betahat._models.batch.window_solver import WindowSolver, solve_windows
from betahat._sources.chunk import Chunk, Labels, Request, Source
from betahat._sources.joining import stack


class RollingModel(NamedTuple):
    """Everything is in the order of the input's rows."""

    estimates: Estimates
    predicted: Floats  # rows x responses
    window: Window
    min_rows: int | None  # as it was given
    waits: bool  # whether some windows have no fit because they are not full
    by: dict[str, Labels]
    on: dict[str, NDArray[Any]]  # at most one
    zone: str  # of `on`, whose values are in UTC; empty if it has none
    order: Indices  # the rows that have a window, by group and time
    halflife: Window | None = None


class _Piece(NamedTuple):
    dense: DenseChunk
    by: list[Labels]
    on: tuple[NDArray[Any], Floats] | None  # with its remainders
    filtered: Mask


def _request(design: Design, on: str | None) -> Request:
    return design.request.plus(numbers=[] if on is None else [on])


def _read(on: str | None, design: Design, chunk: Chunk) -> tuple[_Piece, ...]:
    rows, times = DesignChunk(design, chunk), None
    if on is not None:
        exact = Evaluator(design, chunk, exact=exceeds_float64(chunk, on)).input(on)
        times = (exact.hi, exact.lo) if isinstance(exact, DD) else (exact, np.zeros(chunk.size))
        rows.request = rows.request.plus([on])  # so that a missing time counts like any other gap
        rows.skip |= ~np.isfinite(times[0])
    by = [chunk.labels[name] for name in design.required]
    return (_Piece(DenseChunk.of(rows), by, times, rows.filtered),)


def _in_turn(_: Design, a: tuple[_Piece, ...], b: tuple[_Piece, ...]) -> tuple[_Piece, ...]:
    return a + b


def _take_columns(pieces: tuple[_Piece, ...], columns: list[int]) -> tuple[_Piece, ...]:
    return tuple(piece._replace(dense=piece.dense.take_columns(columns)) for piece in pieces)


def _ordering(pieces: Sequence[_Piece], is_time: bool) -> NDArray[Any]:
    """The column `on` of all the rows, in a type that compares them exactly."""
    parts = [piece.on for piece in pieces if piece.on]
    values, rest = map(np.concatenate, zip(*parts, strict=True))
    if is_time:
        return as_times(values, rest)
    are_long_integers = rest.any() and (np.abs(values) < 2.0**63).all() and not (values % 1).any()
    if values.dtype.kind != "f" or are_long_integers:
        return values.astype(np.int64) + rest.astype(np.int64)
    return values.astype(np.float64)


def _presence(cells: Sequence[Codes], count: int, used: Mask, windows: Runs) -> Mask:
    """Windows x cells: whether the window has a row in the cell. `cells` are in sorted order."""
    present = np.zeros((len(windows.order), count), bool)
    for codes in cells:
        for cell in np.flatnonzero(np.bincount(codes[used])):
            seen = np.concatenate([[0], np.cumsum((codes == cell) & used)])
            present[:, cell] = seen[windows.stops] > seen[windows.starts]
    return present


def _fit_set(
    design: Design,
    chunks: Sequence[DenseChunk],
    statistics: SufficientStatistics,
    windows: Runs,
    needs: Callable[[int], Floats],
    decay: Decay | None,
) -> tuple[SetEstimates, Floats]:
    """The fits and predictions of a set of responses.

    Given the number of coefficients, `needs` says how many usable rows each window needs.
    """
    levels = in_key_order(design, (key for dense in chunks for key in dense.level_keys()))
    require_repeated_levels(design, levels, statistics.nobs)
    coding = coding_for(design, levels)
    table = joined_table(chunks, lambda rows: rows.coded(coding), len(coding.rounding), ordered_map)
    plan, baselines = plan_for(design, coding, statistics), Baselines(design, coding)
    size, order = len(table.cells), windows.order
    blocks = zip(*(dense.cells(coding.keys) for dense in chunks), strict=True)
    cells = [np.concatenate(block)[order] for block in blocks]
    used = ~np.concatenate([dense.skip for dense in chunks])[order]
    present = _presence(cells, len(baselines.cells), used, windows)

    solver = WindowSolver(plan, baselines, decay)
    results, predicted = solve_windows(solver, table, windows, present, needs(plan.k))
    for codes in cells:  # a level that the window never saw has no estimate
        predicted[order[(codes < 0) | ~present[windows.previous, codes]]] = np.nan
    if design.formula.offsets:
        offsets = [np.broadcast_to(dense.offset, dense.skip.shape) for dense in chunks]
        predicted += np.concatenate(offsets)[:, None]
    predicted[np.isinf(predicted)] = np.nan
    by_row = np.zeros((size, present.shape[1]), bool)
    if present.size:
        by_row[order] = present
    return SetEstimates(design, coding, statistics, results, by_row), predicted


def fit_windows(
    design: Design,
    source: Source,
    window: Window,
    on: str | None,
    min_rows: int | None,
    halflife: Window | None,
) -> RollingModel:
    """The groups are those of the design's `required` columns. Call it with warnings off."""
    request = design.sized(_request(design, on), source, outputs=1)
    each = EachSet(design, partial(_read, on), _in_turn, _take_columns)
    sets = fold(source, request, each, each.merge)

    pieces = next(iter(sets.values()))  # every set has the same keys and times
    by = {name: stack([piece.by[j] for piece in pieces]) for j, name in enumerate(design.required)}
    times = (
        {}
        if on is None
        else {on: _ordering(pieces, source.column_type(on).as_dates().kind == "time")}
    )
    size = sum(len(piece.dense.skip) for piece in pieces)
    groups = group_codes(list(by.values()))[0] if by else None
    if design.where:  # A row without a group is in no window, and does not count in its length.
        filtered = np.concatenate([piece.filtered for piece in pieces])
        groups = np.where(filtered, -1, np.zeros(size, np.int32) if groups is None else groups)
    ordering = next(iter(times.values()), None)
    windows, decay = runs(window, size, groups, ordering), None
    if halflife:
        decay, windows = Decay.of(halflife, windows, size, ordering)
    waits = min_rows is None and not windows.full.all()

    def needs(coefficients: int) -> Floats:
        return np.where(windows.full | (not waits), min_rows or window.least(coefficients), np.inf)

    chunks = {chosen: [piece.dense for piece in own] for chosen, own in sets.items()}
    all_statistics = {
        chosen: reduce(
            partial(merge_statistics, with_responses(design, chosen)), (s.statistics for s in own)
        )
        for chosen, own in chunks.items()
    }
    solved, predicted = {}, []
    for chosen, own, statistics in finished_statistics(design, source, all_statistics):
        solved[chosen], values = _fit_set(own, chunks[chosen], statistics, windows, needs, decay)
        predicted.append(values)
    errors = "classical, allowing for the exponential weights" if halflife else "classical"
    estimates, zone = Estimates(design, solved, errors), source.column_type(on).zone if on else ""
    joined = estimates.side_by_side(predicted)
    return RollingModel(
        estimates, joined, window, min_rows, waits, by, times, zone, windows.order, halflife
    )
