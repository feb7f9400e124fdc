"""Solve the windows of a table of rows, and predict each row from the window before it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from betahat._core.batch import moments as batches
from betahat._core.batch.moments import Indices, RowTable, Weighted
from betahat._core.batch.results import BatchPlan, BatchResults
from betahat._core.batch.solver import predict_rows, solve_batch
from betahat._core.batch.sums import RunSummer
from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats
from betahat._design.batch.baselines import Baselines
from betahat._design.batch.windows import Runs
from betahat._engines.threads import ordered_map
from betahat._kernels.batch.layout import COUNT, MEAN, NOBS, RANK
from betahat._models.batch.decay import Decay, correct_errors
from betahat._sources.chunk import even_slices

_MOST_ROUNDS = 6  # of measuring tight fits; one is enough unless their coefficients jump


@dataclass(frozen=True)
class WindowSolver:
    plan: BatchPlan
    baselines: Baselines
    decay: Decay | None = None

    def __call__(
        self,
        table: RowTable,
        order: Indices,
        starts: Indices,
        stops: Indices,
        present: Mask,
        least: Floats,
    ) -> Iterator[tuple[slice, BatchResults]]:
        """The windows' results, some at a time. One with fewer than its `least` rows has no fit."""
        tables = [table]
        if self.decay:
            tables, moves = self.decay.tables(table, order, starts, stops)
            order, starts, stops = np.arange(len(tables[0].cells)), starts + moves, stops + moves
        summers = [RunSummer(own, order, overlap=int((stops - starts).max())) for own in tables]
        entries = batches.entries(table.width)
        # A tile's moments stay in the cache until they are solved, and fill the solver's lanes.
        for tile in even_slices(len(starts), max((1 << 17) // entries, 16)):
            batch, *others = moments = np.empty((len(tables), len(starts[tile]), entries, 2))
            for summer, own in zip(summers, moments, strict=True):
                summer.fill(own, starts[tile], stops[tile])
            if present.size:
                batches.clear_columns(batch, self.baselines.cleared(present[tile]))
            has_fit = batch[:, COUNT, 0] >= least[tile]
            results = solve_batch(batch, self.plan)
            if self.decay:
                correct_errors(results, batch, *others)
            results.rows[(~has_fit).nonzero()[0], RANK:] = np.nan
            yield tile, results


def _residual_table(
    table: RowTable, rows: Indices, results: BatchResults, fits: Indices
) -> RowTable:
    """Some rows, with each response replaced by its residual under the row's one of `fits`."""
    values, p = DD.of(table.values(rows)), results.plan.p
    values[p:] -= predict_rows(results, fits, table, rows)
    freq, weights = table.cells[rows, :MEAN].T
    columns = [values[j] for j in range(table.width)]
    return RowTable.of(Weighted(columns, weights == 0, weights, freq))


def _measure_tight_fits(
    solver: WindowSolver,
    table: RowTable,
    windows: Runs,
    present: Mask,
    results: BatchResults,
    tight: Indices,
) -> None:
    """Refit, on residuals, the windows whose SSE is too small for their moments to resolve.

    Residuals under any coefficients have the same SSE as the response, and those under a nearby
    window's leave little to cancel. So overlapping windows share one set, at a linear cost.
    """
    plan, decay = solver.plan, solver.decay
    # Residuals never count as constant, so their floor is 0.
    collinearity_floor = np.append(plan.collinearity_floor[: plan.p], np.zeros(plan.m))
    solver = replace(solver, plan=plan._replace(collinearity_floor=collinearity_floor))
    for _ in range(_MOST_ROUNDS):
        starts, stops = windows.starts[tight], windows.stops[tight]
        leaders = batches.cluster_leaders(starts, stops)
        places, clusters, move = batches.copied_runs(starts, stops, leaders)  # as they may overlap
        rows = windows.order[places]
        if decay:
            solver = replace(solver, decay=decay._replace(ticks=decay.ticks[rows]))
        shown = results.rows[windows.order[tight[leaders]]]
        # The leaders' coefficients get low parts of 0.
        leading = BatchResults(np.pad(shown, ((0, 0), (0, plan.m * plan.k))), plan)
        residuals = _residual_table(table, rows, leading, clusters)
        runs, unresolved = (np.arange(len(rows)), starts + move, stops + move), []
        for tile, again in solver(residuals, *runs, present[tight], np.ones(len(tight))):
            results.set_sigma(windows.order[tight[tile]], again.sigma)
            unresolved.append(tight[tile][again.tight()])
        if not len(tight := np.concatenate(unresolved)):
            return


def solve_windows(
    solver: WindowSolver, table: RowTable, windows: Runs, present: Mask, least: Floats
) -> tuple[BatchResults, Floats]:
    """The results and predictions of all rows. A window with its `least` rows has a fit."""
    order, starts, stops, firsts, previous, _ = windows
    plan, size = solver.plan, len(table.cells)
    rows, predicted = np.empty((size, plan.shown)), np.full((size, plan.m), np.nan)
    if len(order) < size:
        rows[:], rows[:, NOBS] = np.nan, 0
    in_place = len(order) == size and bool((order[1:] > order[:-1]).all())

    def fit(share: slice) -> Indices:
        tight = []
        own = starts[share], stops[share], present[share], least[share]
        for tile, results in solver(table, order, *own):
            at = slice(share.start + tile.start, share.start + tile.stop)
            rows[at if in_place else order[at]] = results.rows[:, : plan.shown]
            tight.append(at.start + results.tight())
            later = slice(*np.searchsorted(previous, [at.start, at.stop]))
            fits = previous[later] - at.start
            values = predict_rows(results, fits, table, order[later]).hi
            values[:, np.isnan(results.rank)[fits] | (previous[later] < firsts[later])] = np.nan
            predicted[later if in_place else order[later]] = values.T
        return np.concatenate(tight)

    # A share begins by summing one window afresh, so it should be a few windows long.
    longest = int((stops - starts).max())
    length = max(1 << 16, 2 * longest)
    results = BatchResults(rows, plan)
    if len(tight := np.concatenate(list(ordered_map(fit, even_slices(len(order), length))))):
        _measure_tight_fits(solver, table, windows, present, results, tight)
    return results, predicted
