"""Pictures of the fit itself: the line, the three steps to it, and regression to the mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from betahat._core.dd import DD, Floats
from betahat._design.design import factor_input
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError
from betahat._formula import Node, quote
from betahat._inference.derivation import Derivation
from betahat._inference.estimate import Estimate
from betahat._report.plots import marks
from betahat._report.plots.canvas import INK, MUTED, ORANGE, PALETTE, describe, legend, title_room
from betahat._report.plots.marks import GUIDE, fitted_line
from betahat._report.plots.series import Panel, Scatter, Series, by, of
from betahat._report.summary import equation
from betahat._report.text import number
from betahat._sources.chunk import Chunk, Labels

_MOST_SEGMENTS = 1000


def target_name(estimate: Estimate) -> str:
    """The response less any offsets."""
    return Derivation(estimate).names[-1]


@dataclass(frozen=True)
class Curve:
    """A model as a function of at most one numeric column and one factor."""

    estimate: Estimate
    column: str | None
    factor: Node | None

    @staticmethod
    def of(estimate: Estimate) -> Curve | None:
        """None if the model has more inputs than a flat picture can show."""
        design, factors = estimate.model.design, estimate.model.coding.factors
        numbers, labels, _ = design.needs(design.variables)
        factor = next((node for node in factors if factor_input(node).kind == "name"), None)
        if (
            not (numbers or labels)
            or len(numbers) > 1
            or labels != ((factor_input(factor).value,) if factor else ())
            or numbers == labels
            or (numbers and factor and len(factors[factor].levels) > len(PALETTE))
            or (factor and any(len(s.factors) > 1 for s in design.factor_sets))
        ):
            return None
        return Curve(estimate, numbers[0] if numbers else None, factor)

    @property
    def levels(self) -> tuple[str, ...]:
        return self.estimate.model.coding.factors[self.factor].levels if self.factor else ()

    def at(self, x: Floats, group: Any) -> tuple[Floats, Floats]:
        """The fitted values, less any offset, and their standard errors."""
        model = self.estimate.model
        request = model.design.prediction_request
        codes = Labels(np.full(len(x), group), np.array(self.levels or ("",), object))
        numbers = {name: x if name == self.column else np.ones(len(x)) for name in request.numbers}
        chunk = Chunk(len(x), numbers, dict.fromkeys(request.labels, codes))
        with np.errstate(all="ignore"):  # a term may be undefined between the rows
            rows = DesignChunk(model.design, chunk, fitting=False)
            fitted, coordinates = model.predictor(rows), model.whitener(rows).T
            variance = np.einsum("ij,ij->i", self.estimate.times_meat(coordinates), coordinates)
            return fitted[self.estimate.response], np.sqrt(variance.clip(0))


def _draw_segments(ax: Axes, x: Floats, y: Floats, fitted: Floats) -> None:
    alpha = np.interp(np.log(max(len(x), 1)), np.log([20, _MOST_SEGMENTS]), [0.7, 0.1])
    ax.vlines(x, fitted, y, MUTED, linewidth=0.8, alpha=alpha, zorder=2, gid="residuals")


def line(estimate: Estimate, *, level: float = 0.95, segments: bool | None = None) -> list[Panel]:
    curve, critical = Curve.of(estimate), estimate.critical_t(level)
    if curve is None:
        raise BetahatError(
            "The line plot shows a model of one numeric column, one factor, or one of each with "
            f"up to {len(PALETTE)} levels. For this model, use 'observed'."
        )
    if curve.column is None:
        return [_level_means(curve, level)]
    column, levels = curve.column, curve.levels
    wanted = estimate.model.statistics.rows <= _MOST_SEGMENTS if segments is None else segments

    def draw(ax: Axes, scatter: Scatter) -> None:
        cloud, handles = scatter.cloud, []
        marks.draw_scatter(ax, scatter, len(levels) or 1)
        if wanted:
            _draw_segments(ax, cloud.x, cloud.y, curve.at(cloud.x, cloud.group)[0])
        for group, colour in enumerate(PALETTE[: len(levels)] or [ORANGE]):
            own = cloud.x[cloud.group == group]
            x = np.linspace(own.min(), own.max(), 200)
            fitted, se = curve.at(x, group)
            low, high = fitted - critical * se, fitted + critical * se
            band = ax.fill_between(x, low, high, color=colour, alpha=0.18, lw=0, zorder=3.5)
            effects = marks.halo(ax, 3.5) if scatter.dense else []
            handles += ax.plot(x, fitted, **fitted_line(colour), path_effects=effects)
        if levels:
            legend(ax, handles, levels)
        else:
            legend(ax, [*handles, band], ["least squares", f"{100 * level:g}% band"])
        if estimate.model.design.types[column].kind == "time":
            marks.date_axis(ax)
        if len(title := " ".join(equation(estimate))) > title_room(ax):
            title = estimate.model.design.formula.text
        describe(ax, title, column, target_name(estimate))

    group = by("level", curve.factor, levels) if curve.factor else None
    x = by("value", Node("name", column, label=quote(column)))
    return [Panel(Series(x, of("target"), group=group, weighted=True), draw)]


def _level_means(curve: Curve, level: float) -> Panel:
    estimate, levels = curve.estimate, curve.levels
    assert curve.factor is not None
    name = estimate.model.coding.factors[curve.factor].name

    def draw(ax: Axes, scatter: Scatter) -> None:
        marks.draw_scatter(ax, scatter)
        places = np.arange(len(levels))
        fitted, se = curve.at(places.astype(np.float64), places)
        margin = estimate.critical_t(level) * se
        ax.hlines(fitted, places - 0.32, places + 0.32, **fitted_line(), gid="means")
        ax.bar(places, 2 * margin, 0.64, fitted - margin, color=ORANGE, alpha=0.2, zorder=3.5)
        ax.use_sticky_edges = False
        marks.level_axis(ax, levels)
        title = f"Fitted means, with {100 * level:g}% intervals"
        describe(ax, title, name, target_name(estimate))

    x = by("level", curve.factor, levels, jitter=0.22)
    return Panel(Series(x, of("target"), weighted=True), draw)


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
            if estimate.model.statistics.rows <= _MOST_SEGMENTS:
                _draw_segments(ax, cloud.x, cloud.y, height + rise * cloud.x)
            marks.draw_line(ax, cloud, height, rise)
            describe(ax, title, x, name)
            drawn.append(ax)
            _same_scale(drawn)

        values = of("target" if rise else "residual")
        return Panel(
            Series(by("linear", _column(work, 0, centred=False)), values, weighted=True), draw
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
        name, z_x = "fitted value", by("linear", centred_y, 1 / (r * sd_y), -1 / (r * sd_y))
    else:
        name, r, z_x = work.names[0], work.b[0], by("linear", _column(work, 0), 1 / work.sd[0])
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

    return [Panel(Series(z_x, by("linear", centred_y, 1 / sd_y), weighted=True), draw)]
