"""Solve the windows of a table of rows, and predict each row from the window before it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from betahat._core.batch import moments as batches
from betahat._core.batch.figures import Figures, Plan
from betahat._core.batch.moments import Indices, RowTable, Weighted
from betahat._core.batch.solver import predict_rows, solve_batch
from betahat._core.batch.sums import run_moments
from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats
from betahat._design.baselines import Baselines
from betahat._design.windows import Runs
from betahat._engines.threads import ordered_map
from betahat._kernels.batch.layout import COUNT, MEAN, NOBS, RANK
from betahat._sources.chunk import even_slices

_MOST_ROUNDS = 6  # of measuring tight fits; one is enough unless their coefficients jump


@dataclass(frozen=True)
class WindowSolver:
    plan: Plan
    baselines: Baselines
    compiled: bool

    def __call__(
        self,
        table: RowTable,
        order: Indices,
        starts: Indices,
        stops: Indices,
        present: Mask,
        least: Floats,
    ) -> Iterator[tuple[slice, Figures]]:
        """The windows' figures, some at a time. One with fewer than its `least` rows has no fit."""
        tiles = even_slices(len(starts), max((1 << 17) // batches.entries(table.width), 16))
        for tile, batch in zip(tiles, run_moments(table, order, starts, stops, tiles), strict=True):
            if present.size:
                batches.clear_columns(batch, self.baselines.cleared(present[tile]))
            has_fit = batch[:, COUNT, 0] >= least[tile]
            figures = solve_batch(batch, self.plan)
            figures.rows[(~has_fit).nonzero()[0], RANK:] = np.nan
            yield tile, figures


def _residual_table(
    table: RowTable, rows: Indices, figures: Figures, fits: Indices, compiled: bool
) -> RowTable:
    """Some rows, with each response replaced by its residual under the row's one of `fits`."""
    values, p = DD.of(table.values(rows)), figures.plan.p
    values[p:] -= predict_rows(figures, fits, table, rows, compiled)
    freq, weights = table.cells[rows, :MEAN].T
    columns = [values[j] for j in range(table.width)]
    residuals = RowTable.blank(len(rows), table.width, exact=True)
    return residuals.fill(0, Weighted(columns, weights == 0, weights, freq))


def _measure_tight_fits(
    solver: WindowSolver,
    table: RowTable,
    windows: Runs,
    present: Mask,
    figures: Figures,
    tight: Indices,
) -> None:
    """Refit, on residuals, the windows whose SSE is too small for their moments to resolve.

    Residuals under any coefficients have the same SSE as the response, and those under a nearby
    window's leave little to cancel. So overlapping windows share one set, at a linear cost.
    """
    plan = solver.plan
    noise = np.append(plan.noise[: plan.p], np.zeros(plan.m))  # residuals are never called constant
    solver = replace(solver, plan=plan._replace(noise=noise))
    for _ in range(_MOST_ROUNDS):
        starts, stops = windows.starts[tight], windows.stops[tight]
        leaders = batches.team_leaders(starts, stops)
        # Teams may overlap, so each gets a copy of its rows, `moves` away from where they were.
        lows, highs = np.minimum.reduceat(starts, leaders), np.maximum.reduceat(stops, leaders)
        moves = np.cumsum(highs - lows) - highs
        teams = np.arange(len(leaders)).repeat(highs - lows)
        rows = windows.order[np.arange(len(teams)) - moves[teams]]
        shown = figures.rows[windows.order[tight[leaders]]]
        leading = Figures(np.pad(shown, ((0, 0), (0, plan.m * plan.k))), plan)  # low parts of 0
        residuals = _residual_table(table, rows, leading, teams, solver.compiled)
        move, unresolved = moves.repeat(np.diff(leaders, append=len(tight))), []
        runs = np.arange(len(rows)), starts + move, stops + move
        for tile, again in solver(residuals, *runs, present[tight], np.ones(len(tight))):
            figures.set_sigma(windows.order[tight[tile]], again.sigma)
            unresolved.append(tight[tile][again.tight()])
        if not len(tight := np.concatenate(unresolved)):
            return


def solve_windows(
    solver: WindowSolver, table: RowTable, windows: Runs, present: Mask, least: Floats
) -> tuple[Figures, Floats]:
    """The figures and predictions of all rows. A window with its `least` rows has a fit."""
    order, starts, stops, firsts, previous, _ = windows
    plan, size = solver.plan, len(table.cells)
    rows, predicted = np.empty((size, plan.shown)), np.full((size, plan.m), np.nan)
    if len(order) < size:
        rows[:], rows[:, NOBS] = np.nan, 0
    in_place = len(order) == size and bool((order[1:] > order[:-1]).all())

    def fit(share: slice) -> Indices:
        tight = []
        own = starts[share], stops[share], present[share], least[share]
        for tile, figures in solver(table, order, *own):
            at = slice(share.start + tile.start, share.start + tile.stop)
            rows[at if in_place else order[at]] = figures.rows[:, : plan.shown]
            tight.append(at.start + figures.tight())
            later = slice(*np.searchsorted(previous, [at.start, at.stop]))
            fits = previous[later] - at.start
            values = predict_rows(figures, fits, table, order[later], solver.compiled).hi
            values[:, np.isnan(figures.rank)[fits] | (previous[later] < firsts[later])] = np.nan
            predicted[later if in_place else order[later]] = values.T
        return np.concatenate(tight)

    # A share begins by summing one window afresh, so it should be a few windows long.
    longest = int((stops - starts).max())
    length = max(1 << 16, 2 * longest)
    figures = Figures(rows, plan)
    if len(tight := np.concatenate(list(ordered_map(fit, even_slices(len(order), length))))):
        _measure_tight_fits(solver, table, windows, present, figures, tight)
    return figures, predicted
