"""HC0 to HC3: the meat is the sum over the rows of (w e)^2 z z', with a correction.

That is the predictors' moments again, with new weights. So it is summed as the first pass was, and
turned into orthonormal coordinates afterwards, which keeps factors cheap. Where that would cancel,
or where z is not a function of the design's columns alone, z is computed for each row instead.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from math import inf

import numpy as np

from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats, congruence
from betahat._core.levels import LevelSums
from betahat._core.moments import CentredMoments, is_positive_definite_above
from betahat._core.row_sums import float64_products
from betahat._core.summary import Summary, summarise
from betahat._core.tolerances import (
    LEAST_FLOAT64_LEVERAGE_COMPLEMENT,
    LEAST_FLOAT64_VARIANCE_SHARE,
    MEAT_UNIT_LEVERAGE,
    MOST_FLOAT64_SCORE_CANCELLATION,
    MOST_SCORE_CANCELLATION,
    MOST_WEIGHTED_SCORE_CANCELLATION,
    ZERO_MEAT_EIGENVALUE,
)
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._engines.merges import merge_each, merge_fields
from betahat._errors import BetahatError
from betahat._inference.covariance.kind import CovarianceKind
from betahat._inference.covariance.scores import Meat, MeatPass, Scores
from betahat._inference.leverage import Leverage
from betahat._inference.model import LinearModel
from betahat._inference.tests.directions import along


@dataclass(frozen=True)
class OneMinusLeverage:
    """Rows -> 1 - h, for h the diagonal of the hat matrix."""

    kind: str
    leverage: Leverage
    exact: Projection | None  # z in extended precision, for the rows whose leverage is near 1

    def __call__(self, rows: DesignChunk) -> Floats:
        hat = self.leverage(rows)
        complement = 1 - (hat if rows.analytic is None else hat * rows.analytic)
        if not len(high := np.flatnonzero(complement < LEAST_FLOAT64_LEVERAGE_COMPLEMENT)):
            return complement
        weights = 1.0 if rows.analytic is None else rows.analytic[high]
        absorbed = self.leverage.implicit(rows)[high] if self.leverage.implicit else 0 * high
        if self.exact is not None:
            z = self.exact.unrounded(rows)[:, high]
            complement[high] = (1 - ((z * z).sum() + absorbed) * weights).hi
        # A row that absorbed effects fit exactly has neither a residual nor a say in the slopes.
        complement[high[absorbed * weights > 1 - MEAT_UNIT_LEVERAGE]] = 1
        if self.exact is None and len(alone := high[complement[high] < MEAT_UNIT_LEVERAGE]):
            raise BetahatError(
                f"{self.kind} is undefined, because {rows.chunk.place(int(alone[0]))} has a "
                "leverage of 1: it alone decides a coefficient, as the only row of a level does. "
                "Use 'HC1', or merge or leave out such levels."
            )
        return complement


_Sums = tuple[list[Summary], float]  # a summary for each response, and the least 1 - h


@dataclass(frozen=True)
class _Reweigh:
    """Summarises a chunk for each response, with each row weighted by its (w e)².

    HC2 divides that weight by 1 - h, and HC3 by (1 - h)². A row counts as often as its frequency.
    """

    units: Floats  # the typical size of w e, which is divided out to keep the new weights near 1
    divisor: OneMinusLeverage | None
    coordinates: Projection | None  # to be summarised in place of the design's columns

    def __call__(self, rows: DesignChunk, residuals: Floats) -> _Sums:
        # The kernels take the square roots of the weights. These overwrite the residuals, to save
        # memory.
        roots, least = np.divide(residuals, self.units[:, None], out=residuals), 1.0
        if rows.analytic is not None:
            roots *= rows.analytic
        if rows.freq is not None:
            roots *= np.sqrt(rows.freq)
        if self.divisor is not None:
            divisor = self.divisor(rows)
            roots /= divisor if self.divisor.kind == "HC3" else np.sqrt(divisor)
            least = float(np.fmin.reduce(divisor, initial=1))
        if self.coordinates is None:
            predictors = rows.without_responses()
            values, rounding = predictors.values(), predictors.rounding()
            each = (Columns(values, rows.skip, root) for root in roots)
            return [summarise(columns, rows.blocks, rounding) for columns in each], least
        z, origin = list(self.coordinates(rows)), np.zeros(self.coordinates.outputs)
        sums = (float64_products(Columns(z, rows.skip, root), origin) for root in roots)
        return [Summary(CentredMoments.from_products(own, origin)) for own in sums], least


def _cancels(product: Floats, terms: Floats) -> bool:
    """Whether float64 would lose the digits of some eigenvalue of `product`.

    `terms` has the size of the terms that were added up for each diagonal entry. An eigenvalue is
    at risk if it is small beside those, unless it is so small that it is taken for 0.
    """
    if terms.max(initial=0) < 10 * product.diagonal().max(initial=0):
        return False
    if is_positive_definite_above(product, LEAST_FLOAT64_VARIANCE_SHARE * terms):
        return False
    shares = np.linalg.eigvalsh(product) / terms.max()
    return bool(((shares > ZERO_MEAT_EIGENVALUE) & (shares < LEAST_FLOAT64_VARIANCE_SHARE)).any())


def _whitened(model: LinearModel, whitener: Projection, summary: Summary) -> Floats:
    """The weighted sum of z z', from the summary of the design's columns under those weights."""
    width = len(model.design.products)
    keys = (summary.levels or LevelSums.empty(width)).keys
    place = {key: index for index, key in enumerate(model.coding.keys)}
    levels = whitener.levels[:, [place[key] for key in keys]]
    matrix = DD.concatenate([whitener.numeric[:, 1 : width + 1], levels], axis=1)
    weight, mean, cross = summary.moments(range(width + len(keys)))
    # With z = A x + c, the sum is A C A' + weight * mean(z) mean(z)', for C the centred
    # cross-products of x. Here `matrix` is A, and `between` is the second term.
    gap = mean - np.concatenate([whitener.shift[:width], np.zeros(len(keys))])
    mean_z = (whitener.numeric[:, 0] + (matrix * gap).T.sum()).hi
    between = weight.hi * np.outer(mean_z, mean_z)
    meat, terms = matrix.hi @ cross.hi @ matrix.hi.T + between, matrix.hi**2 @ cross.hi.diagonal()
    if whitener.cancellation > MOST_FLOAT64_SCORE_CANCELLATION or _cancels(meat, terms):
        return congruence(matrix, cross).hi + between
    return meat


def _heteroskedastic_meat(kind: str, scores: Scores) -> MeatPass:
    """The pass that sums the meat of "HC0", "HC1", "HC2" or "HC3"."""
    model, coordinates, n, sse = scores.model, scores.coordinates, scores.model.nobs, scores.sse
    units = np.sqrt(np.where(sse > 0, sse, 1) * model.moments.weight.hi) / n
    most = MOST_WEIGHTED_SCORE_CANCELLATION if model.design.weights else MOST_SCORE_CANCELLATION
    by_row = bool(coordinates.effects) or coordinates.cancellation > most
    divisor, width = None, coordinates.outputs * by_row
    if kind in ("HC2", "HC3"):
        exact = along(model, DD(np.eye(len(model.names)))) if model.exact else None
        leverage = Leverage.of(replace(model, exact=False) if exact else model)
        divisor, width = OneMinusLeverage(kind, leverage, exact), width + leverage.width
    reweigh = _Reweigh(units, divisor, coordinates if by_row else None)

    def finish(sums: _Sums, peak: float) -> Meat:
        summaries, least_divisor = sums
        meat = np.array(
            [
                own.numeric.about_zero().hi if by_row else _whitened(model, coordinates, own)
                for own in summaries
            ]
        )
        meat *= (units * units * (n / model.df_resid if kind == "HC1" else 1))[:, None, None]
        peak = inf if least_divisor < LEAST_FLOAT64_LEVERAGE_COMPLEMENT else peak / least_divisor
        return Meat(meat, peak, f"heteroskedasticity-robust ({kind})")

    merge = partial(merge_fields, (partial(merge_each, Summary.merge), min))
    return MeatPass(reweigh, merge, finish, width)


class HC0(CovarianceKind):
    """White's (1980) estimator. The others are MacKinnon and White's (1985) corrections of it."""

    name = "HC0"

    def meat(self, scores: Scores) -> MeatPass:
        return _heteroskedastic_meat(self.name, scores)


class HC1(HC0):
    """HC0 times n / (n - k), which is Stata's `robust`."""

    name = "HC1"


class HC2(HC0):
    """Divides each squared residual by 1 - h, which is unbiased if the variance is constant."""

    name = "HC2"
    needs = "leverage"


class HC3(HC2):
    """Divides each squared residual by (1 - h)², which is close to the jackknife."""

    name = "HC3"
