"""Pictures of the fit itself: the line, the three steps to it, and regression to the mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from betahat._core.dd import DD, Floats
from betahat._design.design import factor_input
from betahat._design.rows import Rows
from betahat._errors import BetahatError
from betahat._formula import Node, quote
from betahat._inference.estimate import Estimate
from betahat._report.plots import marks
from betahat._report.plots.canvas import INK, MUTED, ORANGE, PALETTE, describe, legend, title_room
from betahat._report.plots.marks import GUIDE, fitted_line
from betahat._report.plots.series import Level, Linear, Panel, Scatter, Series, Variable, of
from betahat._report.summary import equation
from betahat._report.text import number
from betahat._sources.chunk import Chunk, Labels

_MOST_SEGMENTS = 1000


def target_name(estimate: Estimate) -> str:
    offsets = estimate.model.design.formula.offsets
    return " − ".join([estimate.model.responses[estimate.response], *(o.label for o in offsets)])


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
            rows = Rows(model.design, chunk, large=False, fitting=False)
            fitted, coordinates = model.predictor(rows), model.whitener(rows).T
            variance = np.einsum("ij,ij->i", self.estimate.times_meat(coordinates), coordinates)
            return fitted[self.estimate.response], np.sqrt(variance.clip(0))


def _draw_segments(ax: Axes, x: Floats, y: Floats, fitted: Floats) -> None:
    alpha = np.interp(np.log(max(len(x), 1)), np.log([20, _MOST_SEGMENTS]), [0.7, 0.1])
    ax.vlines(x, fitted, y, MUTED, linewidth=0.8, alpha=alpha, zorder=2, gid="residuals")


def _line_title(estimate: Estimate, room: int) -> str:
    text = " ".join(equation(estimate))
    return text if len(text) <= room else estimate.model.design.formula.text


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
    wanted = estimate.model.tally.rows <= _MOST_SEGMENTS if segments is None else segments

    def draw(ax: Axes, scatter: Scatter) -> None:
        cloud, handles = scatter.cloud, []
        marks.draw_scatter(ax, scatter, len(levels) or 1)
        if wanted:
            _draw_segments(ax, cloud.x, cloud.y, curve.at(cloud.x, cloud.group)[0])
        for group, colour in enumerate(PALETTE[: len(levels)] or [ORANGE]):
            own = cloud.x[cloud.group == group]
            x = np.linspace(own.min(), own.max(), 200)
            fitted, se = curve.at(x, group)
            band = marks.draw_band(ax, x, fitted, critical * se, colour)
            effects = marks.halo(ax, 3.5) if scatter.dense else []
            handles += ax.plot(x, fitted, **fitted_line(colour), path_effects=effects)
        if levels:
            legend(ax, handles, levels)
        else:
            names = ["least squares", f"{100 * level:g}% band"]
            legend(ax, [*handles, band], names)
        if estimate.model.design.types[column].kind == "time":
            marks.date_axis(ax)
        describe(ax, _line_title(estimate, title_room(ax)), column, target_name(estimate))

    group = Level(curve.factor, levels) if curve.factor else None
    x = Variable(Node("name", column, label=quote(column)))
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

    x = Level(curve.factor, levels, jitter=0.22)
    return Panel(Series(x, of("target"), weighted=True), draw)


def _slopes(estimate: Estimate, plot: str) -> Sequence[int]:
    """The estimated predictors, for a plot that takes the means out."""
    model = estimate.model
    if not model.intercept or model.rank == 1:
        raise BetahatError(f"The {plot} plot needs a model with an intercept and a predictor.")
    return np.flatnonzero(model.solution.kept).tolist()


def _column(estimate: Estimate, j: int, centred: bool = False) -> Linear:
    """Predictor j, or past them a response, as the model codes it."""
    model = estimate.model
    unit = np.eye(1, model.p + len(model.responses), j)
    at_mean = DD.zeros(1) if centred else model.moments.mean[j : j + 1]
    return Linear(model.project(DD(unit), at_mean, np.array([_sd(estimate, j)])))


def _sd(estimate: Estimate, j: int) -> float:
    model = estimate.model
    return sqrt(model.cross.hi[j, j] / model.moments.weight.hi)


def steps(estimate: Estimate) -> list[Panel]:
    j, *others = _slopes(estimate, "steps")
    if others:
        raise BetahatError(
            f"The steps plot shows one predictor, and this model has {len(others) + 1}. "
            "'added-variable' is its counterpart for several."
        )
    model, y = estimate.model, target_name(estimate)
    x, (intercept, slope) = model.names[j + 1], estimate.coef[[0, j + 1]]
    tilt = f"{'+' if slope < 0 else '−'} {number(abs(slope), 3)} {x}"
    shift = f"{'+' if intercept < 0 else '−'} {number(abs(intercept), 3)}"
    stages = [
        ("1. The data and the line", y, intercept, slope),
        ("2. Subtract the slope: flat", f"{y} {tilt}", intercept, 0.0),
        ("3. Subtract the mean: residuals", f"{y} {tilt} {shift}", 0.0, 0.0),
    ]
    drawn: list[Axes] = []

    def panel(title: str, name: str, height: float, rise: float) -> Panel:
        def draw(ax: Axes, scatter: Scatter) -> None:
            cloud = scatter.cloud
            if not rise:  # the last two stages are gathered as residuals
                scatter = scatter._replace(cloud=(cloud := cloud._replace(y=cloud.y + height)))
            marks.draw_scatter(ax, scatter)
            if model.tally.rows <= _MOST_SEGMENTS:
                _draw_segments(ax, cloud.x, cloud.y, height + rise * cloud.x)
            ends = np.array([cloud.x.min(), cloud.x.max()])
            ax.plot(ends, height + rise * ends, **fitted_line())
            describe(ax, title, x, name)
            drawn.append(ax)
            _same_scale(drawn)

        values = of("target" if rise else "residual")
        return Panel(Series(_column(estimate, j), values, weighted=True), draw)

    return [panel(*stage) for stage in stages]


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
    j, *others = _slopes(estimate, "regression-to-mean")
    model, r = estimate.model, estimate.stats.r
    if not r > 0 and (others or np.isnan(r)):
        raise BetahatError("The response or its fitted values do not vary, so have no z-scores.")
    response = model.p + estimate.response
    sd_y = _sd(estimate, response)
    centred_y = _column(estimate, response, centred=True).projection
    if others:
        name, z_x = "fitted value", Linear(centred_y, 1 / (r * sd_y), -1 / (r * sd_y))
    else:
        name, r = model.names[j + 1], float(estimate.std_coef[j + 1])
        z_x = Linear(_column(estimate, j, centred=True).projection, 1 / _sd(estimate, j))
    sign = -1 if r < 0 else 1

    def draw(ax: Axes, scatter: Scatter) -> None:
        cloud = scatter.cloud
        marks.draw_scatter(ax, scatter)
        ends, heights = (
            1.08 * np.array([z.min(initial=-2.2), z.max(initial=2.2)]) for z in (cloud.x, cloud.y)
        )
        handles = ax.plot(ends, r * ends, **fitted_line()) + ax.plot(ends, sign * ends, **GUIDE)
        names = [f"slope {'R' if others else 'r'} = {r:.2f}", "SD line"]
        x, y, rows = marks.averages(cloud, np.round(cloud.x * 2))
        if (rows >= 10).sum() > 2:
            style: dict[str, Any] = {"mfc": "white", "mec": INK, "ms": 5.5, "zorder": 5}
            handles += ax.plot(x[rows >= 10], y[rows >= 10], "o", **style, gid="averages")
            names.append("strip means")
        arrow = {"arrowstyle": "->", "color": INK, "shrinkA": 0, "shrinkB": 2}
        for z in (-2, 2) if abs(r) < 0.9 else ():
            ax.annotate("", (z, r * z), (z, sign * z), arrowprops=arrow, zorder=4.5)
        ax.set(xlim=ends, ylim=heights)
        legend(ax, handles, names)
        units = ", in SDs from its mean"
        describe(ax, "Regression to the mean", name + units, f"{target_name(estimate)}, in SDs")

    return [Panel(Series(z_x, Linear(centred_y, 1 / sd_y), weighted=True), draw)]
