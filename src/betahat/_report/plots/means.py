"""The prediction against one or two variables: curves with bands, and means with intervals.

Every height comes from `marginal_means`. The `line` plot is the same picture with the rows behind
it, for a model that has no other variables to move them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from betahat._arguments import listed
from betahat._errors import BetahatError
from betahat._formula import Node
from betahat._inference.effects import Variables, marginal_means
from betahat._inference.effects.variables import leaves
from betahat._inference.estimate import Estimate
from betahat._report.plots import marks, series
from betahat._report.plots.canvas import ORANGE, PALETTE, describe, legend, title_room
from betahat._report.plots.lines import target_name
from betahat._report.plots.series import Panel, Quantity, Scatter, Series, gather
from betahat._report.plots.terms import MOST_COEFFICIENTS, MOST_PANELS, forest
from betahat._report.summary import equation
from betahat._report.text import number
from betahat._sources.chunk import Source

_POINTS = 150  # along a curve


def _legend_entry(variable: str, value: str | float) -> str:
    """A level speaks for itself, and a bare number does not."""
    text = f"{value:.12g}" if isinstance(value, float) else value
    return f"{variable} = {text}" if re.fullmatch(r"[-+.e\d]*\d", text) else text


@dataclass(frozen=True)
class View:
    """The variable along the x axis, and the one that colours tell apart, if any."""

    variables: Variables
    across: Node
    second: Node | None = None

    @staticmethod
    def of(variables: Variables, nodes: Sequence[Node]) -> View:
        """A number goes across, or else the factor with more levels."""
        return View(variables, *sorted(nodes, key=lambda n: -(len(variables.levels(n)) or np.inf)))

    @cached_property
    def levels(self) -> tuple[str, ...]:
        return self.variables.levels(self.across)

    @cached_property
    def groups(self) -> tuple[str, ...]:
        return self.variables.levels(self.second) if self.second else ()

    @property
    def numbers(self) -> list[Node]:
        return [n for n in (self.across, self.second) if n and not self.variables.levels(n)]

    def _quantity(self, node: Node, jitter: float = 0.0) -> Quantity:
        if levels := self.variables.levels(node):
            return series.row_method(
                "level", self.variables.factors.get(node, node), levels, jitter
            )
        return series.row_method("value", node)

    def series(self, y: Quantity | None = None) -> Series:
        """The rows; without `y`, only to learn which values the two variables take."""
        second = self._quantity(self.second or self.across)
        group = second if self.groups else None
        return Series(self._quantity(self.across, 0.22), y or second, group=group, weighted=True)

    def values(self, node: Node, scatter: Scatter | None) -> Any:
        """Where to evaluate a number: all along the x axis, or at a low, middle and high value."""
        if scatter is None:
            learnt = self.variables.model.design.learnt.items()
            known = [s.knots for n, s in learnt if n.args[0] == node and hasattr(s, "knots")]
            if not known or node != self.across:
                raise BetahatError(
                    f"Without the rows, the range of {node.label} is unknown. "
                    f"Give it, as in at={{{node.label!r}: range(20, 70)}}."
                )
            return np.linspace(known[0][0], known[0][-1], _POINTS)
        x, y, group, mass, _ = scatter.cloud
        if node == self.across:
            ends = [end(x[group == g]) for g in np.unique(group) for end in (np.min, np.max)]
            return np.union1d(np.linspace(x.min(), x.max(), _POINTS), ends)
        typical = np.quantile(y, [0.1, 0.5, 0.9], weights=mass, method="inverted_cdf")
        return np.unique([float(number(value, 2, float(np.ptp(y)))) for value in typical])

    def panel(
        self,
        estimate: Estimate,
        source: Source | None,
        scatter: Scatter | None,
        at: dict[str, Any],
        by: str | None = None,
        **options: Any,
    ) -> Panel:
        """Its marks are computed now, so that a refusal comes before any figure is made."""
        names = [node.label for node in (self.across, self.second) if node and node.label != by]
        grid = {n.label: self.values(n, scatter) for n in self.numbers if n.label not in at}
        table = marginal_means(estimate, source, names, by, grid | at, **options)
        figures = np.array([table[name] for name in ("estimate", "conf_lo", "conf_hi")])
        if np.isnan(figures[0]).all():
            raise BetahatError(f"{table['note'][0]} So there is nothing to plot.")
        labels = list(table.values())[: list(table).index("estimate")]
        second = by or (self.second.label if self.second else "")
        keys = np.array(labels[-1 if by else 1] if second else [""] * len(labels[0]))
        groups = list(dict.fromkeys(keys.tolist()))
        if len(groups) > len(PALETTE):
            raise BetahatError(
                f"{second} has {len(groups):,} values, and colours tell only {len(PALETTE)} apart. "
                f"Choose some with of={[names[0], second]!r} and at={{{second!r}: [...]}}."
            )
        levels = list(dict.fromkeys(labels[0])) if self.levels else []
        shape = "intervals" if levels else "bands" if second else "band"
        margins = f"{100 * options['level']:g}% {shape}"
        margins = f"no {shape}" if np.isnan(figures[1]).all() else margins
        title = f"By {names[0]}{f' and {second}' * bool(second)}, {margins}"
        is_long = any(len(str(level)) > marks.LONGEST_LEVEL for level in levels)
        if is_long and len(levels) <= MOST_COEFFICIENTS and not (second or scatter):
            return forest(levels, figures, title, f"mean {estimate.name}", zero=False)
        numeric = (self.variables.value(self.across, value).number for value in labels[0])
        x = np.array(list(map(levels.index, labels[0]) if levels else numeric), float)
        if self.groups and self.across.label in grid and scatter:  # no curve goes beyond its rows
            for j, group in enumerate(self.groups):
                own = scatter.cloud.x[scatter.cloud.group == j]
                figures[:, (keys == group) & ((x < own.min()) | (x > own.max()))] = np.nan

        def draw(ax: Axes, _: None) -> None:
            handles = []
            for j, colour in enumerate(PALETTE[: len(groups)] if second else [ORANGE]):
                own = np.flatnonzero(keys == groups[j])
                own = own[np.argsort(x[own])]
                if levels:
                    places = x[own] + 0.3 * (j - (len(groups) - 1) / 2) / len(groups)
                    handles += marks.draw_means(ax, places, figures[:, own], colour, bool(second))
                else:
                    handles += marks.draw_curve(ax, x[own], figures[:, own], colour)
            if levels:
                marks.level_axis(ax, levels)
            elif estimate.model.design.types[self.across.columns()[0]].kind == "time":
                marks.date_axis(ax)
            if second:
                legend(ax, handles, [_legend_entry(second, group) for group in groups])
            describe(ax, title, names[0], f"mean {estimate.name}")

        return Panel(None, draw)


def _terms(variables: Variables) -> Iterator[list[Node]]:
    """Each term's variables. A step in a number that is plotted anyway shows on its curve."""
    known = set(variables.all)
    for term in variables.model.design.predicting.formula.terms:
        found: list[Node] = []
        for variable in (inner for node in term for inner in node.walk() if inner in known):
            columns = list(leaves([variable]))
            is_own = variables.levels(variable) and known.isdisjoint(columns)
            found += [variable] if is_own else columns
        yield list(dict.fromkeys(found))


