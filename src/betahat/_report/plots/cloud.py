"""A scatter of any number of rows in bounded memory: one real point for each cell of a grid.

Cells are powers of two wide, so every finer grid nests in every coarser one. Chunks therefore
choose their own grids and still merge to exact counts, in one pass, with no range known before.
"""

from __future__ import annotations

from math import floor, frexp, ldexp
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import Floats

Indices = NDArray[np.intp]
NAMED = 3  # rows that a plot points out


def totals(cells: Indices, values: Floats, size: int = 0) -> Floats:
    """The sum of the values in each cell."""
    return np.asarray(np.bincount(cells, values, size), np.float64)


class Grid(NamedTuple):
    """Cells along one axis; the first starts at `first * step`."""

    step: float
    first: int
    size: int

    @staticmethod
    def over(values: Floats, most: int) -> Grid:
        """The finest grid of at most `most` cells that holds the values."""
        low, high = float(values.min()), float(values.max())
        rounding = max(abs(low), abs(high), 1e-280) * 2.0**-52
        step = ldexp(1, frexp(max((high - low) / (most - 1), rounding))[1])
        return Grid(step, floor(low / step), floor(high / step) - floor(low / step) + 1)

    def cells(self, values: Floats) -> Indices:
        return (np.floor(values * (1 / self.step)) - self.first).astype(np.intp)

    @property
    def extent(self) -> tuple[float, float]:
        return self.first * self.step, (self.first + self.size) * self.step


class Cloud(NamedTuple):
    """Points that are real rows, each standing for `rows` rows of total weight `mass`."""

    x: Floats
    y: Floats
    group: Indices
    mass: Floats
    rows: Floats

    def take(self, which: Indices | NDArray[np.bool_]) -> Cloud:
        return Cloud._make(values[which] for values in self)

    def joined(self, other: Cloud) -> Cloud:
        return Cloud._make(map(np.concatenate, zip(self, other, strict=True)))

    def thinned(self, most: tuple[int, int]) -> Cloud:
        """One point for each cell and group. The outermost points on both axes are among them."""
        if not len(self.x):
            return self
        across, up = Grid.over(self.x, most[0]), Grid.over(self.y, most[1])
        cells = (self.group * across.size + across.cells(self.x)) * up.size + up.cells(self.y)
        rows = totals(cells, self.rows)
        chosen = np.empty(len(rows), np.intp)
        chosen[cells] = np.arange(len(cells))
        used = np.flatnonzero(rows)
        outermost = np.unique([self.x.argmin(), self.x.argmax(), self.y.argmin(), self.y.argmax()])
        chosen[cells[outermost]] = outermost
        kept, mass = chosen[used], totals(cells, self.mass)
        return Cloud(self.x[kept], self.y[kept], self.group[kept], mass[used], rows[used])


class Standout(NamedTuple):
    score: float
    row: int  # in the input, counting from 0
    x: float
    y: float


def highest(candidates: list[Standout]) -> list[Standout]:
    return sorted(candidates, key=lambda point: (-point.score, point.row))[:NAMED]


def standouts(scores: Floats, used: Indices, cloud: Cloud) -> list[Standout]:
    """The points with the largest |score|, in an unthinned cloud whose rows are `used`."""
    scores, found = np.abs(np.nan_to_num(scores)), []
    for _ in range(min(NAMED, len(scores))):
        i = scores.argmax()
        if scores[i] > 0:
            found.append(Standout(float(scores[i]), int(used[i]), cloud.x[i], cloud.y[i]))
        scores[i] = 0
    return found
