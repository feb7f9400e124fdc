"""Differences with their intervals: contrasts of means, and the periods of an event study."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from betahat._arguments import listed
from betahat._design.levels.coding import has_fixed_columns
from betahat._errors import BetahatError
from betahat._formula import Node
from betahat._inference import effects
from betahat._inference.estimate import Estimate
from betahat._report.plots import marks
from betahat._report.plots.canvas import BLUE, MUTED, describe, legend, title_room
from betahat._report.plots.series import Panel
from betahat._report.plots.terms import MOST_COEFFICIENTS, MOST_PANELS, forest, strongest
from betahat._sources.chunk import Source

_MOST_LEVELS = 8  # of a factor whose contrasts are shown unasked; they make 28 pairs


def contrasts(
    estimate: Estimate,
    source: Source | None,
    *,
    of: Any = None,
    by: Any = None,
    at: Any = None,
    against: Any = None,
    adjust: str = "tukey",
    balanced: bool = False,
    level: float = 0.95,
) -> list[Panel]:
    variables = effects.Variables(estimate.model)
    within = set(map(str, listed(by)))
    sizes = {v.label: len(variables.levels(v)) for v in variables.all if v.label not in within}
    few = [name for name, size in sizes.items() if 1 < size <= _MOST_LEVELS][:MOST_PANELS]
    if of is None and not few:
        raise BetahatError("Say which factor's levels to compare, as in of='group'.")

    def panel(compared: Any) -> Panel:
        table = effects.contrasts(
            estimate, source, compared, by, at, against, adjust, balanced, level
        )
        columns = list(table)[: list(table).index("estimate")]
        names = [" | ".join(map(str, row)) for row in zip(*map(table.get, columns), strict=True)]
        figures = np.array([table[name] for name in ("estimate", "conf_lo", "conf_hi")])
        shown = strongest(table["t"], MOST_COEFFICIENTS)
        method = f" {adjust.title()}" * (adjust != "none" and len(set(table["contrast"])) > 1)
        title = " by ".join([", ".join(listed(compared)), *columns[1:]])
        return forest(
            [names[j] for j in shown],
            figures[:, shown],
            f"{title}, with {100 * level:g}%{method} intervals",
            f"difference in {estimate.name}",
            len(names),
        )

    return list(map(panel, few if of is None else [of]))


def _periods(estimate: Estimate, node: Node, own: dict[str, int], name: str, level: float) -> Panel:
    """One path through time; `own` holds the place of each period's coefficient."""
    factor, bounds = estimate.model.coding.factors[node], estimate.confint(level)
    try:
        times, is_numeric = {period: float(period) for period in factor.levels}, True
    except ValueError:
        times, is_numeric = {period: j for j, period in enumerate(factor.levels)}, False
    # A level far outside the estimated periods, such as -1000, is a code for "never treated".
    estimated = np.array([times[period] for period, j in own.items() if estimate.model.kept[j]])
    span = estimated[np.isfinite(estimated)]
    near = {p: t for p, t in times.items() if np.abs(t - span).min() <= max(np.ptp(span), 10)}
    x = np.array([t for period, t in near.items() if period in own])
    references = [t for period, t in near.items() if period not in own]
    places = [own[period] for period in near if period in own]
    figures = np.vstack([estimate.coef[places], bounds[places].T])
    zeros = {"reference": references, "not estimable": x[np.isnan(figures[0])].tolist()}

    def draw(ax: Axes, _: None) -> None:
        ax.axhline(0, **marks.GUIDE)
        marks.draw_means(ax, x, figures, BLUE, joined=False)
        handles = {
            what: ax.plot(at, [0] * len(at), marker, color=MUTED, mfc="white", zorder=5, gid=what)[
                0
            ]
            for (what, at), marker in zip(zeros.items(), "ox", strict=True)
            if at
        }
        every = list(near.values())
        if not is_numeric:
            marks.level_axis(ax, factor.levels)
        elif len(every) * max(len(f"{t:g}") + 1 for t in every) <= title_room(ax):
            ax.set_xticks(every, [f"{t:g}" for t in every])
        if handles:
            legend(ax, [*handles.values()], [*handles])
        title = f"{name or 'Event study'}, with {100 * level:g}% intervals"
        describe(ax, title, factor.name, f"effect on {estimate.name}")

    return Panel(None, draw)


def event_study(estimate: Estimate, *, level: float = 0.95) -> list[Panel]:
    model = estimate.model
    paths: dict[tuple[Node, str], dict[str, int]] = {}  # by the i() and what it multiplies
    for j, predictor in enumerate(model.coding.predictors, model.intercept):
        if node := next(filter(has_fixed_columns, predictor.levels), None):
            period = predictor.levels[node]
            others = predictor.name.replace(f"{model.coding.factors[node].name}[{period}]", "", 1)
            paths.setdefault((node, others.strip(":")), {})[period] = j
    paths = {key: own for key, own in paths.items() if model.kept[list(own.values())].any()}
    if not paths:
        raise BetahatError(
            "The event-study plot needs a term such as i(period, treated, ref=5) in the formula."
        )
    return [
        _periods(estimate, node, own, name * (len(paths) > 1), level)
        for (node, name), own in list(paths.items())[:MOST_PANELS]
    ]