def _views(variables: Variables, pairs: bool) -> Iterator[View]:
    """One for each pair of variables that interact, and one for each that is in no such pair."""
    terms = list(_terms(variables))
    crossed = (View.of(variables, pair) for term in terms for pair in combinations(term, 2))
    both = {(v.across, v.second): v for v in crossed if pairs and len(v.groups) <= len(PALETTE)}
    for node in dict.fromkeys(node for term in terms for node in term):
        if not any(node in pair for pair in both):
            yield View(variables, node)
        yield from (view for view in both.values() if view.across == node)


def means(
    estimate: Estimate,
    source: Source | None,
    *,
    of: Any = None,
    by: str | None = None,
    at: dict[str, Any] | None = None,
    balanced: bool = False,
    level: float = 0.95,
) -> list[Panel]:
    variables = Variables(estimate.model)
    given = {node.label: [value.shown for value in own] for node, own in variables.at(at).items()}
    if isinstance(by, str) and by in given:  # Every row is then set to each of those values.
        of, by = [*listed(of), by], None
    named = variables.crossed([*listed(of), *(name for name in given if given[name][1:])])
    nodes = list(dict.fromkeys(n if variables.levels(n) else next(leaves([n])) for n in named))
    if len(nodes) + len(listed(by)) > 2 or listed(by)[1:]:
        raise BetahatError(
            "The means plot shows one or two variables. Leave the others out of of= and by=, or "
            "give each one value in at=."
        )
    by = next(iter(listed(by)), None)
    views = [View(variables, *nodes)] if nodes else list(_views(variables, by is None))
    if by and (second := variables.find(by)):
        views = [replace(view, second=second) for view in views if view.across != second]
        by = second.label if variables.levels(second) else None  # A number has no groups of rows.
    views = views[:MOST_PANELS]
    has_rows = source is not None and source.rereadable
    unranged = (has_rows and any(n.label not in given for n in view.numbers) for view in views)
    wanted = [view.series() if u else None for view, u in zip(views, unranged, strict=True)]
    panels, refusal = [], BetahatError("The model has no variables to plot its means against.")
    for view, scatter in zip(views, gather(estimate, source, wanted), strict=True):
        try:
            options = {"balanced": balanced, "level": level}
            panels.append(view.panel(estimate, source, scatter, given, by, **options))
        except BetahatError as error:  # The other variables may still be shown.
            refusal = error
    if not panels:
        raise refusal
    return panels


