"""Tests of the residuals: constant variance, linearity, independence and normality.

Each is one fold over the rows. All use residuals times the root of their analytic weight, so for
a weighted fit they ask whether the weights are right.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import frexp, isnan, nan, sqrt
from operator import add
from typing import NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.summary import Summary
from betahat._core.tolerances import LEAST_DIAGNOSTIC_VARIANCE_SHARE, SPANS_CONSTANT_SHARE
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError
from betahat._inference.diagnostics import auxiliary
from betahat._inference.diagnostics.auxiliary import Explained
from betahat._inference.diagnostics.influence import Pearson
from betahat._inference.diagnostics.serial import LaggedProducts
from betahat._inference.estimate import Estimate
from betahat._inference.passes import fold_rows
from betahat._inference.tests.significance import Significance
from betahat._inference.time_order import TimeOrder
from betahat._sources.chunk import Source

EXACT = "The fit is exact, so there are no residuals to examine."
_TOO_FEW = "There are too few rows."
_MOST_PRODUCTS = 1_000  # in White's regression, whose time grows with their square
_MOST_LAGS = 1_000


def standard_fitted(estimate: Estimate) -> Projection:
    """Rows -> fitted values less offsets, near 1 in size, and centred if there is a constant.

    Powers of these add the same to the model as powers of the raw values, and keep their digits.
    """
    model, j = estimate.model, estimate.response
    weight, slopes = float(model.moments.weight.hi), model.solution.slopes[:, j]
    effects = model.solution.effects[:, j]
    squares, at_mean = float(effects.dot(effects)), DD.zeros(1)
    if model.implicit_factors:  # Their effects are part of the fit.
        squares = estimate.stats.ssm
    elif not model.intercept:
        constant = model.solution.whiten(model.moments.mean[: model.p, None])
        if 1 - weight * (constant**2).sum() > SPANS_CONSTANT_SHARE:
            at_mean = model.fitted_at_mean[j : j + 1]
        else:
            cross = model.moments.cross[: model.p, : model.p]
            squares = float((slopes[None] @ cross @ slopes[:, None]).hi[0, 0])
    scale = (
        2.0 ** -frexp(sqrt(squares / weight))[1]
        if squares > LEAST_DIAGNOSTIC_VARIANCE_SHARE**2 * estimate.sse
        else 0.0
    )
    matrix = DD.concatenate([slopes, DD.zeros(len(model.responses))])[None]
    fitted = model.project(matrix.rescaled(scale), at_mean.rescaled(scale), np.ones(1))
    if model.implicit_factors and (lookups := model.predictor.take([j]).effects):
        tables = tuple(table.rescaled(scale) for table in lookups.tables)
        return replace(fitted, effects=lookups._replace(tables=tables))
    return fitted


def _breusch_pagan_sums(
    pearson: Pearson, exact: bool, rows: DesignChunk, residuals: Floats
) -> Summary:
    return auxiliary.summarise_with_model(rows, [pearson(rows, residuals) ** 2], False, exact)


def _white_sums(
    pearson: Pearson, columns: Projection, scale: float, rows: DesignChunk, residuals: Floats
) -> Summary:
    z = columns(rows) * scale
    products = [product for j in range(len(z)) for product in z[j] * z[j:]]
    return auxiliary.summarise_alone(rows, [*z, *products, pearson(rows, residuals) ** 2])


def spread_test(name: str, estimate: Estimate, found: Explained) -> Significance:
    """n R**2 of the squared residuals: Koenker's form, which does not assume normality."""
    nobs = estimate.model.nobs
    if not found.df:
        return Significance.undefined(name, "The predictors or the squared residuals are constant.")
    if found.df >= nobs - 1:
        return Significance.undefined(name, _TOO_FEW)
    return Significance.chi2(name, nobs * found.share, found.df)


def breusch_pagan(estimate: Estimate, source: Source) -> Significance:
    name, model = "Breusch-Pagan test", estimate.model
    if estimate.is_exact:
        return Significance.undefined(name, EXACT)
    visit = partial(_breusch_pagan_sums, Pearson.of(estimate), auxiliary.needs_exact_columns(model))
    summary = fold_rows(model, source, visit, Summary.merge, width=2)
    return spread_test(
        name, estimate, auxiliary.regress_with_model(model, summary, added_only=False)
    )


