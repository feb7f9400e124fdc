"""Pictures that check a fit: of its residuals, and of the rows that sway it."""

from __future__ import annotations

from math import floor, log10
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from betahat._core.dd import Floats
from betahat._errors import BetahatError
from betahat._inference.estimate import Estimate
from betahat._report.plots import marks
from betahat._report.plots.canvas import BLUE, describe, legend
from betahat._report.plots.marks import GUIDE
from betahat._report.plots.series import Panel, RowValues, Scatter, Series, row_property

_STANDARDISED = "standardised residual"


def _fitted_name(estimate: Estimate) -> str:
    return f"fitted {estimate.name}"


def residual_name(estimate: Estimate) -> str:
    return "residual × √weight" if estimate.model.design.weights else "residual"


def _require_spread(estimate: Estimate) -> None:
    if estimate.is_exact:
        raise BetahatError(
            "The fit is exact, so standardised residuals are undefined. Use 'observed'."
        )


def observed(estimate: Estimate) -> list[Panel]:
    def draw(ax: Axes, scatter: Scatter) -> None:
        marks.draw_scatter(ax, scatter)
        legend(ax, marks.draw_line(ax, scatter.cloud, 0, 1), ["observed = fitted"])
        r2 = estimate.stats.r2
        share = f", R² = {r2:.3f}" if estimate.model.intercept and r2 < 0.9995 else ""
        name = estimate.name
        describe(ax, f"Observed against fitted{share}", _fitted_name(estimate), name)

    return [Panel(Series(row_property("fitted"), row_property("observed"), weighted=True), draw)]


def residuals(estimate: Estimate) -> list[Panel]:
    def draw(ax: Axes, scatter: Scatter) -> None:
        marks.draw_scatter(ax, scatter)
        ax.axhline(0, **GUIDE)
        marks.draw_trend(ax, scatter.cloud)
        describe(ax, "Residuals against fitted", _fitted_name(estimate), residual_name(estimate))

    y = row_property("weighted_residual")
    return [Panel(Series(row_property("fitted"), y, score=y), draw)]


def scale_location(estimate: Estimate) -> list[Panel]:
    _require_spread(estimate)

    def draw(ax: Axes, scatter: Scatter) -> None:
        marks.draw_scatter(ax, scatter)
        marks.draw_trend(ax, scatter.cloud)
        ax.set_ylim(bottom=0)
        describe(ax, "Scale-location", _fitted_name(estimate), f"√|{_STANDARDISED}|")

    y = row_property("root_std_resid")
    return [Panel(Series(row_property("fitted"), y, score=y, needs_influence=True), draw)]


def _compressed(values: RowValues) -> Floats:
    """A scale on which one wild residual leaves the cells of the others narrow."""
    return np.arcsinh(values.deletions.std_resid)


def qq(estimate: Estimate) -> list[Panel]:
    _require_spread(estimate)

    def draw(ax: Axes, scatter: Scatter) -> None:
        cloud = scatter.cloud.take(np.argsort(scatter.cloud.x, kind="stable"))
        total = cloud.mass.sum()
        ranks = cloud.mass.cumsum() - (cloud.mass - 1) / 2
        shift = 3 / 8 if total <= 10 else 1 / 2  # as R's ppoints
        cloud = cloud._replace(x=ndtri((ranks - shift) / (total + 1 - 2 * shift)))
        area = 22 if len(ranks) < 200 else 10
        ax.scatter(cloud.x, cloud.y, area, BLUE, alpha=0.7, linewidths=0, zorder=3)
        if len(ranks) > 1:
            quartile = ndtri(0.75)
            low, high = np.interp([-quartile, quartile], cloud.x, cloud.y)
            ends = cloud.x[[0, -1]]
            heights = (low + high) / 2 + (high - low) / (2 * quartile) * ends
            ax.plot(ends, heights, **marks.fitted_line(width=1.4))
        named = [p._replace(x=np.interp(p.y, cloud.y, cloud.x)) for p in scatter.standouts]
        marks.name_rows(ax, Scatter(cloud, named, scatter.dense))
        describe(ax, "Normal Q-Q", "normal quantile", _STANDARDISED)

    y = row_property("deletions.std_resid")
    return [Panel(Series(_compressed, y, score=y, needs_influence=True, cells=(2048, 2)), draw)]


def _contour_levels(largest: float) -> list[float]:
    """The customary 0.5 and 1, or where no row comes near those, round values that some do."""
    if largest >= 0.25 or not largest > 0:
        return [0.5, 1.0]
    unit = 10.0 ** floor(log10(largest))
    ladder = [unit * step for step in (0.5, 1, 2, 5) if unit * step <= largest]
    return ladder[-2:]


def leverage(estimate: Estimate) -> list[Panel]:
    _require_spread(estimate)
    rank = estimate.model.nobs - estimate.model.df_resid  # with any absorbed effects

    def draw(ax: Axes, scatter: Scatter) -> None:
        cloud = scatter.cloud
        right = min(1.08 * cloud.x.max(initial=0), 1) or 1
        top = 1.15 * np.abs(cloud.y).max(initial=1)
        ax.set(xlim=(-0.02 * right, right), ylim=(-top, top))
        marks.draw_scatter(ax, scatter)
        ax.axhline(0, **GUIDE)
        h = right * np.linspace(0.01, 1, 400) ** 2
        levels = _contour_levels(max((point.score for point in scatter.standouts), default=0))
        handles: list[Any] = []
        for distance, dashes in zip(levels, ((0, (4, 2)), "solid"), strict=False):
            # Cook's D = r^2 h / (k (1 - h)), solved for the standardised residual r.
            edge = np.sqrt(distance * rank * (1 - h) / h)
            edge[edge > top] = np.nan
            handles += ax.plot(
                np.r_[h, np.nan, h],
                np.r_[edge, np.nan, -edge],
                ls=dashes,
                **marks.fitted_line(width=1.1),
            )
        ax.ticklabel_format(axis="x", scilimits=(-3, 3))
        legend(ax, handles, [f"Cook's D = {d:g}" for d in levels])
        describe(ax, "Residuals against leverage", "leverage", _STANDARDISED)

    x, y, score = (
        row_property(f"deletions.{name}") for name in ("leverage", "std_resid", "cooks_d")
    )
    return [Panel(Series(x, y, score, needs_influence=True), draw)]


def diagnostics(estimate: Estimate) -> list[Panel]:
    return [panel for kind in (residuals, qq, scale_location, leverage) for panel in kind(estimate)]
