"""The marks that plots are made of: points, densities, named rows, trends and levels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import ceil
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm, to_rgba_array
from matplotlib.patheffects import withStroke
from numpy.polynomial.polynomial import polyfit
from scipy.ndimage import convolve

from betahat._core.dd import Floats
from betahat._report.plots.canvas import MUTED, ORANGE, PALETTE, label, lettering, title_room
from betahat._report.plots.cloud import Cloud, Grid, totals
from betahat._report.plots.series import Scatter

MOST_SEGMENTS = 1000  # rows whose residuals are drawn unasked
LONGEST_LEVEL = 22  # characters that fit below the x axis
_MOST_LONELY = 500  # points drawn on top of a density, beside the outermost
_LEADER = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
GUIDE: dict[str, Any] = {"color": MUTED, "linewidth": 1, "linestyle": (0, (4, 3)), "zorder": 2.5}


def fitted_line(colour: str = ORANGE, width: float = 2) -> dict[str, Any]:
    return {"color": colour, "linewidth": width, "zorder": 4}


def draw_line(ax: Axes, cloud: Cloud, intercept: float, slope: float) -> list[Any]:
    """A straight line across the range of the points."""
    ends = np.array([cloud.x.min(), cloud.x.max()])
    return ax.plot(ends, intercept + slope * ends, **fitted_line())


def draw_segments(ax: Axes, x: Floats, y: Floats, fitted: Floats) -> None:
    alpha = np.interp(np.log(max(len(x), 1)), np.log([20, MOST_SEGMENTS]), [0.7, 0.1])
    ax.vlines(x, fitted, y, MUTED, linewidth=0.8, alpha=alpha, zorder=2, gid="residuals")


def draw_curve(ax: Axes, x: Floats, figures: Floats, colour: str) -> list[Any]:
    """A curve and its band. `figures` holds the estimates, their lower bounds and their upper."""
    ax.fill_between(x, figures[1], figures[2], color=colour, alpha=0.18, lw=0, zorder=3.5)
    effects = halo(ax, 3.5) if ax.images else []  # over a density
    return ax.plot(x, figures[0], **fitted_line(colour), path_effects=effects)


def draw_means(ax: Axes, x: Floats, figures: Floats, colour: str, joined: bool) -> list[Any]:
    """Points and their intervals, from `figures` as in `draw_curve`."""
    ax.vlines(x, figures[1], figures[2], **fitted_line(colour, 1.4), gid="intervals")
    ax.scatter(np.tile(x, 2), figures[1:], 30, colour, marker="_", linewidths=1.2, zorder=4)
    return ax.plot(x, figures[0], "o-", markersize=5, **fitted_line(colour, joined), gid="means")


def halo(ax: Axes, width: float = 3) -> list[Any]:
    """An outline that keeps text and lines legible over points."""
    return [withStroke(linewidth=width, foreground=ax.get_facecolor(), alpha=0.85)]


def _points(ax: Axes, cloud: Cloud, colours: Sequence[str]) -> None:
    """The more points there are, the smaller and fainter each is."""
    crowd = np.log([20, 200, 4000])
    rows = np.log(max(len(cloud.x), 1))
    area, alpha = np.interp(rows, crowd, [34, 20, 7]), np.interp(rows, crowd, [0.9, 0.6, 0.35])
    masses = cloud.mass / cloud.mass.mean() if len(cloud.x) else cloud.mass
    shades = to_rgba_array(colours, alpha)[cloud.group]
    ax.scatter(cloud.x, cloud.y, area * masses.clip(0.15, 12), shades, linewidths=0, zorder=3)


def _density(ax: Axes, cloud: Cloud, colours: Sequence[str]) -> None:
    """Shade the cells by their mass, and draw the rows that have few neighbours as points."""
    most = 128 if cloud.rows.sum() < 50_000 else 200
    across, up = Grid.over(cloud.x, most), Grid.over(cloud.y, most)
    cells, shape = up.cells(cloud.y) * across.size + across.cells(cloud.x), (up.size, across.size)

    def in_cells(values: Floats) -> Floats:
        return totals(cells, values, up.size * across.size).reshape(shape)

    # A point's company is the count of rows in its own cell and the eight around it.
    company = convolve(in_cells(cloud.rows), np.ones((3, 3)), mode="constant").ravel()[cells]
    lonely = company < np.sort(company)[_MOST_LONELY:].min(initial=8)
    shaded = cloud.mass * ~lonely
    lonely[[cloud.x.argmin(), cloud.x.argmax(), cloud.y.argmin(), cloud.y.argmax()]] = True
    for group, colour in enumerate(colours):
        mass = in_cells(shaded * (cloud.group == group))
        if mass.any():
            shades = to_rgba_array(colour, [0.15, 1.0] if len(colours) == 1 else [0.06, 0.7])
            image = ax.imshow(
                np.ma.masked_equal(mass, 0),
                LinearSegmentedColormap.from_list("density", shades, 32),
                PowerNorm(0.5, 0, mass.max()),
                aspect="auto",
                interpolation="none",
                origin="lower",
                extent=(*across.extent, *up.extent),
                zorder=2,
            )
            image.sticky_edges.x.clear()
            image.sticky_edges.y.clear()
    few = cloud.take(lonely)
    ax.scatter(few.x, few.y, 5, to_rgba_array(colours, 0.5)[few.group], linewidths=0, zorder=3)


def draw_scatter(ax: Axes, scatter: Scatter, groups: int = 1) -> None:
    """The rows as points, or as a density if they are many, and the standouts by row number."""
    colours = list(PALETTE[:groups])  # Matplotlib would read a pair as a colour and its alpha
    if scatter.dense and len(scatter.cloud.x):
        scaling = ax.get_autoscalex_on(), ax.get_autoscaley_on()
        _density(ax, scatter.cloud, colours)
        ax.set(autoscalex_on=scaling[0], autoscaley_on=scaling[1])
    else:
        _points(ax, scatter.cloud, colours)
    name_rows(ax, scatter)


def name_rows(ax: Axes, scatter: Scatter) -> None:
    """Ring and number the standouts, each on a side where no other has its number."""
    if not scatter.standouts:
        return
    spots = np.array([(point.x, point.y) for point in scatter.standouts])
    x, y = spots.T
    ax.scatter(x, y, 46, facecolors="none", edgecolors=MUTED, linewidths=0.8, zorder=5)
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    spots = (spots - low) / (high - low)
    taken = [(x, y, 0.0) for x, y in spots]  # centres and half widths, as shares of the axes
    for point, (x, y) in zip(scatter.standouts, spots, strict=True):
        for lift, side in product((0, -1, 1, -2, 2), (1, -1) if x < 0.5 else (-1, 1)):
            across, up = x + 0.11 * side, y + 0.06 * lift
            free = all(abs(across - a) > 0.1 + half or abs(up - b) > 0.05 for a, b, half in taken)
            if free and 0.1 < across < 0.9 and 0.02 < up < 0.99:
                break
        taken.append((across, up, 0.1))
        ax.annotate(
            f"row {point.row}",
            (point.x, point.y),
            ((10 if lift else 6) * side, 11 * lift),
            textcoords="offset points",
            horizontalalignment="left" if side > 0 else "right",
            verticalalignment="center",
            color=MUTED,
            fontsize=8,
            path_effects=halo(ax),
            arrowprops=_LEADER if lift else None,
            in_layout=False,
            zorder=6,
        )


def strip_means(cloud: Cloud, strips: Any) -> Cloud:
    """One point at the weighted mean of each strip, given each point's strip, in their order."""
    which = np.unique(strips, return_inverse=True)[1]
    mass = totals(which, cloud.mass)
    x, y = (totals(which, cloud.mass * values) / mass for values in (cloud.x, cloud.y))
    return Cloud(x, y, np.zeros(len(x), np.intp), mass, totals(which, cloud.rows))


