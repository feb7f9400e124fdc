"""Measure on the rows what the algebra says of the residuals and the fitted values."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats, power_of_two
from betahat._core.summary import Summary
from betahat._core.tolerances import LEAST_EXPLAINED_SHARE
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._design.subset import take_rows
from betahat._inference.derivation import correlations
from betahat._inference.diagnostics import auxiliary
from betahat._inference.model import LinearModel
from betahat._inference.passes import fold_rows
from betahat._sources.chunk import Source

FIRST_ROWS = 5


class Measured(NamedTuple):
    """Weighted as the fit is, and about zero where it has no intercept. NaN where undefined."""

    first_rows: Floats  # rows x (predictors and then responses), less their centres
    residual_mean: Floats  # for each response
    residual_corr: Floats  # predictors x responses
    sd_fitted: Floats
    fitted_corr: Floats  # with the response


class _Sums(NamedTuple):
    first_rows: Floats
    with_residuals: Summary  # the predictors, and then the residuals
    products: Floats  # for each response y and its fit f, the weighted sums of f f, f y and y y

    def merge(self, other: _Sums) -> _Sums:
        return _Sums(
            np.vstack([self.first_rows, other.first_rows])[:FIRST_ROWS],
            self.with_residuals.merge(other.with_residuals),
            self.products + other.products,
        )


def _chunk_sums(
    columns: Projection,
    responses: Projection,
    units: Floats,
    exact: bool,
    rows: DesignChunk,
    residuals: Floats,
) -> _Sums:
    first = take_rows(rows.chunk, np.flatnonzero(~rows.skip)[:FIRST_ROWS])
    y, weights = responses(rows), 1.0 if rows.weights is None else rows.weights
    fitted = y - residuals
    products = np.array([fitted * fitted, fitted * y, y * y]) * weights
    return _Sums(
        columns(DesignChunk(rows.design, first)).T,
        auxiliary.summarise_with_model(rows, list(residuals / units[:, None]), True, exact),
        rows.without_skipped(products).sum(axis=-1),
    )


def measure(model: LinearModel, source: Source) -> Measured:
    """One pass over the rows."""
    p, m, weight = model.p, len(model.responses), model.moments.weight.hi
    at_mean = model.moments.mean.rescaled(float(not model.intercept))
    sizes = np.sqrt(model.summed_squares / weight)
    columns = model.project(DD(np.eye(p + m)), at_mean, sizes)
    # In their response's units, residuals are never too small for a summary to take.
    units, exact = power_of_two(sizes[p:]), auxiliary.needs_exact_columns(model)
    visit = partial(_chunk_sums, columns, columns.take(range(p, p + m)), units, exact)
    first_rows, summary, products = fold_rows(model, source, visit, _Sums.merge, width=6 * m)
    moments = auxiliary.coding_with_extras(model.design, summary).moments(summary)
    corr = correlations(moments.cross if model.intercept else moments.about_zero())[:p, p:]
    # Rounding noise has correlations of its own, which mean nothing.
    fitted_squares, fitted_products, squares = products
    explains = (model.solution.effects**2).sum(axis=0) > LEAST_EXPLAINED_SHARE * squares
    return Measured(
        first_rows,
        moments.mean.hi[p:] * units,
        np.where(model.solution.sse > 0, corr, np.nan),
        np.sqrt(fitted_squares * explains / weight),
        fitted_products / np.sqrt(np.where(explains, fitted_squares * squares, np.nan)),
    )
