"""Measure on the rows what the algebra says of the residuals and the fitted values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats, rounded
from betahat._core.tolerances import LEAST_EXPLAINED_SHARE
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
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
    first_rows: Floats  # in the summary's columns, less the shift
    by_column: Floats  # the summary's columns x responses: of weight * residual * column
    by_response: Floats  # of weight times e, e e, f f, f y and y y, for residual e and fitted f

    def merge(self, other: _Sums) -> _Sums:
        return _Sums(
            np.vstack([self.first_rows, other.first_rows])[:FIRST_ROWS],
            self.by_column + other.by_column,
            self.by_response + other.by_response,
        )


@dataclass(frozen=True)
class _Measure:
    residualiser: Projection
    centre: DD  # of the numeric columns

    def __call__(self, rows: DesignChunk, residuals: Floats) -> _Sums:
        residuals = rows.without_skipped(residuals)
        weights = 1.0 if rows.weights is None else rows.without_skipped(rows.weights)
        weighted, first = residuals * weights, np.flatnonzero(~rows.skip)[:FIRST_ROWS]
        coding, width = self.residualiser.coding, rows.width
        head = np.zeros((len(first), width + len(coding.keys)))
        by_column, responses = np.zeros((head.shape[1], len(residuals))), []
        for j, column in enumerate(rows.values(self.residualiser.exact)):
            centred = rounded(column - np.float64(self.centre.hi[j])) - self.centre.lo[j]
            centred = rows.without_skipped(centred)
            head[:, j], by_column[j] = centred[first], weighted @ centred
            if j in coding.responses:
                responses.append(centred)
        for keys, entries in self.residualiser.level_entries(rows):
            values = rows.without_skipped(np.broadcast_to(entries, keys.shape))
            head[np.arange(len(first)), width + keys[first]] = values[first]
            for k, products in enumerate(weighted * values):
                by_column[width:, k] += np.bincount(keys, products, len(coding.keys))
        y = np.array(responses)
        fitted = y - residuals
        pairs = (residuals, residuals), (fitted, fitted), (fitted, y), (y, y)
        sums = [np.vecdot(a * weights, b) for a, b in pairs]
        return _Sums(head, by_column, np.array([weighted.sum(axis=1), *sums]))


def measure(model: LinearModel, source: Source) -> Measured:
    """One pass over the rows."""
    summary, weight, m = model.statistics.summary, model.moments.weight.hi, len(model.responses)
    centre = summary.numeric.mean.rescaled(float(model.intercept))
    function = _Measure(model.residualiser, centre)
    head, by_column, by_response = fold_rows(model, source, function, _Sums.merge, width=4 * m)
    total, sse, fitted_squares, fitted_products, squares = by_response
    if summary.levels is not None and model.intercept:
        level_means = (summary.levels.sums / summary.numeric.weight).hi
        head[:, len(centre.hi) :] -= level_means
        by_column[len(centre.hi) :] -= np.outer(level_means, total)

    def on_model(rows: Floats) -> Floats:
        return model.coding.columns(DD(rows)).hi

    def root(values: Floats, defined: Floats) -> Floats:
        return np.sqrt(np.where(defined, values, np.nan))

    lengths = model.cross.hi.diagonal()[: model.p]
    # Rounding noise has correlations of its own, which mean nothing.
    residual_length = root(sse, (model.solution.sse > 0) & (sse > 0))
    explains = (model.solution.effects**2).sum(axis=0) > LEAST_EXPLAINED_SHARE * squares
    return Measured(
        on_model(head.T).T,
        total / weight,
        on_model(by_column)[: model.p] / root(lengths, lengths > 0)[:, None] / residual_length,
        np.sqrt(fitted_squares * explains / weight),
        fitted_products / root(fitted_squares, explains) / root(squares, explains),
    )
