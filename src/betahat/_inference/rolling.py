"""Fit every window, and predict each row from the window before it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core import batch_moments as batches
from betahat._core.batch_moments import MEAN, Indices, RowTable
from betahat._core.batch_solver import NOBS, RANK, Figures, Plan, predict_rows, solve_batch
from betahat._core.columns import Codes, Mask
from betahat._core.dd import DD, Floats
from betahat._design.baselines import Baselines
from betahat._design.coding import Coding
from betahat._design.design import Design
from betahat._design.evaluate import Evaluator, exceeds_float64
from betahat._design.groups import group_codes
from betahat._design.keys import stack
from betahat._design.rows import Rows
from betahat._design.sheet import Sheet, coding_for, in_key_order
from betahat._design.tally import merge_tallies
from betahat._design.windows import Runs, Window, as_times, runs
from betahat._engines import fold
from betahat._engines.threads import ordered_map
from betahat._inference.batch import Estimates, plan_for
from betahat._inference.model import require_rows
from betahat._sources.chunk import Chunk, Labels, Source, even_slices

_MOST_ROUNDS = 6  # of measuring tight fits; one is enough unless their coefficients jump


class RollingModel(NamedTuple):
    """Everything is in the order of the input's rows."""

    estimates: Estimates
    predicted: Floats  # rows x responses
    window: Window
    min_rows: int
    waits: bool  # whether some windows have no fit because they are not full
    by: dict[str, Labels]
    on: dict[str, NDArray[Any]]  # at most one
    order: Indices  # the rows that have a window, by group and time


class _Piece(NamedTuple):
    sheet: Sheet
    by: list[Labels]
    on: tuple[NDArray[Any], Floats] | None  # with its remainders


def _read(design: Design, on: str | None, chunk: Chunk) -> tuple[_Piece]:
    rows, times = Rows(design, chunk, False), None
    if on is not None:
        exact = Evaluator(design, chunk, exact=exceeds_float64(chunk, on)).input(on)
        times = (exact.hi, exact.lo) if isinstance(exact, DD) else (exact, np.zeros(chunk.size))
        rows.request = rows.request._replace(
            numbers=tuple(dict.fromkeys((*rows.request.numbers, on)))
        )
        rows.skip |= ~np.isfinite(times[0])
    return (_Piece(Sheet.of(rows), [chunk.labels[name] for name in design.required], times),)


def _ordering(pieces: Sequence[_Piece], is_time: bool) -> NDArray[Any]:
    values, rest = map(
        np.concatenate, zip(*(piece.on for piece in pieces if piece.on), strict=True)
    )
    if is_time:
        return as_times(values, rest)
    if values.dtype.kind != "f" or (
        rest.any() and (np.abs(values) < 2.0**63).all() and not (values % 1).any()
    ):
        return values.astype(np.int64) + rest.astype(np.int64)
    return values.astype(np.float64)


def _table(sheets: Sequence[Sheet], coding: Coding) -> RowTable:
    *starts, size = accumulate((len(sheet.skip) for sheet in sheets), initial=0)
    table = RowTable.blank(size, len(coding.rounding), any(sheet.is_exact for sheet in sheets))

    def fill(index: int) -> None:
        sheet = sheets[index]
        table.fill(starts[index], sheet.coded(coding), sheet.skip, sheet.weights, sheet.freq)

    list(ordered_map(fill, range(len(sheets))))
    return table


def _presence(cells: Sequence[Codes], count: int, used: Mask, windows: Runs) -> Mask:
    """Windows x cells: whether the window has a row in the cell. `cells` are in sorted order."""
    present = np.zeros((len(windows.order), count), bool)
    for codes in cells:
        for cell in np.flatnonzero(np.bincount(codes[used])):
            seen = np.concatenate([[0], np.cumsum((codes == cell) & used)])
            present[:, cell] = seen[windows.stops] > seen[windows.starts]
    return present


