"""Confidence intervals for the mean, and prediction intervals for one new observation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.tolerances import LEAST_FLOAT64_VARIANCE_SHARE
from betahat._design.design import require_columns
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._engines import row_outputs
from betahat._errors import BetahatError
from betahat._inference.clusters.freedom import Freedom
from betahat._inference.covariance.forms import least_cancelling
from betahat._inference.distributions import t_critical
from betahat._inference.estimate import Estimate
from betahat._inference.leverage import Leverage
from betahat._inference.passes import open_new, sized_for
from betahat._inference.predicting.extrapolation import Extrapolation
from betahat._inference.predicting.prediction import PLAIN, Predictor, Scoring
from betahat._inference.predicting.smearing import Logarithm
from betahat._inference.tests.directions import along
from betahat._sources.chunk import Request, Source

COLUMNS = ("fit", "se_fit", "conf_lo", "conf_hi", "pred_lo", "pred_hi", "extrapolates")


class _Form(NamedTuple):
    """The quadratic form z'M z that gives a row's variance under a robust covariance."""

    coordinates: Projection
    matrix: Floats


def _forms(estimate: Estimate) -> list[_Form]:
    """Equivalent forms of the variance: one, or two if each loses digits for some rows."""
    model, covariance, j = estimate.model, estimate.covariance, estimate.response
    if covariance.meat is None or covariance.matrix is None:
        return []
    if (meat := covariance.exact_meat(j)) is not None:
        # Along its eigenvectors, nothing cancels. They are orthogonal only to float64.
        axes = DD(np.linalg.eigh(meat.hi)[1].T)
        inverse = axes + (np.eye(len(meat.hi)) - axes @ axes.T).hi @ axes.hi
        return [_Form(along(replace(model, exact=True), inverse), (axes @ meat @ axes.T).hi)]
    forms, matrix = [_Form(model.whitener, covariance.meat[j])], covariance.matrix[j]
    terms = (model.basis * model.basis).dot(covariance.meat[j].diagonal())
    if np.count_nonzero(matrix.diagonal() < LEAST_FLOAT64_VARIANCE_SHARE * terms):
        # A model file has no low parts, but its matrix has all the digits of each coefficient.
        columns = np.eye(len(matrix), model.p + len(model.responses), -model.intercept)
        means = DD.concatenate([DD(np.ones(int(model.intercept))), model.moments.mean[: model.p]])
        forms.append(_Form(model.project(DD(columns), means, np.zeros(len(matrix))), matrix))
    return forms


def _robust_variance(forms: list[_Form], rows: DesignChunk) -> Floats:
    return least_cancelling([(form.coordinates(rows), form.matrix) for form in forms]).clip(0)


@dataclass(frozen=True)
class _Intervals:
    """A chunk and its predictions -> `COLUMNS` x rows."""

    leverage: Leverage
    sandwich: list[_Form]  # none for classical errors
    extrapolation: Extrapolation
    variance: float
    level: float
    df: int
    freedom: Freedom | None
    whitener: Projection
    weights: str | float
    average_weight: float
    logarithm: Logarithm | None  # that is to be undone

    def _error_variance(self, rows: DesignChunk) -> Floats | float:
        """The variance of each new observation; NaN where its weight is missing or zero."""
        if not isinstance(self.weights, str):
            return self.variance / self.weights
        weights = np.asarray(rows.chunk.numbers[self.weights], np.float64)
        if (bad := (weights < 0) | (weights == inf)).any():
            row = int(bad.argmax())
            raise BetahatError(
                f"The weight {self.weights!r} is {weights[row]:g} at {rows.chunk.place(row)}. "
                "Weights must be finite, and 0 or more."
            )
        return self.variance / np.where(weights > 0, weights, np.nan)

    def __call__(self, rows: DesignChunk, predictions: Floats) -> Floats:
        leverage = self.leverage(rows)
        spread = (
            _robust_variance(self.sandwich, rows) if self.sandwich else leverage * self.variance
        )
        fit, se = predictions[0], np.sqrt(spread)
        df: Any = self.df
        if self.freedom:
            directions = self.whitener(rows).T
            df, se[self.freedom.is_lost(directions)] = self.freedom.df(directions, df), np.nan
        critical = t_critical(self.level, df)
        mean_margin = critical * se
        new_margin = critical * np.sqrt(spread + self._error_variance(rows))
        limits = fit - mean_margin, fit + mean_margin, fit - new_margin, fit + new_margin
        # A row that is skipped and yet has a prediction has a level that the fit never saw.
        far = self.extrapolation(rows, leverage * self.average_weight) | rows.skip & ~np.isnan(fit)
        columns = np.array([fit, se, *limits, far])
        return self.logarithm.intervals(columns, critical) if self.logarithm else columns


def interval_predictor(
    estimate: Estimate,
    source: Source,
    level: float = 0.95,
    weights: str | float | None = None,
    scoring: Scoring = PLAIN,
) -> tuple[Request, Predictor]:
    """What to read from new data, and the function from each chunk to `COLUMNS` x rows.

    `extrapolates` is 1 or 0. A new row has variance sigma**2 / weight. `weights` is a number or a
    column; by default it is the fit's column of weights if the new data has it, and otherwise the
    average weight of the fitted rows, so that the scale of the weights never matters.
    """
    estimate.model.require("leverage", "A prediction interval")
    model = estimate.model
    if model.implicit_factors and estimate.covariance.meat is not None:
        raise BetahatError(
            "A prediction interval needs the variance of an absorbed effect, and robust errors "
            "cover only the slopes. Use fit.with_vcov('iid'), or fit without --vcov and --cluster."
        )
    design, request = model.design, model.design.prediction_request
    average = float(model.moments.weight.hi) / model.statistics.nobs
    if weights is None:
        weights = design.weights if design.weights and design.weights in source.names else average
    if isinstance(weights, str):
        require_columns(source, [weights])
        request = request.plus(numbers=[weights])
    elif not isinstance(weights, Real) or not 0 < float(weights) < inf:
        raise BetahatError("weights= is a positive number, or names a column of the new data.")
    t_critical(level, estimate.df)  # A bad level is refused now, also if the rows are read lazily.
    intervals = _Intervals(
        Leverage.of(model),
        _forms(estimate),
        Extrapolation.of(model),
        estimate.variance,
        level,
        estimate.df,
        estimate.covariance.freedom,
        model.whitener,
        weights,
        average,
        scoring.logarithm(model, estimate.response),
    )
    width = len(COLUMNS) + 2 * len(model.names)
    predictor = scoring.predictor(model, [estimate.response], intervals)
    return sized_for(design, request, source, width), predictor


def predict_interval(
    estimate: Estimate,
    new: Any,
    level: float = 0.95,
    *,
    weights: str | float | None = None,
    scoring: Scoring = PLAIN,
) -> Any:
    """A table of `COLUMNS` with a row for each row of `new`; lazy for distributed data."""
    source = open_new(estimate.model.design, new)
    request, predictor = interval_predictor(estimate, source, level, weights, scoring)
    values = row_outputs(source, request, predictor, COLUMNS, flags=COLUMNS[-1:])
    if not isinstance(values, np.ndarray):
        return values
    columns = dict(zip(COLUMNS, values, strict=True))
    return source.table(columns | {"extrapolates": values[-1] > 0}, slice(None))
