"""Pictures of each predictor: its residuals, its added-variable plot and its coefficient."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from betahat._arguments import listed
from betahat._core.dd import DD, Floats
from betahat._errors import BetahatError
from betahat._formula import Node, transform_of
from betahat._inference.estimate import Estimate
from betahat._inference.tests.directions import along
from betahat._report.labelled import position
from betahat._report.plots import marks
from betahat._report.plots.canvas import BLUE, MUTED, describe, lettering, title_room, wrapped
from betahat._report.plots.checks import residual_name
from betahat._report.plots.lines import target_name
from betahat._report.plots.series import Panel, Scatter, Series, row_method, row_property
from betahat._report.text import number

MOST_PANELS = 12
MOST_COEFFICIENTS = 30
_STRONGEST = "the {} of {:,} with the largest |t|"
Names = str | Sequence[str] | None


def _find(wanted: Names, known: Sequence[str], noun: str) -> list[int]:
    if not (names := listed(wanted)):
        raise BetahatError(f"terms= takes the name of a {noun}, or a list of them.")
    return [position(str(name), known) for name in names]


def strongest(t: Floats, most: int) -> list[int]:
    """The places of the `most` largest |t|, in order."""
    return sorted(np.argsort(-np.abs(np.nan_to_num(t)), kind="stable")[:most].tolist())


def _chosen(estimate: Estimate, terms: Names, most: int) -> list[int]:
    """The named coefficients, or else the slopes; of too many, those with the largest |t|."""
    model = estimate.model
    if terms is not None:
        chosen = _find(terms, model.names, "coefficient")
        if dropped := [model.names[j] for j in chosen if not model.kept[j]]:
            raise BetahatError(f"{dropped[0]} was dropped from the fit, so it has no estimate.")
        return chosen
    slopes = model.intercept + np.flatnonzero(model.solution.kept)
    return slopes[strongest(estimate.t[slopes], most)].tolist()


def _variables(estimate: Estimate) -> list[Node]:
    """The variables to plot residuals against; x stands for its powers too."""
    design = estimate.model.design.predicting
    nodes = [n.args[0] if transform_of(n).columns else n for n in design.variables]
    bare = {(node.value,) for node in nodes if node.kind == "name" and not design.is_factor(node)}
    return [
        node
        for node in dict.fromkeys(nodes)
        if node.kind == "name" or design.is_factor(node) or tuple(node.columns()) not in bare
    ]


def _say_if_partial(ax: Axes, shown: int, total: int, what: str = _STRONGEST) -> None:
    """Say in a corner that the plot shows only some of the terms, if it does."""
    if shown < total:
        text = what.format(shown, total)
        ax.annotate(
            text, (1, 0), (-2, 3), "axes fraction", "offset points", ha="right", size=8, color=MUTED
        ).set(path_effects=marks.halo(ax), in_layout=False, zorder=6)


def predictors(estimate: Estimate, *, terms: Names = None) -> list[Panel]:
    model, nodes = estimate.model, _variables(estimate)
    if not nodes:
        raise BetahatError("The model has no predictors. Use 'residuals' instead.")
    if terms is None:
        shown = nodes[:MOST_PANELS]
    else:
        shown = [nodes[j] for j in _find(terms, [node.label for node in nodes], "predictor")]

    def panel(node: Node) -> Panel:
        factor = model.coding.factors.get(node)

        def draw(ax: Axes, scatter: Scatter) -> None:
            marks.draw_scatter(ax, scatter)
            ax.axhline(0, **marks.GUIDE)
            if factor:
                marks.level_axis(ax, factor.levels)
            else:
                marks.draw_trend(ax, scatter.cloud)
                if node.kind == "name" and model.design.types[node.value].kind == "time":
                    marks.date_axis(ax)
            if terms is None and node is shown[-1]:
                _say_if_partial(ax, len(shown), len(nodes), "the first {} of {:,} predictors")
            describe(ax, f"Residuals against {node.label}", node.label, residual_name(estimate))

        x = (
            row_method("level", node, factor.levels, jitter=0.28)
            if factor
            else row_method("value", node)
        )
        return Panel(Series(x, row_property("weighted_residual")), draw)

    return list(map(panel, shown))


def added_variable(estimate: Estimate, *, terms: Names = None) -> list[Panel]:
    model, chosen = estimate.model, _chosen(estimate, terms, MOST_PANELS)
    if not chosen:
        raise BetahatError("The model has no slopes, so there is no variable to add.")

    def panel(j: int) -> Panel:
        # Column j of X inverse(X'X) is what the others leave of x_j, over its squared length.
        rest = along(model, DD(model.basis[j : j + 1] / model.unscaled_variances[j]))
        name, slope = model.names[j], float(estimate.coef[j])

        def draw(ax: Axes, scatter: Scatter) -> None:
            marks.draw_scatter(ax, scatter)
            marks.draw_line(ax, scatter.cloud, 0, slope)
            if terms is None and j == chosen[-1]:
                _say_if_partial(ax, len(chosen), model.rank - model.intercept)
            title = f"{name}: slope {number(slope, 3)}"
            describe(ax, title, f"{name} | others", f"{target_name(estimate)} | others")

        return Panel(
            Series(
                row_method("linear", rest), row_method("linear", rest, slope, 1.0), weighted=True
            ),
            draw,
        )

    return list(map(panel, chosen))


def coefficients(
    estimate: Estimate,
    *,
    terms: Names = None,
    level: float = 0.95,
    standardised: bool = False,
    most: int = MOST_COEFFICIENTS,
) -> list[Panel]:
    model = estimate.model
    chosen = _chosen(estimate, terms, most) or np.flatnonzero(model.kept).tolist()
    if not chosen:
        raise BetahatError("The fit estimates no coefficient, so none can be shown.")
    figures = np.vstack([estimate.coef, estimate.confint(level).T])[:, chosen]
    if standardised:
        if np.isnan(estimate.std_coef[chosen]).any():
            raise BetahatError(
                "Only the slopes of a response that varies can be standardised. "
                "Leave out standardised=True."
            )
        spread = model.spreads
        figures *= spread[np.array(chosen) - model.intercept] / spread[model.p + estimate.response]
    y = target_name(estimate)
    unit = f"SDs of {y} per SD" if standardised else f"change in {y} per unit"
    if model.intercept and 0 in chosen:  # which is a level, not a change
        unit = "estimate"
    title = f"{'Standardised' if standardised else 'Coefficients'}, {100 * level:g}% intervals"
    total = model.rank - model.intercept if terms is None else 0
    return [forest([model.names[j] for j in chosen], figures, title, unit, total)]


def forest(
    names: Sequence[str], figures: Floats, title: str, unit: str, total: int = 0, zero: bool = True
) -> Panel:
    """A named row for each estimate and its two bounds, which were chosen from `total`."""
    values, low, high = figures

    def draw(ax: Axes, _: None) -> None:
        places = np.arange(len(names))
        if zero:
            ax.axvline(0, **marks.GUIDE)
        ax.hlines(places, low, high, BLUE, linewidth=2, gid="intervals")
        ax.plot(values, places, "o", color=BLUE, markersize=6.5, markeredgecolor="white", zorder=4)
        for place, (value, width) in enumerate(zip(values, high - low, strict=True)):
            shown = number(value, 3, width)
            text = ax.annotate(shown, (value, place), (0, 6), textcoords="offset points")
            text.set(ha="center", size=8, color=MUTED, path_effects=marks.halo(ax), in_layout=False)
        room = max(title_room(ax) // 2, 26)
        ax.set_yticks(places, [wrapped(name, room) for name in names], size=8, **lettering())
        ax.set_ylim(len(names) - 0.3, -0.8)
        ax.margins(x=0.08)
        _say_if_partial(ax, len(names), total)
        describe(ax, title, unit, "")

    step = 0.32 if max(map(len, names)) <= 46 else 0.42  # inches, for two lines or three
    return Panel(None, draw, height=max(1.1 + step * len(names), 2.2))