@dataclass(frozen=True)
class _Solver:
    plan: Plan
    baselines: Baselines
    compiled: bool

    def __call__(
        self, table: RowTable, order: Indices, starts: Indices, stops: Indices, present: Mask
    ) -> Iterator[tuple[slice, Figures]]:
        """The windows' figures, as many at a time as stay in the cache."""
        step = max((1 << 17) // batches.entries(table.width), 16) if self.compiled else len(starts)
        for tile, batch in batches.run_moments(table, order, starts, stops, self.compiled, step):
            if present.size:
                batches.clear_columns(batch, self.baselines.cleared(present[tile]))
            yield tile, solve_batch(batch, self.plan, self.compiled)


def _residual_table(
    table: RowTable, rows: Indices, figures: Figures, fits: Indices, compiled: bool
) -> RowTable:
    """Some rows, with each response replaced by its residual under the row's one of `fits`."""
    values, p = table.values(rows), figures.plan.p
    values[p:] -= predict_rows(figures, fits, table, rows, compiled)
    freq, weights = table.cells[rows, :MEAN].T
    columns = [values[j] for j in range(table.width)]
    return RowTable.blank(len(rows), table.width, True).fill(
        0, columns, weights == 0, weights, freq
    )


def _measure_tight_fits(
    solver: _Solver, table: RowTable, windows: Runs, present: Mask, figures: Figures, tight: Indices
) -> None:
    """Refit, on residuals, the windows whose SSE is too small for their moments to resolve.

    Residuals under any coefficients have the same SSE as the response, and those under a nearby
    window's leave little to cancel. So overlapping windows share one set, at a linear cost.
    """
    plan = solver.plan
    solver = replace(
        solver, plan=plan._replace(noise=np.append(plan.noise[: plan.p], np.zeros(plan.m)))
    )
    for _ in range(_MOST_ROUNDS):
        starts, stops = windows.starts[tight], windows.stops[tight]
        following = np.searchsorted(np.maximum.accumulate(starts), stops).tolist()
        leaders = [0]
        while (after := following[leaders[-1]]) < len(tight):
            leaders.append(after)
        lows, highs = np.minimum.reduceat(starts, leaders), np.maximum.reduceat(stops, leaders)
        moves = np.cumsum(highs - lows) - highs
        teams = np.arange(len(leaders)).repeat(highs - lows)
        rows = windows.order[np.arange(len(teams)) - moves[teams]]
        coefficients = np.pad(
            figures.rows[windows.order[tight[leaders]]], ((0, 0), (0, plan.m * plan.k))
        )
        residuals = _residual_table(
            table, rows, Figures(coefficients, plan), teams, solver.compiled
        )
        move, unresolved = moves.repeat(np.diff(leaders, append=len(tight))), []
        for tile, again in solver(
            residuals, np.arange(len(rows)), starts + move, stops + move, present[tight]
        ):
            figures.set_sigma(windows.order[tight[tile]], again.sigma)
            unresolved.append(tight[tile][again.tight()])
        if not len(tight := np.concatenate(unresolved)):
            return


def _fit_all(
    solver: _Solver, table: RowTable, windows: Runs, present: Mask, is_due: Mask, least: int
) -> tuple[Figures, Floats]:
    """The figures and predictions of all rows. A window has a fit if due and with `least` rows."""
    (order, starts, stops, firsts, previous, _), plan, size = windows, solver.plan, len(table.cells)
    rows, predicted = np.empty((size, plan.shown)), np.full((size, plan.m), np.nan)
    if len(order) < size:
        rows[:], rows[:, NOBS] = np.nan, 0
    in_place = len(order) == size and bool((order[1:] > order[:-1]).all())

    def fit(share: slice) -> Indices:
        tight = []
        for tile, figures in solver(table, order, starts[share], stops[share], present[share]):
            at = slice(share.start + tile.start, share.start + tile.stop)
            has_fit = is_due[at] & (figures.nobs >= least)
            figures.rows[np.flatnonzero(~has_fit), RANK:] = np.nan
            rows[at if in_place else order[at]] = figures.rows[:, : plan.shown]
            tight.append(at.start + figures.tight())
            later = slice(*np.searchsorted(previous, [at.start, at.stop]))
            fits = previous[later] - at.start
            values = predict_rows(figures, fits, table, order[later], solver.compiled).hi
            values[:, ~has_fit[fits] | (previous[later] < firsts[later])] = np.nan
            predicted[later if in_place else order[later]] = values.T
        return np.concatenate(tight)

    # A share begins by summing one window afresh, so it should be a few windows long.
    longest = int((stops - starts).max())
    length = min(max(1 << 17, 2 * longest), -(-len(order) // 2)) if solver.compiled else size
    figures = Figures(rows, plan)
    if len(tight := np.concatenate(list(ordered_map(fit, even_slices(len(order), length))))):
        _measure_tight_fits(solver, table, windows, present, figures, tight)
    return figures, predicted


def fit_windows(
    design: Design, source: Source, window: Window, on: str | None, min_rows: int | None
) -> RollingModel:
    """The groups are those of the design's `required` columns. Call it with warnings off."""
    request = design.request
    request = request._replace(numbers=tuple(dict.fromkeys(filter(None, (*request.numbers, on)))))
    pieces = fold(source, design.sized(request, source, outputs=1), partial(_read, design, on), add)
    sheets = [piece.sheet for piece in pieces]
    tally = reduce(partial(merge_tallies, design), (sheet.tally for sheet in sheets))
    require_rows(tally)
    coding = coding_for(
        design, in_key_order(design, (k for sheet in sheets for k in sheet.level_keys()))
    )
    table, plan, baselines = (
        _table(sheets, coding),
        plan_for(design, coding, tally),
        Baselines(design, coding),
    )

    by = {name: stack([piece.by[j] for piece in pieces]) for j, name in enumerate(design.required)}
    times = {} if on is None else {on: _ordering(pieces, source.column_type(on).kind == "time")}
    size, groups = len(table.cells), group_codes(list(by.values()))[0] if by else None
    windows = runs(window, size, groups, next(iter(times.values()), None))
    order = windows.order
    blocks = zip(*(sheet.cells(coding.keys) for sheet in sheets), strict=True)
    cells = [np.concatenate(block)[order] for block in blocks]
    used = ~np.concatenate([sheet.skip for sheet in sheets])[order]
    present = _presence(cells, len(baselines.cells), used, windows)

    waits = min_rows is None and not windows.full.all()
    is_due = windows.full | (not waits)
    least = min_rows or min(plan.k, window.rows or plan.k)
    solver = _Solver(plan, baselines, size * batches.entries(table.width) >= 1 << 18)
    figures, predicted = _fit_all(solver, table, windows, present, is_due, least)
    for codes in cells:  # a level that the window never saw has no estimate
        predicted[order[(codes < 0) | ~present[windows.previous, codes]]] = np.nan
    if design.formula.offsets:
        offsets = [np.broadcast_to(sheet.offset, sheet.skip.shape) for sheet in sheets]
        predicted += np.concatenate(offsets)[:, None]
    predicted[np.isinf(predicted)] = np.nan
    by_row = np.zeros((size, present.shape[1]), bool)
    if present.size:
        by_row[order] = present
    estimates = Estimates(design, coding, tally, figures, by_row)
    return RollingModel(estimates, predicted, window, least, waits, by, times, order)
