"""HC0 to HC3. The meat is the predictors' moments again, weighted by squared residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats, congruence
from betahat._core.levels import LevelSums
from betahat._core.summary import Summary, summarise
from betahat._design.projection import Projection
from betahat._design.rows import Rows
from betahat._errors import BetahatError
from betahat._inference.estimate import Covariance
from betahat._inference.leverage import Leverage
from betahat._inference.model import Model
from betahat._inference.passes import fold_rows
from betahat._sources.chunk import Source

_ALL_BUT_ONE = 1 - 1e-9  # a leverage above this leaves only rounding in the residual


@dataclass(frozen=True)
class _Reweigh:
    units: Floats  # of the residuals, so that the new weights are near 1
    leverage: Leverage | None
    kind: str
    within: Projection | None  # with absorbed effects, the columns to use in place of the design's

    def __call__(self, rows: Rows, residuals: Floats) -> list[Summary]:
        scores = residuals / self.units[:, None]
        if rows.analytic is not None:
            scores *= rows.analytic
        if rows.freq is not None:
            scores *= np.sqrt(rows.freq)
        if self.leverage is not None:
            scores /= self._room(rows, self.leverage)
        if self.within is not None:
            values = list(self.within(rows))
            return [summarise(rows.kernels, Columns(values, rows.skip, root)) for root in scores]
        predictors = rows.without_responses()
        values, rounding = predictors.values(), predictors.rounding()
        return [
            summarise(rows.kernels, Columns(values, rows.skip, root), rows.blocks, rounding)
            for root in scores
        ]

    def _room(self, rows: Rows, leverage: Leverage) -> Floats:
        hat = leverage(rows)
        if rows.analytic is not None:
            hat *= rows.analytic
        if (alone := hat > _ALL_BUT_ONE).any():
            raise BetahatError(
                f"{self.kind} is undefined, because {rows.chunk.place(int(alone.argmax()))} has a "
                "leverage of 1: it alone decides a coefficient, as the only row of a level does. "
                "Use 'HC1', or merge or leave out such levels."
            )
        return 1 - hat if self.kind == "HC3" else np.sqrt(1 - hat)


def _merge(a: list[Summary], b: list[Summary]) -> list[Summary]:
    return [first.merge(second) for first, second in zip(a, b, strict=True)]


def _meat(model: Model, whitener: Projection, summary: Summary) -> Floats:
    """The weighted sum of z z', for z the whitener's outputs."""
    if model.absorbed:
        return summary.numeric.about_zero().hi
    width = len(model.design.products)
    levels = summary.levels or LevelSums.empty(width)
    if levels.keys:
        position = {key: index for index, key in enumerate(model.coding.keys)}
        whitener = replace(whitener, levels=whitener.levels[:, [position[k] for k in levels.keys]])
    weight, mean, cross = summary.moments(range(width + len(levels.keys)))
    matrix = DD.concatenate(
        [whitener.numeric[:, 1 : width + 1], whitener.levels[:, : len(levels.keys)]], 1
    )
    gap = mean - np.concatenate([whitener.shift[:width], np.zeros(len(levels.keys))])
    centre = (whitener.numeric[:, 0] + (matrix * gap).T.sum()).hi
    spread = (
        congruence(matrix, cross).hi
        if whitener.cancellation > 100
        else matrix.hi @ cross.hi @ matrix.hi.T
    )
    return spread + weight.hi * np.outer(centre, centre)


def covariance(model: Model, kind: str, source: Source, whitener: Projection) -> Covariance:
    n, sse = model.nobs, model.solution.sse
    units = np.sqrt(np.where(sse > 0, sse, 1) * model.moments.weight.hi) / n
    leverage = Leverage.of(model) if kind in ("HC2", "HC3") else None
    reweigh = _Reweigh(units, leverage, kind, whitener if model.absorbed else None)
    width = whitener.outputs if model.absorbed else 0
    if leverage:
        width = leverage.width
    summaries = fold_rows(model, source, reweigh, _merge, width=width)
    factors = units**2 * (sse > 0) * (n / model.df_resid if kind == "HC1" else 1)
    meat = np.array([_meat(model, whitener, summary) for summary in summaries])
    meat *= factors[:, None, None]
    return Covariance(kind, f"heteroskedasticity-robust ({kind})", meat)