def white(estimate: Estimate, source: Source, fitted: bool = False) -> Significance:
    name, model = "White test", estimate.model
    slopes = (model.intercept + np.flatnonzero(model.solution.kept)).tolist()
    size = 2 if fitted else len(slopes) * (len(slopes) + 3) // 2
    if size > _MOST_PRODUCTS:
        raise BetahatError(
            f"White's test of {len(slopes):,} predictors needs {size:,} columns; the limit is "
            f"{_MOST_PRODUCTS:,}. Use white(fitted=True) or breusch_pagan()."
        )
    if estimate.is_exact:
        return Significance.undefined(name, EXACT)
    if not (slopes or fitted):
        return spread_test(name, estimate, Explained(0, nan, nan))
    columns = standard_fitted(estimate) if fitted else model.whitener.take(slopes)
    scale = 1.0 if fitted else sqrt(model.moments.weight.hi)
    visit = partial(_white_sums, Pearson.of(estimate), columns, scale)
    summary = fold_rows(model, source, visit, Summary.merge, width=size + 2)
    return spread_test(name, estimate, auxiliary.regress_alone(summary))


@dataclass(frozen=True)
class Curvature:
    """Rows -> the summary for regressing the residuals on the square and cube of the fit."""

    pearson: Pearson
    fitted: Projection  # from `standard_fitted`
    exact: bool

    @staticmethod
    def of(estimate: Estimate) -> Curvature:
        exact = auxiliary.needs_exact_columns(estimate.model)
        return Curvature(Pearson.of(estimate), standard_fitted(estimate), exact)

    def extras(self, residuals: Floats, fitted: Floats) -> list[Floats]:
        square = fitted * fitted
        return [square, square * fitted, residuals[self.pearson.response] * self.pearson.scale]

    def __call__(self, rows: DesignChunk, residuals: Floats) -> Summary:
        extras = self.extras(residuals, self.fitted(rows)[0])
        return auxiliary.summarise_with_model(rows, extras, True, self.exact)


def curvature_test(estimate: Estimate, found: Explained) -> Significance:
    name, df = "RESET", estimate.model.df_resid - found.df
    if not found.df:
        return Significance.undefined(name, "The model already holds the powers of its fit.")
    if df < 1:
        return Significance.undefined(name, _TOO_FEW)
    stat = found.explained / found.df / (found.left / df) if found.left else np.inf
    return Significance.f(name, stat, found.df, df)


def reset(estimate: Estimate, source: Source) -> Significance:
    if estimate.is_exact:
        return Significance.undefined("RESET", EXACT)
    model = estimate.model
    summary = fold_rows(model, source, Curvature.of(estimate), Summary.merge, width=4)
    return curvature_test(estimate, auxiliary.regress_with_model(model, summary, added_only=True))


def lagged_sums(
    pearson: Pearson, order: int, whitener: Projection | None, rows: DesignChunk, residuals: Floats
) -> LaggedProducts:
    """The products of the residuals, and of any coordinates, with the `order` residuals before."""
    series = pearson(rows, residuals)[None]
    if whitener is not None:
        z = whitener(rows) if rows.analytic is None else whitener(rows) * np.sqrt(rows.analytic)
        series = np.concatenate([series, z])
    used = series.compress(~rows.skip, axis=1) if rows.skip.any() else series
    return LaggedProducts.of(used, order, TimeOrder.of(rows))


def _require_single_rows(name: str, estimate: Estimate) -> None:
    if estimate.model.design.freq:
        raise BetahatError(
            f"The {name} follows the order of the observations, which frequency weights do not "
            "record. Fit the rows one by one, in time order."
        )


def durbin_watson(estimate: Estimate, source: Source) -> Significance:
    name = "Durbin-Watson statistic"
    _require_single_rows(name, estimate)
    if estimate.is_exact:
        return Significance.undefined(name, EXACT)
    visit = partial(lagged_sums, Pearson.of(estimate), 1, None)
    sums = fold_rows(estimate.model, source, visit, LaggedProducts.merge, width=2)
    sums.times.require(source, f"The {name}")
    note = "It is near 2 for independent rows; breusch_godfrey() gives a p-value."
    return Significance(name, float(sums.jumps / sums.products[0, 0]), None, nan, note)


