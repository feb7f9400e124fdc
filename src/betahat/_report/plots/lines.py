"""Pictures that teach the line: the three steps to it, and regression to the mean."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from betahat._core.dd import DD
from betahat._design.projection import Projection
from betahat._errors import BetahatError
from betahat._inference.derivation import Derivation
from betahat._inference.estimate import Estimate
from betahat._report.plots import marks
from betahat._report.plots.canvas import INK, describe, legend
from betahat._report.plots.marks import GUIDE, fitted_line
from betahat._report.plots.series import Panel, Scatter, Series, row_method, row_property
from betahat._report.text import number


def target_name(estimate: Estimate) -> str:
    """The response less any offsets."""
    return Derivation(estimate).names[-1]


def _derivation(estimate: Estimate, plot: str) -> Derivation:
    """The means and SDs, for a plot that takes the means out."""
    work = Derivation(estimate)
    if not (estimate.model.intercept and work.p):
        raise BetahatError(f"The {plot} plot needs a model with an intercept and a predictor.")
    return work


def _column(work: Derivation, j: int, centred: bool = True) -> Projection:
    """Predictor j of those that were kept, or for -1 the response, as the model codes it."""
    model, place = work.estimate.model, work.columns[j]
    unit = np.eye(1, model.p + len(model.responses), place)
    at_mean = DD.zeros(1) if centred else model.moments.mean[place : place + 1]
    return model.project(DD(unit), at_mean, work.sd[[j]])


def steps(estimate: Estimate) -> list[Panel]:
    work = _derivation(estimate, "steps")
    if work.p > 1:
        raise BetahatError(
            f"The steps plot shows one predictor, and this model has {work.p}. "
            "'added-variable' is its counterpart for several."
        )
    (x, y), intercept, slope = work.names, work.intercept, work.slopes[0]
    tilt = f"{'+' if slope < 0 else '−'} {number(abs(slope), 3)} {x}"
    shift = f"{'+' if intercept < 0 else '−'} {number(abs(intercept), 3)}"
    drawn: list[Axes] = []

    def panel(title: str, name: str, height: float, rise: float = 0.0) -> Panel:
        def draw(ax: Axes, scatter: Scatter) -> None:
            cloud = scatter.cloud
            if not rise:  # the last two stages are gathered as residuals
                scatter = scatter._replace(cloud=(cloud := cloud._replace(y=cloud.y + height)))
            marks.draw_scatter(ax, scatter)
            if estimate.model.statistics.rows <= marks.MOST_SEGMENTS:
                marks.draw_segments(ax, cloud.x, cloud.y, height + rise * cloud.x)
            marks.draw_line(ax, cloud, height, rise)
            describe(ax, title, x, name)
            drawn.append(ax)
            _same_scale(drawn)

        values = row_property("target" if rise else "residual")
        return Panel(
            Series(row_method("linear", _column(work, 0, centred=False)), values, weighted=True),
            draw,
        )

    return [
        panel("1. The data and the line", y, intercept, slope),
        panel("2. Subtract the slope: flat", f"{y} {tilt}", intercept),
        panel("3. Subtract the mean: residuals", f"{y} {tilt} {shift}", 0.0),
    ]


def _same_scale(axes: Sequence[Axes]) -> None:
    """One y axis for all, or just one scale if that would squash them."""
    ranges = np.array([ax.dataLim.intervaly for ax in axes])
    span = np.ptp(ranges, axis=1).max()
    if np.ptp(ranges) < 2.5 * span:
        ranges[:], span = (ranges.min(), ranges.max()), np.ptp(ranges)
    for ax, middle in zip(axes, ranges.mean(axis=1), strict=True):
        if middle - 0.55 * span < middle + 0.55 * span:
            ax.set_ylim(middle - 0.55 * span, middle + 0.55 * span)


def regression_to_mean(estimate: Estimate) -> list[Panel]:
    work, r = _derivation(estimate, "regression-to-mean"), estimate.stats.r
    several, sd_y = work.p > 1, work.sd[-1]
    if not r > 0 and (several or np.isnan(r)):
        raise BetahatError("The response or its fitted values do not vary, so have no z-scores.")
    centred_y = _column(work, -1)
    if several:  # the fitted value is y less the residual, and its SD is R times that of y
        name, z_x = "fitted value", row_method("linear", centred_y, 1 / (r * sd_y), -1 / (r * sd_y))
    else:
        name, r, z_x = (
            work.names[0],
            work.b[0],
            row_method("linear", _column(work, 0), 1 / work.sd[0]),
        )
    sign = -1 if r < 0 else 1

    def draw(ax: Axes, scatter: Scatter) -> None:
        cloud = scatter.cloud
        marks.draw_scatter(ax, scatter)
        ends, heights = (
            1.08 * np.array([z.min(initial=-2.2), z.max(initial=2.2)]) for z in (cloud.x, cloud.y)
        )
        handles = ax.plot(ends, r * ends, **fitted_line()) + ax.plot(ends, sign * ends, **GUIDE)
        names = [f"slope {'R' if several else 'r'} = {r:.2f}", "SD line"]
        means = marks.strip_means(cloud, np.round(cloud.x * 2))
        x, y, *_ = means.take(means.rows >= 10)
        if len(x) > 2:
            handles += ax.plot(x, y, "o", mfc="white", mec=INK, ms=5.5, zorder=5, gid="averages")
            names.append("strip means")
        arrow = {"arrowstyle": "->", "color": INK, "shrinkA": 0, "shrinkB": 2}
        for z in (-2, 2) if abs(r) < 0.9 else ():
            ax.annotate("", (z, r * z), (z, sign * z), arrowprops=arrow, zorder=4.5)
        ax.set(xlim=ends, ylim=heights)
        legend(ax, handles, names)
        labels = f"{name}, in SDs from its mean", f"{work.names[-1]}, in SDs"
        describe(ax, "Regression to the mean", *labels)

    return [Panel(Series(z_x, row_method("linear", centred_y, 1 / sd_y), weighted=True), draw)]