def flat_view(estimate: Estimate) -> View | None:
    """The whole model, if it has one numeric column, one factor, or one of each."""
    variables = Variables(estimate.model)
    columns = list(dict.fromkeys(leaves(variables.all)))
    if len(columns) not in (1, 2) or not estimate.model.supports("derivation"):
        return None
    view = View.of(variables, columns)
    is_text = any(estimate.model.design.types[node.value].kind == "text" for node in view.numbers)
    has_colours = not view.levels and 0 < len(view.groups) <= len(PALETTE)
    return view if not is_text and (has_colours or not view.second) else None


def line(
    estimate: Estimate, source: Source | None, *, level: float = 0.95, segments: bool | None = None
) -> list[Panel]:
    if (view := flat_view(estimate)) is None:
        raise BetahatError(
            "The line plot shows a model of one numeric column, one factor, or one of each with "
            f"up to {len(PALETTE)} levels. For this model, use 'means' or 'observed'."
        )
    model = estimate.model
    [scatter] = gather(estimate, source, [view.series(series.row_property("target"))])
    assert scatter is not None
    cloud = scatter.cloud
    # The rows are shown less any offset, so the curve must leave it out too.
    design = replace(model.design, formula=model.design.formula._replace(offsets=()))
    plain = replace(estimate, model=replace(model, design=design))
    curves, fitted = view.panel(plain, None, scatter, {}, level=level), None
    wanted = model.statistics.rows <= marks.MOST_SEGMENTS if segments is None else segments
    if wanted and not view.levels:
        names = [node.label for node in (view.across, view.second) if node]
        x, which = np.unique(cloud.x, return_inverse=True)
        table = marginal_means(plain, None, names, at={names[0]: x})
        fitted = table["estimate"].reshape(len(x), -1)[which, cloud.group]

    def draw(ax: Axes, _: None) -> None:
        marks.draw_scatter(ax, scatter, len(view.groups) or 1)
        if fitted is not None:
            marks.draw_segments(ax, cloud.x, cloud.y, fitted)
        curves.draw(ax, None)
        title = f"Fitted means, with {100 * level:g}% intervals"
        if not view.levels and len(title := " ".join(equation(estimate))) > title_room(ax):
            title = model.design.formula.text
        if not (view.levels or view.groups):
            legend(
                ax, [ax.lines[-1], ax.collections[-1]], ["least squares", f"{100 * level:g}% band"]
            )
        describe(ax, title, view.across.label, target_name(estimate))

    return [Panel(None, draw)]
