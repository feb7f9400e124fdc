"""The paths of a rolling fit's coefficients, with their confidence bands."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from betahat._core.batch.moments import Indices
from betahat._core.dd import Floats
from betahat._design.batch.groups import group_codes
from betahat._design.batch.wall_clock import wall_clock
from betahat._errors import BetahatError, listing, suggestion
from betahat._models.batch.rolling import RollingModel
from betahat._report.group_keys import shown_zone, spelt_key, spelt_keys
from betahat._report.labelled import position
from betahat._report.plots import canvas, marks

_MOST_PANELS = 12
_STRIPS = 1000  # of a long path, each drawn by its extremes


def _series(model: RollingModel, groups: Any) -> tuple[list[tuple[str, Indices]], int]:
    """The name and the rows of each group to draw, and the number of groups."""
    if not model.by:
        if groups is not None:
            raise BetahatError("groups= chooses among the groups of by=, and this fit has none.")
        return [("", model.order)], 1
    columns = list(model.by.values())
    codes = group_codes(columns)[0][model.order]
    rows = np.split(model.order, np.flatnonzero(np.diff(codes)) + 1)
    keys = spelt_keys(columns, np.array([own[0] for own in rows]))
    by_key = dict(zip(keys, rows, strict=True))
    chosen = sorted(by_key)[: len(canvas.PALETTE)]
    if groups is not None:
        chosen = [spelt_key(key) for key in (groups if isinstance(groups, list) else [groups])]
    if not chosen:
        raise BetahatError("groups= is empty. List the groups to draw, or leave it out.")
    for key in chosen:
        if key not in by_key:
            name = "/".join(key)
            raise BetahatError(
                f"There is no group {name!r}. {suggestion(name, map('/'.join, by_key))}"
            )
    return [("/".join(key), by_key[key]) for key in chosen], len(by_key)


def _thinned(x: Floats, coef: Floats, margin: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The path and its band's edges, in no more points than can be seen; no extreme is lost."""
    low, high = coef - margin, coef + margin
    if len(x) <= 4 * _STRIPS:
        return x, coef, low, high
    edges = np.arange(_STRIPS) * len(x) // _STRIPS
    ends = np.column_stack([x[edges], x[np.append(edges[1:], len(x)) - 1]]).ravel()
    path = np.column_stack([np.fmin.reduceat(coef, edges), np.fmax.reduceat(coef, edges)])
    falls = coef[edges] > path.mean(axis=1)
    path[falls] = path[falls, ::-1]
    low, high = np.fmin.reduceat(low, edges), np.fmax.reduceat(high, edges)
    return ends, path.ravel(), low.repeat(2), high.repeat(2)


def _limit_view(ax: Any, drawn: Sequence[tuple[Floats, ...]]) -> None:
    """Show every estimate but the few, usually the first, whose bands are huge."""
    _, _, low, high = map(np.concatenate, zip(*drawn, strict=True))
    if (width := high - low)[width > 0].size:
        usual = width <= 3 * np.quantile(width[width > 0], 0.9)
        bottom, top = low[usual].min(), high[usual].max()
        if top - bottom > 1e-9 * abs(top):
            ax.set_ylim(bottom - (top - bottom) / 20, top + (top - bottom) / 20)


def plot_paths(
    model: RollingModel, terms: str | Sequence[str] | None, groups: Any, level: float, ax: Any
) -> Any:
    estimates = model.estimates
    names, responses = estimates.names, estimates.responses
    wanted = names if terms is None else [terms] if isinstance(terms, str) else terms
    panels = list(product(range(len(responses)), (position(name, names) for name in wanted)))
    if not panels or (terms is None and len(panels) > _MOST_PANELS):
        raise BetahatError(f"Choose coefficients to draw, with terms=, from {listing(names)}.")
    margin, (series, total) = estimates.margin(level), _series(model, groups)
    x: Any
    [(on, x)] = model.on.items() or [("Row", np.arange(len(margin)))]
    is_time = x.dtype.kind == "M"
    if is_time:
        x = (wall_clock(x, shown_zone(model.zone)) - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    axes = canvas.axes_for(ax, len(panels), (7.2, 3.6) if len(panels) == 1 else (4.6, 3.0))
    for panel, (y, j) in zip(axes, panels, strict=True):
        drawn = [
            _thinned(x[rows], estimates.coef[rows, y, j], margin[rows, y, j]) for _, rows in series
        ]
        lines = []
        for index, (at, coef, low, high) in enumerate(drawn):
            colour = canvas.PALETTE[index % len(canvas.PALETTE)]
            panel.fill_between(at, low, high, color=colour, alpha=0.18, linewidth=0)
            lines += panel.plot(at, coef, color=colour, linewidth=1.4, gid="path")
        _limit_view(panel, drawn)
        if panel.get_ylim()[0] < 0 < panel.get_ylim()[1]:
            panel.axhline(0, color=canvas.RULE, linewidth=1, zorder=1)
        if is_time:
            marks.date_axis(panel)
        title = f"{responses[y]}: " * (len(responses) > 1) + names[j]
        if len(series) < total:
            title += f" ({len(series)} of {total:,} groups)"
        band = f"Coefficient, {100 * level:g}% band"
        canvas.describe(panel, title, f"{on} (window: {model.window.label})", band)
        if model.by and panel is axes[0]:
            canvas.legend(panel, lines, [name for name, _ in series])
    return canvas.figure_of(axes[0])