def trend(cloud: Cloud) -> tuple[Floats, Floats]:
    """The local average of y by LOESS: lines fitted to the nearest rows, with tricube weights."""
    total = cloud.rows.sum()
    if total < 10:
        return np.empty(0), np.empty(0)
    x, y, _, mass, rows = strip_means(cloud, Grid.over(cloud.x, 1024).cells(cloud.x))
    if len(x) <= 6:
        return x, y
    # The trend stops short of the last few rows, which would swing it about.
    spare = min(total / 100, 200)
    start, stop = x[np.searchsorted(rows.cumsum(), [spare, total - spare])]
    # It is computed only where there are rows, and runs straight across any gap.
    after = np.searchsorted(x, np.linspace(start, stop, 60))
    grid = np.unique(x[[after, (after - 1).clip(after[0])]])
    span = np.interp(np.log(total), np.log([100, 1e5]), [2 / 3, 0.1])  # the share of rows in a line

    def height(at: float) -> float:
        nearest = np.argsort(np.abs(x - at))
        enough = np.searchsorted(rows[nearest].cumsum(), span * total).clip(3, len(x) - 1)
        gaps = (x - at) / (1.001 * abs(x[nearest[enough]] - at))
        weights = mass * (1 - np.abs(gaps) ** 3).clip(0) ** 3
        # With full=True, NumPy does not warn where nearly all the weight is at one x.
        return polyfit(gaps, y, 1, w=np.sqrt(weights), full=True)[0][0]

    return grid, np.array(list(map(height, grid)))


def draw_trend(ax: Axes, cloud: Cloud) -> None:
    ax.plot(*trend(cloud), **fitted_line(width=1.6), gid="trend")


def level_axis(ax: Axes, levels: Sequence[str]) -> None:
    """Name the levels along the x axis, or some of them if they would not fit."""
    room = title_room(ax)
    step = ceil(len(levels) / (0.8 * room))
    names = [label(level, LONGEST_LEVEL) for level in levels[::step]]
    style = lettering()
    if len(levels) > room // 3:
        style.update(rotation=90, fontsize=7)
    elif max(map(len, names)) * len(names) > room:
        style.update(rotation=35, ha="right", rotation_mode="anchor")
    ax.set_xticks(range(0, len(levels), step), names, **style)
    ax.set_xlim(-0.6, len(levels) - 0.4)
    ax.xaxis.grid(False)


def date_axis(ax: Axes) -> None:
    """Show days since 1970 as dates, unless Matplotlib has been told to count from elsewhere."""
    if dates.get_epoch().startswith("1970-01-01"):
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
