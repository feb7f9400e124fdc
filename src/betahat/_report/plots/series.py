"""What is plotted for each row, and the one pass over the rows that gathers all of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._formula import Node
from betahat._inference.diagnostics.influence import Deletions, Influence
from betahat._inference.estimate import Estimate
from betahat._inference.passes import fold_rows, require_source
from betahat._report.plots.cloud import Cloud, Standout, highest, standouts
from betahat._sources.chunk import Source

MOST_POINTS = 5000  # rows beyond which a plot shows their density
_GOLDEN = 0.6180339887498949  # its multiples, modulo 1, spread out evenly without random numbers


@dataclass
class RowValues:
    """What can be plotted for one chunk's rows. NaN marks a row that is not shown."""

    response: int
    is_exact: bool
    predictor: Projection
    influence: Influence | None
    rows: DesignChunk
    residuals: Floats  # of every response

    def value(self, node: Node) -> Floats:
        return np.broadcast_to(self.rows.evaluator.value(node), self.rows.skip.shape)

    @cached_property
    def residual(self) -> Floats:
        values = self.residuals[self.response]
        return values * 0 if self.is_exact else values

    @property
    def observed(self) -> Floats:
        return self.value(self.rows.design.formula.responses[self.response])

    @property
    def target(self) -> Floats:
        """The response less any offsets."""
        return self.value(self.rows.design.targets[self.response])

    @cached_property
    def fitted(self) -> Floats:
        offsets = map(self.value, self.rows.design.formula.offsets)
        return sum(offsets, self.predictor(self.rows)[0])

    @cached_property
    def weighted_residual(self) -> Floats:
        """Residuals that the model expects to have one spread."""
        weights = self.rows.analytic
        return self.residual if weights is None else self.residual * np.sqrt(weights)

    @cached_property
    def deletions(self) -> Deletions:
        assert self.influence is not None
        return self.influence(self.rows, self.residuals)

    @cached_property
    def root_std_resid(self) -> Floats:
        return np.sqrt(np.abs(self.deletions.std_resid))

    def level(self, factor: Node, levels: Sequence[str], jitter: float = 0.0) -> Floats:
        """The position of each row's level, moved by up to `jitter` so that points stay apart."""
        if self.rows.design.is_factor(factor):
            labels = self.rows.evaluator.labels(factor)
            place = {level: j for j, level in enumerate(levels)}
            places = np.array([*(place.get(name, 0) for name in labels.names()), 0.0])[labels.codes]
        else:  # a variable that is 0 or 1
            places = self.value(factor)
        return places + jitter * (2 * (np.arange(len(places)) * _GOLDEN % 1) - 1)

    def linear(self, columns: Projection, times: float = 1.0, residuals: float = 0.0) -> Floats:
        """A multiple of a combination of the model's columns, plus a multiple of the residual."""
        return times * columns(self.rows)[0] + residuals * self.residual


# A quantity picks a value for each row. These two make ones that can be pickled for a worker:
# row_property("fitted") reads RowValues.fitted, and row_method("value", x) calls its value(x).
Quantity = Callable[[RowValues], Any]
row_property, row_method = attrgetter, methodcaller


class Series(NamedTuple):
    """One scatter. It is sent to workers, so its quantities must pickle."""

    x: Quantity
    y: Quantity
    score: Quantity | None = None  # the rows where this is largest in size are named
    group: Quantity | None = None
    weighted: bool = False  # whether analytic weights count in a point's mass, as frequencies do
    needs_influence: bool = False
    cells: tuple[int, int] = (256, 256)


class Scatter(NamedTuple):
    cloud: Cloud
    standouts: list[Standout]
    dense: bool  # whether the cloud is thinned


class Panel(NamedTuple):
    """One pair of axes: what it needs from the rows, and how it is drawn from that."""

    series: Series | None
    draw: Callable[[Any, Any], None]  # of the axes and the Scatter
    height: float | None = None  # in inches, if it depends on what is drawn


def _scatter(series: Series, values: RowValues, dense: bool) -> Scatter:
    x, y = series.x(values), series.y(values)
    used = np.flatnonzero(np.isfinite(x + y) & ~values.rows.skip)
    shown = slice(None) if len(used) == len(x) else used
    ones = np.ones(len(used))
    mass = values.rows.weights if series.weighted else values.rows.freq
    group = np.zeros(len(used)) if series.group is None else series.group(values)[shown]
    cloud = Cloud(
        x[shown], y[shown], group.astype(np.intp), ones if mass is None else mass[shown], ones
    )
    named = [] if series.score is None else standouts(series.score(values)[shown], used, cloud)
    return Scatter(cloud.thinned(series.cells) if dense else cloud, named, dense)


Gathered = tuple[int, list[Scatter]]  # with the number of input rows that they came from


def _of_chunk(
    every: Sequence[Series],
    values_of: Callable[..., RowValues],
    dense: bool,
    rows: DesignChunk,
    residuals: Floats,
) -> Gathered:
    values = values_of(rows, residuals)
    return rows.chunk.size, [_scatter(series, values, dense) for series in every]


def _merge(every: Sequence[Series], first: Gathered, second: Gathered) -> Gathered:
    merged = []
    for series, a, b in zip(every, first[1], second[1], strict=True):
        cloud = a.cloud.joined(b.cloud)
        later = [point._replace(row=point.row + first[0]) for point in b.standouts]
        cloud = cloud.thinned(series.cells) if a.dense else cloud
        merged.append(Scatter(cloud, highest(a.standouts + later), a.dense))
    return first[0] + second[0], merged


def gather(
    estimate: Estimate, source: Source | None, wanted: Sequence[Series | None]
) -> list[Scatter | None]:
    """The scatter of each series, from at most one pass over the rows."""
    model, every = estimate.model, list(filter(None, wanted))
    if not every:
        return [None] * len(wanted)
    source = require_source(source, "This plot")
    influence = Influence.of(estimate) if any(s.needs_influence for s in every) else None
    j = estimate.response
    values_of = partial(RowValues, j, estimate.sse == 0, model.predictor.take([j]), influence)
    of_chunk = partial(_of_chunk, every, values_of, model.statistics.rows > MOST_POINTS)
    width = 16 + (influence.width if influence else 0)
    found = iter(fold_rows(model, source, of_chunk, partial(_merge, every), width=width)[1])
    return [series and next(found) for series in wanted]