def breusch_godfrey(estimate: Estimate, source: Source, order: int = 1) -> Significance:
    name, model = "Breusch-Godfrey test", estimate.model
    _require_single_rows(name, estimate)
    if model.implicit_factors:
        raise BetahatError(
            f"The {name} is not available with absorbed effects, as fitting them correlates each "
            "level's residuals by itself. Errors with vcov=cluster(...) allow for any correlation."
        )
    if not isinstance(order, int | np.integer) or not 1 <= order <= _MOST_LAGS:
        raise BetahatError(f"order must be a whole number from 1 to {_MOST_LAGS:,}; got {order!r}.")
    if estimate.is_exact or order >= model.df_resid:
        return Significance.undefined(name, EXACT if estimate.is_exact else _TOO_FEW)
    visit = partial(lagged_sums, Pearson.of(estimate), int(order), model.whitener)
    sums = fold_rows(model, source, visit, LaggedProducts.merge, width=2 * len(model.names))
    sums.times.require(source, f"The {name}")
    # The coordinates are orthonormal, so taking them out of the lags is a subtraction.
    with_residuals, with_model = sums.products[0, 1:], sums.products[1:, 1:]
    sizes, directions = np.linalg.eigh(sums.lag_products() - with_model.T @ with_model)
    if sizes[0] <= LEAST_DIAGNOSTIC_VARIANCE_SHARE * sums.products[0, 0]:
        return Significance.undefined(
            name, "The lagged residuals are collinear with the model's columns."
        )
    explained = (with_residuals @ directions) ** 2 @ (1 / sizes)
    return Significance.chi2(
        name, model.statistics.nobs * explained / sums.products[0, 0], int(order)
    )


def power_sums(rows: DesignChunk, values: Floats, chosen: Floats | None = None) -> Floats:
    """The sums of powers 0 to 4 over the used rows, or over those where `chosen` is 1."""
    powers = np.empty((5, len(values)))
    powers[0] = 1.0 if chosen is None else chosen
    if rows.freq is not None:
        powers[0] *= rows.freq
    for lower, higher in pairwise(powers):
        np.multiply(lower, values, out=higher)
    return np.add.reduce(rows.without_skipped(powers), axis=1)


class Shape(NamedTuple):
    nobs: float
    skew: float
    excess_kurtosis: float

    @staticmethod
    def of(sums: Floats) -> Shape:
        _, mean, second, third, fourth = (sums / max(sums[0], 1)).tolist()
        variance = second - mean**2
        if (
            not variance
            > LEAST_DIAGNOSTIC_VARIANCE_SHARE * second + LEAST_DIAGNOSTIC_VARIANCE_SHARE**2
        ):
            return Shape(sums[0], nan, nan)
        skew = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
        fourth += -4 * mean * third + 6 * mean**2 * second - 3 * mean**4
        return Shape(sums[0], skew, fourth / variance**2 - 3)

    def test(self) -> Significance:
        name = "Jarque-Bera test"
        if isnan(self.skew):
            return Significance.undefined(name, "The residuals are all equal.")
        stat = self.nobs / 6 * (self.skew**2 + self.excess_kurtosis**2 / 4)
        note = f"Skewness {self.skew:.3g}, excess kurtosis {self.excess_kurtosis:.3g}."
        return Significance.chi2(name, stat, 2)._replace(note=note)


def _residual_powers(
    pearson: Pearson, shift: float, rows: DesignChunk, residuals: Floats
) -> Floats:
    return power_sums(rows, pearson(rows, residuals) - shift)


def jarque_bera(estimate: Estimate, source: Source) -> Significance:
    if estimate.is_exact:
        return Significance.undefined("Jarque-Bera test", EXACT)
    model, pearson = estimate.model, Pearson.of(estimate)
    # Without an intercept the residuals' mean may be far from 0, and the powers would cancel.
    mean = 0.0
    if not model.centred and not model.design.weights:
        mean = (model.moments.mean[model.p :] - model.fitted_at_mean).hi[estimate.response]
    visit = partial(_residual_powers, pearson, mean * pearson.scale)
    return Shape.of(fold_rows(model, source, visit, add, width=6)).test()
